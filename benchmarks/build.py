"""Times builds beside the same work done by hand (by_hand.py), on two cores, and prints ratios.

Usage: PYTHONPATH=site_scons .venv/bin/python benchmarks/build.py [cold] [no-op]

Downloads and Zig's own libc++ are made ready first, for both sides.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import by_hand

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import PACKAGE, SHIPPED, home
from crossdeploy.native.packages import build_tool
from crossdeploy.native.toolchains import find_tools
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store

SCONS = (sys.executable, "-m", "SCons", "-Q", "-j2")
BUILD = ("target=linux-arm64", "model=resnet18")
SCONSTRUCT = "import crossdeploy\nDefault(crossdeploy.environment().Bundle())\n"
NO_OP_ROUNDS = 15


def timed(folder: Path, *argv: object) -> tuple[float, int, str]:
    """Return a command's seconds, the peak memory of its largest process in bytes, and its output."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PYTHONPATH"] = str(PACKAGE.parent)
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, argv)), cwd=folder, env=env, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if child.returncode:
        sys.exit(output)
    return seconds, usage.ru_maxrss * 1024, output


def project(folder: Path, sconstruct: str = SCONSTRUCT) -> Path:
    folder.mkdir()
    (folder / "SConstruct").write_text(sconstruct)
    return folder


def baseline(folder: Path, built: Path) -> tuple[float, float]:
    """Return the seconds for the runtime, and for the model."""
    folder.mkdir()
    store = Store(home=home(), lock=Lock(folder / "lock"))
    cmake, ninja = (build_tool(store, name).path for name in ("cmake", "ninja"))
    commands = read_json(built / "build/compile_commands.json")
    by_hand.write_project(folder, commands, SHIPPED / "runtime/exports.map")
    catalog = Catalog(folder)
    compiler = find_tools(catalog, store, load_board(catalog, "linux-arm64")).runtime
    cc, cxx = compiler.wrapper("cc"), compiler.wrapper("cxx")
    settings = [f"-DCMAKE_C_COMPILER={cc}", f"-DCMAKE_CXX_COMPILER={cxx}", "-DCMAKE_SYSTEM_NAME=Linux"]
    settings += ["-DCMAKE_LINK_DEPENDS_USE_LINKER=OFF", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"]
    runtime = timed(folder, cmake, "-B", "out", "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={ninja}", *settings)[0]
    runtime += timed(folder, ninja, "-C", "out", "-j2")[0]
    (model,) = built.glob("build/models/*/prepared/model.onnx")
    return runtime, timed(
        folder, sys.executable, by_hand.__file__, model, "model.so", cc, "out/libtvm_runtime.so"
    )[0]


def cold(root: Path, ready: Path) -> None:
    cache = f"cache={root / 'cache'}"
    ours, peak, _ = timed(project(root / "cold"), *SCONS, *BUILD, cache)
    warm = timed(project(root / "clone"), *SCONS, *BUILD, cache)[0]
    second = timed(root / "cold", *SCONS, "target=rk3588", "cache=none")[2].count("  compile ")
    runtime, model = baseline(root / "by-hand", ready)
    theirs = runtime + model
    print(f"by hand: {theirs:.1f} s (runtime {runtime:.1f}, model {model:.1f})")
    print(f"cold build: {ours:.1f} s, {ours / theirs:.2f}x; largest process {peak / 1e9:.2f} GB")
    print(f"fresh clone, warm cache: {warm:.1f} s, {warm / theirs:.3f}x")
    print(f"a second board of the same ABI compiles {second} units")


def interleaved(*commands: tuple[Path, tuple[str, ...]]) -> list[float]:
    """Return each command's median time, once it has nothing left to do."""
    rounds = [
        [timed(folder, *SCONS, *words)[0] for folder, words in commands] for _ in range(NO_OP_ROUNDS + 2)
    ]
    return [statistics.median(times) for times in zip(*rounds[2:], strict=True)]


def no_op(root: Path, ready: Path) -> None:
    ours, empty = interleaved((ready, BUILD), (project(root / "empty", ""), ()))
    print(f"no-op: {ours:.3f} s, {ours / empty:.2f}x an empty SConstruct ({empty:.3f} s)")
    many = project(root / "many")
    (many / "targets").mkdir()
    for n in range(100):
        (many / f"targets/b{n}.yaml").write_text("extends: linux-arm64\n")
    _tiny_model(many / "tiny.onnx")
    cells = [("target=" + ",".join(f"b{n}" for n in range(count)), "model=tiny.onnx") for count in (10, 100)]
    ten, hundred = interleaved(*((many, words) for words in cells))
    print(f"no-op over 100 cells: {hundred:.2f} s, {hundred / ten:.1f}x that over 10 ({ten:.2f} s)")


def _tiny_model(path: Path) -> None:
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> tiny (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), path)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    parts = {"cold": cold, "no-op": no_op}
    with tempfile.TemporaryDirectory() as scratch:
        ready = project(Path(scratch, "ready"))
        timed(ready, *SCONS, *BUILD)
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch), ready)


if __name__ == "__main__":
    main()
