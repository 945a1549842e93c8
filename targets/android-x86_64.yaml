description: The Android emulator and x86-64 devices, Android 7 and later; needs the NDK
extends: android-arm64
arch: x86_64
cpu: x86-64-v2
cpu_variants: [x86-64-v3, cascadelake] # AVX2; AVX-512 with VNNI
