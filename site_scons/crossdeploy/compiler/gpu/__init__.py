"""OpenCL and Vulkan kernels."""
