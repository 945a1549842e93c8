"""Draws one node at random. Its schema gives types and attributes, and its recipe shapes that fit."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7)
_LONG_SIZES = (8, 16, 19, 35)
_FLAGS = """align_corners allowzero antialias ceil_mode center_point_box channels_last count_include_pad
    detect_negative detect_positive exclude_outside exclusive fmod input_forget interleaved inverse is_causal
    keepdims largest layout linear_before_reset noop_with_empty_axes onesided periodic reverse
    select_last_index storage_order transA transB unidirectional upper"""
# What an attribute is drawn from if the recipe says nothing of it.
_CHOICES = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    **dict.fromkeys(("alpha", "beta", "gamma"), (0.3, 0.75, 1.0, 2.0, -0.5)),
    **dict.fromkeys(("bias", "lambd", "scale", "threshold", "clip", "softcap"), (0.25, 0.8, 2.0)),
    "approximate": ("none", "tanh"),
    "cubic_coeff_a": (-0.5, -0.75, -1.0),
    "epsilon": (1e-6, 1e-3, 0.3),
    "extrapolation_value": (-3.0, 10.0),
    "momentum": (0.5, 0.99),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "padding_mode": ("zeros", "border", "reflection"),
    "spatial_scale": (0.25, 0.5, 0.7, 2.0),
}


class Misfit(Exception):
    """The recipe cannot take the tensor that the graph offers it."""


@dataclass
class Data:
    """An operand that may be an input of the model. A plain number, list or array is always a constant."""

    array: np.ndarray


def is_plain(dtype):
    """Whether a bundle can take and return this type."""
    return dtype.kind in "fiub" and dtype.isbuiltin == 1


def is_float(dtype):
    return "float" in dtype.name


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """The model that nodes are drawn into."""

    def __init__(self, random, opset):
        self.random, self.opset = random, opset
        self.nodes, self.inputs, self.weights = [], {}, {}

    def operand(self, array, constant):
        name = f"t{len(self.inputs) + len(self.weights)}"
        if constant:
            self.weights[name] = array
            return name
        if is_plain(array.dtype):
            self.inputs[name] = array
            return name
        self.inputs[name] = array.astype(np.float32 if is_float(array.dtype) else np.int8)
        return self.op("Cast", name, to=type_code(array.dtype))

    def op(self, operator, *operands, outputs=1, **attributes):
        """An operand is the name of a tensor, an array that becomes a constant, or None."""
        names = [self.operand(x, True) if isinstance(x, np.ndarray) else x or "" for x in operands]
        results = [f"n{len(self.nodes)}_{index}" for index in range(outputs)]
        domain, _, kind = operator.rpartition(".")
        self.nodes.append(helper.make_node(kind, names, results, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(name, type_code(array.dtype), array.shape)
            for name, array in self.inputs.items()
        ]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in domains)]
        graph = helper.make_graph(self.nodes, "case", inputs, results, weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=onnx.IR_VERSION)


class Draft:
    """One node while its recipe fills it in.

    A recipe returns the operands. A tuple among them is a shape, which gets random data of the right type.
    """

    def __init__(self, graph, schema, dtype, *, special=False, empty=False, given=None):
        self.graph, self.random, self.schema = graph, graph.random, schema
        self.special = special  # whether data holds NaN, infinities and the limits of its type
        self.empty = empty  # whether a size is 0
        self.given = given  # the name and value of a tensor that must be the first operand
        self.attributes, self.outputs = {}, 1
        self.unused = ()  # the positions of outputs that are left out
        self.finish = None  # a function that adds the nodes that make a tensor of the result
        self.steps = False  # whether rounding may move an integer result by one
        self.types = {} if dtype is None else {schema.inputs[0].variable: dtype}
        self._offered = given[1].shape if given else None

    @property
    def version(self):
        return self.schema.version

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, low, high, count=None):
        if low > high:
            raise Misfit
        return np.asarray(self.random.integers(low, high + 1, count)).tolist()

    def size(self):
        return self.pick(*_SIZES)

    def shape(self, least=0, most=4, *, sizes=None, may_be_empty=True):
        """The first shape that a recipe asks for is that of its first operand."""
        if self._offered is not None:
            shape, self._offered = self._offered, None
            if not least <= len(shape) <= max(most, 5 * (most >= 4)) or sizes:
                raise Misfit
            return shape
        shape = [self.pick(*(sizes or _SIZES)) for _ in range(self.between(least, most))]
        if shape and not sizes and self.chance(0.3):
            shape[self.random.integers(len(shape))] = self.pick(*_LONG_SIZES)
        if shape and self.empty and may_be_empty:
            shape[self.random.integers(len(shape))] = 0
        return tuple(shape)

    def narrowed(self, shape):
        """Return a shape that broadcasts to this one."""
        kept = shape[self.between(0, len(shape)) :] if self.chance() else shape
        return tuple(1 if self.chance(0.3) else size for size in kept)

    def axis(self, rank):
        return self.signed(self.between(0, rank - 1), rank)

    def signed(self, axis, rank):
        return axis - rank if self.graph.opset >= 11 and self.chance(0.4) else axis

    def axes(self, rank, least=1):
        chosen = self.random.permutation(rank)[: self.between(least, rank)]
        return [self.signed(int(axis), rank) for axis in chosen]

    def optional(self, operand):
        return operand if self.chance(0.6) else None

    def set(self, **attributes):
        """Set those of these attributes that this version has. None leaves one at its default."""
        self.attributes |= {key: value for key, value in attributes.items() if key in self.schema.attributes}

    def maybe(self, name, *options, default=None):
        """Set an attribute most of the time, and return the value that is in force."""
        self.set(**{name: self.pick(*(options or _CHOICES[name])) if self.chance(0.7) else None})
        return default if self.attributes.get(name) is None else self.attributes[name]

    def either(self, name, value):
        """Return the operand for what is an attribute in some versions and an input in others."""
        self.set(**{name: value})
        return None if name in self.schema.attributes else value

    def dtype(self, position=0):
        formal = self.schema.input(position)
        if formal.variable not in self.types:
            first = next(iter(self.types.values()), None)
            alike = first is not None and first in formal.types and self.chance(0.7)
            self.types[formal.variable] = first if alike else self.pick(*filter(is_plain, formal.types))
        return self.types[formal.variable]

    def data(self, position, shape, low=-4, high=4, *, special=None):
        dtype = self.dtype(position)
        if dtype == np.bool_:
            return Data(np.asarray(self.random.random(shape) < 0.5))
        if is_float(dtype):
            values = np.asarray(self.random.uniform(low, high, shape))
            if self.chance(0.3) and high - low >= 2:
                values = np.asarray(np.clip(np.round(values * 2) / 2, low, high))  # ties and exact halves
            rare = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        else:
            limits = np.iinfo(dtype) if is_plain(dtype) else np.iinfo(np.int8)
            values = np.asarray(
                self.random.integers(max(np.ceil(low), limits.min), min(high, limits.max) + 1, shape)
            )
            rare = [limits.min, limits.max, 0]
        values = values.astype(dtype)
        special = self.special if special is None else special
        if special:
            rare = np.array(rare if special is True else special, dtype)
            rare = rare if self.chance(0.7) else self.random.choice(rare, 1)
            share = self.pick(0.15, 0.4, 0.9)
            values = np.where(self.random.random(shape) < share, self.random.choice(rare, shape), values)
        return Data(np.asarray(values, dtype))

    def finite(self, position, shape, low=-4, high=4):
        return self.data(position, shape, low, high, special=False)

    def rare(self, floats=(), integers=(), position=0):
        """Return the `special` values for data that may hold only some of the usual ones."""
        return list(floats if is_float(self.dtype(position)) else integers) if self.special else False

    def indices(self, position, shape, size, negative=True):
        least = -size if negative and self.graph.opset >= 11 else 0
        return Data(np.asarray(self.between(least, size - 1, shape), self.dtype(position)))

    def emit(self, operands):
        """Add the node to the graph, and return the names of its results."""
        for name in self.schema.attributes:
            if name in _CHOICES and name not in self.attributes:
                self.maybe(name)
        known = [operand for at, operand in enumerate(operands) if self.schema.input(at)]
        names = [self._name(position, operand) for position, operand in enumerate(known)]
        while names and not names[-1]:
            names.pop()
        operator = f"{self.schema.domain}.{self.schema.name}"
        results = self.graph.op(operator, *names, outputs=self.outputs, **self.attributes)
        results = [results] if self.outputs == 1 else results
        self.graph.nodes[-1].output[:] = [
            "" if at in self.unused else name for at, name in enumerate(results)
        ]
        return [self._returnable(at, name) for at, name in enumerate(results) if at not in self.unused]

    def _returnable(self, position, name):
        name = self.finish(name) if self.finish else name
        formal = self.schema.outputs[min(position, len(self.schema.outputs) - 1)]
        dtype = self.types.get(formal.variable)
        if dtype is None or is_plain(dtype):
            return name
        return self.graph.op("Cast", name, to=type_code("float32"))

    def _name(self, position, operand):
        if operand is None or isinstance(operand, str):
            return operand
        if isinstance(operand, tuple):
            operand = self.data(position, operand)
        if not isinstance(operand, Data):
            keeps_type = isinstance(operand, np.ndarray | np.generic)
            return self.graph.operand(np.asarray(operand, None if keeps_type else self.dtype(position)), True)
        if self.given and position == 0:
            if operand.array.shape != self.given[1].shape or operand.array.dtype != self.given[1].dtype:
                raise Misfit
            return self.given[0]
        return self.graph.operand(operand.array, constant=self.chance(0.5 if position else 0.07))
