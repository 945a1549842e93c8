"""LSTM, GRU and RNN, unrolled. The input's part of every step is one matrix product ahead of the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossdeploy.model.onnx.builder import Call, Rewrite
from crossdeploy.model.onnx.rewrites.control import check_steps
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

    def part(self, gates: Value, index: int, count: int = 1) -> Value:
        return gates.slice(-1, index * self.size, (index + count) * self.size)

    def gate(self, which: int, x: Value) -> Value:
        limit = self.call.get("clip")
        return self.activations[which](x if limit is None else x.apply("Clip", -limit, limit))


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
    gates = hidden @ cell.weights + cell.bias + x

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


def _unroll(step: Callable[..., list[Value]], default: Sequence[str], states: int, call: Call) -> Any:
    x, inward, recurrent, biases, lengths, *initial, peepholes = call.inputs(8)
    if batch_first := call.get("layout"):
        x, *initial = (item and item.transpose(1, 0, 2) for item in (x, *initial))
    steps, batch, features = x.shape
    directions, width, size = recurrent.shape
    check_steps(steps)
    if lengths and lengths.constant is not None and (lengths.array == steps).all():
        lengths = None
    activations = _activations(call, [*default] * directions)
    zeros = call.graph.constant(np.zeros((batch, size), x.dtype))
    sequences, finals = [], []
    for way in range(directions):
        bias = biases.take(way) if biases else call.graph.constant(np.zeros(2 * width, x.dtype))
        projected = x.reshape(steps * batch, features) @ inward.take(way).transpose(1, 0) + bias.slice(
            0, 0, width
        )
        projected = projected.reshape(steps, batch, width)
        weights, own = recurrent.take(way).transpose(1, 0), activations[way * len(default) :]
        cell = _Cell(
            call, size, weights, bias.slice(0, width, 2 * width), peepholes and peepholes.take(way), own
        )
        state = [item.take(way) if item else zeros for item in initial[:states]]
        outputs = [zeros] * steps
        for time in range(steps)[:: -1 if way or call.get("direction") == "reverse" else 1]:
            fresh = step(cell, projected.take(time), *state)
            outputs[time] = fresh[0]
            if lengths:
                active = lengths.apply("Greater", time).reshape(batch, 1)
                outputs[time] = fresh[0].where(active, 0)
                fresh = [new.where(active, old) for new, old in zip(fresh, state, strict=True)]
            state = fresh
        sequences.append(stack(outputs, 0))
        finals.append(state)
    sequence = stack(sequences, 1)
    ends = [stack(column, 1 if batch_first else 0) for column in zip(*finals, strict=True)]
    return (sequence.transpose(2, 0, 1, 3) if batch_first else sequence, *ends)


REWRITES: dict[str, Rewrite] = {
    "GRU": functools.partial(_unroll, _gru_step, ("Sigmoid", "Tanh"), 1),
    "LSTM": functools.partial(_unroll, _lstm_step, ("Sigmoid", "Tanh", "Tanh"), 2),
    "RNN": functools.partial(_unroll, _rnn_step, ("Tanh",), 1),
}
