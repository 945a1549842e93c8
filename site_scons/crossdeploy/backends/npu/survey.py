"""A verdict on each node of the prepared graph: what no NPU takes, and then what one vendor's does not."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from crossdeploy.backends.npu.portable import NEWEST_OPSET, too_new
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.onnx.builder import operator_name
from crossdeploy.model.onnx.census import FixedTensor, fixed_tensors
from crossdeploy.model.onnx.reading import attributes_of, refuse_more_weights
from crossdeploy.model.onnx.wire import MOST_IN_A_MESSAGE
from crossdeploy.model.operators import Verdict
from crossdeploy.model.precision.layers import layer_name


@dataclass(frozen=True, kw_only=True)
class Surveyed:
    model: Path
    backend: str
    place: Path


@dataclass(frozen=True)
class SurveyedNode:
    """A standard operator with fixed shapes, as a vendor's rules see it."""

    node: onnx.NodeProto
    operands: Sequence[FixedTensor | None]
    read: Sequence[bool]  # for each result

    @property
    def operator(self) -> str:
        return self.node.op_type

    @property
    def rank(self) -> int:
        return len(self.shape(0))

    def shape(self, operand: int) -> tuple[int, ...]:
        return tensor.shape if (tensor := self.operands[operand]) else ()

    def get(self, attribute: str, default: Any = None) -> Any:
        value = attributes_of(self.node).get(attribute, default)
        return value.decode() if isinstance(value, bytes) else value

    def varies(self, *operands: int) -> bool:
        """Say whether any of these is computed when the model runs."""
        return any(t and t.weight is None for at, t in enumerate(self.operands) if at in operands)


# For an operator: what is not taken, as in "with mode=max", and the test for it.
Limits = Mapping[str, tuple[str, Callable[[SurveyedNode], object]]]


def by_table(tool: str, operators: Collection[str], limits: Limits, candidate: SurveyedNode) -> str:
    if candidate.operator not in operators:
        return f"{tool} has no such operator"
    form, is_in_form = limits.get(candidate.operator, ("", None))
    return f"{tool} does not take it {form}" if is_in_form and is_in_form(candidate) else ""


class Survey:
    def __init__(self, subject: Mapping[str, Any]) -> None:
        self.subject = Surveyed(**subject)
        refuse_more_weights(self.subject.model, MOST_IN_A_MESSAGE, self.subject.backend, "use backend=cpu")
        self.model = onnx.load(self.subject.model)
        self.nodes, self.tensors = self.model.graph.node, fixed_tensors(self.model)
        self.outputs = {item.name for item in self.model.graph.output}
        if any(node.op_type == "QuantizeLinear" for node in self.nodes):
            cause = f"the model is quantised already, and {self.subject.backend} does that itself"
            raise UserError(cause, "give the float model", shown(self.subject.place))
        self.problems = list(map(self._beyond_any_npu, self.nodes))

    def ask(self, refusal: Callable[[SurveyedNode], str]) -> None:
        """Put each node that is still taken to a vendor's rules."""
        read = self.outputs.union(*(filter(None, node.input) for node in self.nodes))
        for index, node in enumerate(self.nodes):
            operands, used = list(map(self.tensors.get, node.input)), [name in read for name in node.output]
            self.problems[index] = self.problems[index] or refusal(SurveyedNode(node, operands, used))

    def write(self, out: Path) -> None:
        verdicts = (
            Verdict(layer=layer_name(node), operator=operator_name(node), problem=problem)
            for node, problem in zip(self.nodes, self.problems, strict=True)
        )
        write_json(out / "operators.json", list(map(vars, verdicts)))

    def _beyond_any_npu(self, node: onnx.NodeProto) -> str:
        if node.domain not in ("", "ai.onnx"):
            return "it is not a standard operator, and 'converters' do not apply to an NPU"
        if unknown := [name for name in (*node.output, *node.input) if name and name not in self.tensors]:
            what = f"output '{unknown[0]}'" if unknown[0] in self.outputs else "an operand or a result"
            return f"the shape of {what} depends on the data, and an NPU's cannot"
        if node.op_type == "GridSample" and len(self.tensors[node.input[0]].shape) != 4:
            return f"with other than four axes, it is newer than opset {NEWEST_OPSET}"
        return too_new(node, NEWEST_OPSET)
