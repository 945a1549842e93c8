"""The typed graph that the CPU and the GPU share."""
