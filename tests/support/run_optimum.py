"""run_optimum.py NAME FOLDER does what 'optimum-cli export onnx' does, in the exporter's own Python."""

import sys
import tempfile

import torch
import transformers
from optimum.exporters.onnx import main_export

TEXT, SPEECH = "text-generation-with-past", "automatic-speech-recognition-with-past"
PRETRAINED = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", TEXT),
    "whisper": ("openai/whisper-tiny", SPEECH),
}
TINY = {"vocab_size": 256, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}


def tiny_llama():
    config = transformers.LlamaConfig(
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.15,  # with the usual small weights, attention is an even average
        **TINY,
    )
    return transformers.LlamaForCausalLM(config), TEXT


def tiny_whisper():
    halves = {"layers": 2, "attention_heads": 4, "ffn_dim": 128}
    config = transformers.WhisperConfig(
        d_model=64,
        max_source_positions=1500,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        init_std=0.15,
        **{f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in halves.items()},
        **TINY,
    )
    return transformers.WhisperForConditionalGeneration(config), SPEECH


def main(name, folder):
    if name in PRETRAINED:
        repository, task = PRETRAINED[name]
        main_export(repository, folder, task=task, do_validation=False)
        return
    torch.manual_seed(0)
    model, task = {"tiny-llama": tiny_llama, "tiny-whisper": tiny_whisper}[name]()
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        main_export(saved, folder, task=task, do_validation=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
