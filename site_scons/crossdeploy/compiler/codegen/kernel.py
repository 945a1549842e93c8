"""A whole kernel as a value, so that layers which are alike share one function."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tvm import tirx

from crossdeploy.compiler.ir.formula import Access, Formula
from crossdeploy.compiler.ir.views import Shape
from crossdeploy.core.sizes import Expression, Size, Symbol, substitute, symbol, symbols_of


@dataclass(frozen=True)
class Parameter:
    shape: Shape
    dtype: str

    def declare(self) -> tirx.Buffer:
        """A size that is not a number is whatever the caller's tensor has."""
        sizes = [
            tirx.IntImm("int64", n) if isinstance(n, int) else tirx.Var("n", "int64") for n in self.shape
        ]
        return tirx.decl_buffer(sizes, self.dtype, "b", layout=None)

    @property
    def element_type(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype


@dataclass(frozen=True)
class KernelWork:
    """The heavy part of a kernel. Its operands are the first buffers, and the formula finishes its result."""

    name: ClassVar[str]

    @property
    def depth(self) -> Size:
        """The multiply-adds that the model asks for in each element of the result."""
        return 0

    @property
    def key(self) -> str:
        """What tuning records are filed under. Users store it, so a field's name or order must not change."""
        fields = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in dataclasses.fields(self))
        return f"{self.name}-{hashlib.sha256(f'{self.name.title()}({fields})'.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class KernelSpec:
    parameters: tuple[Parameter, ...]  # the last is the output
    formula: Formula
    work: KernelWork | None = None
    tiling: Any = None
    padding: tuple[Access, ...] = ()  # parts of the output that are set to `fill` first
    fill: float = 0

    @property
    def kind(self) -> str:
        return self.work.name if self.work else "rows"

    @property
    def symbols(self) -> list[Symbol]:
        """The sizes that it must be told at run time, in the order in which they first appear."""
        return list(dict.fromkeys(_symbols_in(self)))

    @property
    def key(self) -> object:
        """Equal for kernels that differ only in the names of their `symbols`."""
        places = {each: symbol(f"#{n}", *each.bounds, each.typical) for n, each in enumerate(self.symbols)}
        return _renamed(self, places) if places else self


def _renamed(value: object, places: Mapping[Symbol, Size]) -> object:
    if isinstance(value, Expression):
        return substitute(value, places.__getitem__)
    if isinstance(value, tuple):
        return tuple(_renamed(item, places) for item in value)
    if dataclasses.is_dataclass(value):
        return type(value), _renamed(tuple(vars(value).values()), places)
    return value


def _symbols_in(value: object) -> Iterator[Symbol]:
    if isinstance(value, Expression):
        yield from symbols_of(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _symbols_in(item)
    elif dataclasses.is_dataclass(value):
        yield from _symbols_in(tuple(vars(value).values()))
