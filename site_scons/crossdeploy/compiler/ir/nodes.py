"""The kinds of node. A graph is a list of nodes, each after its inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from tvm import relax

from crossdeploy.compiler.ir.sliding import Sliding
from crossdeploy.compiler.ir.views import Shape, View
from crossdeploy.core.sizes import Size, product
from crossdeploy.model.onnx.blocks import Blocks


class NoKernel(Exception):
    """Why our kernels do not cover this use of an operator. TVM's generic code is used for it."""


@dataclass(eq=False, repr=False)
class Node:
    inputs: tuple["Node", ...]
    shape: Shape  # never empty: a scalar has the shape (1,)
    lane: int  # the axis that is innermost in memory, and that vectors run along
    dtype: str  # how it is stored, if it is; elementwise arithmetic is always float32
    layer: str  # the name of the ONNX node that it comes from

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def width(self) -> Size:
        return self.shape[self.lane]

    @property
    def layers(self) -> list[str]:
        """The names of all the ONNX nodes that it computes."""
        return [self.layer]

    @property
    def scalar(self) -> float | None:
        """Its value, if that is one number and known already."""
        return None


@dataclass(eq=False, repr=False)
class Argument(Node):
    """A Relax variable that the caller or generic code defines."""

    variable: relax.Var


@dataclass(eq=False, repr=False)
class Generic(Node):
    """A Relax binding that is left to TVM."""

    binding: relax.Binding
    reason: str  # empty if it does no work on tensors
    steps: int  # about how many turns its loops take


@dataclass(eq=False, repr=False)
class Export(Node):
    """Defines a Relax variable, in its declared type and layout, for generic code or as a result."""

    variable: relax.Var
    declared: Shape


@dataclass(eq=False, repr=False)
class Weight(Node):
    """A tensor that is known when compiling. Each reader lays it out as it needs."""

    array: np.ndarray
    name: str  # of the ONNX initializer that it is made from, if any

    @property
    def format(self) -> str:
        """How the file stores each element."""
        return str(self.array.dtype)

    @property
    def scalar(self) -> float | None:
        return float(self.array.item()) if self.size == 1 else None


@dataclass(eq=False, repr=False)
class BlockWeight(Weight):
    """A matrix that is quantised in blocks. Only a block product or look-up reads it."""

    PANEL: ClassVar[int] = 16  # rows that kernels take together

    blocks: Blocks

    @property
    def format(self) -> str:
        return f"int{self.blocks.bits} in blocks of {self.blocks.size}"


@dataclass(eq=False, repr=False)
class SizeValue(Node):
    """A size that is known only at run time, as a number to compute with."""

    value: Size


@dataclass(eq=False, repr=False)
class Elementwise(Node):
    """`function` is one of formula.FUNCTIONS. Its inputs have its rank, and are broadcast."""

    function: str


@dataclass(eq=False, repr=False)
class Dequantize(Elementwise):
    """Its inputs are codes, a zero point and a scale. A product reads the codes themselves."""


@dataclass(eq=False, repr=False)
class DeclaredCodes(Elementwise):
    """Codes in the type that the model declares. Its first input has them as the target keeps them."""

    shift: float


@dataclass(eq=False, repr=False)
class Rearrangement(Node, ABC):
    """The elements of its input, seen another way. It moves no data."""

    @abstractmethod
    def view(self, source: View) -> View | None:
        """Return None if the source must be copied to a plain layout first."""


@dataclass(eq=False, repr=False)
class Reshape(Rearrangement):
    def view(self, source: View) -> View | None:
        return source.reshape(self.shape)


@dataclass(eq=False, repr=False)
class Permute(Rearrangement):
    order: tuple[int, ...]

    def view(self, source: View) -> View | None:
        return source.permute(self.order)


@dataclass(eq=False, repr=False)
class Slice(Rearrangement):
    starts: Shape
    steps: tuple[int, ...]

    def view(self, source: View) -> View | None:
        return source.slice(self.starts, self.steps, self.shape)


@dataclass(eq=False, repr=False)
class Broadcast(Rearrangement):
    def view(self, source: View) -> View | None:
        return source.broadcast(self.shape)


@dataclass(eq=False, repr=False)
class Patches(Rearrangement):
    """From a padded [batch, channel, *space] to [batch, channel, *positions, *taps]."""

    sliding: Sliding

    def view(self, source: View) -> View | None:
        return source.patches(self.sliding.strides, self.sliding.dilations, self.shape)


@dataclass(eq=False, repr=False)
class Pad(Node):
    """Its input lies at `before`, with its elements `steps` apart. The producer writes it there."""

    before: Shape
    steps: tuple[int, ...]
    fill: float


@dataclass(eq=False, repr=False)
class Concat(Node):
    """Each input's producer writes it into its place."""

    axis: int


@dataclass(eq=False, repr=False)
class Append(Concat):
    """A state's buffer, once the producer of its one input has written that into it, from `start` on."""

    buffer: relax.Var
    start: Size
    variable: relax.Var  # which it defines


@dataclass(eq=False, repr=False)
class RowWise(Node):
    """Needs the whole of each row of its input, along the lane axis."""


@dataclass(eq=False, repr=False)
class RowReduction(RowWise):
    kind: Literal["sum", "max"]


@dataclass(eq=False, repr=False)
class Softmax(RowWise):
    pass


@dataclass(eq=False, repr=False)
class Normalisation(RowWise):
    """Gives each row a mean of 0 and a variance of 1."""

    epsilon: float


@dataclass(eq=False, repr=False)
class Anchor(Node):
    """What a kernel is built around. Elementwise nodes are applied to its result as that is stored."""


@dataclass(eq=False, repr=False)
class MatrixProduct(Anchor):
    """Of two batches of matrices. A quantised one takes codes and int8 weights, and sums them exactly."""


@dataclass(eq=False, repr=False)
class BlockCodes(Anchor):
    """The rows of a matrix, quantised in blocks for a product. Each digit is 8 more bits of every element."""

    source: Node  # the matrix, in whatever shape it came
    block: int
    bits: int  # of the weights that it will meet
    digits: int

    @staticmethod
    def words(block: int) -> int:
        """The int32 words of one digit of a block: its codes, and then its scale and sums."""
        return block // 4 + 3


@dataclass(eq=False, repr=False)
class BlockProduct(Anchor):
    """Of `BlockCodes` and a `BlockWeight`, each of whose rows gives a column."""


@dataclass(eq=False, repr=False)
class BlockLookup(Anchor):
    """The rows of a `BlockWeight`, its second input, at the indices of its first."""


@dataclass(eq=False, repr=False)
class Convolution(Anchor):
    """A product whose left side is read in place from an image. Its result is [group, pixel, filter]."""

    sliding: Sliding


@dataclass(eq=False, repr=False)
class Window(Anchor):
    """Slides over each channel of an image alone. To weigh, its second input is [tap, channel]."""

    kind: Literal["weigh", "sum", "max"]
    sliding: Sliding
    zero: int  # of a quantised image


@dataclass(eq=False, repr=False)
class Spectrum(Anchor):
    """An image after Winograd's transform, as [36, tile, channel]."""

    sliding: Sliding


@dataclass(eq=False, repr=False)
class Winograd(Anchor):
    """A 3x3 convolution, from a spectrum and its weights."""


@dataclass(eq=False, repr=False)
class Attention(Anchor):
    """softmax(queries @ keys) @ values, a few rows at a time, so that the scores are never stored.

    Its inputs are the queries, the keys, the values, and whatever else `weighting` reads, such as a mask.
    """

    scores: MatrixProduct
    weighting: tuple[Node, ...]  # from the scores to the weights, in order

    @property
    def layers(self) -> list[str]:
        return [self.scores.layer, *(node.layer for node in self.weighting), self.layer]


@dataclass(eq=False, repr=False)
class CacheAttention(Attention):
    """Its keys lie one after another, as its values do, and are not turned first."""


def natural_lane(shape: Shape) -> int:
    return max((axis for axis, size in enumerate(shape) if size != 1), default=len(shape) - 1)


def kept_lane(source: Node, shape: Shape) -> int | None:
    """The axis of `shape` that the source's lane axis becomes in a reshape, if it survives whole."""
    before = product(source.shape[: source.lane])
    kept = (n for n, size in enumerate(shape) if size == source.width and product(shape[:n]) == before)
    return next(kept, None) if source.width != 1 else None
