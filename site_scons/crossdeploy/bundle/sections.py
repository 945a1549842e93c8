"""Gives section headers back to a file that has lost them, as sstrip leaves it.

glibc's loader does without them, but patchelf and Android's loader do not.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_SHF_WRITE, _SHF_ALLOC = 1, 2
# The section for each dynamic tag, its type, and the tag that gives its size. patchelf may move any section
# but a PROGBITS, and finds them by these names. It would renumber the symbols of a DYNSYM by section numbers
# that have lost their meaning.
_TABLES = {
    "DT_HASH": (".hash", "SHT_HASH", ""),
    "DT_GNU_HASH": (".gnu.hash", "SHT_GNU_HASH", ""),
    "DT_SYMTAB": (".dynsym", "SHT_LOUSER", ""),
    "DT_STRTAB": (".dynstr", "SHT_STRTAB", "DT_STRSZ"),
    "DT_VERSYM": (".gnu.version", "SHT_GNU_versym", ""),
    "DT_VERNEED": (".gnu.version_r", "SHT_GNU_verneed", ""),
    "DT_VERDEF": (".gnu.version_d", "SHT_GNU_verdef", ""),
    "DT_RELR": (".relr.dyn", "SHT_PROGBITS", "DT_RELRSZ"),
    "DT_RELA": (".rela.dyn", "SHT_RELA", "DT_RELASZ"),
    "DT_REL": (".rel.dyn", "SHT_REL", "DT_RELSZ"),
    "DT_JMPREL": (".rela.plt", "SHT_RELA", "DT_PLTRELSZ"),
}


class _SectionHeader(NamedTuple):
    address: int
    size: int  # 0: up to the next section
    name: str
    kind: str
    alignment: int


def restore_section_headers(original: Path, restored: Path) -> None:
    from elftools.common.utils import struct_parse
    from elftools.elf.elffile import ELFFile

    image = bytearray(original.read_bytes())
    stream = io.BytesIO(image)
    elf = ELFFile(stream)
    header, structs = elf.header, elf.structs
    offsets = range(header.e_phoff, header.e_phoff + header.e_phnum * header.e_phentsize, header.e_phentsize)
    segments = [struct_parse(structs.Elf_Phdr, stream, offset) for offset in offsets]
    dynamic = next(segment for segment in segments if segment.p_type == "PT_DYNAMIC")
    tags: dict[str, int] = {}
    stream.seek(dynamic.p_offset)
    while "DT_NULL" not in tags and stream.tell() < dynamic.p_offset + dynamic.p_filesz:
        entry = struct_parse(structs.Elf_Dyn, stream)
        tags[entry.d_tag] = entry.d_val
    known = sorted(_known_sections(segments, tags, elf.elfclass // 8))
    placed = [
        (section, segment)
        for segment in segments
        if segment.p_type == "PT_LOAD"
        for section in _cover(segment, known, offsets.stop)
    ]
    strings = 1 + [section.name for section, _ in placed].index(".dynstr")
    blank = structs.Elf_Shdr.parse(bytes(structs.Elf_Shdr.sizeof()))
    table, names = [blank], bytearray(b"\0")

    def add(name: str, **fields: object) -> None:
        table.append(blank.copy())
        table[-1].update({"sh_name": len(names), **fields})
        names.extend(name.encode() + b"\0")

    for section, segment in placed:
        add(
            section.name,
            sh_type=section.kind,
            sh_flags=_SHF_ALLOC | (_SHF_WRITE if segment.p_flags & 2 else 0),
            sh_addr=section.address,
            sh_offset=section.address - segment.p_vaddr + segment.p_offset,
            sh_size=section.size,
            sh_addralign=section.alignment,
            sh_link=strings
            if section.name in (".dynamic", ".dynsym", ".gnu.version_r", ".gnu.version_d")
            else 0,
            sh_info=tags.get("DT_VERNEEDNUM", 0) if section.name == ".gnu.version_r" else 0,
        )
    add(".shstrtab", sh_type="SHT_STRTAB", sh_offset=len(image), sh_addralign=1)
    table[-1].sh_size = len(names)
    image += names + bytes(-(len(image) + len(names)) % 8)
    header.update({"e_shoff": len(image), "e_shnum": len(table), "e_shstrndx": len(table) - 1})
    header.e_shentsize = structs.Elf_Shdr.sizeof()
    image += b"".join(map(structs.Elf_Shdr.build, table))
    image[16 : structs.Elf_Ehdr.sizeof()] = structs.Elf_Ehdr.build(header)[16:]
    restored.write_bytes(image)


def _known_sections(segments: list[Any], tags: dict[str, int], word: int) -> Iterator[_SectionHeader]:
    for index, segment in enumerate(segments):
        kinds = {
            "PT_INTERP": (".interp", "SHT_PROGBITS"),
            "PT_NOTE": (f".note.{index}", "SHT_NOTE"),
            "PT_DYNAMIC": (".dynamic", "SHT_DYNAMIC"),
        }
        if segment.p_type in kinds and segment.p_filesz:
            yield _SectionHeader(segment.p_vaddr, segment.p_filesz, *kinds[segment.p_type], segment.p_align)
    for tag, (name, kind, size_tag) in _TABLES.items():
        if tags.get(tag) and tags.get(size_tag) != 0:
            if tag == "DT_JMPREL" and tags.get("DT_PLTREL") != 7:
                name, kind = ".rel.plt", "SHT_REL"
            yield _SectionHeader(
                tags[tag], tags.get(size_tag, 0), name, kind, 1 if tag == "DT_STRTAB" else word
            )


def _cover(segment: Any, known: list[_SectionHeader], headers_end: int) -> Iterator[_SectionHeader]:
    """Yield sections for all of a segment's bytes: patchelf takes any that are left out to be free."""
    reached = segment.p_vaddr + max(0, headers_end - segment.p_offset) * (segment.p_offset == 0)
    end = segment.p_vaddr + segment.p_filesz
    inside = [section for section in known if segment.p_vaddr <= section.address < end]
    for section, following in zip(inside, [*(later.address for later in inside[1:]), end], strict=False):
        if section.address - reached >= max(section.alignment, 8):  # more than padding
            yield _SectionHeader(reached, section.address - reached, f".data.{reached:x}", "SHT_PROGBITS", 1)
        section = section._replace(size=min(section.size or end, following - section.address))
        yield section
        reached = section.address + section.size
    if reached < end:
        yield _SectionHeader(reached, end - reached, f".data.{reached:x}", "SHT_PROGBITS", 1)
