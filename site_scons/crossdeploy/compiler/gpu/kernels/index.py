"""Indices as source text."""

from __future__ import annotations

from crossdeploy.compiler.ir.views import View
from crossdeploy.core.sizes import Atom, Size, Symbol, bits, fixed, greatest, terms_of


class Untranslatable(Exception):
    """A kernel does something that we cannot say in a GPU's language."""


def spell(index: Size) -> str:
    if bits(index) > 32:
        raise Untranslatable("a tensor is too large for a GPU's 32-bit indices")
    terms = [
        " * ".join([*map(_atom, factors), *[str(number)] * (number != 1 or not factors)])
        for factors, number in terms_of(index)
    ]
    return terms[0] if len(terms) == 1 and terms[0].isalnum() else f"({' + '.join(terms)})"


def _atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    left, right = spell(atom.left), spell(atom.right)
    if atom.operator in ("min", "max"):
        return f"{atom.operator}({left}, {right})"
    return f"{atom.operator.upper()}({left}, {right}u)"  # unsigned division is the cheaper kind


def below(index: Size, end: Size) -> str:
    """The condition that an index is less than `end`, or nothing if it always is."""
    return f"{spell(index)} < {spell(end)}" if greatest(index - end) >= 0 else ""


def all_of(*conditions: str) -> str:
    return " && ".join(filter(None, conditions))


def fixed_shape(view: View) -> tuple[int, ...]:
    return tuple(map(fixed, view.shape))


def in_vectors(view: View) -> View | None:
    """The view in units of four elements along its last axis, if every such four is whole and aligned."""
    *others, last = view.axes
    if not last or last[-1][1] != 1 or last[-1][0] % 4:
        return None
    strides = [stride for axis in (*others, last[:-1]) for _, stride in axis]
    if any(number % 4 for number in (view.offset, *strides)):
        return None
    axes = [tuple((size, stride // 4) for size, stride in axis) for axis in (*others, last[:-1])]
    return View((*axes[:-1], (*axes[-1], (last[-1][0] // 4, 1))), view.offset // 4)
