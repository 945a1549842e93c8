"""Shows whether two commits compile the shipped models to the same object files.

    .venv/bin/python tools/same_code.py main            # main against the working tree
    .venv/bin/python tools/same_code.py HEAD~2 HEAD --models resnet18 --builds linux-arm64:cpu

A change that only moves or renames code should leave every file the same. If not, the exit status is 1.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
MODELS = ["mobilenet-untrained", "resnet18", "minilm"]
BUILDS = ["linux-x86_64:cpu", "linux-arm64:cpu", "host:opencl", "host:vulkan"]
# The compile step's record is the target, so that no runtime is built and nothing is packed.
SCONSTRUCT = """\
import crossdeploy

env = crossdeploy.environment()
(library,) = env.Model({model!r})
seen, waiting = set(), [library]
while waiting:
    node = waiting.pop()
    if node.name.startswith({backend!r} + "-") and "models" in node.get_abspath().split("/"):
        env.Default(node)
    elif node not in seen:
        seen.add(node)
        waiting += node.all_children(scan=False)
"""


def checkout(commit: str | None, folder: Path) -> Path:
    if commit is None:
        return REPOSITORY
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "x"], cwd=folder, check=True, input=archive.stdout)
    return folder


def object_digests(source: Path, model: str, build: str) -> dict[str, str]:
    target, _, backend = build.partition(":")
    with tempfile.TemporaryDirectory() as project:
        Path(project, "SConstruct").write_text(SCONSTRUCT.format(model=model, backend=backend))
        command = [sys.executable, "-m", "SCons", "-Q", f"target={target}", f"backend={backend}"]
        env = os.environ | {"PYTHONPATH": str(source / "site_scons")}
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        objects = sorted(Path(project).glob("build/models/**/objects/*.o"))
        if done.returncode or not objects:
            sys.exit(f"{model} for {build} gave no object files:\n{done.stdout}{done.stderr}")
        return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in objects}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="another; the working tree by default")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--builds", nargs="+", default=BUILDS, metavar="BOARD:BACKEND")
    options = parser.parse_args()
    all_same = True
    with tempfile.TemporaryDirectory() as scratch:
        sources = [checkout(options.old, Path(scratch, "old")), checkout(options.new, Path(scratch, "new"))]
        for build in options.builds:
            for model in options.models:
                old, new = (object_digests(source, model, build) for source in sources)
                changed = sorted(name for name in old | new if old.get(name) != new.get(name))
                verdict = f"differs: {', '.join(changed)}" if changed else f"the same ({len(new)} files)"
                print(f"{build:20} {model:22} {verdict}", flush=True)
                all_same = all_same and not changed
    return 0 if all_same else 1


if __name__ == "__main__":
    sys.exit(main())
