"""Kernels with no anchor: elementwise work, copies, and reductions of rows such as softmax."""

import math
from dataclasses import replace

from tvm import tirx

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.code import (
    Expr,
    TirWriter,
    both,
    number,
    splat,
    tile_start,
    type_of,
)
from crossdeploy.compiler.cpu.kernels.formula import evaluate, side_by_side, widened, write
from crossdeploy.compiler.ir.formula import Access, Formula
from crossdeploy.compiler.ir.views import extent, join, offset, stride_of
from crossdeploy.core.sizes import Size, ceil_divide, divides, greatest, least

_SEGMENT = 64  # vectors in one task
# A float32 sum of many more terms than this loses the later ones, so it is made of shorter sums.
_LONGEST_SUM = 1024
_LONGEST_UNROLLED = 16  # instructions of a formula that is repeated for each row of a block


def emit(code: TirWriter, formula: Formula) -> None:
    if formula.reduces:
        _reduce_rows(code, formula)
        return
    turned, run, side = _blocks(code, formula)
    fits = bool(turned) and both(code.below(side - 1, run), code.below(side - 1, formula.width))
    if fits is not False:
        with code.when(fits):
            _transpose(code, formula, turned, run, side)
    if fits is False:
        formula = _as_one_row(formula)
        for lanes in code.tile_sizes(_lanes_for(code, formula), formula.width):
            _map(code, formula, lanes)
    elif fits is not True:
        with code.when(tirx.Not(fits)):
            _map(code, formula, 1)


def _lanes_for(code: TirWriter, formula: Formula) -> int:
    """Several vectors' worth, if the formula is long and every row has room for that twice over."""
    lanes, count = code.machine.lanes("float32", greatest(formula.width)), side_by_side(code, formula)
    plain = all(stride_of(access.columns) in (0, 1) for access in formula.accesses)
    return lanes * count if plain and least(formula.width) >= 2 * lanes * count else lanes


def fill(code: TirWriter, region: Access, value: float) -> None:
    buffer, axis = code.buffers[region.slot], join([region.rows, region.columns])
    rows, width = (axis[:-1], axis[-1][0]) if axis and axis[-1][1] == 1 else (axis, 1)
    for lanes in code.tile_sizes(code.machine.lanes(str(buffer.dtype), greatest(width)), width):
        with code.loop(extent(rows)) as row, code.loop(ceil_divide(width, lanes)) as index:
            start = region.start + offset(rows, row) + tile_start(index, lanes, width)
            code.store(buffer, start, number(value, str(buffer.dtype), lanes))


def _as_one_row(formula: Formula) -> Formula:
    """Where every operand allows it, ignore the rows, so that narrow ones still fill the vectors."""

    def flat(access: Access) -> Access:
        return replace(access, rows=(), columns=join([access.rows, access.columns]))

    steps = tuple(replace(step, access=flat(step.access)) if step.access else step for step in formula.steps)
    output = flat(formula.output)
    if any(stride_of(a.columns) is None for a in [output, *(s.access for s in steps if s.access)]):
        return formula
    return Formula(steps, output, formula.rows * formula.width)


def _map(code: TirWriter, formula: Formula, lanes: int) -> None:
    vectors = ceil_divide(formula.width, lanes)
    segments = code.index(ceil_divide(vectors, _SEGMENT))
    length = code.index(ceil_divide(vectors, segments))
    gathers = sum(stride_of(step.access.columns) not in (0, 1) for step in formula.steps if step.access)
    cycles = greatest(formula.rows * vectors) * (formula.cost + 1 + gathers * lanes)
    with code.tasks(formula.rows, segments, cycles=cycles) as (row, segment), code.loop(length) as index:
        column = code.index(tile_start(segment * length + index, lanes, formula.width))
        write(code, formula, {}, row, column, lanes)


def _blocks(code: TirWriter, formula: Formula) -> tuple[dict[int, Access], Size, int]:
    """The loads that are contiguous across rows and not along them, for how many rows, and a block's side."""
    turned = {
        index: step.access
        for index, step in enumerate(formula.steps)
        if step.access and greatest(stride_of(step.access.columns) or 1) > 1 and step.access.rows[-1:]
        if step.access.rows[-1][1] == 1
    }
    runs = {access.rows[-1][0] for access in turned.values()}
    run = runs.pop() if len(runs) == 1 else 1
    side = code.machine.lanes("float32", min(greatest(run), greatest(formula.width), 8))
    return turned if side >= 4 and formula.cost <= _LONGEST_UNROLLED else {}, run, side


def _transpose(code: TirWriter, formula: Formula, turned: dict[int, Access], run: Size, side: int) -> None:
    """Load square blocks, and turn them in the registers."""
    cycles = greatest(formula.rows * formula.width) / side * (formula.cost + 3)
    with (
        code.tasks(formula.rows // run, ceil_divide(run, side), cycles=cycles) as (outer, block),
        code.loop(ceil_divide(formula.width, side)) as across,
    ):
        row = code.index(outer * run + tile_start(block, side, run))
        column = code.index(tile_start(across, side, formula.width))
        blocks = {}
        for index, access in turned.items():
            buffer, start = code.buffers[access.slot], code.index(access.start + offset(access.rows, row))
            starts = (start + offset(access.columns, column + place) for place in range(side))
            blocks[index] = turn(code, [code.let(widened(code.load(buffer, at, side))) for at in starts])
        for place in range(side):
            known = {index: vectors[place] for index, vectors in blocks.items()}
            write(code, formula, known, row + place, column, side)


def turn(code: TirWriter, vectors: list[Expr]) -> list[Expr]:
    """Transpose a square, by interleaving its halves once for each bit of its side."""
    half = len(vectors) // 2
    for _ in range(half.bit_length()):
        vectors = [
            code.let(tirx.Shuffle(pair, [start + n // 2 + n % 2 * 2 * half for n in range(2 * half)]))
            for pair in zip(vectors[:half], vectors[half:], strict=True)
            for start in (0, half)
        ]
    return vectors


def _reduce_rows(code: TirWriter, formula: Formula) -> None:
    length = code.index(ceil_divide(formula.rows, 32))
    lanes = code.machine.lanes("float32", greatest(formula.width))
    cycles = greatest(formula.rows) * (30 + greatest(formula.width) * formula.cost / lanes)
    with code.tasks(ceil_divide(formula.rows, length), cycles=cycles) as (segment,):
        reducer = RowReducer(code, formula)
        with code.loop(length) as position:
            reducer.emit(code.index(tile_start(segment, length, formula.rows) + position))


class RowReducer:
    """One pass over a row for each of a formula's reductions, then one for its result."""

    def __init__(self, code: TirWriter, formula: Formula) -> None:
        self._code, self._formula = code, formula
        self._vector = code.machine.lanes("float32", greatest(formula.width))
        # Two vectors at a time give the additions two chains to wait on.
        pair = self._vector * (2 if divides(2 * self._vector, formula.width) else 1)
        self._lanes = max(pair, _lanes_for(code, formula))
        self._varying: set[int] = set()
        for index, step in enumerate(formula.steps):
            loads = step.access and step.access.columns and stride_of(step.access.columns) != 0
            if loads or (not step.reduces and self._varying.intersection(step.args)):
                self._varying.add(index)
        self._reductions = [index for index, step in enumerate(formula.steps) if step.reduces]
        passes = [*(formula.steps[index].args[0] for index in self._reductions), len(formula.steps) - 1]
        worth = _worth_saving(formula, passes, self._varying)
        self._saved = {index: code.scratch("float32", formula.width + 1) for index in worth}
        self._uniform: dict[int, Expr] = {}  # what is the same all along the row
        self._ready: list[int] = []  # what an earlier pass saved

    def emit(self, row: Size) -> None:
        code, formula = self._code, self._formula
        for reduction in self._reductions:
            self._uniform[reduction] = self._reduce(
                formula.steps[reduction].op, formula.steps[reduction].args[0], row
            )
        self._prepare(len(formula.steps) - 1, row)
        width = extent(formula.output.columns)
        for lanes in code.tile_sizes(self._lanes if divides(self._lanes, width) else self._vector, width):
            with code.loop(ceil_divide(width, lanes)) as index:
                column = code.index(tile_start(index, lanes, width))
                write(code, formula, self._known(column, lanes), row, column, lanes)

    def _prepare(self, last: int, row: Size) -> list[int]:
        """Work out what does not vary along the row. Return the steps that this pass is to save."""
        needed = self._formula.needs(last, [*self._uniform, *self._ready])
        for index in needed:
            if index not in self._varying:
                evaluate(self._code, self._formula, index, self._uniform, row, 0, 1)
        return [index for index in needed if index in self._saved]

    def _known(self, column: Size, lanes: int) -> dict[int, Expr]:
        code = self._code
        return self._uniform | {n: code.let(code.load(self._saved[n], column, lanes)) for n in self._ready}

    def _reduce(self, op: str, last: int, row: Size) -> Expr:
        code, width, lanes = self._code, self._formula.width, self._lanes
        fresh = self._prepare(last, row)

        def fold(total: Expr, start: Size, count: Size, lanes: int) -> Expr:
            partial = code.register(splat(total, lanes))
            with code.loop(count) as index:
                column = code.index(start + index * lanes)
                values = self._known(column, lanes)
                value = splat(evaluate(code, self._formula, last, values, row, column, lanes), lanes)
                partial.set(_combine(code, op, value, partial.value))
                for kept in fresh:
                    code.store(self._saved[kept], column, values[kept])
            return partial.value

        neutral = number(0 if op == "row_sum" else -math.inf, "float32")
        if op == "row_sum" and greatest(width // lanes) > _LONGEST_SUM:
            whole = code.register(splat(neutral, lanes))
            with code.runs(width // lanes, _LONGEST_SUM) as (start, count):
                whole.set(tirx.Add(whole.value, fold(neutral, start * lanes, count, lanes)))
            total = whole.value
        else:
            total = fold(neutral, 0, width // lanes, lanes)
        # Vectors may not overlap here, so what is left over is taken in narrower ones.
        for narrower in sorted({self._vector, 4 if isinstance(width, int) else 1, 1}, reverse=True):
            if narrower < lanes:
                total, left = _across_lanes(code, op, total, narrower), width % lanes
                if left // narrower != 0:
                    total = fold(total, width - left, left // narrower, narrower)
                lanes = narrower
        self._ready += fresh
        return total


def _worth_saving(formula: Formula, passes: list[int], varying: set[int]) -> list[int]:
    """The steps that one pass computes and a later one reads."""
    done: list[int] = [index for index in range(len(formula.steps)) if index not in varying]
    saved = set()
    for last in passes:
        needed = formula.needs(last, done)
        read = {last, *(arg for index in needed for arg in formula.steps[index].args)}
        saved |= varying.intersection(read, done)
        done += needed
    return [index for index in sorted(saved) if not _plain_load(formula, index)]


def _plain_load(formula: Formula, index: int) -> bool:
    access = formula.steps[index].access
    return access is not None and stride_of(access.columns) == 1


def _combine(code: TirWriter, op: str, value: Expr, total: Expr) -> Expr:
    return (
        tirx.Add(total, value) if op == "row_sum" else maths.VECTOR_FUNCTIONS["maximum"](code, value, total)
    )


def _across_lanes(code: TirWriter, op: str, value: Expr, lanes: int) -> Expr:
    """Fold a vector in half until it has this many lanes."""
    value = code.let(value)
    while (half := type_of(value)[1] // 2) >= lanes:
        low, high = (tirx.Shuffle([value], list(range(start, start + half))) for start in (0, half))
        value = code.let(_combine(code, op, low, high))
    return value
