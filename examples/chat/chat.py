"""Answers each line that is typed, and remembers the conversation."""

import contextlib
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

from crossdeploy_runtime import Model

BUNDLE = Path(__file__).resolve().parent.parent  # this file is in python/, beside crossdeploy_runtime
CONTEXT, AT_ONCE = 2048, 128  # as under 'dims' in the model file
LONGEST_ANSWER = 256


class Chat:
    def __init__(self):
        self.model = Model("smollm2")
        self.tokenizer = AutoTokenizer.from_pretrained(BUNDLE / "tokenizer")
        self.messages = []
        self.cached = []  # the tokens that the model's state holds

    def next_token(self, tokens):
        """Give the model those tokens that it has not seen, and return the likeliest to follow."""
        if tokens[: len(self.cached)] != self.cached or tokens == self.cached:
            self.model.reset()
            self.cached = []
        for start in range(len(self.cached), len(tokens), AT_ONCE):
            end = min(start + AT_ONCE, len(tokens))
            inputs = {
                "input_ids": [tokens[start:end]],
                "attention_mask": [[1] * end],
                "position_ids": [list(range(start, end))],
            }
            logits = self.model.run(inputs)["logits"]
        self.cached = list(tokens)
        return int(logits.argmax())

    def prompt(self):
        """Forget the oldest turns, until there is room for an answer."""
        while self.messages:
            tokens = self.tokenizer.apply_chat_template(self.messages, add_generation_prompt=True)
            if len(tokens) + LONGEST_ANSWER <= CONTEXT:
                return tokens
            del self.messages[:2]
        return None

    def answer(self, question):
        self.messages.append({"role": "user", "content": question})
        if not (prompt := self.prompt()):
            print("That line is too long for this model.", file=sys.stderr)
            return
        answer, printer = [], TextStreamer(self.tokenizer)
        while len(answer) < LONGEST_ANSWER:
            token = self.next_token(prompt + answer)
            if token == self.tokenizer.eos_token_id:
                break
            answer.append(token)
            printer.put(np.array([token]))
        printer.end()
        self.messages.append({"role": "assistant", "content": self.tokenizer.decode(answer)})


if __name__ == "__main__":
    chat = Chat()
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> " if sys.stdin.isatty() else "").strip():
                chat.answer(question)
