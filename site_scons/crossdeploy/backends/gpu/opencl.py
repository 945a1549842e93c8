"""The board's GPU, through OpenCL 1.2. The driver compiles the kernels when the model is first opened."""

from crossdeploy.backends.gpu.backend import GpuBackend

BACKEND = GpuBackend(
    name="opencl",
    title="OpenCL",
    headers="opencl-headers=2025.06.13",
    default_libraries=("libOpenCL.so.1", "libOpenCL.so"),
    registered=("/etc/OpenCL/vendors/*.icd",),
)
