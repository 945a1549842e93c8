description: Whisper's merged decoder, as Optimum exports it
license: Apache-2.0
source: {path: ../export/decoder_model_merged.onnx}
dims:
  batch_size: 1
  encoder_sequence_length: 1500
  decoder_sequence_length: {max: 4}
  past_decoder_sequence_length: {min: 0, max: 448}
state: {"past_key_values.*": "present.*"}
last_position: logits
