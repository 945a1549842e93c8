"""Writes torchvision's SSDlite, with its post-processing, by the legacy exporter. It runs beside PyTorch.

The weights are seeded, since the trained ones are not on a model hub.
"""

import sys

import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

torch.manual_seed(0)
model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, score_thresh=0.04)
for layer in model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = None
# Without statistics of its own activations, every box would get the same score.
with torch.no_grad():
    model.head(list(model.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
names = {"input_names": ["images"], "output_names": ["boxes", "scores", "labels"]}
torch.onnx.export(
    model.eval(), torch.rand(1, 3, 320, 320), sys.argv[1], dynamo=False, opset_version=17, **names
)
