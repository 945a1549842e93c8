"""Prints what is said in a sound file."""

import argparse
import json
import sys
from pathlib import Path

import soundfile
import soxr
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

from crossdeploy_runtime import Model

BUNDLE = Path(__file__).resolve().parent.parent  # this file is in python/, beside crossdeploy_runtime
SETTINGS = json.loads((BUNDLE / "processor/generation_config.json").read_text())
LANGUAGES = {name.strip("<|>"): token for name, token in SETTINGS["lang_to_id"].items()}


def decode(decoder, heard, language):
    """Return the likeliest tokens, one after another. The decoder keeps its caches itself."""
    task, plain = SETTINGS["task_to_id"]["transcribe"], SETTINGS["no_timestamps_token_id"]
    prompt, tokens = [SETTINGS["decoder_start_token_id"], LANGUAGES[language], task, plain], []
    inputs = {"input_ids": [prompt], "encoder_hidden_states": heard, "use_cache_branch": [False]}
    decoder.reset()
    while len(prompt) + len(tokens) < SETTINGS["max_length"]:
        logits = decoder.run(inputs)["logits"].ravel()
        logits[SETTINGS["suppress_tokens"] + ([] if tokens else SETTINGS["begin_suppress_tokens"])] = -float(
            "inf"
        )
        if (token := int(logits.argmax())) == SETTINGS["eos_token_id"]:
            break
        tokens.append(token)
        inputs = {"input_ids": [[token]], "use_cache_branch": [True]}
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument(
        "--language", default="en", choices=LANGUAGES, metavar="CODE", help="such as en or de"
    )
    options = parser.parse_args()
    try:
        channels, rate = soundfile.read(options.file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        sys.exit(f"cannot read {options.file}: {error.error_string}")
    extractor = WhisperFeatureExtractor.from_pretrained(BUNDLE / "processor")
    tokenizer = Tokenizer.from_file(str(BUNDLE / "processor/tokenizer.json"))
    sound = soxr.resample(channels.mean(axis=1), rate, extractor.sampling_rate)
    encoder, decoder = Model("encoder"), Model("decoder")
    for start in range(0, len(sound), extractor.n_samples):
        part = sound[start : start + extractor.n_samples]
        features = extractor(part, sampling_rate=extractor.sampling_rate, return_tensors="np").input_features
        heard = encoder.run({"input_features": features})["last_hidden_state"]
        print(tokenizer.decode(decode(decoder, heard, options.language)).strip(), flush=True)


if __name__ == "__main__":
    main()
