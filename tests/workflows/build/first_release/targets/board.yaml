description: A board file of the first release
extends: linux-arm64
cpu: cortex-a76
libc: {kind: glibc, version: "2.28"}
page_size: 16384
threads: 2
