"""Chooses the steps by which a model's state is brought to given sizes, for its sample and its check."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence

import onnx

from crossdeploy.core.errors import UserError
from crossdeploy.core.sizes import Size, bounds, fixed, least, linear, substitute, symbols_of
from crossdeploy.model.accuracy.input_shapes import Description, Sizes, allowed_sizes, open_dimensions
from crossdeploy.model.onnx.final_choice import FinalChoice, nodes_for, results_of
from crossdeploy.model.onnx.open_sizes import OpenSizes
from crossdeploy.model.onnx.size_tensors import SIZE_NODE
from crossdeploy.model.onnx.state import state_of

_FEWEST_STEPS, _MOST_STEPS = 3, 20
Shape = tuple[Size | None, ...]


def switch_of(model: onnx.ModelProto) -> tuple[str, bool] | None:
    """Return the input that picks a merged decoder's side, and its value for the side that reads no state."""
    if not (choice := FinalChoice.of(model.graph)):
        return None
    name = choice.index
    for node in reversed(model.graph.node):
        if name in node.output and node.op_type in ("Cast", "Identity", "Reshape", "Squeeze"):
            name = node.input[0]
    state = {entry["name"] for entry in state_of(model)}
    reads = [
        any(state.intersection(n.input) for n in nodes_for(model, side) if not n.name.startswith(SIZE_NODE))
        for side in results_of(model.graph)
    ]
    given = name not in state and any(item.name == name for item in model.graph.input)
    return (name, reads[0]) if given and reads[0] != reads[1] else None


def _types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    graph = model.graph
    types = {
        each.name: onnx.helper.make_tensor_type_proto(each.data_type, each.dims) for each in graph.initializer
    }
    return types | {item.name: item.type for item in (*graph.input, *graph.value_info, *graph.output)}


def refuse_misfits(model: onnx.ModelProto, place: object) -> None:
    """Raise if an output could never feed its state."""
    table, types, state = OpenSizes.of(model), _types(model), state_of(model)
    for results in results_of(model.graph):
        for entry, result in zip(state, results[-len(state) :], strict=True):
            own, fed = types[entry["name"]], types.get(result, onnx.TypeProto())
            wanted, shape = table.dims(own) or (), table.dims(fed)
            if shape is None or 0 in shape:
                continue
            apart = (
                a is not None and b is not None and (bounds(a)[1] < least(b) or bounds(b)[1] < least(a))
                for a, b in zip(wanted, shape, strict=True)
            )
            if (
                own.tensor_type.elem_type != fed.tensor_type.elem_type
                or len(wanted) != len(shape)
                or any(apart)
            ):
                dtype = onnx.helper.tensor_dtype_to_np_dtype(fed.tensor_type.elem_type)
                cause = (
                    f"'{entry['output']}' is {dtype} of {list(shape)}, so it cannot feed '{entry['name']}', "
                    f"which is {entry['dtype']} of {list(wanted)}"
                )
                fix = "check the names; if it grows, give that dimension a range, such as {min: 0, max: 2048}"
                raise UserError(cause, fix, place)


class StepSizes:
    def __init__(self, model: onnx.ModelProto, inputs: Sequence[Description]) -> None:
        table, types, self._state = OpenSizes.of(model), _types(model), state_of(model)
        self._dims = open_dimensions([*inputs, *self._state])
        # For each symbol: its dimension, and the step and the rest that make the one from the other.
        self._symbols = {
            found[0].name: (dim["name"], *found[1:])
            for item in (*inputs, *self._state)
            for dim, size in zip(item.get("dims", ()), table.dims(types[item["name"]]) or (), strict=False)
            if dim and "sum_of" not in dim and (found := linear(size or 0))
        }
        sides = [
            [table.dims(types.get(name, onnx.TypeProto())) or () for name in results[-len(self._state) :]]
            for results in results_of(model.graph)
        ]
        switch = switch_of(model)
        first, later = (sides[switch[1]], sides[not switch[1]]) if switch else [sides[-1]] * 2
        self._first, self._later = list(self._changes(first)), list(self._changes(later))
        feeds = {(name, other) for name, size, _ in self._later for other in self._names_in(size)}
        self.growing = {name for name, other in feeds if name == other}
        self._held = (open_dimensions(self._state).keys() - open_dimensions(inputs).keys()) | self.growing
        self._drivers = {other for name, other in feeds if name in self.growing} - self._held

    def __call__(self, wanted: Sizes) -> list[dict[str, int]]:
        """Return the sizes of each step. The last has those wanted, as nearly as they can be reached."""
        # Each step is first told by the sizes that the caller chooses.
        small = {**wanted, **{name: self._dims[name]["min"] for name in self._drivers}}
        wants_past = any(wanted[name] > self._dims[name]["min"] for name in self.growing)
        before = [small] * (_FEWEST_STEPS - 1) * wants_past
        last = self._largest(wanted, lambda step: self._walk([*before, step]) is not None) or small
        steps: list[dict[str, int]] = []

        def reached(*more: dict[str, int]) -> list[int] | None:
            walk = self._walk([*steps, *more, last])
            within = walk and all(walk[-1][name] <= wanted[name] for name in self.growing)
            return [walk[-1][name] for name in self.growing] if walk and within else None

        while len(steps) < (_MOST_STEPS if self.growing else _FEWEST_STEPS) - 1:
            most = last | {name: self._dims[name]["max"] for name in self._drivers}
            step = None if steps else self._largest(most, lambda step: reached(step, small) is not None)
            step = step or self._largest(most, lambda step: reached(step) is not None)
            if step is None or (len(steps) >= _FEWEST_STEPS - 1 and reached(step) == reached()):
                break
            steps.append(step)
        return self._walk([*steps, last]) or [last | {name: self._dims[name]["min"] for name in self._held}]

    def _largest(self, most: Sizes, fits: Callable[[dict[str, int]], bool]) -> dict[str, int] | None:
        """Return `most`, with the dimensions that make the state grow cut down until it fits."""
        allowed = {name: allowed_sizes(self._dims[name]) for name in self._drivers}
        tops = {name: sizes.index(most[name]) for name, sizes in allowed.items()}

        def at(index: int) -> dict[str, int]:
            return {**most, **{name: sizes[min(index, tops[name])] for name, sizes in allowed.items()}}

        count = bisect.bisect(range(max(tops.values(), default=0) + 1), False, key=lambda n: not fits(at(n)))
        return at(count - 1) if count else None

    def _walk(self, steps: Sequence[dict[str, int]]) -> list[dict[str, int]] | None:
        """Give each step the sizes that the state has by then. Return None if it would overflow."""
        held = {name: self._dims[name]["min"] for name in self._held}
        walk: list[dict[str, int]] = []
        for step in steps:
            sizes = step | held
            for name, size, called in self._later if walk else self._first:
                value = self._value(size, sizes)
                if value > self._dims[name]["max"]:
                    return None
                held |= {name: value} if name in held else {}
                # Some exports have one name for the output's length and the mask's, and do not spell the sum.
                if name in self.growing and called in self._dims.keys() - self._held - self._drivers:
                    if value > self._dims[called]["max"]:
                        return None
                    sizes[called] = value
            walk.append(sizes)
        return walk

    def _changes(self, shapes: Sequence[Shape]) -> Iterator[tuple[str, Size, str]]:
        """Yield a dimension, its next size where the data has no say in that, and the file's name for it."""
        seen: set[str] = set()
        for entry, shape in zip(self._state, shapes, strict=True):
            called = [*entry.get("output_axes", ()), *[""] * len(shape)]
            for dim, size, other in zip(entry.get("dims", ()), shape, called, strict=False):
                if not dim or dim["name"] not in self._dims.keys() - seen or size is None or 0 in shape:
                    continue
                known = all(symbol.name in self._symbols for symbol in symbols_of(size))
                found = linear(size)
                unchanged = found and self._symbols.get(found[0].name) == (dim["name"], *found[1:])
                if known and not unchanged:
                    seen.add(dim["name"])
                    yield dim["name"], size, other

    def _names_in(self, size: Size) -> set[str]:
        return {self._symbols[symbol.name][0] for symbol in symbols_of(size)}

    def _value(self, size: Size, sizes: Sizes) -> int:
        def value_of(name: str, step: int, rest: int) -> int:
            return (sizes[name] - rest) // step

        return fixed(substitute(size, lambda symbol: value_of(*self._symbols[symbol.name])))
