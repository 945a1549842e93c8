"""Vector kernels for a CPU."""
