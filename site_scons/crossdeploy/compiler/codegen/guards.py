"""Guards against data that ONNX calls an error: an index out of range, and an integer divisor of zero.

The importer leaves a call that names the guard, and each target turns it into a kernel. A CPU's ends the run
with a message. A GPU's cannot, so it puts a harmless value in the bad one's place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from crossdeploy.compiler.frontend.guard_calls import (
    AFFORDABLE,
    AT_MOST,
    DIVISOR,
    EQUAL,
    FULL,
    INDEX,
    guard_name,
)

SIZE_GUARD = "crossdeploy.size_guard"  # marks a function that compares two sizes
_LONGEST_NUMBER = 20  # characters
_LABEL_STEP = 128  # bytes, so that most labels are of one length
# The kind of error, and the words before each of the two sizes.
_OF_SIZES = {
    EQUAL: ("ValueError", "a size of ", " must be equal to one of "),
    AT_MOST: ("ValueError", "a size of ", " must be no more than "),
    AFFORDABLE: ("MemoryError", "the data asks for a size of ", ", and the limit is "),
    FULL: ("StateError", "the state is full: it would grow to ", ", and the most is "),
}


def lower(builder: relax.BlockBuilder, value: relax.Expr, layer: str, reports: bool) -> relax.Expr:
    """Return the call of a kernel if `value` is a guard, and otherwise `value`."""
    if not (name := guard_name(value)):
        return value
    if name in _OF_SIZES:
        return _lower_sizes(builder, name, value.args[1], "" if name == FULL else _label(layer, reports))

    def kernel(label: te.Tensor | str, x: te.Tensor, sizes: Sequence[Any] = ()) -> te.Tensor:
        def judge(element: Any, column: Any) -> tuple[Any, Any, list[Any]]:
            """Return whether an element is bad, what is safe to pass on, and the parts of the message."""
            if name == DIVISOR:
                zero = tirx.EQ(element, tirx.const(0, x.dtype))
                safe = tirx.Select(zero, tirx.const(1, x.dtype), element)
                return zero, safe, ["an integer is divided by 0"]
            element, size = element.astype("int64"), sizes[-1]
            for position, other in enumerate(sizes[:-1]):
                size = tirx.Select(tirx.EQ(column, tirx.const(position, "int64")), other, size)
            index = tirx.Select(element < 0, element + size, element) if name == INDEX else element
            parts = ["the index ", element, " is out of range for a size of ", size]
            return tirx.any(index < 0, index >= size), tirx.max(tirx.min(index, size - 1), 0), parts

        dtype = str(value.ty.dtype)
        if reports:
            return _reporting(label, x, dtype, judge, max(len(sizes), 1))
        return te.compute(x.shape, lambda *at: judge(x(*at), at[-1].astype("int64") if at else None)[1])

    call = builder.call_te(kernel, _label(layer, reports), *value.args[1:], primfunc_name_hint="guard")
    return builder.normalize(call)


def _label(layer: str, on_cpu: bool) -> relax.Expr | str:
    """A message's first words. On a CPU they are an operand, so that the guards of all layers share code."""
    text = f"node '{layer}': "
    if not on_cpu:
        return text
    codes = np.frombuffer(text.encode(), np.uint8)
    return relax.const(np.pad(codes, (0, _LABEL_STEP - len(codes) % _LABEL_STEP)))


def _lower_sizes(
    builder: relax.BlockBuilder, name: str, sizes: relax.Expr, label: relax.Expr | str
) -> relax.Expr:
    """Sizes are known to the CPU even when a GPU computes, so this guard always reports."""
    kind, opening, between = _OF_SIZES[name]

    def kernel(label: te.Tensor | str, pair: Sequence[Any]) -> te.Tensor:
        def statement(sources: list[Any], results: list[Any]) -> Any:
            with IRBuilder() as program:
                with T.seq_scope(), T.If((tirx.NE if name == EQUAL else tirx.GT)(*pair)), T.Then():
                    _fail([*(sources or [label]), opening, pair[0], between, pair[1]], kind)
                return program.get()

        return te.extern(
            [[1]], [] if isinstance(label, str) else [label], statement, name="guard", dtype=["int32"]
        )

    on_host = {"tirx.is_host_func": True, SIZE_GUARD: True}
    return builder.normalize(
        builder.call_te(kernel, label, sizes, primfunc_name_hint="guard", primfunc_attrs=on_host)
    )


def _reporting(
    label: te.Tensor, x: te.Tensor, dtype: str, judge: Callable[[Any, Any], Any], columns: int
) -> te.Tensor:
    count = tirx.const(1, "int64")
    for size in x.shape:
        count *= size

    def statement(sources: list[Any], results: list[Any]) -> Any:
        with IRBuilder() as program:
            with T.seq_scope():
                source, result = T.buffer_proxy(sources[1]), T.buffer_proxy(results[0])
                with T.serial(tirx.const(0, "int64"), count) as at:
                    bad, safe, parts = judge(source[at], at % columns)
                    with T.If(bad), T.Then():
                        _fail([sources[0], *parts])
                    result[at] = safe
            return program.get()

    return te.extern([list(x.shape)], [label, x], statement, name="guard", dtype=[dtype])


def _longest(part: Any) -> int:
    if isinstance(part, str):
        return len(part.encode())
    return int(part.shape[0]) if tirx.is_buffer_var(part) else _LONGEST_NUMBER


def _fail(parts: Sequence[Any], kind: str = "ValueError") -> None:
    """End the kernel with an error whose message is these texts, labels' buffers and integers."""
    room = sum(map(_longest, parts)) + 1
    on_stack = {"disable_lower_builtin": tirx.const(1, "int32")}  # nothing is freed after an error
    text = T.alloc_buffer([room], "uint8", layout=None, annotations=on_stack)
    state = T.buffer_proxy(T.alloc_buffer([2], "int64", layout=None, annotations=on_stack))
    end, power, characters = 0, 1, T.buffer_proxy(text)

    def append(code: Any) -> None:
        characters[state[end]] = code.astype("uint8")
        state[end] += 1

    state[end] = tirx.const(0, "int64")
    for part in (*parts, ""):
        if isinstance(part, str):
            T.evaluate(tirx.call_extern("handle", "strcpy", tirx.address_of(characters[state[end]]), part))
            state[end] += len(part.encode())
            continue
        if tirx.is_buffer_var(part):
            # A label comes first, so the message and it have the same positions.
            with T.While(part[state[end]] != tirx.const(0, "uint8")):
                append(part[state[end]])
            continue
        with T.If(part < 0), T.Then():
            append(tirx.const(ord("-"), "int64"))
        state[power] = tirx.const(1, "int64")
        with T.While(tirx.truncdiv(tirx.truncdiv(part, 10), state[power]) != 0):
            state[power] *= 10
        with T.While(state[power] > 0):
            append(tirx.abs(tirx.truncmod(tirx.truncdiv(part, state[power]), 10)) + ord("0"))
            state[power] = tirx.truncdiv(state[power], 10)
    message = tirx.address_of(characters[0])
    T.evaluate(tirx.call_extern("void", "TVMFFIErrorSetRaisedFromCStr", kind, message))
    T.evaluate(tirx.tvm_throw_last_error())
