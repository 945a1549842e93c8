"""The step that makes TIDL's artifacts."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from crossdeploy.backends.npu.placement import placement_name
from crossdeploy.backends.npu.sdk import Sdk, same_line
from crossdeploy.backends.npu.tidl.offload import Offload, read_offload
from crossdeploy.backends.npu.work import Work, working
from crossdeploy.config.board import version_tuple
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import write_json
from crossdeploy.model.precision.layers import layer_name, pinned_layers

_ALARMS = r"VX_ZONE_ERROR|TIDL_RT_OVX: ERROR|Segmentation fault"
# Each iteration emulates every frame, so TI's own defaults with hundreds of frames would take days.
_MOST_FRAMES = 50
_ITERATIONS = 10
_MOST_SUBGRAPHS = 16


def convert(out: Path, *, order: Mapping[str, Any], sdk: Sdk, options: Mapping[str, Any]) -> None:
    # TI's ONNX Runtime is 1.14 before release 10.1, and 1.15 in it.
    opset = 18 if version_tuple(sdk.version) < (10, 1) else 19
    with working(order, sdk, _MOST_FRAMES, opset) as work:
        artifacts = work.folder / "artifacts"
        artifacts.mkdir()
        shared = {"tidl_tools_path": sdk.env["TIDL_TOOLS_PATH"], "artifacts_folder": str(artifacts)}
        settings = shared | _compile_options(work, options)
        printed = work.ask_worker(sdk, options["worker"], _ALARMS, compiles=True, options=settings)
        told = re.search(r"TIDL Tools Version\W+(\d+(?:_\d+){3})", printed)
        if told and not same_line(told[1], sdk.version):
            fix = "correct 'backends.tidl.version'"
            raise work.tool.failure(f"says that it is {told[1]}, and was taken for {sdk.version}", fix=fix)
        offload = _checked_offload(work, artifacts)
        work.ask_worker(sdk, options["worker"], _ALARMS, compiles=False, options=shared)
        layers = {node.name: layer_name(node) for node in work.model.graph.node}
        nodes = [node | {"layer": layers.get(node["layer"], node["layer"])} for node in offload.nodes]
        write_json(out / "shipped" / placement_name(work.name), nodes)
        shutil.rmtree(artifacts / "tempDir", ignore_errors=True)
        # The board loads the ONNX file too, for its graph and for the nodes that stay on Arm.
        shutil.copyfile(work.folder / "model.onnx", artifacts / "model.onnx")
        work.finish(out, artifacts, "tidl")


def _compile_options(work: Work, options: Mapping[str, Any]) -> dict[str, object]:
    nodes = work.model.graph.node
    denied = pinned_layers(work.whole, options["deny_layers"], "tidl.deny_layers")
    operators = {node.op_type for node in work.whole.graph.node}
    for operator in options["deny_operators"]:
        if operator not in operators:
            cause = f"'tidl.deny_operators' names {operator}, which the prepared model does not have"
            raise UserError(cause, suggest(operator, operators))
    made = {name for node in nodes for name in node.output}
    features = [name for node in work.wide for name in (node.input[0], node.output[0]) if name in made]
    optional = {
        "deny_list:layer_type": _joined(options["deny_operators"]),
        "deny_list:layer_name": _joined(node.name for node in nodes if layer_name(node) in denied),
        "advanced_options:output_feature_16bit_names_list": _joined(features),
        "advanced_options:params_16bit_names_list": _joined(node.output[0] for node in work.wide),
        "advanced_options:c7x_firmware_version": options["patch"],
    }
    return {
        "tensor_bits": 16 if work.precision == "fp16" else 8,
        "accuracy_level": 1,
        "max_num_subgraphs": _MOST_SUBGRAPHS,
        # With fewer frames than this, it would never finish the network, and would not say so.
        "advanced_options:calibration_frames": len(work.frames),
        "advanced_options:calibration_iterations": _ITERATIONS,
        **{key: value for key, value in optional.items() if value},
    }


def _joined(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    if split := [name for name in listed if "," in name]:
        raise UserError(f"TIDL would split the name '{split[0]}' at its comma", "rename it in the model")
    return ",".join(listed)


def _checked_offload(work: Work, artifacts: Path) -> Offload:
    texts = [work.made(f"artifacts/{name}").read_text() for name in ("allowedNode.txt", "onnxrtMetaData.txt")]
    drawing = artifacts / "tempDir/graphvizInfo.txt"
    try:
        offload = read_offload(
            texts[0], texts[1], drawing.read_text(errors="replace") if drawing.exists() else ""
        )
    except ValueError as error:
        raise work.tool.failure(f"wrote an invalid list of accelerated nodes: {error}") from None
    if not offload.subgraphs:
        reasons = [f"{node['operator']} at '{node['layer']}': {node['reason']}" for node in offload.nodes]
        fix = "replace those operators, shorten the deny lists, or use backend=cpu"
        raise work.tool.failure("gave no node to the accelerator", reasons, fix)
    for pattern in ("*_tidl_net.bin", "*_tidl_io_*.bin"):
        if (count := sum(bool(file.stat().st_size) for file in artifacts.glob(pattern))) < offload.subgraphs:
            raise work.tool.failure(
                f"reported no error, but finished {count} of the {offload.subgraphs} files {pattern}"
            )
    return offload
