"""The seeded cases: single operators, and random graphs that mix them. A case's name is its seed."""

import contextlib
import zlib
from dataclasses import dataclass

import numpy as np
import onnx

from compiler.differential import schemas
from compiler.differential.drawing import Draft, Graph, Misfit, is_plain
from compiler.differential.recipes import RECIPES, control, quantised
from crossdeploy.model.onnx.runtime import open_session

GRAPH = "graph"
SELECTED = "selected"  # one operator, on as many rows as the data selects
_FLOAT = np.dtype("float32")
# Names that mean something to TVM, to LLVM or to C.
_AWKWARD_NAMES = ("main", "lv", "gv", "lv1", "in_t0", "exp", "unused", "a b/c:0", "层", 'q"\\%s', "0", "")
# Operators with many attributes get several shares of a run.
_SHARES = {
    **dict.fromkeys(("Cast", "Conv", "Resize"), 4),
    **dict.fromkeys(("AveragePool", "ConvTranspose", "Einsum", "GridSample", "MaxPool", "Pad", "Slice"), 2),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear", "RoiAlign"), 2),
    GRAPH: 12,
    SELECTED: 3,
}
_COMMON = "Add Mul Relu Conv MatMul Reshape Transpose Concat Slice Softmax MaxPool Sigmoid ReduceMean"
# A rounding step, or the ill-conditioned, would hide or fake a fault in what follows it.
_NOT_IN_GRAPHS = {*control.RECIPES.values(), *quantised.RECIPES.values(), RECIPES["Mod"]}
_AFTER_SELECTION = """ArgMax Clip Conv CumSum Exp Flatten Gather Gemm GlobalAveragePool LayerNormalization
    LogSoftmax MatMul MaxPool ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    Slice Softmax Tile Transpose Unsqueeze"""
_MOST_ELEMENTS = 20_000


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    tolerance: float  # relative
    steps: bool = False  # whether rounding may move an integer result by one


def names(each):
    """Return `each` cases for every share, in an order that makes any start of the list a fair slice."""
    return [
        f"{operator}-{index * _SHARES.get(operator, 1) + share}"
        for index in range(each)
        for operator in (*sorted(RECIPES), GRAPH, SELECTED)
        for share in range(_SHARES.get(operator, 1))
    ]


def draw(name):
    operator, _, index = name.rpartition("-")
    random = np.random.default_rng(zlib.crc32(name.encode()))
    while True:
        with contextlib.suppress(Misfit):
            if operator in (GRAPH, SELECTED):
                return (_graph if operator == GRAPH else _selected)(name, random)
            return _single(name, operator, int(index), random)


def _single(name, operator, index, random):
    """The index goes through the opsets, newest first. Every other round of them goes through the types."""
    versions = schemas.versions(operator)
    schema = versions[-1 - index % len(versions)]
    dtype = None
    if schema.inputs and (types := schema.inputs[0].types):
        turn = index + index // len(versions) * (len(versions) % 2 == 0)
        usual = _FLOAT in types and turn % 2 == 0
        dtype = (
            _FLOAT
            if usual
            else types[(zlib.crc32(operator.encode()) + index // (1 + (_FLOAT in types))) % len(types)]
        )
    is_extension = schema.domain or operator == "SimplifiedLayerNormalization"
    opsets = [12, 14, 17, 21] if (dtype is None or is_plain(dtype)) and "Quantize" not in operator else [21]
    graph = Graph(random, int(random.choice(opsets)) if is_extension else schema.version)
    draft = Draft(graph, schema, dtype, special=random.random() < 0.35, empty=random.random() < 0.08)
    outputs = draft.emit(RECIPES[operator](draft))
    if random.random() < 0.1:
        graph.nodes[-1].name = str(random.choice(_AWKWARD_NAMES))
    used = {array.dtype.name for array in (*graph.inputs.values(), *graph.weights.values())}
    used |= {kind.name for kind in draft.types.values()}
    tolerance = 6e-2 if "bfloat16" in used else 1e-2 if "float16" in used else 2e-4
    return Case(name, graph.model(outputs), graph.inputs, tolerance, draft.steps)


def _graph(name, random):
    graph = Graph(random, int(random.choice([9, 11, 13, 17, 18, 21, 23])))
    shape = (*random.choice([1, 1, 2], 1), *random.choice([2, 3, 4, 8, 9, 17], random.choice([1, 2, 3, 3])))
    x = random.uniform(-2, 2, shape).astype(np.float32)
    tensors = [(graph.operand(x, constant=False), x)]
    others = [
        operator
        for operator, recipe in sorted(RECIPES.items())
        if "." not in operator and recipe not in _NOT_IN_GRAPHS
    ]
    wanted = random.integers(4, 9)
    for _ in range(200):
        operator = str(random.choice(_COMMON.split() if random.random() < 0.5 else others))
        given = tensors[-1] if random.random() < 0.75 else tensors[random.integers(len(tensors))]
        before = list(graph.nodes), dict(graph.inputs), dict(graph.weights)
        try:
            tensors.append(_extend(graph, operator, given, tensors))
        except Misfit:
            graph.nodes, graph.inputs, graph.weights = before
        if len(tensors) > wanted:
            break
    read = {operand for node in graph.nodes for operand in node.input}
    outputs = [tensor for tensor, _ in tensors[1:] if tensor not in read or random.random() < 0.15]
    if random.random() < 0.3:
        graph.nodes = [graph.nodes[at] for at in random.permutation(len(graph.nodes))]
    return Case(name, graph.model(outputs), graph.inputs, 1e-3)


def _selected(name, random):
    graph = Graph(random, 18)
    x = random.uniform(-2, 2, random.integers(2, 6, random.integers(1, 5))).astype(np.float32)
    wanted = random.random(len(x)) < random.choice([0, 0.6])
    rows = graph.op(
        "Compress", graph.operand(x, constant=False), graph.operand(wanted, constant=False), axis=0
    )
    operator = str(random.choice(_AFTER_SELECTION.split()))
    draft = Draft(graph, schemas.at_opset(operator, graph.opset), _FLOAT, given=(rows, x))
    case = Case(name, graph.model(draft.emit(RECIPES[operator](draft))), graph.inputs, 2e-4)
    if graph.nodes[-1].input[0] != rows:
        raise Misfit
    _run(case.model, case.inputs)
    return case


def _run(model, inputs):
    try:
        return open_session(model).run(None, inputs)
    except Exception:
        raise Misfit from None


def _extend(graph, operator, given, tensors):
    """Add a node that reads the given tensor, and return its first result if that is a tame one."""
    schema = schemas.at_opset(operator, graph.opset)
    if not schema or not schema.inputs or given[1].dtype not in schema.inputs[0].types:
        raise Misfit
    draft = Draft(graph, schema, given[1].dtype, given=given)
    operands = RECIPES[operator](draft)
    for position, operand in enumerate(operands[1:], 1):
        if isinstance(operand, tuple) and schema.input(position):
            alike = [name for name, x in tensors if (x.shape, x.dtype) == (operand, draft.dtype(position))]
            operands[position] = draft.pick(*alike) if alike and draft.chance(0.7) else operand
    result = draft.emit(operands)[0]
    if graph.nodes[-1].input[0] != given[0] or operator in ("Compress", "NonZero"):
        raise Misfit
    (value,) = _run(graph.model([result]), graph.inputs)
    tame = is_plain(value.dtype) and value.dtype != np.float16 and 0 < value.size <= _MOST_ELEMENTS
    if not tame or not (np.abs(value.astype(np.float64)) < 100).all():
        raise Misfit
    return result, value
