"""The elementwise part of a kernel: how each row and column of its result is computed and stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.code import Code, Expr, convert, number, splat, type_of
from crossdeploy.compiler.ir.views import Axis, View, extent, join, offset, stride_of
from crossdeploy.core.sizes import Size, minimum

# A tile's worth of a formula that is longer than this is a loop, not unrolled code.
_UNROLLED_INSTRUCTIONS = 7


@dataclass(frozen=True)
class Access:
    """One of the kernel's buffers, seen as rows and columns."""

    slot: int
    rows: Axis
    columns: Axis
    start: Size = 0

    @staticmethod
    def of(slot: int, view: View, lane: int) -> "Access":
        rows = join(axis for index, axis in enumerate(view.axes) if index != lane)
        return Access(slot, rows, view.axes[lane], view.offset)


@dataclass(frozen=True)
class Step:
    """`op` is a name in maths.FUNCTIONS, or load, scalar, anchor, row_sum or row_max."""

    op: str
    args: tuple[int, ...] = ()  # earlier steps
    access: Access | None = None
    scalar: str = ""  # as hexadecimal text, so that zeros of different signs differ and NaNs are equal


@dataclass(frozen=True)
class Formula:
    steps: tuple[Step, ...]  # the last is the result
    output: Access
    width: Size

    @property
    def rows(self) -> Size:
        return extent(self.output.rows)

    @property
    def cost(self) -> int:
        return sum(maths.COSTS.get(step.op, 1) for step in self.steps)

    def needs(self, last: int, known: Sequence[int] | dict[int, Expr]) -> list[int]:
        """The steps that must be taken to reach `last`."""
        wanted = {last}
        for index in range(last, -1, -1):
            if index in wanted and index not in known:
                wanted.update(self.steps[index].args)
        return [index for index in sorted(wanted) if index not in known]

    def evaluate(
        self, code: Code, last: int, known: dict[int, Expr], row: Size, column: Size, lanes: int
    ) -> Expr:
        """Add the steps up to `last` to `known`. What is the same in every column stays a scalar."""
        for index in self.needs(last, known):
            step = self.steps[index]
            if step.access:
                start = step.access.start + offset(step.access.rows, row)
                value = code.load_along(
                    code.buffers[step.access.slot], start, step.access.columns, column, lanes
                )
                known[index] = code.let(convert(value, "float32"))
            elif step.op == "scalar":
                known[index] = number(float.fromhex(step.scalar), "float32")
            else:
                widest = max(type_of(known[arg])[1] for arg in step.args)
                args = (splat(known[arg], widest) for arg in step.args)
                known[index] = code.let(maths.FUNCTIONS[step.op](code, *args))
        return known[last]

    def write(self, code: Code, known: dict[int, Expr], row: Size, column: Size, lanes: int) -> None:
        value = splat(self.evaluate(code, len(self.steps) - 1, known, row, column, lanes), lanes)
        start = self.output.start + offset(self.output.rows, row) + offset(self.output.columns, column)
        code.store(code.buffers[self.output.slot], start, value, stride_of(self.output.columns) or 1)

    def write_anchor(self, code: Code, value: Expr, row: Size, column: Size) -> None:
        """Finish one vector of the anchor's result, which is the first step."""
        self.write(code, {0: code.let(convert(value, "float32"))}, row, column, type_of(value)[1])

    def write_tile(
        self, code: Code, tile: Sequence[Sequence[Expr]], count: Size, row: Size, columns: Sequence[Size]
    ) -> None:
        """Finish `count` rows of the anchor's result, each with a vector at every one of `columns`.

        If the tile has more rows than that, they repeat the last.
        """
        accesses = [self.output, *(step.access for step in self.steps if step.access)]
        simple = self.cost <= _UNROLLED_INSTRUCTIONS and all(len(access.rows) < 2 for access in accesses)
        if simple or len(tile) == 1:
            for index, values in enumerate(tile):
                current = code.index(row + minimum(index, count - 1))
                for value, column in zip(values, columns, strict=True):
                    self.write_anchor(code, value, current, column)
            return
        dtype, lanes = type_of(tile[0][0])
        held = code.scratch(dtype, len(tile) * len(columns) * lanes)
        for index, value in enumerate(value for values in tile for value in values):
            code.store(held, index * lanes, value)
        self.write_held(code, held, 0, count, lanes, row, columns)

    def write_held(
        self, code: Code, held: Expr, start: Size, count: Size, lanes: int, row: Size, columns: Sequence[Size]
    ) -> None:
        """As `write_tile`, for `count` rows that lie in `held` from `start` on."""
        with code.loop(count) as index:
            current = code.index(row + index)
            for place, column in enumerate(columns):
                value = code.load(held, start + (index * len(columns) + place) * lanes, lanes)
                self.write_anchor(code, value, current, column)
