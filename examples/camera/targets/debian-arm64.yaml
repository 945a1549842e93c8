description: A 64-bit Arm board on Debian 12, with libjpeg and OpenCV's core
extends: linux-arm64
libc: {kind: glibc, version: "2.36"}
sysroot:
  apt: {suite: bookworm, packages: [libjpeg-dev, libopencv-core-dev]}
