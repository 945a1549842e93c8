"""Writes yaml.md from the schemas. Run it with PYTHONPATH=site_scons."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crossdeploy.config import events
from crossdeploy.config.schema import load_schema

PAGE = Path(__file__).with_name("yaml.md")
_FILES = {
    "board": "targets/NAME.yaml",
    "model": "models/NAME.yaml",
    "toolchain": "toolchains/NAME.yaml",
    "nightly": "nightly.yaml",
}
_TYPES = {"string": "text", "array": "list", "object": "mapping", "boolean": "true or false"}
_INTRODUCTION = f"""# YAML reference

Generated from the JSON Schemas in `crossdeploy/config/schemas/`, which editors can use too.

- A file's name is its stem. Files in your project come before those that ship.
- Paths are relative to the file that holds them, and may use `~` and `${{VARIABLE}}`.
- `extends` merges mappings key by key, and `null` removes a key. A list replaces the parent's, except that
  `system_libraries` adds. `source`, `sysroot` and `libc` are replaced whole. `fallback` is never inherited.
- A value is read as its key asks: `2.30` stays 2.30, `no` stays text where text is wanted, and `010` is ten.
  A single value may stand for a list. A key that is given twice is an error.
- Files are UTF-8 or UTF-16, of at most {events.MAX_BYTES >> 20} MiB, {events.MAX_DEPTH} levels
  and {events.MAX_VALUES:,} values.
"""


def _rows(schema: dict[str, Any], prefix: str) -> Iterator[str]:
    for key, part in schema.get("properties", {}).items():
        kind = part.get("type", "word")
        kind = kind[0] if isinstance(kind, list) else kind
        values = ", ".join(f"`{word}`" for word in part.get("enum", ())) or _TYPES.get(kind, kind)
        yield f"| `{prefix}{key}` | {values} | {part.get('description', '').replace('|', '/')} |"
        for inner, joint in (
            (part, "."),
            (part.get("items"), "[]."),
            (part.get("additionalProperties"), ".NAME."),
        ):
            if isinstance(inner, dict) and not (
                prefix + key != "source" and "huggingface" in inner.get("properties", {})
            ):
                yield from _rows(inner, prefix + key + joint)


def render() -> str:
    sections = [
        f"## {file}\n\n| Key | Value | Meaning |\n|---|---|---|\n"
        + "\n".join(_rows(load_schema(kind), ""))
        + "\n"
        for kind, file in _FILES.items()
    ]
    return "\n".join([_INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(render())
