"""What turns a prepared ONNX file into files for a board. protocol.py says what a back end is."""
