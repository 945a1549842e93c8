description: 64-bit Arm phones without the NDK; the bundle brings its own glibc
notice: it runs from 'adb shell' only (not inside an app), on the CPU only (a phone's GPU drivers need Android's own C library), and takes numeric network addresses only
os: android
arch: aarch64
cpu: cortex-a53
cpu_variants: [cortex-a76, cortex-a710] # dot products and fp16; i8mm
libc: {kind: glibc, version: "2.28", bundled: true}
page_size: 16384
toolchain: zig
