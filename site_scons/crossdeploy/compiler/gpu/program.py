"""All of a model's kernels, and the bytes that the runtime loads them from."""

import math
import struct
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import tvm

from crossdeploy.compiler.gpu.kernels import opencl
from crossdeploy.compiler.gpu.kernels.code import SourceWriter
from crossdeploy.compiler.gpu.kernels.glsl import Glsl
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.core import process

_HANDLE = struct.pack("<BBH", 3, 64, 1)  # DLPack's type for a buffer
_OUR_FAULT = "please report this, with the model; backend=cpu avoids it"


def _sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def _counted(items: Iterable[bytes]) -> bytes:
    parts = list(items)
    return struct.pack("<Q", len(parts)) + b"".join(parts)


def _scalar(dtype: str) -> bytes:
    kind = tvm.DataType(dtype)
    return struct.pack("<BBH", kind.type_code, kind.bits, 1)


class Program:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.kernels: list[SourceWriter] = []
        self._tags: list[Sequence[str]] = []

    def add(self, name: str, tags: Sequence[str]) -> SourceWriter:
        """Start a kernel. `tags` say what the sizes mean that follow its arguments at a launch."""
        self.kernels.append((opencl.OpenCl if self.gpu.api == "opencl" else Glsl)(self.gpu, name))
        self._tags.append(tags)
        return self.kernels[-1]

    def sources(self) -> dict[str, str]:
        if self.gpu.api == "opencl":
            return {"kernels.cl": opencl.program(self.kernels)}
        return {f"{kernel.name}.comp": kernel.text() for kernel in self.kernels}

    def module(self, tools: Path | None) -> bytes:
        """A kind and its content, in the layout in which TVM exports OpenCL kernels."""
        if tools is None:
            kind, form, code = b"opencl", b"cl", opencl.program(self.kernels).encode()
        else:
            modules = (_spirv(tools, name, text) for name, text in self.sources().items())
            kind, form, code = b"crossdeploy_vulkan", b"spv", b"".join(map(_sized, modules))
            code += b"".join(struct.pack("<d", k.statements * math.prod(k.threads)) for k in self.kernels)
        signatures = (
            _sized(kernel.name.encode()) * 2
            + _counted(_HANDLE if is_buffer else _scalar(dtype) for dtype, is_buffer in kernel.parameters)
            + _counted(_sized(tag.encode()) for tag in tags)
            + _counted([])
            for kernel, tags in zip(self.kernels, self._tags, strict=True)
        )
        return _sized(kind) + _sized(_sized(form) + _counted(signatures) + _sized(code))


def _spirv(tools: Path, name: str, source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        folder = Path(scratch)
        (folder / name).write_text(source, encoding="ascii")
        for program, *arguments in (
            ("glslang", "--target-env", "vulkan1.1", "-g0", "-o", "kernel.spv", name),
            ("spirv-val", "--target-env", "vulkan1.1", "kernel.spv"),
        ):
            process.run([tools / "bin" / program, *arguments], cwd=folder, fix=_OUR_FAULT)
        return (folder / "kernel.spv").read_bytes()


def with_import(data: np.ndarray, module: bytes) -> bytes:
    """Add a module to a library's embedded data, as an import of its last one, which is the library's code.

    The data is its size, the tree of imports as offsets into a list of children, and then the modules.
    """
    (count,) = struct.unpack_from("<Q", data.data, 8)
    *offsets, edges = struct.unpack_from(f"<{count + 1}Q", data.data, 16)
    children = struct.unpack_from(f"<{edges}Q", data.data, 24 + 8 * count)
    rest = data.data[24 + 8 * (count + edges) :]
    assert bytes(rest[-12:]) == _sized(b"_lib")
    lists = ([*offsets[:-1], edges + 1, edges + 1], [*children, count - 1])
    tree = b"".join(struct.pack(f"<{len(items) + 1}Q", len(items), *items) for items in lists)
    return b"".join([struct.pack("<Q", len(tree) + len(rest) + len(module)), tree, rest, module])
