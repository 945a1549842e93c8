# Builds nightly.yaml on several machines, then joins their archives and reports.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y ccache qemu-user
      # actions/cache saves only when a job succeeds, and one failed cell fails the job.
      - uses: actions/cache/restore@v4
        with:
          path: |
            ~/.cache/crossdeploy
            ~/.cache/ccache
          key: nightly-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-${{ matrix.shard }}-
      # Set the variable BUILD_CACHE to s3://BUCKET/PREFIX, and the two secrets, to share results between shards.
      - run: ./sconsw nightly "shard=$SHARD" "cache=$BUILD_CACHE" cache_size=2GB launcher=ccache
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          BUILD_CACHE: ${{ vars.BUILD_CACHE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: |
            ~/.cache/crossdeploy
            ~/.cache/ccache
          key: nightly-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: |
            dist/index.json
            dist/*.tar.gz

  report:
    needs: build
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - uses: actions/cache/restore@v4
        with:
          path: previous
          key: index-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: index-
      - run: |
          previous=$(ls previous/index.json 2>/dev/null || true)
          ./sconsw merge shards=shards "previous=$previous"
      - if: ${{ !cancelled() && hashFiles('dist/index.json') != '' }}
        run: mkdir -p previous && cp dist/index.json previous/
      - if: ${{ !cancelled() && hashFiles('dist/index.json') != '' }}
        uses: actions/cache/save@v4
        with:
          path: previous
          key: index-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: nightly
          path: dist
