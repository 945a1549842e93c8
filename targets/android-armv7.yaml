description: 32-bit Arm phones, Android 7 and later; needs the NDK
extends: android-arm64
arch: armv7
cpu: cortex-a7
page_size: 4096
backends:
  opencl:
    libraries:
      - libOpenCL.so
      - libOpenCL-pixel.so
      - libOpenCL-car.so
      - libGLES_mali.so
      - libPVROCL.so
      - /vendor/lib/libOpenCL.so
      - /vendor/lib/egl/libGLES_mali.so
      - /system/vendor/lib/libOpenCL.so
      - /system/vendor/lib/egl/libGLES_mali.so
