"""From a model's source to a prepared ONNX file at one precision, and what its answers are held to."""
