"""From an ONNX file as people have it to a flat graph of plain operators with known shapes."""
