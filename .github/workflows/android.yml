# Builds with the real NDK, then checks the bundle and the example app on an Android emulator.
name: android

on:
  schedule:
    - cron: "43 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  emulator:
    runs-on: ubuntu-24.04 # has the SDK, and sets ANDROID_NDK_HOME
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { api: 30, image: default }
          - { api: 35, image: google_apis_ps16k } # 16 KB pages
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: gradle/actions/setup-gradle@v4
        with:
          gradle-version: "8.9"
      - name: Build the AAR
        run: ./sconsw target=android-arm64,android-armv7,android-x86_64 model=mobilenet formats=aar strict=1
      # Chelsea the cat, by Stefan van der Walt (CC0).
      - name: Fetch a photo
        run: |
          python -m pip download --no-deps --only-binary=:all: --dest "$RUNNER_TEMP/photo" scikit-image==0.25.2
          mkdir -p examples/android/app/src/main/assets
          unzip -p "$RUNNER_TEMP"/photo/*.whl skimage/data/chelsea.png >examples/android/app/src/main/assets/cat.png
      - name: Build the app, with and without R8
        run: gradle --no-daemon -p examples/android assembleRelease assembleDebug assembleDebugAndroidTest
      - name: Let the emulator use KVM
        run: |
          echo 'KERNEL=="kvm", MODE="0666", OPTIONS+="static_node=kvm"' | sudo tee /etc/udev/rules.d/99-kvm.rules
          sudo udevadm control --reload-rules
          sudo udevadm trigger --name-match=kvm
      - name: Verify the bundle, and test the app
        uses: reactivecircus/android-emulator-runner@v2
        with:
          api-level: ${{ matrix.api }}
          target: ${{ matrix.image }}
          arch: x86_64
          # The action runs each line in a shell of its own.
          script: |
            ./sconsw verify target=android-x86_64 model=mobilenet strict=1 device=adb
            gradle --no-daemon -p examples/android connectedDebugAndroidTest
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: android-${{ matrix.api }}
          path: |
            dist/*.aar
            examples/android/app/build/reports/androidTests
