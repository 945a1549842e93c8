"""The elementwise part of a kernel: how each row and column of its result is computed, and where it goes."""

from collections.abc import Collection
from dataclasses import dataclass

from crossdeploy.compiler.ir.functions import FUNCTIONS
from crossdeploy.compiler.ir.views import Axis, View, extent, join
from crossdeploy.core.sizes import Size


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
class Instruction:
    """`op` is a name in FUNCTIONS, or load, scalar, size, anchor, row_sum or row_max."""

    op: str
    args: tuple[int, ...] = ()  # earlier instructions
    access: Access | None = None
    scalar: str = ""  # as hexadecimal text, so that zeros of different signs differ and NaNs are equal
    size: Size = 0

    @property
    def reduces(self) -> bool:
        return self.op in ("row_sum", "row_max")

    @property
    def cost(self) -> int:
        return FUNCTIONS[self.op].cost if self.op in FUNCTIONS else int(self.reduces or self.op == "load")


@dataclass(frozen=True)
class Formula:
    steps: tuple[Instruction, ...]  # the last is the result
    output: Access
    width: Size

    @property
    def rows(self) -> Size:
        return extent(self.output.rows)

    @property
    def accesses(self) -> list[Access]:
        return [self.output, *(step.access for step in self.steps if step.access)]

    @property
    def cost(self) -> int:
        return sum(step.cost for step in self.steps)

    @property
    def reduces(self) -> bool:
        return any(step.reduces for step in self.steps)

    def needs(self, last: int, known: Collection[int]) -> list[int]:
        """The steps that must be taken to reach `last`."""
        wanted = {last}
        for index in range(last, -1, -1):
            if index in wanted and index not in known:
                wanted.update(self.steps[index].args)
        return [index for index in sorted(wanted) if index not in known]
