"""Writes a model's bytecode and weights as an object file. LLVM would hold four copies of them to do so."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import numpy as np
import tvm

_SYMBOL = "__tvm_ffi__library_bin"  # where the runtime looks for them
_NAMES = ("", ".rodata", ".note.GNU-stack", ".symtab", ".strtab", _SYMBOL)
_PROGBITS, _SYMTAB, _STRTAB = 1, 2, 3
_ALLOCATED, _GLOBAL_OBJECT = 2, 0x11
_START = 64  # of the data, after the file's header


def pack_data(module: Any, is_system_library: bool, prefix: str, workspace: str) -> str:
    """The `fpack_imports` of TVM's `export_library`, which has written the kernels' objects by then."""
    data = np.from_dlpack(tvm.get_global_func("runtime.ModulePackImportsToTensor")(module))
    file = Path(workspace, "data.o")
    write_data_object(file, data.data, like=min(Path(workspace).glob("*.o")))
    return str(file)


def write_data_object(file: Path, data: memoryview, like: Path) -> None:
    """`like` is an object for the same little-endian machine and ABI."""
    with like.open("rb") as other:
        header = bytearray(other.read(_START))
    wide = header[4] == 2
    word = "Q" if wide else "I"
    strings = "".join(f"{name}\0" for name in _NAMES).encode()
    at = {name: strings.index(f"{name}\0".encode()) for name in _NAMES[1:]}
    if wide:
        symbol = struct.pack("<IBxHQQ", at[_SYMBOL], _GLOBAL_OBJECT, 1, 0, data.nbytes)
    else:
        symbol = struct.pack("<IIIBxH", at[_SYMBOL], 0, data.nbytes, _GLOBAL_OBJECT, 1)
    symbols = bytes(len(symbol)) + symbol
    symbols_at = _aligned(_START + data.nbytes)
    strings_at = symbols_at + len(symbols)
    sections_at = _aligned(strings_at + len(strings))
    # Name, type, flags, address, offset, size, link, info, alignment, and the size of an entry.
    sections = [
        (0,) * 10,
        (at[".rodata"], _PROGBITS, _ALLOCATED, 0, _START, data.nbytes, 0, 0, 1, 0),
        (at[".note.GNU-stack"], _PROGBITS, 0, 0, symbols_at, 0, 0, 0, 1, 0),
        (at[".symtab"], _SYMTAB, 0, 0, symbols_at, len(symbols), 4, 1, 8, len(symbol)),
        (at[".strtab"], _STRTAB, 0, 0, strings_at, len(strings), 0, 0, 1, 0),
    ]
    struct.pack_into(f"<{word}", header, 40 if wide else 32, sections_at)
    struct.pack_into(
        "<HH" if wide else "<HH12x", header, 60 if wide else 48, len(sections), len(sections) - 1
    )
    with file.open("wb") as out:
        out.writelines([header, data])
        out.seek(symbols_at)
        out.writelines([symbols, strings])
        out.seek(sections_at)
        out.writelines(struct.pack(f"<II4{word}II2{word}", *section) for section in sections)


def _aligned(offset: int) -> int:
    return -(-offset // 8) * 8
