"""The licence texts of all that a bundle ships."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from crossdeploy.config.board import Board
from crossdeploy.core.locations import SHIPPED, distribution
from crossdeploy.native.glibc import glibc_license_texts
from crossdeploy.native.runtime import wheel_folder
from crossdeploy.native.toolchains import BoardTools
from crossdeploy.workflows.model.plan import ModelPlan


def license_copies(board: Board, tools: BoardTools, models: Sequence[ModelPlan]) -> list[tuple[object, str]]:
    """Return (file, name in the bundle) for each text. Packages bring their own."""
    texts: dict[str, object] = {"crossdeploy/LICENSE": SHIPPED / "LICENSE"}
    for name in ("LICENSE", "NOTICE"):
        texts[f"apache-tvm/{name}"] = wheel_folder("tvm") / name
        texts[f"apache-tvm-ffi/{name}"] = distribution("apache-tvm-ffi") / "licenses" / name
    texts["apache-tvm/LICENSE.builtin_fp16.txt"] = wheel_folder("tvm") / "licenses/LICENSE.builtin_fp16.txt"
    for compiler in filter(None, (tools.runtime, tools.static)):
        texts |= {f"toolchain/{name}": file for name, file in compiler.license_files.items()}
    if board.libc.bundled and tools.sysroot:
        found = glibc_license_texts(Path(tools.sysroot.original))
        texts |= {f"glibc/{file.name}": file for file in found}
    for plan in models:
        texts |= {f"models/{plan.model.name}/{file.name}": file for file in plan.licenses}
    names = [file.name for file in board.licenses]
    for file in board.licenses:
        texts[f"prebuilt/{file.parent.name + '-' if names.count(file.name) > 1 else ''}{file.name}"] = file
    return [(file, f"licenses/{name}") for name, file in texts.items()]
