"""The board's GPU, through Vulkan 1.1. The kernels are SPIR-V by the time that they are shipped."""

from crossdeploy.backends.gpu.backend import GpuBackend

BACKEND = GpuBackend(
    name="vulkan",
    title="Vulkan",
    headers="libvulkan-headers=1.4.341.0",
    default_libraries=("libvulkan.so.1", "libvulkan.so"),
    registered=("/etc/vulkan/icd.d/*.json", "/usr/share/vulkan/icd.d/*.json"),
    tools=("glslang=16.6.0", "spirv-tools=2026.4"),
)
