"""From a prepared ONNX file to object files. It knows nothing of boards' files, steps or bundles."""
