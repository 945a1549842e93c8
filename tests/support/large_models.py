"""A seeded model of any size, written one weight at a time."""

import numpy as np
import onnx

from support.models import make_model, node


def layered_model(folder, width, layers, name="large"):
    """A look-up of `ids`, then square layers, with the weights in NAME.data. Returns the YAML."""
    nodes = [node("Gather", "w0 ids", "x1")]
    for n in range(1, layers):
        nodes += [node("MatMul", f"x{n} w{n}", f"sum{n}"), node("Tanh", f"sum{n}", f"x{n + 1}")]
    model = make_model(nodes, {"ids": ([2], np.int64)}, [f"x{layers}"])
    model.graph.output[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2, width])
    )
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.data").open("wb") as file:
        for n in range(layers):
            tensor = model.graph.initializer.add(name=f"w{n}", dims=[width, width])
            tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
            place = {"location": f"{name}.data", "offset": file.tell(), "length": 4 * width**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weight = random.random((width, width), np.float32)
            weight -= 0.5
            weight *= 4 / width**0.5 if n else 2
            weight.tofile(file)
    (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    (folder / f"{name}.yaml").write_text(
        f"source: {{path: {name}.onnx}}\ninputs: {{ids: {{range: [0, {width - 1}]}}}}\n"
    )
    return folder / f"{name}.yaml"
