"""The README, the tutorial and the guides work as they are written. Small models stand in for large ones."""

import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from PIL import Image

from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import load_model
from crossdeploy.core.elf import read_elf
from manual.reader import commands, follow
from support import models
from support.downloads import cat_photo, store
from support.miniature import BOARD, miniature
from support.project import REPOSITORY
from support.stateful import decoder_file

# Commands that hold these words are left out, for these reasons.
SKIPPED = {
    "device=adb": "needs a phone",
    "device=ssh://BOARD": "needs a board with a GPU",
    "sconsw tune ": "needs a board; tests/compiler/test_tuning.py tunes on this machine",
    ".tuning.json": "follows tune",
    "formats=aar": "needs the NDK; the AAR's own tests use a stand-in for it",
    "maven/": "follows formats=aar",
    "jniLibs/": "needs an Android app",
    "accept_licenses=": "needs a vendor's tools; tests/backends/npu runs them",
    "sconsw serve ": "runs until it is interrupted; tests/device/test_serve.py does that",
    "pkg-config --cflags": "tests/sdk/test_c.py runs it",
    "model=mobilenet": "test_pages.py runs it",
    "pip install ./crossdeploy": "tests/builders/test_install.py installs the package",
    "python3 -m venv": "comes before pip install",
    "benchmarks/": "measures speed",
}
STEP = re.compile(r"  (compile|link|audit|check) ")
GUIDES = {}


def guide(page, suite=pytest.mark.ci):
    """Mark a function that prepares a project for a page, and returns stand-ins for the page's text."""

    def note(prepare):
        GUIDES[page] = pytest.param(page, prepare, id=prepare.__name__, marks=suite)
        return prepare

    return note


def small_resnet(project, *targets):
    project.warm(*targets).write("models/resnet18.yaml", "extends: tiny\n")
    Image.new("RGB", (40, 30)).save(project.folder / "cat.jpg")


@guide("README.md")
def readme(project):
    small_resnet(project, "host")
    return {"tar xf ": "tar xf dist/", "linux-arm64": "host", " on QEMU as cortex-a53": ""}


@guide("docs/tutorial.md")
def tutorial(project):
    folder = project.warm("linux-arm64").folder / "my-project"
    models.tiny_classifier(folder, "net").unlink()
    (folder / "labels.txt").write_text("".join(f"kind {index}\n" for index in range(10)))
    Image.new("RGB", (40, 30)).save(folder / "cat.jpg")
    return {"[1, 3, 224, 224]": "[1, 3, 16, 16]", "/tmp/board": str(project.folder / "board")}


@guide("docs/projects.md")
def projects(project):
    models.tiny_classifier(project.folder, "net")


@guide("docs/adding-a-board.md")
def board(project):
    small_resnet(project, "linux-arm64")


@guide("docs/android.md")
def android(project):
    small_resnet(project, "android-arm64-portable")


@guide("docs/models.md")
def model(project):
    models.tiny_classifier(project.warm("linux-arm64").folder, "net")
    models.tiny_classifier(project.folder / "models", "net")


@guide("docs/precision.md", pytest.mark.full)  # it compiles at every precision
def precision(project):
    project.warm("host", "linux-arm64")
    project.write("models/net.yaml", "extends: tiny\naccuracy: {min_top1_agreement: 0}\n")
    models.photos(project.folder / "photos", 10)


@guide("docs/weights.md")
def weights(project):
    decoder_file(project.warm("linux-arm64").folder / "models", "smollm2")


@guide("docs/sizes.md")
def sizes(project):
    net = models.make_model([models.node("Relu", "x", "y")], {"x": ["batch_size", "sequence_length"]}, ["y"])
    models.write_model(project.warm("host").folder / "models", "minilm", net)


@guide("docs/speed.md")
def speed(project):
    small_resnet(project, "host")


@guide("docs/variants.md")
def variants(project):
    shutil.copytree(project.shared.bundle("linux-x86_64"), project.folder, dirs_exist_ok=True)
    return {"cortex-a53": "x86-64-v2", "bin/my-program": "bin/model_run"}


@guide("docs/gpu.md")
def gpu(project):
    small_resnet(project, "linux-arm64")
    devices = project.shared.bundle("host", "tiny", "backend=vulkan") / "bin/model_run"
    return {"$ bin/model_run": f"$ '{devices}'"}


@guide("docs/split.md")
def split(project):
    models.detector(project.warm("host").folder / "models")


@guide("docs/model-run.md")
def model_run(project):
    shutil.copytree(project.shared.bundle("host"), project.folder, dirs_exist_ok=True)
    shutil.copy(project.folder / "models/tiny.sample/0.npy", project.folder / "x.npy")
    small_resnet(project)


@guide("docs/devices.md")
def devices(project):
    small_resnet(project, "host")
    elsewhere = f"echo 'device_dir: {project.folder}/board' >> targets/pi.yaml"
    return {"device=ssh://pi@raspberrypi": f"device=local && {elsewhere}"}


@guide("docs/debugging.md")
def debugging(project):
    small_resnet(project, "linux-arm64")
    page = (REPOSITORY / "docs/debugging.md").read_text()
    project.write("typed", "".join(re.findall(r"^\(gdb\) (.*\n)", page, re.M)) + "delete\ncontinue\n")
    library = project.shared.bundle("linux-arm64") / "lib/libtvm_runtime.so"
    symbols = subprocess.check_output(["readelf", "-W", "--dyn-syms", library], text=True)
    address = re.search(r": (\w+) .* cd_model_run\b", symbols)[1]
    project.write(
        "crash.txt", f"#00 pc {address}  /data/{library.name} (BuildId: {read_elf(library).build_id})\n"
    )
    project.shared.bundle("host-gcc", "", "variant=asan")
    return {"sconsw debug ": "sconsw debug script=typed ", "linux-arm64-gcc": "host-gcc"}


@guide("docs/releases.md")
def releases(project):
    small_resnet(project, "linux-arm64")
    project.write("camera.c", "int main(void) { return 0; }\n")
    project.write("camera.conf", "")
    installed = "mkdir apps && tar xzf dist/camera-linux-arm64-1.4.0.tar.gz -C apps"
    return {
        "docker://registry.example.com/camera:1.4.0": "dir:published",
        "tar xzf camera-": f"{installed} && tar xzf dist/camera-",
        "/opt/apps": str(project.folder / "apps"),
        "/etc/release-key.pub": "release-key.pub",
    }


@guide("docs/nightly.md")
def nightly(project):
    small_resnet(project, "linux-arm64")
    project.write("models/minilm.yaml", "extends: tiny\n")


def from_nothing(project):
    """These pages build with no cache, which only the miniature runtime can afford."""
    miniature(project)
    project.write("targets/linux-arm64.yaml", BOARD)
    project.write("nightly.yaml", "targets: [linux-arm64]\n")
    return {" model=resnet18": ""}


guide("docs/reproducible.md")(from_nothing)
guide("docs/cache.md")(from_nothing)


def without_figures(text):
    return " ".join(re.sub(r"\d+([.,]\d+)*(e-\d+)?( [kM]B)?", "N", text).split())


def assert_output_is_as_shown(results, which=""):
    """Figures depend on the machine, so only the words around them are compared."""
    assert results
    for command, output in results:
        # A step may come from the cache, and is then announced in other words.
        for line in (line for line in command.shown if re.match(which, line) and not STEP.match(line)):
            assert without_figures(line) in without_figures(output), f"{command.line}\n{output}"


@pytest.mark.parametrize(("page", "prepare"), GUIDES.values())
def test_a_page_works_as_written(project, page, prepare):
    results = follow(page, project, prepare(project), SKIPPED)
    # Other lines describe the model, for which another stands in.
    assert_output_is_as_shown(results, r"(bundle|checked|passed|deployed|installed|split):|Good|rolled")


@pytest.mark.full
def test_the_tutorial_shows_what_resnet18_gives(project):
    folder = project.warm("linux-arm64").folder / "my-project"
    folder.mkdir()
    resnet = load_model(Catalog(REPOSITORY), "resnet18")
    net = runpy.run_path(resnet.recipe)["build"](Path(store().file(resnet.source, "weights")))
    for tensor in (net.graph.input[0], net.graph.output[0]):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch_size"  # as exporters leave it
    onnx.save(net, folder / "net.onnx")
    labels = json.loads(Path(store().file(resnet.labels, "labels")).read_text())["id2label"]
    (folder / "labels.txt").write_text("".join(f"{labels[str(index)]}\n" for index in range(len(labels))))
    Image.open(cat_photo()).save(folder / "cat.jpg", quality=95)
    stand_ins = {"/tmp/board": str(project.folder / "board")}
    assert_output_is_as_shown(follow("docs/tutorial.md", project, stand_ins, SKIPPED))


def test_no_guide_is_left_out():
    index = (REPOSITORY / "docs/README.md").read_text()
    listed = re.findall(r"\]\(([\w-]+\.md)\)", index.partition("## How-to guides")[2].partition("\n## ")[0])
    assert len(listed) > 20
    for page in {f"docs/{name}" for name in listed} - GUIDES.keys():
        assert [line for line in commands(page) if not any(part in line for part in SKIPPED)] == [], page
