# The linters come from .venv, so that they are the versions that CI uses. './sconsw test suite=quick' makes it.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^site_scons/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: env PYTHONPATH=site_scons .venv/bin/lint-imports
        language: system
        files: ^site_scons/
        pass_filenames: false
      - {id: clang-format, name: clang-format, entry: .venv/bin/clang-format -i, language: system, files: '\.(c|cc|h|hpp)$'}
