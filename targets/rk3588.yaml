description: Rockchip RK3588 boards (Orange Pi 5, Rock 5) on Debian 11 or later
extends: linux-arm64
cpu: cortex-a76
libc: {kind: glibc, version: "2.31"}
# Mesa's OpenCL lists no device without this. Arm's own driver ignores it.
environment: {RUSTICL_ENABLE: panfrost}
backends:
  rknn: {}
  # Mali-G610 MP4
  opencl:
    libraries: [libOpenCL.so.1, libmali.so.1, libmali.so, libMaliOpenCL.so.1]
    work_group_size: 256
    local_memory: 32768
    fp16: true
  vulkan: {work_group_size: 256, local_memory: 32768, fp16: true}
