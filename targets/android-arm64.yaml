description: 64-bit Arm phones, Android 7 and later; needs the NDK
os: android
arch: aarch64
cpu: cortex-a53
cpu_variants: [cortex-a76, cortex-a710] # dot products and fp16; i8mm
libc: {kind: bionic, api: 24}
page_size: 16384
toolchain: ndk-r27d
fallback: android-arm64-portable
backends:
  cpu: {}
  # Adreno and Mali. The limits are the defaults, which are the least that Vulkan allows.
  opencl:
    libraries:
      - libOpenCL.so
      - libOpenCL-pixel.so
      - libOpenCL-car.so
      - libGLES_mali.so
      - libPVROCL.so
      - /vendor/lib64/libOpenCL.so
      - /vendor/lib64/egl/libGLES_mali.so
      - /system/vendor/lib64/libOpenCL.so
      - /system/vendor/lib64/egl/libGLES_mali.so
    fp16: true
  vulkan: {libraries: [libvulkan.so]}
