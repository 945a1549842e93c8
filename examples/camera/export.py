"""Writes a model that scores a grey frame's sharpness, as the mean square of its Laplacian."""

import sys

import onnx.parser

MODEL = """
<ir_version: 9, opset_import: ["" : 19]>
sharpness (float[1, 1, 128, 128] frame) => (float score)
<float[1, 1, 3, 3] laplacian = {0, 1, 0, 1, -4, 1, 0, 1, 0}>
{
    edges = Conv(frame, laplacian)
    energy = Mul(edges, edges)
    score = ReduceMean<keepdims = 0>(energy)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
