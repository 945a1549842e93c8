description: This machine, with every instruction that its CPU has
os: linux
arch: native
cpu: native
libc: {kind: glibc, version: "2.28"}
backends:
  cpu: {}
  opencl: {work_group_size: 256, local_memory: 32768}
  vulkan: {work_group_size: 256, local_memory: 32768}
  qnn: {htp_arch: 75} # in Qualcomm's emulator
