description: Piper's LJSpeech voice, from up to 1,024 phoneme ids to speech at 22,050 Hz
license: MIT
source:
  huggingface: rhasspy/piper-voices
  file: en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
  sha256: 6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22
dims:
  batch_size: 1
  phonemes: {max: 1024, typical: 64}
inputs:
  input: {range: [0, 129]}
  input_lengths: {range: [phonemes, phonemes]}
  scales: {sample: [0, 1, 0]}  # the sound's noise, the length, and the durations' noise
