# The manual as a site. CONTRIBUTING.md says how to build it.
site_name: crossdeploy
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
  requirements.txt

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

nav:
  - README.md
  - tutorial.md
  - How-to guides:
      - projects.md
      - Boards:
          - adding-a-board.md
          - sysroots.md
          - packages.md
          - kernel-modules.md
          - android.md
      - Models:
          - models.md
          - precision.md
          - weights.md
          - sizes.md
          - state.md
      - Speed and accelerators:
          - speed.md
          - variants.md
          - gpu.md
          - npu.md
          - split.md
      - Applications:
          - programs.md
          - applications.md
          - devices.md
          - debugging.md
      - Shipping:
          - releases.md
          - reproducible.md
          - nightly.md
          - cache.md
      - troubleshooting.md
  - Examples:
      - examples/classify/README.md
      - examples/camera/README.md
      - examples/android/README.md
      - examples/speak/README.md
      - examples/chat/README.md
      - examples/transcribe/README.md
  - Reference:
      - commands.md
      - yaml.md
      - python.md
      - bundle.md
      - model-run.md
      - c-api.md
      - python-api.md
      - java-api.md
      - rpc.md
      - operators.md
      - plugins.md
      - support.md
      - compatibility.md
      - glossary.md
      - CHANGELOG.md
  - Explanations:
      - builds.md
      - audit.md
      - check.md
      - kernels.md
      - architecture.md
      - CONTRIBUTING.md
