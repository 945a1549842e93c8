"""The layers of a prepared graph that hold weights, and tools to look into and rearrange it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from crossdeploy.core.errors import UserError, suggest
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.steps import run_steps
from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.reading import read_prepared
from crossdeploy.model.onnx.runtime import open_session, reason
from crossdeploy.model.onnx.state import state_of

Layers = dict[str, list[onnx.NodeProto]]
_SMALLEST_TABLE = 4096


def layer_name(node: onnx.NodeProto) -> str:
    return node.doc_string or node.name


def weighted_layers(model: onnx.ModelProto) -> Layers:
    """Return convolutions, products with a weight matrix and look-ups in large tables, by layer name."""
    weights = {t.name: t.dims for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    layers: Layers = {}
    for node in model.graph.node:
        first, second = (weights.get(name) for name in [*node.input, "", ""][:2])
        if node.op_type == "Gather":
            along_rows = not any(attribute.i for attribute in node.attribute)
            found = (
                along_rows and first is not None and len(first) == 2 and math.prod(first) >= _SMALLEST_TABLE
            )
        elif first is None and second is not None:
            found = node.op_type == "Conv" or (node.op_type in ("Gemm", "MatMul") and len(second) == 2)
        else:
            found = False
        if found and not node.domain:
            layers.setdefault(layer_name(node), []).append(node)
    return layers


def activations(layers: Layers) -> list[str]:
    return list(
        {node.input[0]: None for nodes in layers.values() for node in nodes if node.op_type != "Gather"}
    )


def pinned_layers(model: onnx.ModelProto, patterns: Sequence[str], key: str = "keep_float") -> set[str]:
    names = set(map(layer_name, model.graph.node))
    pinned = set()
    for pattern in patterns:
        expression = ".*".join(map(re.escape, re.split(r"\*+", pattern)))
        if not (found := {name for name in names if re.fullmatch(expression, name)}):
            raise UserError(f"'{key}' names no layer with '{pattern}'", suggest(pattern, names))
        pinned |= found
    return pinned


def rebuilt(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], weights: Iterable[onnx.TensorProto]
) -> onnx.ModelProto:
    """Return a model with the same inputs and outputs, these nodes, and the weights that they read."""
    read = {name for node in nodes for name in node.input} | {item.name for item in model.graph.output}
    result = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    OpenSizes.of(model).write_to(result)
    result.graph.name = model.graph.name
    result.graph.node.extend(nodes)
    result.graph.input.extend(model.graph.input)
    result.graph.output.extend(model.graph.output)
    result.graph.initializer.extend(tensor for tensor in weights if tensor.name in read)
    # A result that nothing reads may still be where a symbolic size is defined.
    kept = read | {name for node in nodes for name in node.output}
    result.graph.value_info.extend(item for item in model.graph.value_info if item.name in kept)
    return result


class Probe:
    """Runs a graph with ONNX Runtime, and returns its outputs or else the tensors that are asked for."""

    def __init__(self, model: onnx.ModelProto, tensors: Sequence[str] = ()) -> None:
        self.inputs = [item.name for item in model.graph.input]
        outputs = [item.name for item in model.graph.output]
        self.state = state_of(model)
        shown = len(outputs) - len(self.state)
        self.tensors = [*(tensors or outputs[:shown]), *outputs[shown:]]
        model.graph.output.extend(
            helper.make_empty_tensor_value_info(name) for name in tensors if name not in outputs
        )
        try:
            self.session = open_session(model)
        except Exception as error:
            fix = "end the model earlier with 'outputs', or use precision=fp32, which needs no calibration"
            raise UserError(f"ONNX Runtime cannot load the model: {reason(error)}", fix) from None
        finally:
            del model.graph.output[len(outputs) :]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return run_steps(self._step, self.state, len(self.inputs) - len(self.state), inputs)

    def _step(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            return self.session.run(self.tensors, dict(zip(self.inputs, inputs, strict=True)))
        except Exception as error:
            raise UserError(
                f"the model cannot run on a sample: {reason(error)}", "check the samples' values"
            ) from None


def write_answers(out: Path, graph: Path, sample: Path) -> None:
    save_arrays(out, Probe(read_prepared(graph))(load_arrays(sample)))
