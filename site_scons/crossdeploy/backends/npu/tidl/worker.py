"""Runs in TI's Python, which may be 3.10, in the folder that backends/npu/work.py describes.

Compiling is a side effect of running the calibration frames. A second process then emulates the result.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

_ADVICE = "set 'backends.tidl.python' to the Python in which TI's setup.sh installed onnxruntime_tidl"


def main() -> None:
    try:
        import numpy as np
        import onnxruntime
    except ImportError as error:
        sys.exit(f"{sys.executable}: {error}; {_ADVICE}")
    request = json.loads(Path("request.json").read_text())
    provider = "TIDLCompilationProvider" if request["compiles"] else "TIDLExecutionProvider"
    # ONNX Runtime only warns of a provider that it lacks or cannot start, and then uses the CPU.
    if provider not in onnxruntime.get_available_providers():
        sys.exit(f"the onnxruntime of {sys.executable} has no {provider}; {_ADVICE}")
    settings = onnxruntime.SessionOptions()
    # The artifacts number the nodes of the optimised graph, so runtime/tidl must use this level too.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        "model.onnx",
        sess_options=settings,
        providers=[provider, "CPUExecutionProvider"],
        provider_options=[request["options"], {}],
    )
    if provider not in session.get_providers():
        sys.exit(f"{provider} did not start, so the model would have run on the CPU")
    part, names = ("calibration", request["frames"]) if request["compiles"] else ("trials", request["trials"])
    for name in names:
        inputs = {
            item["name"]: np.load(f"{part}/{name}/{item['position']}.npy") for item in request["inputs"]
        }
        outputs = session.run(None, inputs)
        if not request["compiles"]:
            Path("results", name).mkdir(parents=True)
            for position, output in enumerate(outputs):
                np.save(f"results/{name}/{position}.npy", output)


if __name__ == "__main__":
    main()
