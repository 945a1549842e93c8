"""Times builds on two cores, beside the same work by hand or the first release, and prints ratios.

Usage: PYTHONPATH=site_scons .venv/bin/python benchmarks/build.py [first-run] [cold] [no-op] [many]

first-run  The README's first command, in fresh clones of HEAD and of the first release, from nothing.
           Then, in those clones, a build with nothing to do, and the size of the runtime without RPC.
cold       A build with no cache. Downloads and Zig's own libc++ are made ready first, for both sides.
           We compile the parts of libc++ that we use, so ours is timed with that work and without it.
no-op      A build with nothing to do, from the working tree.
many       The same over 10 and 100 bundles.
"""

from __future__ import annotations

import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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
SCONSTRUCT = "import crossdeploy\nenv = crossdeploy.environment()\nenv.Default(env.Bundle())\n"
NO_OP_ROUNDS = 15
FIRST_RELEASE = "9a6e472"
FIRST_COMMAND = ("./sconsw", "target=android-arm64", "model=mobilenet")


def timed(folder: Path, *argv: object, **variables: str) -> tuple[float, int, str]:
    """Return a command's seconds, the peak memory of its largest process in bytes, and its output."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYTHONPATH": str(PACKAGE.parent), **variables}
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


@functools.cache
def built_once(root: Path) -> Path:
    ready = project(root / "ready")
    timed(ready, *SCONS, *BUILD)
    return ready


def first_run(root: Path) -> None:
    def in_clone(commit: str, *argv: str, folder: str = "clone") -> Callable[[], tuple[float, int, str]]:
        own = {"CROSSDEPLOY_HOME": f"{root}/{commit}/home", "XDG_CACHE_HOME": f"{root}/{commit}/cache"}
        return lambda: timed(root / commit / folder, *argv, PYTHONPATH="", **own)

    seconds = {}
    for commit in (FIRST_RELEASE, "HEAD"):
        (root / commit / "clone").mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=SHIPPED)
        subprocess.run(["tar", "x"], input=archive, cwd=root / commit / "clone", check=True)
        seconds[commit], _, output = in_clone(commit, *FIRST_COMMAND)()
        (built,) = (line for line in output.splitlines() if line.startswith("bundle: "))
        print(f"first run at {commit}: {seconds[commit]:.0f} s; {built}", flush=True)
    print(f"first run: {seconds['HEAD'] / seconds[FIRST_RELEASE]:.2f}x the first release's", flush=True)

    project(root / "HEAD/empty", "")
    empty = in_clone("HEAD", f"{root}/HEAD/clone/.venv/bin/python", "-m", "SCons", "-Q", folder="empty")
    *ours, baseline_seconds = medians(*(in_clone(commit, "./sconsw", *BUILD) for commit in seconds), empty)
    for commit, taken in zip(seconds, ours, strict=True):
        ratio = taken / baseline_seconds
        print(f"./sconsw with nothing to do at {commit}: {taken:.3f} s, {ratio:.2f}x an empty SConstruct")

    (root / "HEAD/clone/SConstruct").write_text(
        SCONSTRUCT.replace("Bundle()", "Bundle(name='lean', omit='tvm_rpc')")
    )
    in_clone("HEAD", "./sconsw", "target=linux-arm64")()
    for commit, bundle in (
        (FIRST_RELEASE, "linux-arm64-resnet18"),
        ("HEAD", "linux-arm64-resnet18"),
        ("HEAD", "lean-linux-arm64"),
    ):
        size = (root / commit / "clone/dist" / bundle / "lib/libtvm_runtime.so").stat().st_size
        print(f"the runtime of {bundle} at {commit}: {size / 1e6:.2f} MB")


def with_libcxx(folder: Path, built: Path) -> Path:
    """Return a new project in which only the runtime's parts of libc++ are built."""
    project(folder)
    for record in built.glob("build/runtime/*/libcxx-*.step"):
        copy = folder / record.relative_to(built)
        shutil.copytree(record.with_suffix(""), copy.with_suffix(""))
        shutil.copy(record, copy)
    return folder


def cold(root: Path) -> None:
    ready = built_once(root)
    cache = f"cache={root / 'cache'}"
    ours, peak, _ = timed(project(root / "cold"), *SCONS, *BUILD, cache)
    warm = timed(project(root / "clone"), *SCONS, *BUILD, cache)[0]
    second = timed(root / "cold", *SCONS, "target=rk3588", "cache=none")[2].count("  compile ")
    runtime, model = baseline(root / "by-hand", ready)
    theirs = runtime + model
    alike, _, output = timed(with_libcxx(root / "alike", ready), *SCONS, *BUILD, f"{cache}-alike")
    assert "runtime/libcxx" not in output, output
    print(f"by hand: {theirs:.1f} s (runtime {runtime:.1f}, model {model:.1f})")
    print(f"cold build: {ours:.1f} s, {ours / theirs:.2f}x; largest process {peak / 1e9:.2f} GB")
    print(f"cold build with libc++ ready: {alike:.1f} s, {alike / theirs:.2f}x")
    print(f"fresh clone, warm cache: {warm:.1f} s, {warm / theirs:.3f}x")
    print(f"a second board of the same ABI compiles {second} units")


def medians(*runs: Callable[[], tuple[float, int, str]]) -> list[float]:
    """Take turns, and return each one's median time once it has nothing left to do."""
    rounds = [[run()[0] for run in runs] for _ in range(NO_OP_ROUNDS + 2)]
    return [statistics.median(times) for times in zip(*rounds[2:], strict=True)]


def interleaved(*commands: tuple[Path, tuple[str, ...]]) -> list[float]:
    return medians(*(functools.partial(timed, folder, *SCONS, *words) for folder, words in commands))


def no_op(root: Path) -> None:
    ours, empty = interleaved((built_once(root), BUILD), (project(root / "empty", ""), ()))
    print(f"no-op: {ours:.3f} s, {ours / empty:.2f}x an empty SConstruct ({empty:.3f} s)")


def many_bundles(root: Path) -> None:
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
    parts = {"first-run": first_run, "cold": cold, "no-op": no_op, "many": many_bundles}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
