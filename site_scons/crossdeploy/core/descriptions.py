"""What several stages ask of a compiled model's description."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def description_in(library: Path) -> dict[str, Any]:
    """Return the description that was linked into a model's library."""
    from elftools.elf.elffile import ELFFile  # slow to load, and seldom needed

    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name("cd_model_description")
        file.seek(next(elf.address_offsets(symbol["st_value"])))
        return dict(json.loads(file.read(symbol["st_size"]).rstrip(b"\0")))


def engine_files(description: Mapping[str, Any]) -> list[str]:
    """Return what a vendor's compiler made of the model, or of its parts. These lie beside its library."""
    parts = (part for split in description.get("splits", ()) for part in split["parts"])
    return [each["engine"]["file"] for each in (description, *parts) if "file" in each.get("engine", {})]


def compiled_variants(description: Mapping[str, Any]) -> list[str]:
    """Return the CPU variants that have code of their own, which the board's `cpu` is not among."""
    variants = enumerate(description.get("cpu_variants", ()), 1)
    return [variant["name"] for number, variant in variants if variant["module"] == number]
