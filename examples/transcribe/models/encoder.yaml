description: Whisper's encoder, from the mel spectrogram of 30 seconds
license: Apache-2.0
source: {path: ../export/encoder_model.onnx}
dims: {batch_size: 1}
