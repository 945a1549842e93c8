"""The peak memory of model_run for one layer of attention, at several lengths."""

import onnx
from inference import WORK, Subject

from compiler.cases import Graph

HEADS, SIZE = 4, 64


def attention(length: int) -> onnx.ModelProto:
    g = Graph(0)
    queries, keys, values = (g.input(HEADS, length, SIZE) for _ in range(3))
    scores = g.op(
        "Mul", g.op("MatMul", queries, g.op("Transpose", keys, perm=[0, 2, 1])), g.constant(SIZE**-0.5)
    )
    return g.model(g.op("MatMul", g.op("Softmax", scores, axis=-1), values))


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    for length in (2048, 4096, 8192):
        onnx.save(attention(length), file := WORK / f"attention-{length}.onnx")
        peak = Subject(str(file), "check=0", "formats=none").run(2, 1, "--warmup=0")["peak_rss_bytes"]
        scores = HEADS * length**2 * 4
        print(f"{length} tokens: {peak / 1e6:.0f} MB; all the scores would take {scores / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
