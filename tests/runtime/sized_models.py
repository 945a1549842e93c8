"""Small models whose sizes are chosen at run time, with exact answers."""

import numpy as np
import onnx

from compiler.bad_data import CASES
from support.models import make_model, node, write_model


def sized_model(folder):
    """Has a list (n), a range (t), a size that may be 0 (p), a sum, and steps (g)."""
    inputs = {"a": ["n", "t"], "b": ["t"], "past": ["p"], "mask": ["p + t"], "grid": [2, "g"]}
    nodes = [
        node("Add", "a b", "total"),
        node("Concat", "past b", "all", axis=0),
        node("Mul", "all mask", "masked"),
        node("Identity", "grid", "same"),
    ]
    dims = """dims:
  n: [1, 2, 5]
  t: {max: 100000, typical: 3}
  p: {min: 0, max: 9, typical: 2}
  g: {min: 4, max: 16, step: 4, typical: 8}
"""
    return write_model(folder, "sized", make_model(nodes, inputs, ["total", "masked", "same"]), dims)


def ones_model(folder):
    """Ones, in the shape that its input holds."""
    one = node("Constant", "", "one", value_float=1.0)
    nodes = [one, node("Expand", "one shape", "y")]
    model = make_model(nodes, {"shape": ([2], np.int64)}, ["y"])
    return write_model(folder, "ones", model, "inputs: {shape: {range: [1, 3]}}\n")


def canvas_model(folder):
    """Takes frames, at any height and width, and negates them."""
    model = make_model([node("Neg", "x", "y")], {"x": [1, 3, "h", "w"]}, ["y"])
    settings = "dims: {h: {max: 64, typical: 4}, w: {max: 64, typical: 4}}\n"
    return write_model(folder, "canvas", model, settings + "inputs: {x: {image: {fit: stretch, scale: 1}}}\n")


def noise_model(folder):
    """Random numbers, as many as its input has."""
    model = make_model(
        [node("RandomUniformLike", "x", "noise"), node("Add", "x noise", "y")], {"x": ["t"]}, ["y"]
    )
    return write_model(folder, "noise", model, "dims: {t: {max: 100, typical: 8}}\n")


def guarded_model(folder):
    """Every case of bad data side by side. The names of case 3 start with `c3_`."""
    graphs = [onnx.compose.add_prefix(case.model, f"c{index}_").graph for index, case in enumerate(CASES)]
    nodes, inputs, outputs = (
        [item for graph in graphs for item in getattr(graph, part)] for part in ("node", "input", "output")
    )
    for output in outputs:
        output.ClearField("type")
    graph = onnx.helper.make_graph(nodes, "guarded", inputs, outputs)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 24)], ir_version=11)
    samples = "".join(f"  c{index}_n: {{sample: n{index}.npy}}\n" for index in range(len(CASES)))
    for index, case in enumerate(CASES):
        np.save(folder / f"n{index}.npy", case.feed(case.good)["n"])
    return write_model(folder, "guarded", onnx.shape_inference.infer_shapes(model), f"inputs:\n{samples}")


def sized_bundle(shared):
    """A bundle of these models for this machine."""
    folder = shared.model_folder("sized-models", sized_model, ones_model, canvas_model, noise_model)
    return shared.bundle("host", ",".join(map(str, sorted(folder.glob("*.yaml")))))
