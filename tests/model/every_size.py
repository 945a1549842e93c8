"""Runs one MiniLM handle at every length and batch. As a program, it loads a bundle's runtime away from TVM.

every_size.py BUNDLE MODEL ORIGINAL.onnx prints how many sizes agreed with ONNX Runtime.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

if __name__ == "__main__":
    bundle, name, original = sys.argv[1:]
    sys.path.insert(0, str(Path(bundle, "python")))
    import crossdeploy_runtime

    model = crossdeploy_runtime.Model(name, threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(original, options)
    random, agreed = np.random.default_rng(0), 0
    for length in random.permutation(256) + 1:
        feed = {
            "input_ids": random.integers(1000, 30522, (4, length)),
            "attention_mask": (np.arange(length) <= random.integers(0, length, (4, 1))).astype(np.int64),
            "token_type_ids": random.integers(0, 2, (4, length)),
        }
        # Sentences do not affect each other, so one run of the reference serves every batch.
        (expected,) = session.run(None, feed)
        for batch in (1, 2, 3, 4):
            (found,) = model.run({key: array[:batch] for key, array in feed.items()}).values()
            assert found.shape == (batch, length, 384)
            error = np.abs(found - expected[:batch]).max()
            assert error < 1e-4, f"at batch {batch} and length {length}, a value is off by {error}"
            agreed += 1
    print(agreed)
