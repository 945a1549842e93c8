"""What a .ko file says about itself, and whether a kernel would take it."""

from __future__ import annotations

import gzip
import io
import lzma
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

_MAX_BYTES = 1 << 30
_VERSION_SIZE = 64  # a CRC as wide as a pointer, and then a name
_NAMES_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class Module:
    info: Mapping[str, str]  # as modinfo shows it
    imports: frozenset[str]  # that it cannot load without
    crcs: Mapping[str, int]

    @property
    def vermagic(self) -> str:
        return self.info["vermagic"].strip()

    def disagreements(self, symbols: Mapping[str, int]) -> str:
        """Return the first few symbols whose CRCs differ from these."""
        return _listed([name for name, crc in self.crcs.items() if symbols.get(name, crc) != crc])


def read_module(file: Path) -> Module:
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        with (lzma.open if file.suffix == ".xz" else gzip.open if file.suffix == ".gz" else open)(
            file, "rb"
        ) as stream:
            elf = ELFFile(io.BytesIO(stream.read(_MAX_BYTES)))

        def data(name: str) -> bytes:
            section = elf.get_section_by_name(name)
            return section.data() if section and section["sh_type"] != "SHT_NOBITS" else b""

        entries = (entry.partition("=") for entry in data(".modinfo").decode(errors="replace").split("\0"))
        info = {key: value for key, _, value in entries}
        crc = "Q" if elf.elfclass == 64 else "I"
        versions = struct.iter_unpack(f"<{crc}{_VERSION_SIZE - struct.calcsize(crc)}s", data("__versions"))
        crcs = {name.partition(b"\0")[0].decode(): value for value, name in versions}
        # Since Linux 6.14 they may be in two lists instead.
        names = data("__version_ext_names").decode().split("\0")
        values = (value for (value,) in struct.iter_unpack("<I", data("__version_ext_crcs")))
        crcs |= dict(zip(names, values, strict=False))
        table = elf.get_section_by_name(".symtab")
        undefined = [s for s in table.iter_symbols() if s["st_shndx"] == "SHN_UNDEF"] if table else []
        imports = frozenset(s.name for s in undefined if s.name and s["st_info"]["bind"] != "STB_WEAK")
        if "vermagic" not in info:
            raise ValueError("it has no vermagic")
    except (
        ELFError,
        ConstructError,
        struct.error,
        lzma.LZMAError,
        zlib.error,
        ArithmeticError,
        AttributeError,
        LookupError,
        ValueError,
        EOFError,
        OSError,
    ) as error:
        fix = "give a whole .ko, .ko.xz or .ko.gz file from the board's /lib/modules"
        raise UserError(f"this is not a kernel module: {str(error)[:80]}", fix, shown(file)) from None
    return Module(info=info, imports=imports, crcs=crcs)


def read_symbols(file: Path) -> dict[str, int]:
    """Return the CRC of each symbol in a Module.symvers file."""
    lines = re.findall(r"^0x([0-9a-f]{1,16})\t(\S+)", file.read_text(errors="replace"), re.MULTILINE)
    return {name: int(crc, 16) for crc, name in lines}


def refusals(module: Module, release: str, symbols: Mapping[str, int], versioned: bool) -> Iterator[str]:
    """Yield each reason why the kernel that these facts describe would refuse the module."""
    if module.vermagic.partition(" ")[0] != release:
        yield f"its vermagic is '{module.vermagic}', and the headers are for {release}"
    if unknown := module.imports - symbols.keys() - {"_GLOBAL_OFFSET_TABLE_"}:
        yield f"it uses {_listed(sorted(unknown))}, which the kernel does not export"
    if versioned and "module_layout" not in module.crcs:
        yield "it has no symbol CRCs, and the kernel checks them"
    if differing := module.disagreements(symbols):
        yield f"its CRCs for {differing} are not those of the headers"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
