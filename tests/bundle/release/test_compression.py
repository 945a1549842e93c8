import gzip
import io
import random
import subprocess

import numpy as np
import pytest

from crossdeploy.bundle.compression import BLOCK_BYTES, ParallelGzip

WEIGHTS = np.random.default_rng(0).normal(size=BLOCK_BYTES // 2).astype(np.float32).tobytes()
TEXT = b"".join(b"symbol_%d = %d;\n" % (n, n * n) for n in range(80_000))


def compressed(data, threads, seed):
    raw, rng = io.BytesIO(), random.Random(seed)
    with ParallelGzip(raw, 3, threads=threads) as file:
        while file.tell() < len(data):
            file.write(data[file.tell() : file.tell() + rng.choice([1, 512, 300_000, 3 * BLOCK_BYTES])])
    return raw.getvalue()


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES, BLOCK_BYTES + 1, 2 * BLOCK_BYTES, None])
def test_the_bytes_depend_on_neither_the_threads_nor_the_writes(size):
    data = (TEXT + WEIGHTS + bytes(BLOCK_BYTES))[:size]
    packed = compressed(data, 1, seed=1)
    assert packed == compressed(data, 5, seed=2)
    assert subprocess.run(["gzip", "-d"], input=packed, capture_output=True, check=True).stdout == data


@pytest.mark.parametrize("data", [WEIGHTS, TEXT], ids=["weights", "text"])
def test_it_packs_as_tightly_as_plain_gzip(data):
    assert len(compressed(data, 2, seed=0)) < 1.01 * len(gzip.compress(data, 3))
