description: Any 64-bit Arm Linux board with glibc 2.28 or later
os: linux
arch: aarch64
cpu: cortex-a53
cpu_variants: [cortex-a76, cortex-a710] # dot products and fp16; i8mm
libc: {kind: glibc, version: "2.28"}
page_size: 4096
toolchain: zig
backends:
  cpu: {}
