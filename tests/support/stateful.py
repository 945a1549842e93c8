"""Tiny seeded models with state, built as exporters build the real ones, and ONNX Runtime fed by hand."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support.models import make_model, node, seeded, write_model

VOCABULARY, LAYERS, POSITIONS = 37, 2, 400
CACHE = 'state: {"past_key_values.*": "present.*"}\n'


class _Layers:
    """Appends nodes. Weights are shared by name, so that two branches can have the same."""

    def __init__(self, weights, prefix="", heads=6, groups=2, size=16, dtype=np.float32):
        self.nodes, self.weights, self._prefix = [], weights, prefix
        self.heads, self.groups, self.size, self.dtype = heads, groups, size, dtype

    def op(self, operator, *operands, name="", outputs=1, **attributes):
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = name or f"{self._prefix}{operator}_{len(self.nodes)}"
        results = [name] if outputs == 1 else outputs
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0]

    def _constant(self, value):
        array = np.asarray(value, self.dtype if isinstance(value, float) else None)
        return self.op("Constant", value=numpy_helper.from_array(array))

    def weight(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = (seeded(len(self.weights))(*shape[::-1]).T).astype(self.dtype)
        return name

    def dense(self, x, name, rows, columns, **keywords):
        return self.op("MatMul", x, self.weight(name, rows, columns), **keywords)

    def embedded(self, tokens, name, count):
        return self.op(
            "Mul", self.op("Gather", self.weight(name, count, self.heads * self.size), tokens), 6.0
        )

    def split(self, x, name, heads, result=""):
        x = self.dense(x, name, self.heads * self.size, heads * self.size)
        return self.op(
            "Transpose", self.op("Reshape", x, [0, 0, heads, self.size]), perm=[0, 2, 1, 3], name=result
        )

    def repeated(self, x):
        if self.groups == self.heads:
            return x
        spread = self.op("Expand", self.op("Unsqueeze", x, [2]), [1, 1, self.heads // self.groups, 1, 1])
        return self.op("Reshape", spread, [0, self.heads, -1, self.size])

    def attend(self, x, name, keys, values, visible=None):
        scale, width = self.size**-0.25, self.heads * self.size
        queries = self.op("Mul", self.split(x, f"{name}.q", self.heads), scale)
        keys = self.op("Mul", self.op("Transpose", self.repeated(keys), perm=[0, 1, 3, 2]), scale)
        scores = self.op("MatMul", queries, keys)
        if visible:
            scores = self.op("Add", scores, self.op("Where", visible, 0.0, -np.inf))
        weights = self.op("Softmax", scores, axis=-1)
        weights = self.op("Where", self.op("IsNaN", weights), 0.0, weights)
        mixed = self.op("Transpose", self.op("MatMul", weights, self.repeated(values)), perm=[0, 2, 1, 3])
        return self.op(
            "Add", x, self.dense(self.op("Reshape", mixed, [0, 0, width]), f"{name}.o", width, width)
        )

    def size_of(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def places(self, past):
        """Return the new tokens' positions, and which keys each of them sees."""
        start = self.size_of(past, 2) if past else 0
        end = self.op("Add", start, self.size_of("input_ids", 1))
        new = self.op("Range", start, end, 1)
        return new, self.op("LessOrEqual", self.op("Range", 0, end, 1), self.op("Unsqueeze", new, [1]))


def decoder(fused=False, **sizes):
    """As a Llama. With `fused`, attention is ONNX Runtime's own operator."""
    g = _Layers({}, **sizes)
    inputs = {
        "input_ids": (["batch_size", "sequence_length"], np.int64),
        "attention_mask": (["batch_size", "past_sequence_length + sequence_length"], np.int64),
    }
    x, width, outputs = g.embedded("input_ids", "tokens", VOCABULARY), g.heads * g.size, ["logits"]
    if fused:
        ends = g.op("Cast", g.op("Sub", g.op("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6)
        total = g.op("Cast", g.size_of("attention_mask", 1), to=6)
        angles = np.arange(POSITIONS)[:, None] * 0.8 ** np.arange(g.size // 2)
        g.weights |= {"cos": np.cos(angles).astype(g.dtype), "sin": np.sin(angles).astype(g.dtype)}
    else:
        positions, causal = g.places("past_key_values.0.key")
        visible = g.op("And", causal, g.op("Unsqueeze", g.op("Cast", "attention_mask", to=9), [1, 2]))
        x = g.op("Add", x, g.embedded(positions, "positions", POSITIONS))
    for layer in range(LAYERS):
        past, present = (
            [f"{when}.{layer}.{part}" for part in ("key", "value")] for when in ("past_key_values", "present")
        )
        inputs |= dict.fromkeys(past, (["batch_size", g.groups, "past_sequence_length", g.size], g.dtype))
        outputs += present
        if fused:
            counts = {"q": g.heads, "k": g.groups, "v": g.groups}
            parts = [g.dense(x, f"{layer}.{part}", width, count * g.size) for part, count in counts.items()]
            operands, results = [*parts, *past, ends, total, "cos", "sin"], [f"mixed{layer}", *present]
            settings = {"num_heads": g.heads, "kv_num_heads": g.groups, "do_rotary": 1}
            mixed = g.op(
                "GroupQueryAttention", *operands, outputs=results, domain="com.microsoft", **settings
            )
            x = g.op("SimplifiedLayerNormalization", g.op("Add", x, mixed), np.ones(width, g.dtype))
        else:
            for old, new in zip(past, present, strict=True):
                g.op("Concat", old, g.split(x, f"{new}.weight", g.groups), axis=2, name=new)
            x = g.op("Tanh", g.attend(x, str(layer), *present, visible))
    g.op("Add", g.dense(x, "head", width, VOCABULARY), g.weight("bias", VOCABULARY), name="logits")
    return make_model(g.nodes, inputs, outputs, g.weights)


def decoder_file(folder, name="decoder", settings="", batch="1", most=12, longest=9, **sizes):
    settings += f"""dims:
  batch_size: {batch}
  sequence_length: {{max: {longest}}}
  past_sequence_length: {{min: 0, max: {most}}}
inputs: {{input_ids: {{range: [0, 36]}}}}
"""
    return write_model(folder, name, decoder(**sizes), CACHE + settings)


def tokens(ids, past):
    ids = np.atleast_2d(np.array(ids, np.int64))
    return {"input_ids": ids, "attention_mask": np.ones((len(ids), past + ids.shape[1]), np.int64)}


def merged_decoder():
    """As Whisper's. One side starts both caches; the other appends to its own, and leaves the encoder's."""
    weights, sides = {}, {}
    names = [f"{kind}.{part}" for kind in ("decoder", "encoder") for part in ("key", "value")]
    for side, cached in (("then_branch", True), ("else_branch", False)):
        g = _Layers(weights, f"{side}/", heads=2, groups=2, size=8)
        positions, causal = g.places("past_key_values.0.decoder.key" if cached else "")
        x = g.op(
            "Add",
            g.embedded("input_ids", "tokens", VOCABULARY),
            g.embedded(positions, "positions", POSITIONS),
        )
        own, other = (
            [g.split(x, name, 2) for name in names[:2]],
            [f"past_key_values.0.{name}" for name in names[2:]],
        )
        if cached:
            own = [
                g.op("Concat", f"past_key_values.0.{n}", new, axis=2)
                for n, new in zip(names, own, strict=False)
            ]
            given = [
                g.op("Constant", value=numpy_helper.from_array(np.zeros((0, 2, 1, 8), np.float32)))
                for _ in "kv"
            ]
        else:
            other = given = [g.split("encoder_hidden_states", name, 2) for name in names[2:]]
        x = g.attend(g.attend(x, "own", *own, causal), "cross", *other)
        results = [g.dense(x, "head", 16, VOCABULARY), *own, *given]
        declared = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in results]
        sides[side] = helper.make_graph(g.nodes, side, [], declared)
    lengths = ["past_decoder_sequence_length"] * 2 + ["encoder_sequence_length_out"] * 2
    inputs = {
        "input_ids": ([1, "decoder_sequence_length"], np.int64),
        "encoder_hidden_states": [1, "encoder_sequence_length", 16],
        **{
            f"past_key_values.0.{name}": [1, 2, length, 8]
            for name, length in zip(names, lengths, strict=True)
        },
        "use_cache_branch": ([1], bool),
    }
    outputs = ["logits", *(f"present.0.{name}" for name in names)]
    return make_model(
        [helper.make_node("If", ["use_cache_branch"], outputs, "if", **sides)], inputs, outputs, weights
    )


def merged_file(folder, settings=""):
    dims = """dims:
  decoder_sequence_length: {max: 6}
  past_decoder_sequence_length: {min: 0, max: 20}
  encoder_sequence_length: {max: 30}
  encoder_sequence_length_out: {min: 0, max: 30}
inputs: {input_ids: {range: [0, 36]}}
"""
    return write_model(folder, "merged", merged_decoder(), CACHE + dims + settings)


def stream_file(folder):
    """Fixed state: a running sum of squares from a table, the input before this one, and a count."""
    nodes = [
        node("Gather", "squares i", "square"),
        node("Add", "sum square", "new_sum"),
        node("Identity", "x", "new_last"),
        node("Sub", "x last", "change"),
        node("Add", "count one", "new_count"),
    ]
    inputs = {"sum": [2], "i": ([2], np.int64), "last": [16], "x": [16], "count": ([], np.int64)}
    constants = {"squares": np.float32([0, 1, 4, 9]), "one": np.int64(1)}
    model = make_model(nodes, inputs, ["new_last", "new_sum", "change", "new_count"], constants)
    settings = (
        "state: {sum: new_sum, last: new_last, count: new_count}\noutputs: [new_sum, change, new_count]\n"
    )
    return write_model(folder, "stream", model, settings)


def stateful_bundle(shared):
    """A bundle of these models for this machine, and their folder."""
    folder = shared.model_folder(
        "stateful-models",
        lambda folder: decoder_file(folder, batch="{max: 3}", most=150, longest=60),
        lambda folder: merged_file(folder, "last_position: logits\n"),
        stream_file,
    )
    return shared.bundle("host", ",".join(map(str, sorted(folder.glob("*.yaml"))))), folder


class ByHand:
    """ONNX Runtime on a decoder's file, with the caller carrying its cache, as Optimum does."""

    def __init__(self, file, batch=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(file, options)
        self._cache = {
            item.name: np.zeros(
                [batch, item.shape[1], 0, item.shape[3]], np.float16 if "16" in item.type else np.float32
            )
            for item in self._session.get_inputs()
            if item.name.startswith("past_key_values")
        }

    def run(self, inputs):
        names = [item.name for item in self._session.get_outputs()]
        results = dict(zip(names, self._session.run(None, inputs | self._cache), strict=True))
        for name in self._cache:
            if (present := results.pop(name.replace("past_key_values", "present"))).size:
                self._cache[name] = present
        return results
