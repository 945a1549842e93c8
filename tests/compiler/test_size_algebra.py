"""Sizes and indices: their algebra agrees with Python's integers, and their bounds and widths hold."""

import operator
import random

import pytest

from crossdeploy.compiler.gpu.kernels.index import Untranslatable, spell
from crossdeploy.core import sizes
from crossdeploy.core.sizes import bits, bounds, exact_quotient, substitute, symbol

ANY = [
    (operator.add,) * 2,
    (operator.sub,) * 2,
    (operator.mul,) * 2,
    (sizes.minimum, min),
    (sizes.maximum, max),
]
BY_POSITIVE = [(operator.floordiv,) * 2, (operator.mod,) * 2]


def draw(rng, symbols, depth):
    """Return a size, and the same arithmetic as a function of the symbols' values."""
    if depth == 0:
        name, number = rng.choice(list(symbols)), rng.randint(-9, 32)
        return rng.choice([(symbols[name], lambda values: values[name]), (number, lambda values: number)])
    (a, value_of_a), (b, value_of_b) = (draw(rng, symbols, rng.randrange(depth)) for _ in range(2))
    ours, pythons = rng.choice(ANY + BY_POSITIVE * 2 * (sizes.least(b) > 0))
    return ours(a, b), lambda values: pythons(value_of_a(values), value_of_b(values))


@pytest.mark.parametrize("seed", range(5))
def test_random_arithmetic(seed):
    rng = random.Random(seed)
    symbols = {"a": symbol("a", 0, 40), "b": symbol("b", 1, 9), "c": symbol("c", 5, 3000 if seed else 2**40)}
    for _ in range(300):
        size, expected = draw(rng, symbols, 5)
        for _ in range(5):
            values = {name: rng.choice([*bounds(s), rng.randint(*bounds(s))]) for name, s in symbols.items()}
            assert substitute(size, lambda each, values=values: values[each.name]) == expected(values), size
            assert bounds(size)[0] <= expected(values) <= bounds(size)[1], size


def test_sizes_that_multiply_out_the_same_are_equal():
    n, m = symbol("n", 1, 100), symbol("m", 0, 100)
    assert (n + m) * 64 * n == 64 * m * n + n * n * 64
    assert (32 * n + 2 - 3) // 2 + 1 == 16 * n
    assert exact_quotient(384 * n * (n + m), 12 * (n + m)) == 32 * n
    assert exact_quotient(n + 1, n) is None


def test_32_bits_are_used_only_where_every_step_fits():
    chunk, tiles = symbol("chunk", 0, 10_799), 345_600
    assert bits(chunk * 1000) == 32
    assert bits(chunk * tiles) == 64
    assert bits(symbol("a", 2**31 - 9, 2**31 - 1) - symbol("b", 2**31 - 9, 2**31 - 1) + 9) == 64
    with pytest.raises(Untranslatable, match="32-bit"):
        spell(chunk * tiles // 10_801)
