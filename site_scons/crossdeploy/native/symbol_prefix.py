"""Gives a set of object files' symbols a prefix, so that several compiled modules can share one library."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


def prefix_symbols(objects: Sequence[Path], prefix: str) -> None:
    """Rename, in place, each global symbol that one of these little-endian files defines."""
    defined = set()
    for path in objects:
        with path.open("rb") as file:
            symbols = _symbol_table(ELFFile(file)).iter_symbols()
            defined |= {
                symbol.name
                for symbol in symbols
                if symbol["st_info"]["bind"] != "STB_LOCAL" and symbol["st_shndx"] != "SHN_UNDEF"
            }
    for path in objects:
        _rename(path, {name: prefix + name for name in defined})


def _rename(path: Path, names: dict[str, str]) -> None:
    """A longer string table goes at the file's end. It starts as the old one, which sections' names share."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        table = _symbol_table(elf)
        strings = bytearray(table.stringtable.data())
        edits = {}
        for index, symbol in enumerate(table.iter_symbols()):
            if symbol.name in names:
                edits[table["sh_offset"] + index * table["sh_entsize"]] = struct.pack("<I", len(strings))
                strings += names[symbol.name].encode() + b"\0"
        header = elf["e_shoff"] + table["sh_link"] * elf["e_shentsize"]
        extent, at = ("<QQ", header + 24) if elf.elfclass == 64 else ("<II", header + 16)
        end = file.seek(0, os.SEEK_END)
        edits |= {end: bytes(strings), at: struct.pack(extent, end, len(strings))}
        for offset, data in edits.items():
            file.seek(offset)
            file.write(data)


def _symbol_table(elf: ELFFile) -> SymbolTableSection:
    return next(section for section in elf.iter_sections() if isinstance(section, SymbolTableSection))
