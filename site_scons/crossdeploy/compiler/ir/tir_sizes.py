"""Sizes and indices as TIR expressions, and back."""

import functools
import json
import operator
from collections.abc import Callable, Iterable
from typing import Any

import tvm
from tvm import tirx

from crossdeploy.core import sizes
from crossdeploy.core.sizes import Atom, Size, Symbol, bits, terms_of

_OPERATIONS = {"quotient": tirx.Div, "remainder": tirx.Mod, "min": tirx.Min, "max": tirx.Max}
# These are slower, but right below zero, and TVM reasons about shapes only in terms of them.
_ROUNDING_DOWN = _OPERATIONS | {"quotient": tirx.FloorDiv, "remainder": tirx.FloorMod}
_READINGS: dict[type, Callable[[Size, Size], Size]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: sizes.minimum,
    tirx.Max: sizes.maximum,
}
_BOUNDS = "crossdeploy.sizes"
_LARGEST_UNDECLARED = 2**40


def to_tir(size: Size, known: Callable[[Atom], Any], width: int) -> Any:
    """Return the size as an integer of `width` bits, worked out no wider than it needs to be.

    `known` gives the variable that holds an atom. It may give None for an operation.
    """

    def value(atom: Atom) -> Any:
        variable = known(atom)
        return operation_to_tir(atom, known) if variable is None else variable

    return _as(_sum(size, value, f"int{max(width, bits(size))}"), f"int{width}")


def operation_to_tir(atom: Atom, known: Callable[[Atom], Any]) -> Any:
    assert not isinstance(atom, Symbol), f"the kernel was not given {atom.name}"
    width = bits(atom.left, atom.right)
    left, right = (to_tir(operand, known, width) for operand in (atom.left, atom.right))
    if atom.operator in ("quotient", "remainder") and not isinstance(atom.right, int):
        # A divisor is 0 only where a tensor is empty, and then the result is not used.
        right = tirx.Max(right, tirx.IntImm(f"int{width}", 1))
    return (_OPERATIONS if sizes.least(atom.left) >= 0 else _ROUNDING_DOWN)[atom.operator](left, right)


def _sum(size: Size, value: Callable[[Atom], Any], dtype: str) -> Any:
    def term(factors: tuple[Atom, ...], coefficient: int) -> Any:
        numbers = [tirx.IntImm(dtype, coefficient)] if coefficient != 1 or not factors else []
        return functools.reduce(tirx.Mul, [*(_as(value(atom), dtype) for atom in factors), *numbers])

    return functools.reduce(tirx.Add, (term(*each) for each in terms_of(size)))


def _as(value: Any, dtype: str) -> Any:
    return value if str(value.ty.dtype) == dtype else tirx.Cast(dtype, value)


class SizeVariables:
    """The variables in the shapes of one Relax module, and the symbols that they stand for."""

    def __init__(self, symbols: Iterable[Symbol] = ()) -> None:
        self._declared = {symbol.name: symbol for symbol in symbols}
        self._variables: dict[str, tirx.Var] = {}
        self._sizes: dict[tirx.Var, Size] = {}

    @staticmethod
    def of(module: tvm.IRModule) -> "SizeVariables":
        table = json.loads(str(module.attrs[_BOUNDS])) if module.attrs and _BOUNDS in module.attrs else []
        return SizeVariables(Symbol(name, (low, high), typical) for name, low, high, typical in table)

    def noted_in(self, module: tvm.IRModule) -> tvm.IRModule:
        table = [(symbol.name, *symbol.bounds, symbol.typical) for symbol in self._declared.values()]
        return module.with_attr(_BOUNDS, json.dumps(table)) if table else module

    def expression(self, size: Size) -> Any:
        def value(atom: Atom) -> Any:
            if not isinstance(atom, Symbol):
                return _ROUNDING_DOWN[atom.operator](self.expression(atom.left), self.expression(atom.right))
            if atom.name not in self._variables:
                self._declared[atom.name] = atom
                self._know(tirx.Var(atom.name, "int64"))
            return self._variables[atom.name]

        return _sum(size, value, "int64")

    def size(self, value: Any) -> Size | None:
        """Return None for an expression that is not plain arithmetic."""
        if isinstance(value, int | tirx.IntImm):
            return int(value)
        if isinstance(value, tirx.Var):
            return self._sizes[value] if value in self._sizes else self._know(value)
        if isinstance(value, tirx.Cast):
            return self.size(value.value)
        if type(value) not in _READINGS:
            return None
        left, right = self.size(value.a), self.size(value.b)
        divides = isinstance(value, tirx.FloorDiv | tirx.FloorMod)
        if left is None or right is None or (divides and sizes.least(right) < 0):
            return None
        return _READINGS[type(value)](left, right)

    def _know(self, variable: tirx.Var) -> Size:
        symbol = self._declared.get(variable.name)
        if symbol is None or symbol.name in self._variables:
            symbol = Symbol(f"{variable.name}#{len(self._variables)}", (0, _LARGEST_UNDECLARED), sizes.USUAL)
        self._variables[symbol.name] = variable
        self._sizes[variable] = sizes.symbol(symbol.name, *symbol.bounds, symbol.typical)
        return self._sizes[variable]
