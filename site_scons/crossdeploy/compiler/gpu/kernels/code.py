"""Writes one kernel from top to bottom. A subclass spells what OpenCL C and GLSL spell differently."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from crossdeploy.compiler.gpu.kernels.index import Untranslatable, all_of, below, in_vectors, spell
from crossdeploy.compiler.gpu.limits import MOST_GROUPS, Gpu
from crossdeploy.compiler.ir.views import View, extent, offset
from crossdeploy.core.sizes import Size, bounds, least, minimum, product, symbol

LANES = "xyzw"
_SERIAL_SUM = 16  # values that one work-item gathers from the others


def number(value: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if not np.isfinite(single):
        return f"FLOAT_OF({int(single.view('uint32')):#x}u)"
    return f"({float(single):.9e}f)"


def power_of_two_below(limit: float) -> int:
    return 1 << max(int(limit), 1).bit_length() - 1


class SourceWriter(ABC):
    """Values are `float`, `int`, `uint`, `bool`, `vec4` and `hvec4`, whatever a buffer keeps them as.

    Both languages get the macros FLOAT_OF, BITS_OF, QUOTIENT, REMAINDER and TO_HALF, and OpenCL's names for
    functions.
    """

    def __init__(self, gpu: Gpu, name: str) -> None:
        self.gpu, self.name = gpu, name
        self.parameters: list[tuple[str, bool]] = []  # the type of each, and whether it is a buffer
        self.threads = [1, 1, 1]
        self.groups = [1, 1]
        self.helpers: dict[str, str] = {}
        self.shared_bytes = 0
        self.statements = 0  # that one work-item runs, roughly
        self._turns = 1
        self._written: set[int] = set()
        self._shared: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._exchange = ""

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def long_type(self, signed: bool) -> str: ...

    @abstractmethod
    def cast(self, kind: str, *values: object) -> str:
        """Convert one value, or make a vector of four."""

    @abstractmethod
    def convert_vector(self, kind: str, value: str) -> str: ...

    @abstractmethod
    def position(self, of_group: bool, axis: int) -> str:
        """Of this work-group among the others, or of this work-item in its group."""

    @abstractmethod
    def barrier(self) -> None: ...

    @abstractmethod
    def scalar(self, slot: int) -> str: ...

    @abstractmethod
    def load(self, slot: int, index: str) -> str: ...

    @abstractmethod
    def store(self, slot: int, index: str, value: str) -> None: ...

    @abstractmethod
    def load_vector(self, slot: int, index: str, kind: str = "vec4") -> str:
        """`index` counts vectors."""

    @abstractmethod
    def store_vector(self, slot: int, index: str, value: str) -> None: ...

    def value_type(self, dtype: str) -> str:
        if dtype in ("float32", "float16"):
            return "float"
        if dtype in ("int64", "uint64"):
            return self.long_type(dtype == "int64")
        if dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "bool"):
            return {"uint32": "uint", "bool": "bool"}.get(dtype, "int")
        raise Untranslatable(f"it works on {dtype}, which phones' GPUs lack")

    def dtype(self, slot: int) -> str:
        return self.parameters[slot][0]

    def line(self, text: str) -> None:
        self._lines.append(text)
        self.statements += self._turns

    def fresh(self, prefix: str = "v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def let(self, kind: str, value: object) -> str:
        name = self.fresh()
        self.line(f"{kind} {name} = {value};")
        return name

    def index(self, value: Size) -> Size:
        """Work an index out once, here."""
        text = spell(value)
        return value if isinstance(value, int) or text.isidentifier() else self._named(text, *bounds(value))

    def choose(self, condition: str, chosen: Size, otherwise: Size) -> Size:
        ends = (*bounds(chosen), *bounds(otherwise))
        return self._named(f"{condition} ? {spell(chosen)} : {spell(otherwise)}", min(ends), max(ends))

    def _named(self, text: str, low: int, high: int) -> Size:
        return symbol(self.let("int", text), low, high)

    def shared(self, kind: str, count: int) -> str:
        name = self.fresh("shared")
        self._shared.append(f"{kind} {name}[{count}];")
        self.shared_bytes += count * (16 if kind == "vec4" else 8 if "long" in kind or "64" in kind else 4)
        return name

    @contextmanager
    def block(self, heading: str, turns: int = 1) -> Iterator[None]:
        self.line(f"{heading} {{".lstrip())
        outside, self._turns = self._turns, self._turns * max(turns, 1)
        yield
        self._turns = outside
        self.line("}")

    @contextmanager
    def loop(self, end: int, start: Size = 0, step: int = 1) -> Iterator[Size]:
        if start == 0 and end <= step:
            yield 0
            return
        name = self.fresh("i")
        spell(end + step)  # the counter passes the end once
        heading = f"for (int {name} = {spell(start)}; {name} < {end}; {name} += {step})"
        with self.block(heading, math.ceil(end / step)):
            yield symbol(name, least(start), end - 1)

    @contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        """Those that are empty are true."""
        with self.block(f"if ({all_of(*conditions)})" if any(conditions) else ""):
            yield

    def launch(self, groups: int, threads: int) -> tuple[Size, Size]:
        """Ask for work-groups in a line, and return the indices of this group and of this item in it."""
        self.threads[0] = threads
        layers = math.ceil(groups / MOST_GROUPS)
        self.groups = [math.ceil(groups / layers), layers]
        across, layer = (self._named(self.position(True, n), 0, self.groups[n] - 1) for n in (0, 1))
        group = self.index(across + layer * self.groups[0])
        if math.prod(self.groups) > groups:
            self.line(f"if ({group} >= {groups}) return;")
            group = self._named(spell(group), 0, groups - 1)
        return group, self._named(self.position(False, 0), 0, threads - 1)

    def digits(self, index: Size, *sizes: Size) -> list[Size]:
        """Split an index that is less than the product of `sizes`. The last varies fastest."""
        places = [index // product(sizes[place + 1 :]) for place in range(len(sizes))]
        return [
            self.index(digit % size if place or size == 1 else digit)
            for place, (digit, size) in enumerate(zip(places, sizes, strict=True))
        ]

    def load_float(self, slot: int, index: Size) -> str:
        return self.let("float", self.cast("float", self.load(slot, spell(index))))

    def read(self, slot: int, view: View, place: Sequence[Size], lanes: int) -> list[str]:
        """Floats from a view. The last of `place` counts runs of `lanes`. If all are the same, just one."""
        vectors = in_vectors(view) if lanes == 4 else None
        if vectors:
            vector = self.let("vec4", self.load_vector(slot, spell(vectors.address(place))))
            return [f"{vector}.{lane}" for lane in LANES]
        start, last = self.index(view.address([*place[:-1], 0])), view.axes[-1]
        if not any(stride for _, stride in last):
            return [self.load_float(slot, start)]
        columns = (minimum(place[-1] * lanes + lane, extent(last) - 1) for lane in range(lanes))
        return [self.load_float(slot, start + offset(last, column)) for column in columns]

    def combine(
        self, value: str, fold: Callable[[str, str], str], first: Size, member: Size, count: int, step: int
    ) -> str:
        """Fold a float over `count` work-items, which lie `step` apart from `first`. Each gets the result."""
        if count == 1:
            return value
        if self._exchange:
            self.barrier()
        self._exchange = self._exchange or self.shared("float", self.threads[0])

        def slot(index: Size) -> str:
            return f"{self._exchange}[{spell(first + index * step)}]"

        def gather(start: Size, end: int, stride: int) -> str:
            total = self.let("float", slot(start))
            with self.loop(end, start + stride, stride) as other:
                self.line(f"{total} = {fold(total, slot(other))};")
            return total

        self.line(f"{slot(member)} = {value};")
        self.barrier()
        if count > _SERIAL_SUM:
            with self.when(below(member, _SERIAL_SUM)):
                self.line(f"{slot(member)} = {gather(member, count, _SERIAL_SUM)};")
            self.barrier()
        return gather(0, min(count, _SERIAL_SUM), 1)

    def _body(self) -> str:
        depth, lines = 1, []
        for line in self._lines:
            depth -= line.startswith("}")
            lines.append("  " * depth + line)
            depth += line.endswith("{")
        return "\n".join(lines)
