"""Drives real models for test_real_state.py. As a program, it loads a bundle's runtime away from TVM.

generate.py BUNDLE MODEL TASK INPUT.npy prints JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np

TOKENS = 64
TRANSCRIBE = [50258, 50259, 50359, 50363]  # start, English, transcribe, no timestamps


def text_feed(new, past, _):
    total = past + len(new)
    feed = {"input_ids": new, "attention_mask": [1] * total, "position_ids": range(past, total)}
    return {name: np.array([values], np.int64) for name, values in feed.items()}


def speech_feed(new, past, heard):
    feed = {"input_ids": np.array([new], np.int64), "encoder_hidden_states": heard}
    return feed | {"use_cache_branch": np.array([past > 0])}


def greedy(model, feed_for, prompt, context=None):
    tokens, past = list(prompt), 0
    for _ in range(TOKENS):
        logits, past = model.run(feed_for(tokens[past:], past, context))["logits"], len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def listen(model, chunks):
    """Return each chunk's probability of speech, and the resident pages after it."""
    heard, pages = np.ones(len(chunks)), np.ones(len(chunks))
    memory = Path("/proc/self/statm")  # made once, since making paths grows Python's own tables
    for index, chunk in enumerate(chunks):
        heard[index] = model.run({"input": chunk})["output"].item()
        pages[index] = memory.read_text().split()[1]
    return heard.tolist(), pages.tolist()


TASKS = {
    "continue": lambda model, prompt: greedy(model, text_feed, prompt.tolist()),
    "transcribe": lambda model, heard: greedy(model, speech_feed, TRANSCRIBE, heard),
    "listen": listen,
}

if __name__ == "__main__":
    bundle, name, task, file = sys.argv[1:]
    sys.path.insert(0, f"{bundle}/python")
    import crossdeploy_runtime

    print(json.dumps(TASKS[task](crossdeploy_runtime.Model(name, threads=1), np.load(file))))
