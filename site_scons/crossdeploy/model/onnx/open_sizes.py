"""The sizes of a graph that are known only at run time, and how its ONNX file records them.

A dimension's name in the file is an expression, such as `32 * height_steps + 1`. The file's metadata gives
each symbol's bounds, and the elements of the tensors that hold sizes.
"""

from __future__ import annotations

import ast
import json
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from crossdeploy.core import sizes
from crossdeploy.core.sizes import Expression, Size, Symbol

METADATA = "crossdeploy.sizes"
# Of a size that a tensor's value gives, and of the product of several, so that no arithmetic overflows.
LARGEST_FROM_DATA, LARGEST_PRODUCT = 2**24, 2**31
_OPERATORS: dict[Any, Callable[..., Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": sizes.minimum,
    "max": sizes.maximum,
}


def size_array(values: Any) -> np.ndarray:
    """Return int64 if all the sizes are numbers, and otherwise an array of objects."""
    array = np.array(values, object)
    if not any(isinstance(size, Expression) for size in array.flat):
        return array.astype(np.int64)
    array.flat[:] = [size if isinstance(size, Expression) else int(size) for size in array.flat]
    return array


class OpenSizes:
    def __init__(self) -> None:
        self.symbols: dict[str, Symbol] = {}
        self.given: set[str] = set()  # the symbols that the model file gives, and no data decides
        self.read_from: dict[str, list[str]] = {}  # for a tensor whose elements define symbols, their names
        self.held: dict[str, list[str]] = {}  # for a tensor that is made only to hold sizes, those
        self.spelt_out: list[str] = []  # the nodes whose operands give their results' sizes exactly
        self._parsed: dict[str, Size | None] = {}

    @staticmethod
    def of(model: onnx.ModelProto) -> OpenSizes:
        table = OpenSizes()
        for item in model.metadata_props:
            if item.key == METADATA:
                stored = json.loads(item.value)
                table.symbols = {
                    n: Symbol(n, (low, high), usual) for n, low, high, usual in stored["symbols"]
                }
                table.read_from, table.held = stored["read_from"], stored["held"]
                table.spelt_out, table.given = stored["spelt_out"], set(stored["given"])
        return table

    def write_to(self, model: onnx.ModelProto) -> None:
        others = [(item.key, item.value) for item in model.metadata_props if item.key != METADATA]
        symbols = [(symbol.name, *symbol.bounds, symbol.typical) for symbol in self.symbols.values()]
        stored = json.dumps(
            {
                "symbols": symbols,
                "read_from": self.read_from,
                "held": self.held,
                "spelt_out": self.spelt_out,
                "given": sorted(self.given),
            }
        )
        onnx.helper.set_model_props(model, dict([*others, *[(METADATA, stored)] * bool(symbols)]))

    def rename(self, names: Mapping[str, str]) -> None:
        """Follow tensors that are given new names."""
        self.read_from = {names.get(name, name): found for name, found in self.read_from.items()}
        self.held = {names.get(name, name): found for name, found in self.held.items()}

    def declare(self, label: str, low: int, high: int, typical: int = sizes.USUAL) -> Size:
        """Return a new symbol, with a name like `label`."""
        stem = re.sub(r"\W", "_", label, flags=re.ASCII)
        name = stem = stem if stem.isidentifier() else f"size_{stem}"
        while name in self.symbols or name in _OPERATORS or keyword.iskeyword(name):
            name = f"{stem}_{len(self.symbols)}" if name == stem else f"{name}_"
        high = max(high, low + 1)
        self.symbols[name] = Symbol(name, (low, high), min(max(typical, low), high))
        return self._symbol(name)

    def text(self, size: Size) -> str:
        self._parsed[str(size)] = size
        return str(size)

    def parse(self, text: str) -> Size | None:
        """Return None for a name that is not ours."""
        if text not in self._parsed:
            try:
                self._parsed[text] = (
                    self._evaluate(ast.parse(text, mode="eval").body) if self.symbols else None
                )
            except (SyntaxError, KeyError, ValueError, TypeError, ZeroDivisionError, RecursionError):
                return None
        return self._parsed[text]

    def dims(self, kind: onnx.TypeProto) -> tuple[Size | None, ...] | None:
        """Return None, for the whole or for one axis, where nothing is known."""
        if not kind.tensor_type.HasField("shape"):
            return None
        return tuple(
            (dim.dim_value if dim.dim_value >= 0 else None)
            if dim.HasField("dim_value")
            else self.parse(dim.dim_param)
            for dim in kind.tensor_type.shape.dim
        )

    def typical_shape(self, kind: onnx.TypeProto) -> list[int]:
        return [sizes.typical(size or 0) for size in self.dims(kind) or ()]

    def _symbol(self, name: str) -> Size:
        return sizes.symbol(name, *self.symbols[name].bounds, self.symbols[name].typical)

    def _evaluate(self, tree: ast.expr) -> Size:
        match tree:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return self._symbol(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](self._evaluate(left), self._evaluate(right))
            case ast.Call(ast.Name(name), operands):
                return _OPERATORS[name](*map(self._evaluate, operands))
        raise ValueError(tree)
