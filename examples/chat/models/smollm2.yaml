description: SmolLM2-135M-Instruct, as Optimum exports it
license: Apache-2.0
source: {path: ../export/model.onnx}
dims:
  batch_size: 1
  sequence_length: {max: 128}
  past_sequence_length: {min: 0, max: 2048}
state: {"past_key_values.*": "present.*"}
last_position: logits
