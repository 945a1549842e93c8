"""Takes the weights out of a compiled model, into one block of bytes that the runtime maps and never copies.

A small constant stands for each of them, and says where it is. runtime/api/weights.h reads both.
"""

from __future__ import annotations

import hashlib
import re
import struct
from pathlib import Path

import numpy as np
import tvm
from tvm import relax

ALIGNMENT = 64  # of each weight, as of any tensor that a kernel is given
_SMALLEST = 1024  # bytes
_NUMPY_TYPE = re.compile(r"u?int(8|16|32|64)|float(16|32|64)|bool")
_STAND_IN_TYPE = "int128"  # no tensor of a model's own has it


class WeightsFile:
    """Each weight is written at once, so only one at a time is in memory. Equal ones are written once."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0
        self._offsets: dict[bytes, int] = {}  # by digest
        path.write_bytes(b"")

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(self._offsets)).digest()

    def take(self, value: relax.Expr) -> relax.Expr:
        """Return what stands for `value` if it is a weight, and otherwise `value`."""
        tensor = value.value if isinstance(value, tvm.ir.GenericConst) else None
        if not isinstance(tensor, tvm.runtime.Tensor) or not _NUMPY_TYPE.fullmatch(str(tensor.dtype)):
            return value
        array, kind = np.from_dlpack(tensor), tvm.DataType(str(tensor.dtype))
        if array.nbytes < _SMALLEST:
            return value
        numbers = [self._offset(array), kind.type_code, kind.bits, array.ndim, *array.shape]
        pairs = np.array(numbers + [0] * (len(numbers) % 2), np.int64)
        place = tvm.runtime.tensor(pairs)._create_view([len(pairs) // 2], _STAND_IN_TYPE)
        return tvm.ir.GenericConst(place, value.ty)

    def take_all(self, module: tvm.IRModule) -> tvm.IRModule:
        """No pass that reads a constant's elements may follow."""
        module, taker = module.clone(), _Taker(self)
        for var, function in module.functions_items():
            if isinstance(function, relax.Function):
                module[var] = taker.visit_expr(function)
        return module

    def _offset(self, array: np.ndarray) -> int:
        digest = hashlib.sha256(array.data).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.size
            with self.path.open("ab") as file:
                file.writelines([array.data, bytes(-array.nbytes % ALIGNMENT)])
                self.size = file.tell()
        return self._offsets[digest]

    def header(self, start: int) -> bytes:
        """`start` is how far after the header's first byte the weights are, or 0 if in their own file."""
        return struct.pack("<QQ", self.size, start) + self.digest

    def finish(self) -> None:
        """The digest tells whose the file is, and lets a kernel read a little past the last weight."""
        with self.path.open("ab") as file:
            file.write(self.digest.ljust(ALIGNMENT, b"\0"))


@relax.expr_functor.mutator
class _Taker(relax.PyExprMutator):
    def __init__(self, weights: WeightsFile) -> None:
        super().__init__()
        self._weights = weights

    def visit_generic_const_(self, constant: tvm.ir.GenericConst) -> relax.Expr:
        return self._weights.take(constant)
