"""Sizes and indices as TIR expressions, each no wider than it needs to be."""

import functools
from collections.abc import Callable
from typing import Any

from tvm import tirx

from crossdeploy.core.sizes import Atom, Size, Symbol, bits, terms_of

_OPERATIONS = {"quotient": tirx.Div, "remainder": tirx.Mod, "min": tirx.Min, "max": tirx.Max}


def to_tir(size: Size, variable: Callable[[Symbol], Any], width: int) -> Any:
    """Return the size as an integer of `width` bits."""
    dtype = f"int{max(width, bits(size))}"

    def atom_value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return _as(variable(atom), dtype)
        needed = bits(atom.left, atom.right)
        operands = (to_tir(operand, variable, needed) for operand in (atom.left, atom.right))
        return _as(_OPERATIONS[atom.operator](*operands), dtype)

    def term(factors: tuple[Atom, ...], coefficient: int) -> Any:
        numbers = [tirx.IntImm(dtype, coefficient)] if coefficient != 1 or not factors else []
        return functools.reduce(tirx.Mul, [*map(atom_value, factors), *numbers])

    return _as(functools.reduce(tirx.Add, (term(*each) for each in terms_of(size))), f"int{width}")


def _as(value: Any, dtype: str) -> Any:
    return value if str(value.ty.dtype) == dtype else tirx.Cast(dtype, value)
