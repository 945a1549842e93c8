"""Stands in for TI's Python: runs a script with an ONNX Runtime that has TIDL's two providers.

It refuses what TI's documents rule out, computes in float, and acts out the fault named in fault.cfg.
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime

TOOLS = Path(os.environ["TIDL_TOOLS_PATH"])
FAULT = (TOOLS / "fault.cfg").read_text()
RELEASE = (TOOLS.parent / "setup.sh").read_text().partition("REL=")[2].strip()
COMPILER, EMULATOR, CPU = "TIDLCompilationProvider", "TIDLExecutionProvider", "CPUExecutionProvider"
ACCELERATED = {"Conv", "Relu", "MaxPool", "Flatten", "Gemm", "ConvTranspose", "Elu", "Concat", "Resize"}
NUMBERS = {
    "tensor_bits": (8, 16),
    "accuracy_level": (0, 1, 2, 9),
    "max_num_subgraphs": range(1, 17),
    "advanced_options:calibration_frames": range(1, 10**6),
    "advanced_options:calibration_iterations": range(10, 10**6),
}
TENSOR_LISTS = (
    "advanced_options:output_feature_16bit_names_list",
    "advanced_options:params_16bit_names_list",
)
TEXTS = ("deny_list:layer_type", "deny_list:layer_name", "advanced_options:c7x_firmware_version")
RealSession = onnxruntime.InferenceSession


def listed(options, key):
    return set(filter(None, options.get(key, "").split(",")))


class Session:
    def __init__(self, file, sess_options, providers, provider_options):
        (self.provider, last), (self.options, rest) = providers, provider_options
        assert self.provider in (COMPILER, EMULATOR) and (last, rest) == (CPU, {})
        assert os.environ["SOC"] == "am68pa" and str(TOOLS) in os.environ["LD_LIBRARY_PATH"].split(":")
        assert os.environ["TIDL_RT_ONNX_VARDIM"] == "1"
        assert self.options.pop("tidl_tools_path") == str(TOOLS)
        self.folder = Path(self.options.pop("artifacts_folder"))
        assert " " not in str(self.folder), "this path goes to a shell"
        self.model, self.frames = onnx.load(file), []
        self.level = str(sess_options.graph_optimization_level)
        self.real = RealSession(file, providers=[CPU])
        if self.provider == COMPILER:
            self.check()
            self.partition()
        else:
            assert not self.options and (self.folder / "subgraph_0_tidl_net.bin").read_text() == self.level

    def check(self):
        graph = self.model.graph
        newest_ir, newest_opset = (8, 18) if RELEASE < "10_01" else (9, 19)  # ONNX Runtime 1.14, or 1.15
        assert self.model.ir_version <= newest_ir and self.model.opset_import[0].version <= newest_opset
        made = {name for node in graph.node for name in node.output}
        assert made <= {item.name for item in (*graph.value_info, *graph.output)}, "shapes must be inferred"
        assert self.folder.is_dir() and not any(self.folder.iterdir())
        assert self.options.keys() <= {*NUMBERS, *TENSOR_LISTS, *TEXTS}
        assert all(self.options[key] in allowed for key, allowed in NUMBERS.items())
        assert all(listed(self.options, key) <= made for key in TENSOR_LISTS)
        assert listed(self.options, "deny_list:layer_name") <= {node.name for node in graph.node}
        print("| TIDL Tools Version | " + ("10_01_00_02" if FAULT == "other version" else RELEASE) + " |")

    def reason(self, node):
        denied = listed(self.options, "deny_list:layer_type") | listed(self.options, "deny_list:layer_name")
        if denied & {node.op_type, node.name}:
            return "denied by the user"
        if node.op_type == "Resize" and len(node.input) > 3 and RELEASE < "11":
            return "it needs scales"
        return "" if node.op_type in ACCELERATED and FAULT != "all on Arm" else "no such layer"

    def partition(self):
        nodes, self.subgraphs = self.model.graph.node, []
        drawing = [str(len(nodes))]
        for index, node in enumerate(nodes):
            reason = self.reason(node)
            drawing.append(
                f"{index} {node.name} {node.op_type} outputAdjNodes 1 {index + 1} inputAdjNodes 0 x "
                f"additionalOutput 0 diagInfo {reason or 'supported'}"
            )
            if not reason:
                if not self.subgraphs or self.subgraphs[-1][-1] != index - 1:
                    self.subgraphs.append([])
                self.subgraphs[-1].append(index)
        numbers = [len(self.subgraphs), *(n for group in self.subgraphs for n in (len(group), *group))]
        (self.folder / "allowedNode.txt").write_text("".join(f"{number}\n" for number in numbers))
        (self.folder / "onnxrtMetaData.txt").write_text(f"numGraphNodes={len(nodes)}\n")
        (self.folder / "tempDir").mkdir()
        (self.folder / "tempDir/graphvizInfo.txt").write_text("\n".join(drawing))

    def get_providers(self):
        return [CPU] if FAULT == "provider does not start" else [self.provider, CPU]

    def run(self, names, inputs):
        outputs = self.real.run(names, inputs)
        if FAULT == "abort":
            print("Segmentation fault is near", flush=True)
            os.kill(os.getpid(), 9)
        if FAULT == "hang":
            with subprocess.Popen(["sleep", "60"]) as helper:
                (TOOLS.parent / "helper.pid").write_text(str(helper.pid))
        if self.provider == EMULATOR:
            if FAULT == "zone error":
                print("  0.52s:  VX_ZONE_ERROR:[ownContextSendCmd:822] Command ack message returned failure")
            return [-output for output in outputs] if FAULT == "wrong numbers" else outputs
        self.frames.append([array.tolist() for array in inputs.values()])
        if len(self.frames) == self.options["advanced_options:calibration_frames"] and FAULT != "unfinished":
            for index in range(len(self.subgraphs)):
                (self.folder / f"subgraph_{index}_tidl_net.bin").write_text(self.level * (FAULT != "empty"))
                (self.folder / f"subgraph_{index}_tidl_io_1.bin").write_text("io")
            (TOOLS.parent / "seen.json").write_text(
                json.dumps({"options": self.options, "frames": self.frames})
            )
        return outputs


if __name__ == "__main__":
    onnxruntime.InferenceSession = Session
    onnxruntime.get_available_providers = lambda: [EMULATOR, COMPILER, CPU]
    runpy.run_path(sys.argv[1], run_name="__main__")
