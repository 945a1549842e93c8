"""Runs this bundle's models from Python 3.9 or later. It needs only NumPy.

with Model("models/resnet18.so") as model:
    outputs = model.run({"input": Frame(pixels)})
"""

from crossdeploy_runtime._frame import Frame, ImageMapping
from crossdeploy_runtime._library import Error, Status
from crossdeploy_runtime._model import Axis, Model, TensorInfo

__all__ = ["Axis", "Error", "Frame", "ImageMapping", "Model", "Status", "TensorInfo"]
