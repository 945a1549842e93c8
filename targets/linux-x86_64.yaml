description: Any x86-64 Linux machine with SSE4.2 and glibc 2.28 or later
extends: linux-arm64
arch: x86_64
cpu: x86-64-v2
cpu_variants: [x86-64-v3, cascadelake] # AVX2; AVX-512 with VNNI
