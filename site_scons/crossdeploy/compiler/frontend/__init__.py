"""From ONNX to Relax, where users' converters and passes work, and from Relax to our own IR."""
