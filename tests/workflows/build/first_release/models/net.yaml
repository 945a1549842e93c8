source: {path: net.onnx}
dims: {batch: 1}
inputs:
  photo: {image: {mean: 0.5, std: 0.5}}
calibration: {data: photos, ranges: net.ranges.json}
accuracy: {min_cosine: 0.9995}
