"""What the original model answers, by ONNX Runtime, with none of our rewrites in between."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from crossdeploy.config.model import Signature
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.jitter import add_jitter
from crossdeploy.model.accuracy.same_noise import with_same_noise
from crossdeploy.model.accuracy.steps import run_steps
from crossdeploy.model.onnx.reading import read_model
from crossdeploy.model.onnx.runtime import open_session, reason
from crossdeploy.model.onnx.signature import apply_signature
from crossdeploy.model.onnx.simplify import upgrade
from crossdeploy.model.onnx.state import state_of
from crossdeploy.model.onnx.stored import array_of
from crossdeploy.model.onnx.writing import write_model

_OLDEST_RUNNABLE_OPSET = 7
# The positions of each integer product's input zero point, weights, and weights' zero point.
_INTEGER_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, 3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 1, 3)),
}


class Original:
    def __init__(
        self, file: Path, side_files: Mapping[str, Path], signature: Signature, jitter: bool = False
    ) -> None:
        """With `jitter`, each run rounds a little differently."""
        model, self.also_read = read_model(file, side_files)
        apply_signature(model, signature)
        del model.graph.value_info[:]
        _spell_out_last_sigmoids(model.graph)
        _unsign_weights(model.graph)
        self.place, self._state = shown(signature.file), state_of(model)
        try:
            model = upgrade(model, _OLDEST_RUNNABLE_OPSET, self.place)
            model = with_same_noise(model, self.place)
            if jitter:
                add_jitter(model)
            # Through a file, so that our copy of the weights is gone before ONNX Runtime makes its own.
            with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
                write_model(model, Path(scratch, "model.onnx"), apart=True)
                del model
                self.session: onnxruntime.InferenceSession = open_session(Path(scratch, "model.onnx"))
        except UserError:
            raise
        except Exception as error:
            said = re.sub(r"^Load model from .*? failed: ?", "", reason(error))
            cause = f"ONNX Runtime cannot load the original model to compare with: {said}"
            fix = "export the model again so that ONNX Runtime loads it, or end it earlier with 'outputs'"
            raise UserError(cause, fix, self.place) from None

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return run_steps(self._step, self._state, len(self.session.get_inputs()) - len(self._state), inputs)

    def _step(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        names = [item.name for item in self.session.get_inputs()]
        try:
            return self.session.run(None, dict(zip(names, inputs, strict=True)))
        except Exception as error:
            fix = "in the model file, give each input a 'sample:' or a 'range:' that the model accepts"
            raise UserError(
                f"ONNX Runtime cannot run the original model on the sample: {reason(error)}", fix, self.place
            ) from None


def _spell_out_last_sigmoids(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's Sigmoid is good to 1e-7 absolute, so probabilities near 0 would be all noise."""
    last = {item.name for item in graph.output if item.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Identity" and node.output[0] in last:
            last.add(node.input[0])
        elif node.op_type == "Sigmoid" and not node.domain and node.output[0] in last:
            names = [node.input[0], *(f"{node.output[0]}/exact{step}" for step in range(3)), node.output[0]]
            del graph.node[index]
            for step, operator in enumerate(("Neg", "Softplus", "Neg", "Exp")):
                graph.node.insert(
                    index + step, onnx.helper.make_node(operator, [names[step]], [names[step + 1]])
                )


def _unsign_weights(graph: onnx.GraphProto) -> None:
    """On x86 without VNNI, ONNX Runtime's products of uint8 by int8 saturate. By uint8 they are exact."""
    signed = {
        tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8
    }
    for number, node in enumerate(graph.node):
        positions = _INTEGER_PRODUCTS.get(node.op_type)
        if not positions or len(node.input) <= positions[2]:
            continue
        input_zero, *constants = (node.input[position] for position in positions)
        if input_zero and input_zero not in signed and all(name in signed for name in constants):
            for position, name in zip(positions[1:], constants, strict=True):
                shifted = array_of(signed[name]).view(np.uint8) ^ np.uint8(128)
                node.input[position] = f"{name}/unsigned{number}"
                graph.initializer.append(
                    onnx.numpy_helper.from_array(np.asarray(shifted), node.input[position])
                )


def run_reference(
    out: Path, *, original: Path, side_files: Mapping[str, Path], signature: Signature, sample: Path
) -> list[Path]:
    model = Original(original, side_files, signature)
    save_arrays(out, model.run(load_arrays(sample)))
    return model.also_read


def run_at_sizes(
    out: Path, *, original: Path, side_files: Mapping[str, Path], signature: Signature, trials: Path
) -> list[Path]:
    """A trial whose inputs the model rejects gets no folder."""
    model = Original(original, side_files, signature)
    for folder in filter(Path.is_dir, sorted(trials.iterdir())):
        with contextlib.suppress(UserError):
            save_arrays(out / folder.name, model.run(load_arrays(folder)))
    return model.also_read
