"""LSTM, GRU and RNN: unrolled if their sizes are fixed, and otherwise loops.

The input's part of every step is one matrix product ahead of the loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.loops import Body, Turn, repeat, reverse, zeros
from crossdeploy.model.onnx.rewrites.control import MAX_STEPS, check_steps
from crossdeploy.model.onnx.rewrites.quantized import dynamic_matmul
from crossdeploy.model.onnx.values import Unsupported, Value, stack

Activation = Callable[[Value], Value]
# The parameters that each activation takes from the node's lists of alphas and betas.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), ("alpha", "beta")),
}


@dataclass(frozen=True)
class _Cell:
    """One direction's weights and settings."""

    call: Call
    size: int
    weights: Value  # [size, gates * size]
    bias: Value
    peepholes: Value | None
    activations: Sequence[Activation]
    quantisation: Sequence[Value]  # the scale and zero point of the weights, if they have any

    def part(self, gates: Value, index: int, count: int = 1) -> Value:
        return gates.slice(-1, index * self.size, (index + count) * self.size)

    def gate(self, which: int, x: Value) -> Value:
        limit = self.call.get("clip")
        return self.activations[which](x if limit is None else x.apply("Clip", -limit, limit))


def _times(x: Value, weights: Value, quantisation: Sequence[Value]) -> Value:
    return dynamic_matmul(x, weights, *quantisation) if quantisation else x @ weights


def _rnn_step(cell: _Cell, x: Value, hidden: Value) -> list[Value]:
    return [cell.gate(0, x + hidden @ cell.weights + cell.bias)]


def _gru_step(cell: _Cell, x: Value, hidden: Value) -> list[Value]:
    if cell.call.get("linear_before_reset"):
        recurrent = hidden @ cell.weights + cell.bias
        gates = cell.gate(0, cell.part(x, 0, 2) + cell.part(recurrent, 0, 2))
        past = cell.part(gates, 1) * cell.part(recurrent, 2)
    else:
        recurrent = hidden @ cell.part(cell.weights, 0, 2) + cell.part(cell.bias, 0, 2)
        gates = cell.gate(0, cell.part(x, 0, 2) + recurrent)
        past = (cell.part(gates, 1) * hidden) @ cell.part(cell.weights, 2) + cell.part(cell.bias, 2)
    update = cell.part(gates, 0)
    return [(1 - update) * cell.gate(1, cell.part(x, 2) + past) + update * hidden]


def _lstm_step(cell: _Cell, x: Value, hidden: Value, memory: Value) -> list[Value]:
    gates = _times(hidden, cell.weights, cell.quantisation) + cell.bias + x

    def gate(index: int, seen: Value) -> Value:
        total = cell.part(gates, index)
        return cell.gate(0, total + cell.part(cell.peepholes, index) * seen if cell.peepholes else total)

    admit = gate(0, memory)
    forget = 1 - admit if cell.call.get("input_forget") else gate(2, memory)
    memory = forget * memory + admit * cell.gate(1, cell.part(gates, 3))
    return [gate(1, memory) * cell.activations[2](memory), memory]


def _activate(name: str, parameters: dict[str, float], x: Value) -> Value:
    if name == "Affine":
        return x * parameters.get("alpha", 1) + parameters.get("beta", 0)
    if name == "ScaledTanh":
        return (x * parameters.get("beta", 1)).apply("Tanh") * parameters.get("alpha", 1)
    return x.apply(name, **parameters)


def _activations(call: Call, default: Sequence[str]) -> list[Activation]:
    spare = {key: list(call.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    spellings = {name.lower(): name for name in _PARAMETERS}
    activations: list[Activation] = []
    for written in [name.decode() for name in call.get("activations", ())] or default:
        if not (name := spellings.get(written.lower())):
            raise Unsupported(f"its activation '{written}' is unknown")
        parameters = {key: spare[key].pop(0) for key in _PARAMETERS[name] if spare[key]}
        activations.append(functools.partial(_activate, name, parameters))
    return activations


def _advance(
    step: Callable[..., list[Value]], projected: Value, lengths: Value | None, time: Any, state: list[Value]
) -> Turn:
    fresh = step(projected.take(time), *state)
    if not lengths:
        return Turn(fresh, fresh[:1])
    now = time.cast(lengths.dtype) if isinstance(time, Value) else time
    active = lengths.apply("Greater", now).reshape(projected.shape[1], 1)
    output = fresh[0].where(active, 0)
    return Turn([new.where(active, old) for new, old in zip(fresh, state, strict=True)], [output])


def _loop(steps: Value, state: list[Value], advance: Body, backwards: bool) -> list[Value]:
    if not backwards:
        return repeat(steps, None, state, advance)
    last = steps - 1
    *state, outputs = repeat(steps, None, state, lambda turn, now: advance(last - turn, now))
    return [*state, reverse(outputs)]


def _recur(step: Callable[..., list[Value]], default: Sequence[str], states: int, call: Call) -> Any:
    x, inward, recurrent, biases, lengths, *initial, peepholes = call.inputs(8)
    if batch_first := call.get("layout"):
        x, *initial = (item and item.transpose(1, 0, 2) for item in (x, *initial))
    steps, batch, features = x.shape
    # Quantised weights come turned, with a scale and a zero point for each of the two.
    quantisation = call.operands[8:]
    order = (0, 1) if quantisation else (1, 0)
    directions, (size, width) = recurrent.shape[0], (recurrent.shape[1 + axis] for axis in order)
    rolled = bool(call.graph.open_rewrites) and (x.is_open or steps > MAX_STEPS)
    if not rolled:
        check_steps(steps)
    if lengths and lengths.constant is not None and isinstance(steps, int) and (lengths.array == steps).all():
        lengths = None
    activations = _activations(call, [*default] * directions)
    blank = zeros(call.graph, (batch, size), x.dtype)
    sequences, finals = [], []
    for way in range(directions):
        bias = biases.take(way) if biases else call.graph.constant(np.zeros(2 * width, x.dtype))
        parts = [part.take(way) for part in quantisation]
        projected = _times(x.reshape(steps * batch, features), inward.take(way).transpose(*order), parts[:2])
        projected = (projected + bias.slice(0, 0, width)).reshape(steps, batch, width)
        weights, own = recurrent.take(way).transpose(*order), activations[way * len(default) :]
        bias, peeping = bias.slice(0, width, 2 * width), peepholes and peepholes.take(way)
        cell = _Cell(call, size, weights, bias, peeping, own, parts[2:])
        state = [item.take(way) if item else blank for item in initial[:states]]
        backwards = bool(way) or call.get("direction") == "reverse"
        advance = functools.partial(_advance, functools.partial(step, cell), projected, lengths)
        if rolled:
            state = [item.reshape(batch, size) for item in state]
            *state, outputs = _loop(call.graph.sizes_value(steps), state, advance, backwards)
        else:
            rows = [blank] * steps
            for time in range(steps)[:: -1 if backwards else 1]:
                taken = advance(time, state)
                state, rows[time] = list(taken.state), taken.rows[0]
            outputs = stack(rows, 0)
        sequences.append(outputs)
        finals.append(state)
    sequence = stack(sequences, 1)
    ends = [stack(column, 1 if batch_first else 0) for column in zip(*finals, strict=True)]
    return (sequence.transpose(2, 0, 1, 3) if batch_first else sequence, *ends)


REWRITES: dict[str, Rewrite] = {
    "GRU": functools.partial(_recur, _gru_step, ("Sigmoid", "Tanh"), 1),
    "LSTM": functools.partial(_recur, _lstm_step, ("Sigmoid", "Tanh", "Tanh"), 2),
    "com.microsoft.DynamicQuantizeLSTM": functools.partial(
        _recur, _lstm_step, ("Sigmoid", "Tanh", "Tanh"), 2
    ),
    "RNN": functools.partial(_recur, _rnn_step, ("Tanh",), 1),
}
