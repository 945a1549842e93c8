"""Imports a model with state, so that a cache which grows by Concat is appended to in place.

Such a state is passed as a buffer with all the room that it may need along one axis. `main` takes the model's
inputs, each state, and then a ruler for each dimension that has room: int8 of the length that is in use. It
gives each state's result, then (if any has room) their lengths, and then the model's outputs. A length of -1
marks a result that is a plain tensor, and not the buffer. An empty result leaves its state as it was.

A run writes only past the length in use, so the state changes only when the caller takes the new lengths.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import tvm
from tvm import relax

from crossdeploy.compiler.frontend.guard_calls import FULL, guard_sizes
from crossdeploy.compiler.frontend.importer import Importer, import_model
from crossdeploy.compiler.frontend.layers import with_layers
from crossdeploy.compiler.frontend.random_numbers import takes_seed
from crossdeploy.compiler.frontend.reader import APPEND
from crossdeploy.config.model import Function
from crossdeploy.core.sizes import Size, greatest, symbols_of
from crossdeploy.model.onnx.final_choice import FinalChoice, nodes_for, results_of
from crossdeploy.model.onnx.state import state_of

TAKEN = "final_choice"  # the name of the variable that holds the results of the side which is taken
_TABLE = "crossdeploy.state"
_LENGTHS = "crossdeploy.state/lengths"


def import_with_state(
    model: onnx.ModelProto, converters: Mapping[str, Function]
) -> tuple[tvm.IRModule | None, dict[str, str]]:
    """As `import_model`, for a model that may have state."""
    return StateImporter(model, converters).run() if state_of(model) else import_model(model, converters)


def described_state(module: tvm.IRModule) -> list[dict[str, Any]]:
    return json.loads(str(module.attrs[_TABLE])) if module.attrs and _TABLE in module.attrs else []


def input_count(module: tvm.IRModule) -> int:
    """Count the parameters that the caller gives."""
    state = described_state(module)
    rulers = {entry["dims"][entry["room_axis"]]["name"] for entry in state if "room_axis" in entry}
    return len(module["main"].params) - len(state) - len(rulers) - takes_seed(module)


class StateImporter(Importer):
    def __init__(self, model: onnx.ModelProto, converters: Mapping[str, Function]) -> None:
        super().__init__(model, converters)
        self._model, self._state = model, state_of(model)
        self._makers = {name: node for node in self.graph.node for name in node.output}
        self._sides = results_of(self.graph)
        self._shown = len(self.graph.output) - len(self._state)
        self._room: dict[str, int] = {}  # for each state that has any, the axis
        for results in self._sides:
            for entry, result in zip(self._state, results[self._shown :], strict=True):
                if (axis := self._appends_along(entry["name"], result)) is not None:
                    self._room.setdefault(entry["name"], axis)
        self._buffers: dict[str, Any] = {}
        self._appended: dict[str, str] = {}  # for the result of each Concat that is done in place, its state
        self._replacing: dict[str, Any] = {}  # each other result that feeds a state, once it is made
        self._guarded: set[tuple[Size, int]] = set()

    def run(self) -> tuple[tvm.IRModule | None, dict[str, str]]:
        types = [self._parameter_type(item.name) for item in self.graph.input]
        rulers = {
            entry["dims"][axis]["name"]: self._shape(entry["name"])[axis]
            for entry in self._state
            if (axis := self._room.get(entry["name"])) is not None
        }
        types += [([length], "int8") for length in rulers.values()]
        parameters = [
            relax.Var(f"in_{position}", relax.TensorType(self.shapes.parameter_shape(shape), dtype))
            for position, (shape, dtype) in enumerate(types)
        ]
        everything = [*parameters, *self.random.parameters]
        with self.builder.function("main", everything, {"num_input": len(everything)}):
            given = self.shapes.settle_inputs(parameters, [shape for shape, _ in types])
            for item, tensor in zip(self.graph.input, given, strict=False):
                (self._buffers if item.name in self._room else self.tensors)[item.name] = tensor
                self.layers[tensor.name] = item.name
            if choice := FinalChoice.of(self.graph):
                result, refused = self._either_side(choice)
            else:
                with self.builder.dataflow():
                    result, refused = self._side(self._sides[0])
            self.builder.emit_func_output(relax.Tuple([]) if refused else result)
        if refused:
            return None, refused
        described = [
            entry | ({"room_axis": self._room[entry["name"]]} if entry["name"] in self._room else {})
            for entry in self._state
        ]
        module = with_layers(self.builder.get(), self.layers).with_attr(_TABLE, json.dumps(described))
        return self.shapes.variables.noted_in(module), refused

    def _shape(self, name: str) -> list[Size]:
        return self.shape_and_type(name)[0]

    def _appends_along(self, state: str, result: str) -> int | None:
        node, (shape, dtype) = self._makers.get(result), self.shape_and_type(state)
        if not node or node.op_type != "Concat" or node.input[0] != state or not self.expected(result):
            return None
        axis = node.attribute[0].i % len(shape)
        fits = dtype in ("float32", "float16") and not isinstance(shape[axis], int)
        return axis if fits and "Concat" not in self.custom else None

    def _parameter_type(self, name: str) -> tuple[list[Size], str]:
        shape, dtype = self.shape_and_type(name)
        return [greatest(n) if axis == self._room.get(name) else n for axis, n in enumerate(shape)], dtype

    def _either_side(self, choice: FinalChoice) -> tuple[Any, dict[str, str]]:
        builder, branches = self.builder, []
        if refused := self.add_all(nodes_for(self._model, [choice.index])):
            return None, refused
        truth, outer = builder.emit(relax.op.astype(self.tensor(choice.index), "bool")), self.tensors
        for results in reversed(self._sides):
            self.tensors = dict(outer)
            with self.shapes.inside():
                builder.begin_scope(None)
                builder._begin_dataflow_block()
                result, failures = self._side(results)
                branches.append(relax.SeqExpr([builder._end_block()], result))
                builder.end_scope()
            refused |= failures
        if refused:
            return None, refused
        taken = builder.emit(relax.If(truth, *branches), TAKEN)
        fields = [builder.emit(relax.TupleGetItem(taken, n)) for n in range(len(taken.ty.fields))]
        for position, item in enumerate(self.graph.output[: self._shown], -self._shown):
            fields[position] = self.shapes.settle(fields[position], self._shape(item.name))
        return relax.Tuple(fields), refused

    def _side(self, results: Sequence[str]) -> tuple[Any, dict[str, str]]:
        """Fill a dataflow block with all that these outputs need."""
        feeds = list(zip((entry["name"] for entry in self._state), results[self._shown :], strict=True))
        self._appended = {
            result: name
            for name, result in feeds
            if name in self._room and self._appends_along(name, result) == self._room[name]
        }
        self._replacing = {result: None for _, result in feeds if result not in self._appended}
        outer, self._buffers, self._guarded = self._buffers, dict(self._buffers), set()
        for name in self._room:
            self.tensors[name] = self.builder.emit(self._in_use(name, name))
        # Before any work, so that a full state is reported as that, and not as a position past a table's end.
        for result, name in self._appended.items():
            if all(map(self.shapes.is_defined, symbols_of(self._shape(result)[self._room[name]]))):
                self._require_room(name, result)
        refused = self.add_all(
            node for node in nodes_for(self._model, results) if node.output[0] not in self.tensors
        )
        fields = [] if refused else [*self._new_state(feeds), *map(self.tensor, results[: self._shown])]
        self._buffers = outer
        return self.builder.emit_output(relax.Tuple(fields)), refused

    def _new_state(self, feeds: Sequence[tuple[str, str]]) -> list[Any]:
        fields, lengths, empty = [], [], {}
        for name, result in feeds:
            shape, dtype = self.shape_and_type(name)
            maker = self._makers.get(result)
            same = name == (maker.input[0] if maker and maker.op_type == "Identity" else result)
            constant = result in self.tensors and isinstance(self.tensors[result], tvm.ir.GenericConst)
            if result in self._appended:
                fields.append(self._buffers[name])
            elif shape and (same or (constant and 0 in self.tensors[result].value.shape)):
                if (len(shape), dtype) not in empty:
                    empty[len(shape), dtype] = self.builder.emit(relax.op.zeros([0] * len(shape), dtype))
                fields.append(empty[len(shape), dtype])
            else:
                made = self._replacing[result]
                fields.append(self.tensor(result) if made is None else made)
            lengths.append(self._shape(result)[self._room[name]] if result in self._appended else -1)
        if self._room:
            self.shapes.table.held[_LENGTHS] = list(map(self.shapes.table.text, lengths))
            fields.append(self.shapes.tensor(_LENGTHS, [len(lengths)], "int64"))
        return fields

    def _in_use(self, state: str, like: str) -> relax.Expr:
        """Return the start of a state's buffer, as long as the tensor `like`."""
        axis = self._room[state]
        ends = self.shapes.expressions([0, self._shape(like)[axis]])
        return relax.op.strided_slice(
            self._buffers[state], [axis], ends[:1], ends[1:], [1], assume_inbound=True
        )

    def _require_room(self, state: str, result: str) -> None:
        axis = self._room[state]
        pair = self._shape(result)[axis], greatest(self._shape(state)[axis])
        if pair not in self._guarded:
            self._guarded.add(pair)
            guard_sizes(self.builder, FULL, *self.shapes.expressions(pair))

    def _add(self, node: onnx.NodeProto) -> None:
        super()._add(node)
        for name in node.output:
            if name in self._replacing and isinstance(tensor := self.tensors.get(name), relax.Var):
                # This copies no data, but has the tensor laid out here. Left until the end, every layer's
                # source would stay in memory beside its result. TVM's memory plan knows that this is a view.
                call = relax.op.call_pure_packed(
                    "vm.builtin.reshape", tensor, tensor.ty.shape, ty_args=tensor.ty
                )
                self._replacing[name] = self.builder.emit(call)

    def _convert(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        if (state := self._appended.get(node.output[0])) is None:
            return super()._convert(node, inputs)
        axis, buffer = self._room[state], self._buffers[state]
        self._require_room(state, node.output[0])
        rows = self.builder.emit(relax.op.concat(inputs[1:], axis)) if inputs[2:] else inputs[1]
        place = relax.ShapeExpr(self.shapes.expressions([axis, self._shape(state)[axis]]))
        call = relax.op.call_pure_packed(APPEND, buffer, rows, place, ty_args=buffer.ty)
        self._buffers[state] = self.builder.emit(call)
        return self._in_use(state, node.output[0])
