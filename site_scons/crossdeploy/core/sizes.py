"""Whole numbers that may be unknown until run time: a tensor's sizes, and a kernel's indices.

Every one knows the least and the greatest that it can be. All index arithmetic of the CPU's and the GPU's
kernels is made of these, and `bits` is the one place that decides how wide it must be.

An expression is kept as a polynomial in a fixed order, so that two which are written differently but
multiply out the same are equal. It has no `<`: ask about `least` and `greatest` instead.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Operator = Literal["quotient", "remainder", "min", "max"]
Range = tuple[int, int]
USUAL = 256  # the typical value of a size that only the data decides


@dataclass(frozen=True)
class Symbol:
    name: str
    bounds: Range
    typical: int

    @property
    def key(self) -> str:
        return self.name


@dataclass(frozen=True)
class Operation:
    """What a polynomial cannot say. A dividend can be negative only if its range passes 32 bits."""

    operator: Operator
    left: Size
    right: Size

    @functools.cached_property
    def key(self) -> str:
        sign = {"quotient": "//", "remainder": "%"}.get(self.operator)
        if sign:
            return f"({_bracketed(self.left)} {sign} {_bracketed(self.right)})"
        return f"{self.operator}({self.left}, {self.right})"

    @functools.cached_property
    def bounds(self) -> Range:
        (low, high), (other_low, other_high) = bounds(self.left), bounds(self.right)
        if self.operator == "quotient":
            corners = [a // max(b, 1) for a in (low, high) for b in (other_low, other_high)]
            return min(corners), max(corners)
        if self.operator == "remainder":
            return 0, max(min(high, other_high - 1) if low >= 0 else other_high - 1, 0)
        pick = min if self.operator == "min" else max
        return pick(low, other_low), pick(high, other_high)


Atom: TypeAlias = Symbol | Operation
Factors: TypeAlias = tuple[Atom, ...]


class Expression:
    """A sum of products of atoms, each with a whole coefficient. The constant term has no atoms."""

    __slots__ = ("_text", "bounds", "magnitude", "terms")
    __array_ufunc__ = None  # so that a NumPy integer leaves the arithmetic to us

    def __init__(self, terms: Mapping[Factors, int]) -> None:
        self.terms = sorted(terms.items(), key=lambda term: (not term[0], [atom.key for atom in term[0]]))
        low = high = 0
        self.magnitude = 0  # that no partial sum or product can pass
        for factors, coefficient in self.terms:
            ends, largest = (coefficient, coefficient), abs(coefficient)
            for atom in factors:
                corners = [end * other for end in ends for other in atom.bounds]
                ends, largest = (min(corners), max(corners)), largest * max(*map(abs, atom.bounds), 1)
            low, high, self.magnitude = low + ends[0], high + ends[1], self.magnitude + largest
        if any(len(factors) > 1 for factors in terms) and min(terms.values()) < 0:
            shifted = _bounds_from_least(terms)
            low, high = max(low, shifted[0]), min(high, shifted[1])
        self.bounds = low, high
        self._text = " + ".join(
            " * ".join([*[str(number)] * (number != 1 or not factors), *(atom.key for atom in factors)])
            for factors, number in self.terms
        ).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __add__(self, other: Size) -> Size:
        return _polynomial([*self.terms, *terms_of(other)])

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        return _polynomial(
            (tuple(sorted(ours + theirs, key=lambda atom: atom.key)), a * b)
            for ours, a in self.terms
            for theirs, b in terms_of(other)
        )

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Size) -> Size:
        return _divide(self, divisor)[0]

    def __rfloordiv__(self, dividend: Size) -> Size:
        return _divide(dividend, self)[0]

    def __mod__(self, divisor: Size) -> Size:
        return _divide(self, divisor)[1]

    def __rmod__(self, dividend: Size) -> Size:
        return _divide(dividend, self)[1]


Size: TypeAlias = int | Expression


def symbol(name: str, low: int, high: int, typical: int | None = None) -> Size:
    """`name` must be the only one of its kind. `typical` is what to be fastest at."""
    return low if low >= high else _of(Symbol(name, (low, high), high if typical is None else typical))


def bounds(size: Size) -> Range:
    return size.bounds if isinstance(size, Expression) else (size, size)


def least(size: Size) -> int:
    return bounds(size)[0]


def greatest(size: Size) -> int:
    return bounds(size)[1]


def fixed(size: Size) -> int:
    """Return a size that the caller knows to be a number."""
    assert isinstance(size, int), f"{size} is not known until run time"
    return size


def bits(*sizes: Size) -> Literal[32, 64]:
    """Return how wide an integer must be to work these out. An operation's own operands may be wider."""
    largest = max(size.magnitude if isinstance(size, Expression) else abs(size) for size in sizes)
    return 32 if largest < 2**31 else 64


def terms_of(size: Size) -> list[tuple[Factors, int]]:
    return size.terms if isinstance(size, Expression) else [((), int(size))]


def minimum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _of(Operation("min", *sorted((a, b), key=str)))


def maximum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if low >= 0 else b if high <= 0 else _of(Operation("max", *sorted((a, b), key=str)))


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """Return the quotient, if it is whole whatever the symbols turn out to be."""
    if divisor == 0:
        return None
    whole, rest = _long_division(dividend, divisor)
    return whole if rest == 0 else None


def divides(divisor: Size, dividend: Size) -> bool:
    return exact_quotient(dividend, divisor) is not None


def broadcast(*shapes: Sequence[Size]) -> tuple[Size, ...] | None:
    """As NumPy does it, or None if the sizes along an axis may differ."""
    axes = [set(sizes) - {1} for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1)]
    return None if any(len(sizes) > 1 for sizes in axes) else tuple(next(iter(s), 1) for s in axes[::-1])


def slice_span(size: Size, start: Size, stop: Size, step: int) -> tuple[Size, Size]:
    """Return the first index and the length of a Python slice."""

    def clamped(index: Size) -> Size:
        low, high = (0, size) if step > 0 else (-1, size - 1)
        if greatest(index) < 0:
            return maximum(index + size, low)
        if least(index) >= 0:
            return minimum(index, high)
        negative = minimum(maximum(-index, 0), 1)
        return minimum(maximum(index + negative * size, low), high)

    first, end = clamped(start), clamped(stop)
    return first, maximum(ceil_divide(end - first if step > 0 else first - end, abs(step)), 0)


def symbols_of(size: Size) -> Iterator[Symbol]:
    for factors, _ in terms_of(size):
        for atom in factors:
            yield from (
                [atom] if isinstance(atom, Symbol) else (*symbols_of(atom.left), *symbols_of(atom.right))
            )


def linear(size: Size) -> tuple[Symbol, int, int] | None:
    """Return the symbol, the factor and the rest, if the size is `factor * symbol + rest`."""
    (factors, factor), *others = terms_of(size)
    if len(factors) != 1 or not isinstance(factors[0], Symbol) or any(atoms for atoms, _ in others):
        return None
    return factors[0], factor, sum(number for _, number in others)


def substitute(size: Size, value_of: Callable[[Symbol], Size]) -> Size:
    def value(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return value_of(atom)
        left, right = substitute(atom.left, value_of), substitute(atom.right, value_of)
        if atom.operator in ("min", "max"):
            return (minimum if atom.operator == "min" else maximum)(left, right)
        return _divide(left, right or 1)[atom.operator == "remainder"]

    return sum(number * product(map(value, factors)) for factors, number in terms_of(size))


def typical(size: Size) -> int:
    return size if isinstance(size, int) else least(substitute(size, lambda symbol: symbol.typical))


def _of(atom: Atom) -> Size:
    low, high = atom.bounds
    return low if low == high else Expression({(atom,): 1})


def _bounds_from_least(terms: Mapping[Factors, int]) -> Range:
    """Multiply out with each atom as its least value and a rest. That shows `2 * n * n - n` positive."""
    shifted: dict[Factors, int] = {}
    for factors, coefficient in terms.items():
        for kept in itertools.product((False, True), repeat=len(factors)):
            rests = tuple(itertools.compress(factors, kept))
            lows = (atom.bounds[0] for atom, keep in zip(factors, kept, strict=True) if not keep)
            shifted[rests] = shifted.get(rests, 0) + coefficient * math.prod(lows)
    start = shifted.pop((), 0)
    reaches = [
        n * math.prod(atom.bounds[1] - atom.bounds[0] for atom in rests) for rests, n in shifted.items()
    ]
    return start + sum(min(reach, 0) for reach in reaches), start + sum(max(reach, 0) for reach in reaches)


def _bracketed(size: Size) -> str:
    terms = terms_of(size)
    simple = len(terms) == 1 and len(terms[0][0]) + (terms[0][1] != 1) <= 1
    return str(size) if simple else f"({size})"


def _polynomial(terms: Iterable[tuple[Factors, int]]) -> Size:
    summed: dict[Factors, int] = {}
    for factors, coefficient in terms:
        summed[factors] = summed.get(factors, 0) + coefficient
    summed = {factors: coefficient for factors, coefficient in summed.items() if coefficient}
    return Expression(summed) if any(summed) else summed.get((), 0)


def _long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Take whole multiples of the divisor out of the dividend. Return how many, and what is left."""

    def degree(term: tuple[Factors, int]) -> tuple[int, list[str]]:
        return -len(term[0]), [atom.key for atom in term[0]]

    leading, number = min(terms_of(divisor), key=degree)
    whole: Size = 0
    rest: Size = 0
    while dividend != 0:
        factors, coefficient = term = min(terms_of(dividend), key=degree)
        others = list(factors)
        for atom in leading:
            if atom in others:
                others.remove(atom)
        if len(others) == len(factors) - len(leading) and coefficient % number == 0:
            step = _polynomial([(tuple(others), coefficient // number)])
            whole, dividend = whole + step, dividend - step * divisor
        else:
            rest, dividend = rest + _polynomial([term]), dividend - _polynomial([term])
    return whole, rest


def _divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """As divmod, for a divisor that is positive whenever the result is used."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return divmod(dividend, divisor)
    whole, rest = _long_division(dividend, divisor)
    if rest != 0 and isinstance(divisor, Expression) and len(divisor.terms) > 1:
        whole, rest = 0, dividend
    # Machines round a negative quotient the other way, so the dividend is lifted above zero first.
    lift = -(least(rest) // max(least(divisor), 1)) if least(rest) < 0 or isinstance(divisor, int) else 0
    lift = lift if least(rest) > -(2**31) else 0  # such a lift could overflow
    whole, rest = whole - lift, rest + lift * divisor
    if rest == 0 or (least(rest) >= 0 and greatest(rest - divisor) < 0):
        return whole, rest
    common = 1
    if isinstance(divisor, int):
        # (4 * n + 1) // 8 is n // 2, which is how the same size is likely to be written elsewhere.
        common = math.gcd(divisor, *(number for factors, number in terms_of(rest) if factors))
    reduced = _polynomial((factors, number // common) for factors, number in terms_of(rest))
    smaller = divisor // common if isinstance(divisor, int) else divisor
    if smaller == 1:
        return whole + reduced, rest - reduced * common
    return (
        whole + _of(Operation("quotient", reduced, smaller)),
        _of(Operation("remainder", reduced, smaller)) * common + (rest - reduced * common),
    )
