# On a real Arm CPU: builds natively, runs what x86-64 cross-built, and publishes the race against other runtimes.
name: arm64

on:
  schedule:
    - cron: "29 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash # so that a failure before a pipe fails the step

jobs:
  cross-build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ./sconsw target=linux-arm64,android-arm64-portable model=resnet18
      - run: ./sconsw target=linux-arm64 model=resnet18 precision=fp16
      - run: cp build/models/resnet18-*/reference/0.npy dist/expected.npy
      - uses: actions/upload-artifact@v4
        with:
          name: cross-built
          path: |
            dist/*.tar.gz
            !dist/*.debug.tar.gz
            dist/expected.npy

  verify:
    needs: cross-build
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build natively, and verify
        run: ./sconsw verify target=host,linux-arm64 model=resnet18 device=local
      - uses: actions/download-artifact@v4
        with:
          name: cross-built
          path: cross-built
      - name: Verify the cross-built bundles
        run: |
          for archive in cross-built/*.tar.gz; do
            .venv/bin/python .ci/verify_bundle.py "$archive" cross-built/expected.npy | tee -a "$GITHUB_STEP_SUMMARY"
          done

  benchmark:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ./sconsw test -n >/dev/null # makes .venv
      - run: .venv/bin/python benchmarks/inference.py --json inference.json | tee inference.txt
      - name: Publish the result
        if: ${{ !cancelled() }}
        run: |
          {
            echo '```'
            lscpu | grep -E '^(Model name|CPU\(s\)|Flags)'
            cat inference.txt
            echo '```'
          } >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: inference-arm64
          path: |
            inference.json
            inference.txt
