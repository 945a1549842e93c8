"""What a user needs in order to run modules of their own on a served board."""

from __future__ import annotations

import json
from typing import Any

from crossdeploy.config.architectures import Cpu
from crossdeploy.core.child import call_in_child
from crossdeploy.core.files import read_json
from crossdeploy.device.server import Server
from crossdeploy.native.commands import spell
from crossdeploy.native.runtime import LIBRARY
from crossdeploy.workflows.build.plan import BundlePlan

_GPU_LINES = {
    "opencl": "\ndevice = remote.cl()  # for it, compile with tvm.target.Target('opencl', host=target)",
    "vulkan": "\ndevice = remote.vulkan()  # for a bundle's models: TVM's wheel cannot compile for it",
}


def linker(plan: BundlePlan) -> tuple[str, list[str]]:
    """Return the program and the options that link a TVM module's objects for the board."""
    compiler = plan.tools.runtime
    options = [*map(spell, compiler.link_flags), str(plan.folder / "lib" / LIBRARY), *compiler.libraries]
    return str(compiler.wrapper("cc")), options


def target_settings(cpu: Cpu) -> Any:
    from crossdeploy.compiler.codegen.llvm import llvm_target

    settings = json.loads(str(llvm_target(cpu)))
    return {key: value for key, value in settings.items() if key not in ("keys", "tag")}


def client_lines(plan: BundlePlan, server: Server, tracker: tuple[str, int] | None, key: str) -> str:
    if tracker:
        connect = f"rpc.connect_tracker{tracker!r}.request({key!r})"
    else:
        host = "ADDRESS-OF-THE-BOARD" if server.host in ("0.0.0.0", "::") else server.host
        connect = f"rpc.connect({host!r}, {server.port}" + (f", key={key!r})" if key else ")")
    program, options = linker(plan)
    target = call_in_child("crossdeploy.workflows.device.serve:target_settings", plan.board.cpu)
    gpu = _GPU_LINES.get(read_json(plan.folder / "manifest.json")["backend"], "")
    return f"""import tvm
from tvm import rpc
from tvm.support import cc

remote = {connect}{gpu}

# To run an IRModule of your own, `module`:
target = tvm.target.Target({target!r})
link = cc.cross_compiler({program!r}, {options!r})
tvm.compile(module, target).export_library("mine.so", fcompile=link)
remote.upload("mine.so")
loaded = remote.load_module("mine.so")"""
