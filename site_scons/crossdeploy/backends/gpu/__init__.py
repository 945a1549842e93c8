"""The back ends for GPUs, which compile our own kernels."""
