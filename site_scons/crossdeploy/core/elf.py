"""What a loader would see in an ELF file. Nothing is taken from section headers, which glibc's ignores."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

MAGIC = b"\x7fELF"
_ARCHES = {"EM_AARCH64": "aarch64", "EM_ARM": "armv7", "EM_X86_64": "x86_64", "EM_386": "x86"}
_ARM_FLOAT = {0x200: "soft", 0x400: "hard"}
_RISCV_FLOAT = {0: "lp64", 2: "lp64f", 4: "lp64d", 6: "lp64q"}
_STB_GLOBAL, _DF_TEXTREL, _VER_FLG_WEAK, _PF_X, _PF_W = 1, 4, 2, 1, 2
_DF_1_PIE, _DT_RELA = 0x8000000, 7
# The dynamic tag that gives the address of each kind of relocation table.
_RELOCATION_TABLES = {
    7: "DT_RELA",
    17: "DT_REL",
    36: "DT_RELR",
    0x40000026: "DT_CREL",
    0x6000000F: "DT_ANDROID_REL",
    0x60000011: "DT_ANDROID_RELA",
    0x6FFFE000: "DT_ANDROID_RELR",
}
_MAX_LINKS, _MAX_LINK_BYTES = 8, 1024
_MAX_ENTRIES = 4_000_000
_LOOKALIKES = {
    b"!<arch>": "a static library",
    b"MZ": "a Windows file",
    b"\xcf\xfa\xed\xfe": "a macOS file",
    b"version https://git-lfs": "a Git LFS pointer (run 'git lfs pull')",
    b"/* GNU ld script": "a linker script",
    b"INPUT": "a linker script",
    b"GROUP": "a linker script",
}


class Import(NamedTuple):
    name: str
    version: str  # empty if it takes any
    library: str  # that the version is asked of
    weak: bool


class Span(NamedTuple):
    """A range of addresses."""

    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Elf:
    path: Path
    arch: str
    bits: int
    float_abi: str  # empty if the file does not say
    os_abi: int
    abi_version: int
    loadable: bool
    fixed_address: bool  # a program that is not position-independent
    interpreter: str
    build_id: str
    is_android: bool
    page_alignment: int  # the largest page size that it can be mapped with
    executable_stack: bool
    thread_local_alignment: int  # 0 if it has no thread-local storage
    writable_code: bool
    writable: tuple[Span, ...]
    relro: tuple[Span, ...]  # made read-only once it is relocated
    dynamic: bool
    has_sections: bool
    sections_agree: bool  # they place the dynamic table where the program headers do
    pie: bool = False  # marked as a program
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    text_relocations: bool = False
    relocation_tables: frozenset[str] = frozenset()  # by their tags, such as DT_RELR
    relocation_types: frozenset[int] = frozenset()  # in the tables that are not packed
    has_version_table: bool = False
    imports: tuple[Import, ...] = field(default=(), repr=False)
    exports: frozenset[str] = field(default=frozenset(), repr=False)  # as NAME, and as NAME@VERSION
    needed_versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by library
    defined_versions: frozenset[str] = frozenset()


def is_elf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == MAGIC


def follow_flattened_links(path: Path) -> Path:
    """Zip files, and Git on Windows, turn a symbolic link into a text file that holds its target."""
    for _ in range(_MAX_LINKS):
        target = _flattened_link(path)
        if not (target and os.path.isfile(path.parent / target)):
            break
        path = path.parent / target
    return path


def _flattened_link(path: Path) -> str:
    if not os.path.isfile(path) or path.stat().st_size > _MAX_LINK_BYTES:
        return ""
    text = path.read_bytes().decode("utf-8-sig", errors="replace").strip()
    is_one_name = text.isprintable() and "(" not in text and ".so" in text
    return text if is_one_name else ""


def read_elf(path: Path) -> Elf:
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError

    if not path.exists() and path.is_symlink():
        cause = f"this is a link to {path.readlink()}, which does not exist"
        raise UserError(cause, "copy the file that it points to as well, or name that file", shown(path))
    with path.open("rb") as file:
        start = file.read(64)
        if not start.startswith(MAGIC):
            if target := _flattened_link(path):
                cause = f"this is a symbolic link that was flattened into a text file: it names {target}"
                raise UserError(cause, f"copy {target} as well, or name that file", shown(path))
            other = "some other kind of file" if start else "empty"
            kind = next((name for magic, name in _LOOKALIKES.items() if start.startswith(magic)), other)
            fix = "give the shared library or program itself, built for the board"
            raise UserError(f"this is not an ELF file: it is {kind}", fix, shown(path))
        try:
            return _read(path, file)
        except (
            ELFError,
            ConstructError,
            struct.error,
            ValueError,
            LookupError,
            OverflowError,
            OSError,
        ) as error:
            cause = f"this ELF file is truncated or damaged ({str(error)[:80]})"
            raise UserError(cause, "copy or build it again", shown(path)) from None


def _read(path: Path, file: IO[bytes]) -> Elf:
    from elftools.common.utils import struct_parse
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(file)
    header = elf.header
    offsets = (header.e_phoff + index * header.e_phentsize for index in range(header.e_phnum))
    segments = [struct_parse(elf.structs.Elf_Phdr, file, offset) for offset in offsets]
    size = path.stat().st_size
    if any(segment.p_offset + segment.p_filesz > size for segment in segments if segment.p_type == "PT_LOAD"):
        raise ValueError(f"it ends after {size} bytes")
    image = _Image(file, segments, elf.elfclass, "<" if elf.little_endian else ">")
    machine = str(header.e_machine)
    arch = f"riscv{elf.elfclass}" if machine == "EM_RISCV" else _ARCHES.get(machine, machine)
    floats = {
        "EM_ARM": _ARM_FLOAT.get(header.e_flags & 0x600, ""),
        "EM_RISCV": _RISCV_FLOAT[header.e_flags & 6],
    }
    notes = dict(image.notes())
    stack = image.of_type("PT_GNU_STACK")
    writable = [segment for segment in image.of_type("PT_LOAD") if segment.p_flags & _PF_W]
    file.seek(7)
    os_abi, abi_version = file.read(2)
    sections = image.sections(header, size)
    return Elf(
        path=path,
        arch=arch if elf.little_endian else f"big-endian {arch}",
        bits=elf.elfclass,
        float_abi=floats.get(machine, ""),
        os_abi=os_abi,
        abi_version=abi_version,
        loadable=header.e_type in ("ET_DYN", "ET_EXEC"),
        fixed_address=header.e_type == "ET_EXEC",
        interpreter="".join(_text(image.content(segment), 0) for segment in image.of_type("PT_INTERP")),
        build_id=notes.get((b"GNU", 3), b"").hex(),
        is_android=(b"Android", 1) in notes,
        page_alignment=min(map(_alignment, image.of_type("PT_LOAD")), default=0),
        # Without the header, only the older architectures assume the worst.
        executable_stack=bool(stack[0].p_flags & _PF_X) if stack else machine in ("EM_ARM", "EM_X86_64"),
        thread_local_alignment=max((max(tls.p_align, 1) for tls in image.of_type("PT_TLS")), default=0),
        writable_code=any(segment.p_flags & _PF_X for segment in writable),
        writable=tuple(map(_span, writable)),
        relro=tuple(map(_span, image.of_type("PT_GNU_RELRO"))),
        dynamic=bool(image.of_type("PT_DYNAMIC")),
        has_sections=bool(sections),
        sections_agree=all(_describe(sections, segment) for segment in image.of_type("PT_DYNAMIC")),
        **(_Dynamic(image).facts() if image.of_type("PT_DYNAMIC") else {}),
    )


def _span(segment: Any) -> Span:
    return Span(segment.p_vaddr, segment.p_vaddr + segment.p_memsz)


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


def _describe(sections: list[_Section], dynamic: Any) -> bool:
    """Say whether the section headers have the dynamic segment, with a link to a string table."""
    strings, dynamic_table = 3, 6
    found = next((section for section in sections if section.kind == dynamic_table), None)
    return bool(
        found
        and (found.offset, found.size) == (dynamic.p_offset, dynamic.p_filesz)
        and found.link < len(sections)
        and sections[found.link].kind == strings
    )


def _alignment(segment: Any) -> int:
    skew = segment.p_vaddr - segment.p_offset
    return min(segment.p_align, skew & -skew) if skew else segment.p_align


def _text(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode(errors="surrogateescape")


@dataclass
class _Image:
    file: IO[bytes]
    segments: list[Any]
    bits: int
    order: str

    def of_type(self, kind: str) -> list[Any]:
        return [segment for segment in self.segments if segment.p_type == kind]

    def content(self, segment: Any) -> bytes:
        self.file.seek(segment.p_offset)
        return self.file.read(min(segment.p_filesz, _MAX_ENTRIES))

    def at(self, address: int, size: int) -> bytes:
        for segment in self.of_type("PT_LOAD"):
            if segment.p_vaddr <= address and address + size <= segment.p_vaddr + segment.p_filesz:
                self.file.seek(address - segment.p_vaddr + segment.p_offset)
                return self.file.read(size)
        raise ValueError("a table lies outside the file")

    def records(self, layout: str, address: int, count: int = 1) -> list[tuple[int, ...]]:
        layout = self.order + layout
        return list(struct.iter_unpack(layout, self.at(address, count * struct.calcsize(layout))))

    def sections(self, header: Any, file_size: int) -> list[_Section]:
        """Return the section headers, or none if their table is absent or cannot be read."""
        layout = struct.Struct(self.order + ("4xI16xQQI20x" if self.bits == 64 else "4xI8xIII12x"))
        size = header.e_shnum * layout.size
        inside = header.e_shoff and header.e_shoff + size <= file_size
        if not (inside and header.e_shentsize == layout.size and 0 < header.e_shstrndx < header.e_shnum):
            return []
        self.file.seek(header.e_shoff)
        return list(map(_Section._make, layout.iter_unpack(self.file.read(size))))

    def notes(self) -> Iterator[tuple[tuple[bytes, int], bytes]]:
        for segment in self.of_type("PT_NOTE"):
            data, offset, step = self.content(segment), 0, 8 if segment.p_align == 8 else 4
            while offset + 12 <= len(data):
                name_size, size, kind = struct.unpack_from(self.order + "III", data, offset)
                start = -(-(offset + 12 + name_size) // step) * step
                yield (
                    (data[offset + 12 : offset + 12 + name_size].rstrip(b"\0"), kind),
                    data[start : start + size],
                )
                offset = -(-(start + size) // step) * step


class _Dynamic:
    """Reads the dynamic tables in bulk: pyelftools takes half a second over one C++ library's symbols."""

    def __init__(self, image: _Image) -> None:
        from elftools.elf.enums import ENUM_D_TAG_COMMON

        names = {number: name for name, number in ENUM_D_TAG_COMMON.items() if isinstance(number, int)}
        names |= _RELOCATION_TABLES
        self.image = image
        self.entries: list[tuple[str, int]] = []
        layout = image.order + ("qQ" if image.bits == 64 else "iI")
        for tag, value in struct.iter_unpack(layout, image.content(image.of_type("PT_DYNAMIC")[0])):
            if tag == 0:
                break
            self.entries.append((names.get(tag, ""), value))
        self.tags = dict(self.entries)
        self.strings = image.at(self.tags["DT_STRTAB"], self.tags["DT_STRSZ"])

    def texts(self, wanted: str) -> tuple[str, ...]:
        return tuple(_text(self.strings, value) for tag, value in self.entries if tag == wanted)

    def facts(self) -> dict[str, Any]:
        needs, defined = self._needed_versions(), self._defined_versions()
        imports, exports = [], set()
        for name, binding, is_defined, index in self._symbols():
            if not is_defined:
                version, library, _ = needs.get(index, ("", "", False))
                imports.append(Import(name, version, library, binding != _STB_GLOBAL))
            elif binding:
                exports.add(name)
                exports.add(f"{name}@{defined.get(index, '')}")
        by_library: dict[str, tuple[str, ...]] = {}
        for version, library, weak in needs.values():
            by_library[library] = (*by_library.get(library, ()), *(() if weak else (version,)))
        return {
            "soname": "".join(self.texts("DT_SONAME")[:1]),
            "needed": self.texts("DT_NEEDED"),
            "rpath": tuple(part for text in self.texts("DT_RPATH") for part in text.split(":") if text),
            "runpath": tuple(part for text in self.texts("DT_RUNPATH") for part in text.split(":") if text),
            "text_relocations": "DT_TEXTREL" in self.tags or bool(self.tags.get("DT_FLAGS", 0) & _DF_TEXTREL),
            "pie": bool(self.tags.get("DT_FLAGS_1", 0) & _DF_1_PIE),
            "relocation_tables": frozenset(self._relocation_tables()),
            "relocation_types": frozenset(info & self._type_mask for info in self._relocation_infos()),
            "has_version_table": "DT_VERSYM" in self.tags,
            "imports": tuple(imports),
            "exports": frozenset(exports),
            "needed_versions": by_library,
            "defined_versions": frozenset(defined.values()),
        }

    def _chain(self, layout: str, address: int, count: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield linked records, whose last field is the distance to the next."""
        for _ in range(min(count, 0x8000)):
            (record,) = self.image.records(layout, address)
            yield address, record
            if not record[-1]:
                return
            address += record[-1]

    def _needed_versions(self) -> dict[int, tuple[str, str, bool]]:
        needs = {}
        first, count = self.tags.get("DT_VERNEED", 0), self.tags.get("DT_VERNEEDNUM", 0)
        for address, (_, versions, file, aux, _) in self._chain("HHIII", first, count):
            for _, (_, flags, index, name, _) in self._chain("IHHII", address + aux, versions):
                needs[index] = (
                    _text(self.strings, name),
                    _text(self.strings, file),
                    bool(flags & _VER_FLG_WEAK),
                )
        return needs

    def _defined_versions(self) -> dict[int, str]:
        first, count = self.tags.get("DT_VERDEF", 0), self.tags.get("DT_VERDEFNUM", 0)
        return {
            index: _text(self.strings, self.image.records("I", address + aux)[0][0])
            for address, (_, _, index, _, _, aux, _) in self._chain("HHHHIII", first, count)
            if index > 1  # the first names the file itself
        }

    def _symbols(self) -> Iterator[tuple[str, int, bool, int]]:
        count = self._symbol_count()
        layout = "IBxH16x" if self.image.bits == 64 else "I8xBxH"
        symbols = self.image.records(layout, self.tags["DT_SYMTAB"], count)
        table = self.tags.get("DT_VERSYM")
        versions = self.image.records("H", table, count) if table else [(0,)] * count
        for (name, info, section), (version,) in zip(symbols, versions, strict=True):
            if name:
                yield _text(self.strings, name), info >> 4, section != 0, version & 0x7FFF

    def _symbol_count(self) -> int:
        if "DT_HASH" in self.tags:
            return self.image.records("II", self.tags["DT_HASH"])[0][1]
        table = self.tags["DT_GNU_HASH"]
        ((buckets, first, blooms, _),) = self.image.records("IIII", table)
        table += 16 + blooms * self.image.bits // 8
        (last,) = max(self.image.records("I", table, buckets), default=(0,))
        if last < first:
            # Nothing is exported, and GNU ld then leaves the count out of the table.
            return max(first, self._highest_relocated() + 1)
        while not self.image.records("I", table + 4 * (buckets + last - first))[0][0] & 1:
            last += 1
        return last + 1

    def _highest_relocated(self) -> int:
        shift = self._type_mask.bit_length()
        return max((info >> shift for info in self._relocation_infos()), default=0)

    @property
    def _type_mask(self) -> int:
        return 0xFFFFFFFF if self.image.bits == 64 else 0xFF

    @property
    def _plt_table(self) -> str:
        return "DT_RELA" if self.tags.get("DT_PLTREL") == _DT_RELA else "DT_REL"

    def _relocation_tables(self) -> Iterator[str]:
        # An address of 0 stands for an empty table.
        yield from (tag for tag in _RELOCATION_TABLES.values() if self.tags.get(tag))
        if self.tags.get("DT_PLTRELSZ"):
            yield self._plt_table

    def _relocation_infos(self) -> set[int]:
        """Return each distinct r_info, which holds a relocation's symbol and type."""
        word = "Q" if self.image.bits == 64 else "I"
        tables = (
            ("DT_RELA", "DT_RELASZ", 3),
            ("DT_REL", "DT_RELSZ", 2),
            ("DT_JMPREL", "DT_PLTRELSZ", 3 if self._plt_table == "DT_RELA" else 2),
        )
        infos: set[int] = set()
        for start, size, fields in tables:
            if words := self.tags.get(size, 0) // (self.image.bits // 8):
                infos.update(self.image.records(f"{words}{word}", self.tags[start])[0][1::fields])
        return infos
