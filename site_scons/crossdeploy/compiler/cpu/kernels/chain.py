"""A product, the window over its result and the product after that, without leaving the cache.

This is the expand, depthwise and project of a mobile network. A task takes a band of the image's rows
through each kernel in turn. The first two take a slab of the channels at a time, as a window needs no others.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from crossdeploy.compiler.cpu.kernels import tile
from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, tile_start
from crossdeploy.compiler.cpu.kernels.product import CpuProduct
from crossdeploy.compiler.cpu.kernels.window import CpuWindow, WindowPart
from crossdeploy.compiler.cpu.kernels.work import CpuWork
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.formula import Access, Formula
from crossdeploy.compiler.ir.views import Shape, View
from crossdeploy.core.sizes import Size, ceil_divide, fixed, maximum, minimum, product

_CACHE_BYTES = 192 << 10  # that a task may keep in the second-level cache, beside its operands
_STAYS_ANYWAY = 384 << 10  # a tensor of up to this many bytes gains little
_CYCLES_FOR_A_BYTE = 0.2  # of waiting, to write a larger one and to read it back
_CYCLES_FOR_A_SLAB = 1000  # to start its loops and fetch its weights
_FEWEST_TASKS = 8
_TILES_IN_A_CHUNK = 32


@dataclass(frozen=True)
class Stage:
    """One of the kernels, as it would have run alone."""

    work: Any
    tiling: Any
    formula: Formula
    dtype: str  # of its result

    @property
    def elements(self) -> int:
        return fixed(self.formula.rows * self.formula.width)

    def cycles(self, machine: Machine) -> float:
        group = tile.group_of(machine, self.work.left_type) if isinstance(self.work, CpuProduct) else 1
        instructions = fixed(self.work.depth) / group + self.formula.cost + 2
        return self.elements / machine.lanes("float32", 64) * instructions / 1.5


@dataclass(frozen=True)
class Box:
    """A part of a tensor that is seen as [batch, y, x, channel]."""

    whole: Shape
    corner: Shape
    shape: Shape

    def of(self, access: Access) -> Access | None:
        """Return None if the operand's strides cannot be cut there."""
        view = View((access.rows, access.columns), access.start).reshape(self.whole)
        part = view.slice(self.corner, (1, 1, 1, 1), self.shape) if view else None
        return Access.of(access.slot, part, 3) if part else None

    def rows_of(self, matrix: View) -> View | None:
        """The same pixels of a product's left operand, with all of their depth."""
        pixels = Box((*self.whole[:3], 1), (*self.corner[:3], 0), (*self.shape[:3], 1))
        part = pixels.of(Access(0, matrix.axes[1], (), matrix.offset))
        return View(((), part.rows, matrix.axes[2]), part.start) if part else None

    def formula(self, formula: Formula, output: View | None) -> Formula:
        """The same for this part, stored in its usual place or else in `output`."""
        steps = (
            replace(step, access=self.of(step.access)) if step.access else step for step in formula.steps
        )
        place = Access.of(formula.output.slot, output, 3) if output else self.of(formula.output)
        assert place
        return Formula(tuple(steps), place, self.shape[3])


@dataclass(frozen=True)
class ChainTiling:
    band: int  # rows of the window's result
    slab: int  # channels


@dataclass(frozen=True)
class CpuChain(CpuWork):
    """The buffers are those of each stage in turn, less the results that stay in the cache.

    The last product may be missing, as it is where squeeze-and-excite needs the window's whole result first.
    """

    name: ClassVar[str] = "chain"
    stages: tuple[Stage, ...]

    @property
    def depth(self) -> int:
        work = sum(stage.elements * fixed(stage.work.depth) for stage in self.stages)
        return round(work / self.stages[-1].elements)

    @property
    def key(self) -> str:
        """Each stage keeps its own tiling, and so its own tuning record."""
        return " ".join(stage.work.key for stage in self.stages)

    @property
    def _window(self) -> CpuWindow:
        return self.stages[1].work

    @property
    def _projects(self) -> bool:
        return len(self.stages) > 2

    def tilings(self, machine: Machine) -> Iterator[ChainTiling]:
        """Those that are expected to beat separate kernels, the best first."""
        expand, channels = self.stages[0], fixed(self._window.image.shape[1])
        if expand.elements * np.dtype(expand.dtype).itemsize <= _STAYS_ANYWAY or not self._can_be_cut():
            return iter(())
        packing = expand.work.packing(machine, expand.tiling)
        unit = math.lcm(packing.lanes * packing.vectors, expand.work.lanes(machine) * expand.tiling.vectors)
        slabs = [*(slab for slab in range(unit, channels, unit) if channels % slab == 0), channels]
        down = fixed(self._window.sliding.positions[0])
        bands = sorted({math.ceil(down / count) for count in range(1, down + 1)})
        savings = {
            t: self.saving(machine, t)
            for t in itertools.starmap(ChainTiling, itertools.product(bands, slabs))
        }
        return iter(sorted((t for t in savings if savings[t] > 0), key=lambda t: -savings[t]))

    def saving(self, machine: Machine, tiling: ChainTiling) -> float:
        """About how many cycles it saves over separate kernels."""
        (expand, window, *_), sliding = self.stages, self._window.sliding
        batches, channels, height, width = map(fixed, self._window.image.shape)
        down, across = map(fixed, sliding.positions)
        bands, rows, size = (
            math.ceil(down / tiling.band),
            self._rows_read(tiling),
            np.dtype(window.dtype).itemsize,
        )
        kept = rows * width * tiling.slab * np.dtype(self._window.input_type(machine, expand.dtype)).itemsize
        kept += tiling.band * across * (channels if self._projects else 0) * size
        tasks = batches * bands * (1 if self._projects else channels // tiling.slab)
        if kept > _CACHE_BYTES or tasks < _FEWEST_TASKS:
            return 0
        sizes = [stage.elements * np.dtype(stage.dtype).itemsize for stage in self.stages[:-1]]
        spared: float = sum(size for size in sizes if size > _STAYS_ANYWAY)
        if not self._projects and tiling.slab < channels:
            spared -= window.elements * 32 / tiling.slab  # short runs of a result are slow to write
        cycles = [stage.cycles(machine) for stage in self.stages]
        repeated = cycles[0] * (bands * rows / height - 1) + sum(cycles[1:]) * (
            bands * tiling.band / down - 1
        )
        idle = sum(cycles) * (-tasks % 4) / tasks / 4  # on four threads, which is only one of the cases
        return (
            spared * _CYCLES_FOR_A_BYTE
            - repeated
            - idle
            - _CYCLES_FOR_A_SLAB * bands * channels / tiling.slab
        )

    def _rows_read(self, tiling: ChainTiling) -> int:
        """Of the window's image, by one band. Those that two bands read are computed twice."""
        span = replace(self._window.sliding, positions=(tiling.band, 1)).spans[0]
        return fixed(minimum(span, self._window.image.shape[2]))

    def _wholes(self) -> list[Shape]:
        batches, channels, *space = self._window.image.shape
        after = [(batches, *self._window.sliding.positions, s.formula.width) for s in self.stages[1:]]
        return [(batches, *space, channels), *after]

    def _can_be_cut(self) -> bool:
        boxes = [Box(whole, (0, 0, 0, 0), (1, 1, whole[2], 1)) for whole in self._wholes()]
        return boxes[0].rows_of(self.stages[0].work.left) is not None and all(
            box.of(access)
            for box, stage in zip(boxes, self.stages, strict=True)
            for access in stage.formula.accesses
        )

    def emit(self, code: TirWriter, tiling: ChainTiling, formula: Formula) -> None:
        (expand, window, *_), wholes, sliding = self.stages, self._wholes(), self._window.sliding
        (batches, height, width, channels), (down, across) = wholes[0], sliding.positions
        slabs, rows = fixed(channels) // tiling.slab, self._rows_read(tiling)
        shared = 1 if self._projects else slabs
        cycles = sum(stage.cycles(code.machine) for stage in self.stages)
        first = expand.formula.output.slot
        second = first + window.formula.output.slot - 1
        own = code.buffers[:first], code.buffers[first:second], code.buffers[second:]
        image = View.dense((1, rows, width, tiling.slab))
        result = View.dense((1, tiling.band, across, channels))

        bands = ceil_divide(down, tiling.band)
        with code.tasks(batches, bands, shared, cycles=cycles) as (batch, band, own_slab):
            y = code.index(tile_start(band, tiling.band, down))
            top = code.index(y * sliding.strides[0] - sliding.before[0])
            start = code.index(maximum(minimum(top, height - rows), 0))
            expanded = code.scratch(self._window.input_type(code.machine, expand.dtype), product(image.shape))
            # A dot product may read a few elements past the end, and multiply them by zero.
            weighed = code.scratch(window.dtype, product(result.shape) + 8) if self._projects else own[2][0]

            with code.loop(slabs // shared) as turn:
                slab = code.index(own_slab + turn)
                channel = code.index(slab * tiling.slab)
                box = Box(wholes[0], (batch, start, 0, channel), image.shape)
                with _buffers(code, [*own[0], expanded]):
                    self._multiply(code, expand, box, slab, box.rows_of(expand.work.left), image)

                box = Box(wholes[1], (batch, y, 0, channel), (1, tiling.band, across, tiling.slab))
                part = WindowPart(code.index(top - start), channel, fixed(channels))
                work = replace(
                    self._window,
                    image=image.permute([0, 3, 1, 2]),
                    sliding=replace(sliding, positions=box.shape[1:3]),
                )
                place = result.slice((0, 0, 0, channel), (1, 1, 1, 1), box.shape) if self._projects else None
                with _buffers(code, [expanded, *own[1], weighed]):
                    work.emit_part(code, window.tiling, box.formula(window.formula, place), part)

            if self._projects:
                box = Box(wholes[2], (batch, y, 0, 0), (1, tiling.band, across, wholes[2][3]))
                left = View.dense((1, tiling.band * across, channels))
                with _buffers(code, [weighed, *own[2]]):
                    self._multiply(code, self.stages[2], box, 0, left, None)

    @staticmethod
    def _multiply(
        code: TirWriter, stage: Stage, box: Box, slab: Size, left: View | None, output: View | None
    ) -> None:
        """A slab is whole panels of the packed weights, so it can be read as one of a batch of matrices."""
        assert left
        part: CpuProduct = replace(stage.work, left=left, right=View(((), (), ()), slab), width=box.shape[3])
        tiles = math.ceil(fixed(left.shape[1]) / stage.tiling.rows)
        tiling = replace(stage.tiling, chunks=math.ceil(tiles / _TILES_IN_A_CHUNK))
        part.emit(code, tiling, box.formula(stage.formula, output))


@contextmanager
def _buffers(code: TirWriter, buffers: list[Expr]) -> Iterator[None]:
    """Let a stage find its buffers in the slots that it knows."""
    all_buffers, code.buffers = code.buffers, buffers
    yield
    code.buffers = all_buffers
