description: Qualcomm QCS6490 boards (RB3 Gen 2, Rubik Pi 3, Dragon Q6A) with glibc 2.35 or later
extends: linux-arm64
cpu: cortex-a78
libc: {kind: glibc, version: "2.35"}
backends:
  qnn: {htp_arch: 68}
