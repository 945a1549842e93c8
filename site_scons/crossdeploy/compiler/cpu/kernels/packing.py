"""How constant weights lie in a compiled model, and how a product reads them.

A model for one CPU has them in just the order that its tiles read them. With CPU variants, all read one
copy: its panels are one vector of the widest CPU, and its groups those of the largest dot product.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from crossdeploy.compiler.cpu.kernels import maths, tile
from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, tile_start, type_of
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.core.sizes import Size, ceil_divide, greatest, maximum, minimum


def stored_group(machine: Machine, left: str) -> int:
    """How many elements of the depth lie together in each column, for a left operand of this type."""
    if machine.shared and machine.shares("int8") and "int" in left:
        return machine.shared.group
    return tile.group_of(machine, left)


@dataclass(frozen=True)
class Packing:
    """[matrix, panel, step, vector, lane, group]. The last vectors overlap if the width does not divide."""

    width: int
    lanes: int
    vectors: int
    group: int
    shared: bool

    @staticmethod
    def of(machine: Machine, left: str, right: str, width: int, lanes: int, vectors: int) -> "Packing":
        """For a kernel whose tile has these `lanes` and `vectors`."""
        if machine.shared and machine.shares(right):
            lanes, vectors = machine.shared.lanes[right], 1
            if "float" in left:
                lanes = min(lanes, 1 << max(width, 1).bit_length() - 1)
        return Packing(width, lanes, vectors, stored_group(machine, left), machine.shares(right))

    @property
    def panels(self) -> int:
        return math.ceil(self.width / (self.lanes * self.vectors))

    @property
    def step_size(self) -> int:
        return self.lanes * self.vectors * self.group

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """From [matrix, run, depth within the run, column]. Zeros fill each run's last group."""
        rest, narrow = -weights.shape[2] % self.group, max(self.lanes - self.width, 0)
        if rest or narrow:
            weights = np.pad(weights, [(0, 0), (0, 0), (0, rest), (0, narrow)])
        panels = pack_columns(weights, self.lanes, self.vectors)
        return panels.reshape(len(weights), -1, self.group, *panels.shape[-2:]).transpose(0, 3, 1, 4, 2)


def pack_columns(weights: np.ndarray, lanes: int, vectors: int) -> np.ndarray:
    """Cut the last axis into panels. Where it does not divide, the last vectors overlap."""
    width = weights.shape[-1]
    panels = math.ceil(width / (lanes * vectors))
    if width % (lanes * vectors):
        starts = np.minimum(np.arange(panels * vectors) * lanes, width - lanes)
        weights = np.take(weights, (starts[:, None] + np.arange(lanes)).ravel(), axis=-1)
    return weights.reshape(*weights.shape[:-1], panels, lanes * vectors)


@dataclass(frozen=True)
class Panel:
    """The weights of the `index`th column of tiles in a matrix, `vectors` times `lanes` wide."""

    code: TirWriter
    buffer: Expr
    packing: Packing
    steps: Size  # that the packing has
    matrix: Size
    index: Size
    lanes: int
    vectors: int

    def start(self, vector: Size) -> Size:
        """Where one of the tile's vectors has its first step."""
        packing = self.packing
        if not packing.shared:
            return self.stored_start(self.index) + vector * self.lanes * packing.group
        number = self.index * self.vectors + vector
        stored = minimum(number * self.lanes // packing.lanes, packing.panels - 1)
        within = self._first_column(number, self.lanes) - self._first_column(stored, packing.lanes)
        if packing.width % (self.lanes * self.vectors) == 0 == packing.width % packing.lanes:
            within = number * self.lanes % packing.lanes
        return self.code.index(self.stored_start(stored) + within * packing.group)

    def load(self, start: Size, step: Size, group: int) -> Expr:
        """One stored step of a vector, as [part, lane, group], for a kernel whose steps take `group`."""
        code, stored = self.code, self.packing.group
        value = code.load(self.buffer, start + step * self.packing.step_size, self.lanes * stored)
        if self.widens:
            return maths.from_half(code, value)
        if group == stored:
            return value
        order = np.arange(self.lanes * stored).reshape(self.lanes, -1, group).swapaxes(0, 1)
        return tirx.Shuffle([value], order.ravel().tolist())

    @property
    def widens(self) -> bool:
        """Whether `load` makes float32 of halves, which takes this CPU many instructions."""
        return str(self.buffer.dtype) == "float16" and not self.code.machine.half_conversion

    def stored_start(self, panel: Size) -> Size:
        code = self.code
        start = (self.matrix * self.packing.panels + panel) * self.steps * self.packing.step_size
        if isinstance(start, int) or code.machine.address_bits == 32:
            return start
        # LLVM would widen a 32-bit index again at each step, which takes three more instructions.
        return code.read_index(code.integer(start, 64), 0, max(greatest(start), 2**32))

    def _first_column(self, vector: Size, lanes: int) -> Size:
        return maximum(tile_start(vector, lanes, self.packing.width), 0)


class PanelReader:
    """Hands a product's tiles their weights, a block of the depth at a time.

    Where the weights do not lie as its multiplies take them, each block is first copied into that order, in
    the cache, once for all the tiles of a task.
    """

    def __init__(self, panel: Panel, group: int, length: int, in_pairs: bool, tiles: Size) -> None:
        """A block has `length` steps of `group` elements, and about so many `tiles` read each."""
        self._panel, self._group, self._length, self._in_pairs = panel, group, length, in_pairs
        self._code, packing = panel.code, panel.packing
        self._starts = [panel.start(vector) for vector in range(panel.vectors)]
        self._parts, self._loaded = packing.group // group, panel.lanes * group
        self._copy: Expr | None = None
        if self._parts > 1 or panel.widens or in_pairs:
            dtype = "float32" if panel.widens else str(panel.buffer.dtype)
            self._copy = self._code.scratch(dtype, length * panel.vectors * self._loaded)
        self._first: Size = 0  # the block's first stored step
        self._columns = packing.lanes * packing.vectors  # of a stored panel
        self._streams = math.ceil(panel.lanes * panel.vectors / self._columns)
        self._pace = self._code.index(ceil_divide(self._columns * self._streams * group, tiles))

    @contextmanager
    def blocks(self, count: Size) -> Iterator[Size]:
        with self._code.loop(count) as turn:
            self._first = turn * (self._length // self._parts)
            if self._copy is not None:
                self._copy_block(self._copy)
            yield turn

    def vectors(self, step: Size) -> list[Expr]:
        if self._copy is None:
            return [self._panel.load(start, self._first + step, self._group) for start in self._starts]
        first, loaded = self._code.index(step * len(self._starts) * self._loaded), self._loaded
        return [self._code.load(self._copy, first + v * loaded, loaded) for v in range(len(self._starts))]

    def prefetch(self, tile_number: Size, step: Size) -> None:
        """The tiles of a block fetch the next one between them, a little at each step."""
        panel, streams = self._panel, self._streams
        stored = panel.index * panel.vectors * panel.lanes // self._columns + tile_number % streams
        following = self._first + self._length // self._parts
        if streams > 1:
            stored, following = stored + following // panel.steps * streams, following % panel.steps
        block = panel.stored_start(stored) + following * panel.packing.step_size
        span = self._length * self._pace
        start = self._code.kept_inside(panel.buffer, block + tile_number // streams * span, span)
        self._code.prefetch(panel.buffer, start + step * self._pace)

    def _copy_block(self, copy: Expr) -> None:
        code, together, width = self._code, 2 if self._in_pairs else 1, len(self._starts) * self._loaded
        with code.loop(self._length // self._parts // together) as index:
            for v, start in enumerate(self._starts):
                steps = [index * together + n for n in range(together)]
                values = [self._panel.load(start, self._first + step, self._group) for step in steps]
                values = tile.paired_columns(code, *values) if self._in_pairs else values
                for step, value in zip(steps, values, strict=True):
                    store_parts(
                        code, copy, step * self._parts * width + v * self._loaded, width, value, self._parts
                    )


def store_parts(code: TirWriter, buffer: Expr, start: Size, stride: int, value: Expr, parts: int) -> None:
    """Cut a vector into equal parts, and store them `stride` apart."""
    if parts == 1:
        code.store(buffer, start, value)
        return
    value, size = code.let(value), type_of(value)[1] // parts
    for part in range(parts):
        elements = list(range(part * size, (part + 1) * size))
        code.store(buffer, start + part * stride, tirx.Shuffle([value], elements))
