"""A small writer of low-level TIR: loops, registers, and vector loads and stores on flat buffers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from tvm import tirx

from crossdeploy.compiler.codegen.kernel import Parameter
from crossdeploy.compiler.cpu.machine import Machine
from crossdeploy.compiler.ir.tir_sizes import operation_to_tir, to_tir
from crossdeploy.compiler.ir.views import Axis, offset, stride_of
from crossdeploy.core.sizes import (
    Atom,
    Expression,
    Size,
    Symbol,
    bits,
    bounds,
    ceil_divide,
    greatest,
    minimum,
    product,
    symbol,
    symbols_of,
    typical,
)

Expr = Any  # a TIR expression
Condition = Any  # likewise, or a Python bool where it is known already
# Below about this many cycles, waking the other threads costs more than they save.
_WORTH_THREADS = 6000
_STACK_ELEMENTS = 512
_LARGE_BYTES = 256 << 10


def vector(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def type_of(value: Expr) -> tuple[str, int]:
    dtype, _, lanes = str(value.ty.dtype).partition("x")
    return dtype, int(lanes or 1)


def splat(value: Expr, lanes: int) -> Expr:
    return value if type_of(value)[1] == lanes else tirx.Broadcast(value, lanes)


def number(value: float, dtype: str, lanes: int = 1) -> Expr:
    is_float = dtype.startswith("float")
    return splat(tirx.FloatImm(dtype, float(value)) if is_float else tirx.IntImm(dtype, int(value)), lanes)


def convert(value: Expr, dtype: str) -> Expr:
    source, lanes = type_of(value)
    if source == dtype:
        return value
    if source.startswith("float") != dtype.startswith("float") and {"int32", "int64"}.isdisjoint(
        (source, dtype)
    ):
        # CPUs convert only between floats and 32-bit integers.
        value = tirx.Cast(vector("int32", lanes), value)
    return tirx.Cast(vector(dtype, lanes), value)


def intrinsic(name: str, *args: Expr) -> Expr:
    """An LLVM intrinsic whose result has the type of its first argument."""
    return tirx.call_llvm_pure_intrin(args[0].ty, name, *args)


def tile_start(tile: Size, size: Size, extent: Size) -> Size:
    """Where a tile begins. The last one overlaps its neighbour, so no loop needs a remainder."""
    return minimum(tile * size, extent - size)


def both(*conditions: Condition) -> Condition:
    if any(condition is False for condition in conditions):
        return False
    unknown = [condition for condition in conditions if condition is not True]
    return tirx.all(*unknown) if unknown else True


def select(condition: Condition, chosen: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    return tirx.Select(condition, chosen, otherwise)


class TirWriter:
    """The body of one kernel, written from top to bottom.

    The function takes the input buffers, then the values of `symbols`, and then the output buffer.
    """

    def __init__(
        self, machine: Machine, parameters: Sequence[Parameter], symbols: Sequence[Symbol] = ()
    ) -> None:
        self.machine = machine
        self._variables = {each.name: tirx.Var("size", "int64") for each in symbols}
        tensors = [p.declare() for p in parameters]
        self._parameters = [*tensors[:-1], *self._variables.values(), tensors[-1]]
        self._given = set(symbols)
        self._shares_work = False  # whether this point is inside a loop that the threads share
        self._blocks: list[list[tirx.Stmt]] = [[]]
        self._lengths: list[tuple[tirx.Buffer, Size]] = []
        self.buffers = [self._flat(product(p.shape), p.element_type) for p in parameters]
        sizes = (typical(product(p.shape)) * np.dtype(p.dtype).itemsize for p in parameters)
        self._large = [flat for flat, size in zip(self.buffers, sizes, strict=True) if size > _LARGE_BYTES]
        pairs = zip(self.buffers, tensors, strict=True)
        self._blocks[0] += [tirx.DeclBuffer(flat, data=p.data) for flat, p in pairs]

    def function(self) -> tirx.PrimFunc:
        return tirx.PrimFunc(self._parameters, self._close()).with_attr("tirx.noalias", True)

    def integer(self, size: Size, width: int = 0) -> Expr:
        return to_tir(size, self._variable_of, width or bits(size))

    def index(self, value: Size) -> Size:
        """Work an index out once, here."""
        if not isinstance(value, Expression) or str(value) in self._variables:
            return value
        var, index = self._variable(*bounds(value), bits(value))
        integer = self.integer(value)
        # With open sizes, TVM would spend most of the compile time on simplifying through the variable.
        self._blocks[-1].append(tirx.Bind(var, self.let(integer) if self._given else integer))
        return index

    def read_index(self, value: Expr, low: int, high: int) -> Size:
        """Use a value from memory as an index. The caller answers for its bounds."""
        var, index = self._variable(low, high, bits(low, high))
        self._blocks[-1].append(tirx.Bind(var, convert(value, str(var.ty.dtype))))
        return index

    def below(self, left: Size, right: Size) -> Condition:
        low, high = bounds(left - right)
        if high < 0 or low >= 0:
            return high < 0
        return tirx.LT(*(self.integer(side, bits(left, right)) for side in (left, right)))

    def within(self, index: Size, size: Size) -> Condition:
        return both(self.below(-1, index), self.below(index, size))

    def let(self, value: Expr) -> Expr:
        if isinstance(value, bool | tirx.Var):
            return value
        # TVM expands a bound variable wherever it is used, which for a long formula never ends.
        return self.register(value).value

    def load(self, buffer: tirx.Buffer, start: Size, lanes: int = 1, stride: Size = 1) -> Expr:
        return tirx.BufferLoad(buffer, [self._elements(start, lanes, stride)])

    def load_along(self, buffer: tirx.Buffer, start: Size, axis: Axis, index: Size, lanes: int) -> Expr:
        """`lanes` elements of an axis from `index` on, or just one if they are all the same."""
        stride = stride_of(axis)
        if not axis or stride == 0:
            return self.load(buffer, start)
        if stride is not None or lanes == 1:
            return self.load(buffer, start + offset(axis, index), lanes, stride or 1)
        elements = [self.load(buffer, start + offset(axis, index + lane)) for lane in range(lanes)]
        return tirx.Shuffle(elements, list(range(lanes)))

    def store(self, buffer: tirx.Buffer, start: Size, value: Expr, stride: Size = 1) -> None:
        value = convert(value, str(buffer.dtype))
        elements = self._elements(start, type_of(value)[1], stride)
        self._blocks[-1].append(tirx.BufferStore(buffer, value, [elements]))

    def scratch(self, dtype: str, size: Size) -> tirx.Buffer:
        """Memory of the current thread's own, until the end of the current block."""
        small = greatest(size) <= _STACK_ELEMENTS
        buffer = self._flat(greatest(size) if small else size, dtype)
        # TVM would ask its allocator even for a tile, and a call costs every value that is in a register.
        on_stack = {"disable_lower_builtin": number(1, "int32")} if small else None
        self._blocks[-1].append(tirx.AllocBuffer(buffer, on_stack))
        return buffer

    def register(self, initial: Expr) -> "Register":
        return Register(self, initial)

    def is_large(self, buffer: tirx.Buffer) -> bool:
        """Whether it is an operand that may not be in the second-level cache when it is wanted."""
        return any(buffer.same_as(each) for each in self._large)

    def kept_inside(self, buffer: tirx.Buffer, start: Size, span: Size) -> Size:
        """Move a run of prefetches back to end within its buffer.

        The pages beyond it may not be mapped yet, and each try at one would walk the page tables.
        """
        length = next(length for each, length in self._lengths if each.same_as(buffer))
        return self.index(minimum(start, length - span))

    def prefetch(self, buffer: tirx.Buffer, index: Size) -> None:
        read, second_level, data = 0, 2, 1
        address = tirx.address_of(self.load(buffer, index))
        self.run(tirx.call_llvm_intrin("void", "llvm.prefetch", address, read, second_level, data))

    def run(self, call: Expr) -> None:
        self._blocks[-1].append(tirx.Evaluate(call))

    @contextmanager
    def loop(self, count: Size, kind: tirx.ForKind = tirx.ForKind.SERIAL) -> Iterator[Size]:
        if count == 1:
            yield 0
            return
        # TVM shares a parallel loop out with arithmetic that goes a little past its end.
        width = bits(count * 2)
        var, index = self._variable(0, greatest(count) - 1, width)
        self._blocks.append([])
        yield index
        body = self._close()
        self._blocks[-1].append(tirx.For(var, self.integer(0, width), self.integer(count, width), kind, body))

    @contextmanager
    def runs(self, count: Size, longest: int) -> Iterator[tuple[Size, Size]]:
        """A loop over runs of at most `longest` out of `count`: where each starts, and its length."""
        with self.loop(ceil_divide(count, longest)) as run:
            yield self.index(run * longest), self.index(minimum(count - run * longest, longest))

    @contextmanager
    def tasks(self, *counts: Size, cycles: float) -> Iterator[list[Size]]:
        """Nested loops whose iterations are shared among the threads, if there is enough work."""
        outer = self._shares_work
        kind = tirx.ForKind.PARALLEL if cycles > _WORTH_THREADS and not outer else tirx.ForKind.SERIAL
        self._shares_work = True
        sizes = [self.index(count) for count in counts]
        with self.loop(product(sizes), kind) as task:
            yield [self.index(task // product(sizes[n + 1 :]) % size) for n, size in enumerate(sizes)]
        self._shares_work = outer

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = self._close()
        if not isinstance(condition, bool):
            self._blocks[-1].append(tirx.IfThenElse(condition, body, None))
        elif condition:
            self._blocks[-1].append(body)

    def tile_sizes(self, size: int, extent: Size) -> Iterator[int]:
        """Yield `size`, and then 1 if the extent may be too short for it. At run time, one is taken."""
        fits = True if size == 1 else self.below(size - 1, extent)
        if fits is not False:
            with self.when(fits):
                yield size
        if fits is not True:
            with self.when(self.below(extent, size)):
                yield 1

    def _variable_of(self, atom: Atom) -> Expr:
        """What depends on the model's sizes alone is worked out once, at the top."""
        if isinstance(atom, Symbol) or atom.key in self._variables:
            return self._variables.get(atom.key)
        if self._given.issuperset((*symbols_of(atom.left), *symbols_of(atom.right))):
            value = operation_to_tir(atom, self._variable_of)
            self._variables[atom.key] = tirx.Var("size", value.ty)
            self._blocks[0].append(tirx.Bind(self._variables[atom.key], value))
        return self._variables.get(atom.key)

    def _variable(self, low: int, high: int, width: int) -> tuple[tirx.Var, Size]:
        name = f"${len(self._variables)}"
        self._variables[name] = tirx.Var("i", f"int{width}")
        return self._variables[name], symbol(name, low, high)

    def _elements(self, start: Size, lanes: int, stride: Size) -> Expr:
        width = bits(start, stride * lanes, start + stride * (lanes - 1))
        first = self.integer(start, width)
        return first if lanes == 1 else tirx.Ramp(first, self.integer(stride, width), lanes)

    def _flat(self, size: Size, dtype: str) -> tirx.Buffer:
        buffer = tirx.decl_buffer([self.integer(size, 64)], dtype, "b", layout=None)
        self._lengths.append((buffer, size))
        return buffer

    def _close(self) -> tirx.Stmt:
        statements = self._blocks.pop() or [tirx.Evaluate(0)]
        return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


class Register:
    """A variable that a loop updates. LLVM keeps it in a register."""

    def __init__(self, code: TirWriter, initial: Expr) -> None:
        dtype, self._lanes = type_of(initial)
        self._code, self._buffer = code, code.scratch(dtype, self._lanes)
        self.value = code.load(self._buffer, 0, self._lanes)
        self.set(initial)

    def set(self, value: Expr) -> None:
        self._code.store(self._buffer, 0, value)
