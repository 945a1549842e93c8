"""Branches, loops, sequences and optionals. These recipes add nodes of their own around the one drawn."""

import numpy as np
from onnx import TensorProto, helper

from compiler.differential.drawing import Data, type_code


def _tensor(d, shape):
    return d.graph.operand(d.random.uniform(-2, 2, shape).astype(np.float32), constant=False)


def _body(nodes, inputs, outputs):
    def declare(names):
        kinds = {"step": TensorProto.INT64, "go": TensorProto.BOOL, "again": TensorProto.BOOL}
        return [
            helper.make_tensor_value_info(
                name, kinds.get(name, TensorProto.FLOAT), [] if name in kinds else None
            )
            for name in names.split()
        ]

    made = [
        helper.make_node(kind, operands.split(), [result], **more) for kind, operands, result, more in nodes
    ]
    return helper.make_graph(made, "body", declare(inputs), declare(outputs))


def branch(d):
    x = _tensor(d, d.shape(2))
    d.set(
        then_branch=_body([("Softmax", x, "a", {})], "", "a"),
        else_branch=_body([(d.pick("Relu", "Neg", "Identity"), x, "b", {})], "", "b"),
    )
    return [d.pick((), (1,))]


def loop(d):
    shape, ends_itself = d.shape(1, may_be_empty=False), d.chance(0.4)
    limit = d.graph.operand(np.array(9, np.float32), constant=True)
    nodes = [
        ("Cast", "step", "count", {"to": TensorProto.FLOAT}),
        ("Add", "state count", "next", {}),
        ("Mul", f"next {_tensor(d, shape)}", "seen", {}),
        ("ReduceMax", "next", "most", {"keepdims": 0}),
        ("Less", f"most {limit}", "again", {}) if ends_itself else ("Identity", "go", "again", {}),
    ]
    d.outputs = 1 if ends_itself else 2
    d.set(body=_body(nodes, "step go state", "again next" if ends_itself else "again next seen"))
    return [d.between(1, 6), True, _tensor(d, shape)]


def scan(d):
    shape = d.shape(2, 3, sizes=(1, 2, 3))
    nodes = [("Add", "state item", "next", {}), ("Mul", "next item", "seen", {})]
    d.set(body=_body(nodes, "state item", "next seen"), num_scan_inputs=1)
    d.outputs = 2
    for name in ("directions", "scan_input_directions", "scan_output_directions"):
        d.maybe(name, [0], [1])
    if d.version < 9:
        return [None, _tensor(d, (shape[0], *shape[2:])), _tensor(d, shape)]
    d.maybe("scan_output_axes", [d.axis(len(shape))])
    (axis,) = d.maybe("scan_input_axes", [d.axis(len(shape))], default=[0])
    return [_tensor(d, np.delete(shape, axis)), _tensor(d, shape)]


def _sequence(d):
    """Return a sequence, its length, and the shape of its items."""
    shape, count = d.shape(1, 3, may_be_empty=False), d.between(2, 4)
    return d.graph.op("SequenceConstruct", *(_tensor(d, shape) for _ in range(count))), count, shape


def _joined(d):
    d.finish = lambda name: d.graph.op("ConcatFromSequence", name, axis=0)


def sequence_at(d):
    items, count, _ = _sequence(d)
    if d.schema.name == "SequenceErase":
        _joined(d)
    position = d.between(-count, count - 1)
    return [items, d.optional(position) if d.schema.name == "SequenceErase" else position]


def sequence_insert(d):
    items, count, shape = _sequence(d)
    _joined(d)
    return [items, _tensor(d, shape), d.optional(d.between(-count, count))]


def sequence_construct(d):
    _joined(d)
    return [d.shape(1, may_be_empty=False)] * d.between(1, 3)


def sequence_empty(d):
    d.maybe("dtype", type_code("float32"))
    item = _tensor(d, d.shape(1))
    d.finish = lambda name: d.graph.op("ConcatFromSequence", d.graph.op("SequenceInsert", name, item), axis=0)
    return []


def sequence_map(d):
    items, _, shape = _sequence(d)
    d.set(body=_body([("Sub", "item other", "result", {})], "item other", "result"))
    _joined(d)
    return [items, d.pick(items, _tensor(d, shape))]


def join(d):
    items, _, shape = _sequence(d)
    d.set(axis=d.axis(len(shape) + d.maybe("new_axis", 0, 1, default=0)))
    return [items]


def split(d):
    shape = d.shape(1, may_be_empty=False)
    size = shape[d.maybe("axis", d.axis(len(shape)), default=0)]
    position = np.array(d.pick(0, -1))
    d.finish = lambda name: d.graph.op("SequenceAt", name, position)
    first = d.between(1, size)
    parts = d.pick(None, first, [first, size - first] if first < size else [size])
    if parts is not None:
        d.set(keepdims=None)
    return [shape, parts]


def optional(d):
    d.finish = lambda name: d.graph.op("OptionalGetElement", name)
    return [Data(d.random.random(d.shape()).astype(np.float32))]


def from_optional(d):
    x = _tensor(d, d.shape())
    return [d.graph.op("Optional", x) if d.version < 18 or d.chance() else x]


RECIPES = {
    "ConcatFromSequence SequenceLength": join,
    "If": branch,
    "Loop": loop,
    "Optional": optional,
    "OptionalGetElement OptionalHasElement": from_optional,
    "Scan": scan,
    "SequenceAt SequenceErase": sequence_at,
    "SequenceConstruct": sequence_construct,
    "SequenceEmpty": sequence_empty,
    "SequenceInsert": sequence_insert,
    "SequenceMap": sequence_map,
    "SplitToSequence": split,
}
