"""Writes a model's bytecode and weights as an object file. LLVM would hold four copies of them to do so."""

from __future__ import annotations

import shutil
import struct
from pathlib import Path
from typing import Any

import tvm

from crossdeploy.compiler.codegen.llvm import export_objects
from crossdeploy.compiler.codegen.weights_file import ALIGNMENT, WeightsFile

# Code reaches its own constants, on the far side of the weights, by offsets of 32 bits.
MOST_IN_A_LIBRARY = 2_000_000_000
_WEIGHTS_KIND = b"crossdeploy.weights"
_SYMBOL = "__tvm_ffi__library_bin"  # where the runtime looks for them
_NAMES = ("", ".rodata", ".note.GNU-stack", ".symtab", ".strtab", _SYMBOL)
_PROGBITS, _SYMTAB, _STRTAB = 1, 2, 3
_ALLOCATED, _GLOBAL_OBJECT = 2, 0x11
_START = 64  # of the data, after the file's header


def pack_data(module: Any, is_system_library: bool, prefix: str, workspace: str) -> str:
    """The `fpack_imports` of TVM's `export_library`, which has written the kernels' objects by then."""
    file = Path(workspace, "data.o")
    write_data_object(file, _blob(module), like=min(Path(workspace).glob("*.o")))
    return str(file)


def _blob(module: Any) -> bytes:
    return tvm.get_global_func("runtime.ModulePackImportsToTensor")(module).numpy().tobytes()


def export_with_weights(executable: Any, weights: WeightsFile, out: Path) -> None:
    """Write the objects of a model's library. The weights' file is left only if they do not fit in it."""
    inside = weights.size <= MOST_IN_A_LIBRARY
    # The weights are added afterwards, so that they are not searched for calls.
    export_objects(executable, out, fpack_imports=pack_data)
    if weights.size:
        weights.finish()
        last = max(out.glob("*.o"), key=lambda file: int(file.stem))
        write_data_object(
            last,
            _announcing(_blob(executable.mod), weights, inside),
            out / "0.o",
            weights.path if inside else None,
        )
    if inside:
        weights.path.unlink()


def _announcing(blob: bytes, weights: WeightsFile, inside: bool) -> bytes:
    """Add the weights as a last module, up to where their own bytes would start.

    The blob is its size, the tree of imports as offsets into a list of children, and then the modules.
    """
    (count,) = struct.unpack_from("<Q", blob, 8)
    offsets = struct.unpack_from(f"<{count}Q", blob, 16)
    before = struct.pack(f"<{count + 2}Q", count + 1, *offsets, offsets[-1]) + blob[16 + 8 * count :]
    before += struct.pack("<Q", len(_WEIGHTS_KIND)) + _WEIGHTS_KIND
    header, following = weights.header(0), 0
    if inside:
        start = len(header) + -(8 + len(before) + 8 + len(header)) % ALIGNMENT
        header, following = weights.header(start).ljust(start, b"\0"), weights.path.stat().st_size
    content = before + struct.pack("<Q", len(header) + following) + header
    return struct.pack("<Q", len(content) + following) + content


def write_data_object(file: Path, data: bytes, like: Path, rest: Path | None = None) -> None:
    """`like` is an object for the same little-endian machine and ABI. The file `rest` follows the data."""
    size = len(data) + (rest.stat().st_size if rest else 0)
    with like.open("rb") as other:
        header = bytearray(other.read(_START))
    wide = header[4] == 2
    word = "Q" if wide else "I"
    strings = "".join(f"{name}\0" for name in _NAMES).encode()
    at = {name: strings.index(f"{name}\0".encode()) for name in _NAMES[1:]}
    if wide:
        symbol = struct.pack("<IBxHQQ", at[_SYMBOL], _GLOBAL_OBJECT, 1, 0, size)
    else:
        symbol = struct.pack("<IIIBxH", at[_SYMBOL], 0, size, _GLOBAL_OBJECT, 1)
    symbols = bytes(len(symbol)) + symbol
    symbols_at = _aligned(_START + size)
    strings_at = symbols_at + len(symbols)
    sections_at = _aligned(strings_at + len(strings))
    # Name, type, flags, address, offset, size, link, info, alignment, and the size of an entry.
    sections = [
        (0,) * 10,
        (at[".rodata"], _PROGBITS, _ALLOCATED, 0, _START, size, 0, 0, ALIGNMENT, 0),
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
        if rest:
            with rest.open("rb") as more:
                shutil.copyfileobj(more, out)
        out.seek(symbols_at)
        out.writelines([symbols, strings])
        out.seek(sections_at)
        out.writelines(struct.pack(f"<II4{word}II2{word}", *section) for section in sections)


def _aligned(offset: int) -> int:
    return -(-offset // 8) * 8
