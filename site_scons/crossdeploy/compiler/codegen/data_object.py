"""Writes a model's bytecode and weights as an object file. LLVM would hold four copies of them to do so."""

from __future__ import annotations

import shutil
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm

from crossdeploy.compiler.codegen.llvm import export_objects
from crossdeploy.compiler.codegen.weights_file import ALIGNMENT, WeightsFile

# Code reaches its own constants, on the far side of the weights, by offsets of 32 bits.
MOST_IN_A_LIBRARY = 2_000_000_000
_WEIGHTS_KIND = b"crossdeploy.weights"
_SYMBOL = "__tvm_ffi__library_bin"  # where the runtime looks for them
_NAMES = ("", ".rodata", ".note.GNU-stack", ".symtab", ".strtab")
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
    write_objects({0: export_code(executable, out / "0")}, weights, out)


def export_code(executable: Any, folder: Path) -> bytes:
    """Write the kernels' objects in a new folder, and return the bytecode and small constants."""
    folder.mkdir()
    # The weights are added afterwards, so that they are not searched for calls.
    export_objects(executable, folder, fpack_imports=pack_data)
    max(folder.iterdir(), key=lambda file: int(file.stem)).unlink()
    return _blob(executable.mod)


def write_objects(blobs: Mapping[int, bytes], weights: WeightsFile, out: Path) -> None:
    """Finish what `export_code` began for each CPU variant, in a folder of `out` that has its number."""
    files = [file for number in blobs for file in sorted((out / str(number)).iterdir())]
    for index, file in enumerate(files):
        file.rename(out / f"{index}{file.suffix}")
    inside = weights.size <= MOST_IN_A_LIBRARY
    if weights.size:
        weights.finish()
    # Each blob runs to the end of the weights, over any others that lie between.
    data, from_the_end = b"", {}
    for number, blob in blobs.items():
        (out / str(number)).rmdir()
        data = (_announcing(blob, weights, inside, len(data)) if weights.size else blob) + data
        from_the_end[f"_{number}" if number else ""] = len(data)
    starts = {suffix: len(data) - distance for suffix, distance in from_the_end.items()}
    write_data_object(out / f"{len(files)}.o", data, out / "0.o", weights.path if inside else None, starts)
    if inside:
        weights.path.unlink()


def _announcing(blob: bytes, weights: WeightsFile, inside: bool, gap: int) -> bytes:
    """Add the weights as a last module, up to `gap` bytes before their own would start.

    The blob is its size, the tree of imports as offsets into a list of children, and then the modules.
    """
    (count,) = struct.unpack_from("<Q", blob, 8)
    offsets = struct.unpack_from(f"<{count}Q", blob, 16)
    before = struct.pack(f"<{count + 2}Q", count + 1, *offsets, offsets[-1]) + blob[16 + 8 * count :]
    before += struct.pack("<Q", len(_WEIGHTS_KIND)) + _WEIGHTS_KIND
    header, following = weights.header(0), 0
    if inside:
        start = len(header) + -(8 + len(before) + 8 + len(header)) % ALIGNMENT
        header, following = weights.header(start + gap).ljust(start, b"\0"), gap + weights.path.stat().st_size
    content = before + struct.pack("<Q", len(header) + following) + header
    return struct.pack("<Q", len(content) + following) + content


def write_data_object(
    file: Path, data: bytes, like: Path, rest: Path | None = None, starts: Mapping[str, int] | None = None
) -> None:
    """`like` is an object for the same little-endian machine and ABI. The file `rest` follows the data.

    `starts` has a place in the data for each ending of the symbol's name, if there are several.
    """
    places = {_SYMBOL + suffix: start for suffix, start in (starts or {"": 0}).items()}
    size = len(data) + (rest.stat().st_size if rest else 0)
    with like.open("rb") as other:
        header = bytearray(other.read(_START))
    wide = header[4] == 2
    word = "Q" if wide else "I"
    strings = "".join(f"{name}\0" for name in (*_NAMES, *places)).encode()
    at = {name: strings.index(f"{name}\0".encode()) for name in (*_NAMES[1:], *places)}
    symbols = bytes(symbol_size := 24 if wide else 16)
    for name, start in places.items():
        if wide:
            symbols += struct.pack("<IBxHQQ", at[name], _GLOBAL_OBJECT, 1, start, size - start)
        else:
            symbols += struct.pack("<IIIBxH", at[name], start, size - start, _GLOBAL_OBJECT, 1)
    symbols_at = _aligned(_START + size)
    strings_at = symbols_at + len(symbols)
    sections_at = _aligned(strings_at + len(strings))
    # Name, type, flags, address, offset, size, link, info, alignment, and the size of an entry.
    sections = [
        (0,) * 10,
        (at[".rodata"], _PROGBITS, _ALLOCATED, 0, _START, size, 0, 0, ALIGNMENT, 0),
        (at[".note.GNU-stack"], _PROGBITS, 0, 0, symbols_at, 0, 0, 0, 1, 0),
        (at[".symtab"], _SYMTAB, 0, 0, symbols_at, len(symbols), 4, 1, 8, symbol_size),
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
