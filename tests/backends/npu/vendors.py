"""Sets up stand-ins for the vendors' tools, and takes a model through a back end in the test's process."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from crossdeploy.core.files import read_json
from crossdeploy.model.accuracy.preprocess import load_input
from crossdeploy.workflows.model.accuracy import plan_check
from support import model_steps
from support.downloads import cat_photo
from support.models import make_model, node, photos, write_model

FAKES = Path(__file__).with_name("fakes")
LIBRARIES = {"rknn": "librknnrt.so", "tidl": "libonnxruntime.so", "pulsar2": "libaxcl_rt.so"}


def fake_sdk(backend, home, fault="", release="11_00_06_00"):
    """Return the back end's settings for a stand-in that lives in `home`, and leaves seen.json there."""
    home.mkdir(parents=True, exist_ok=True)
    if backend == "pulsar2":
        (home / "fault").write_text(fault)
        return {"command": [sys.executable, str(FAKES / "pulsar2.py"), str(home)]}
    (home / "tidl_tools").mkdir(exist_ok=True)
    (home / "tidl_tools/tidl_model_import_onnx.so").touch()
    (home / "tidl_tools/fault.cfg").write_text(fault)
    (home / "setup.sh").write_text(f"#!/bin/bash\nREL={release}\n")
    (home / "python").write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, str(FAKES / "tidl.py")])} "$@"\n'
    )
    (home / "python").chmod(0o755)
    return {"sdk": str(home / "tidl_tools"), "python": str(home / "python")}


def fake_runtime(backend, home):
    """Return the settings for a stand-in of the vendor's library, built for this machine."""
    home.mkdir(parents=True, exist_ok=True)
    library = home / LIBRARIES[backend]
    flags = ["-shared", "-fPIC", "-Iinclude", f"-Wl,-soname,{library.name}"]
    subprocess.run(["gcc", *flags, f"{backend}.c", "-o", library], cwd=FAKES, check=True)
    return {"headers": str(FAKES), "library": str(library)}


def write_board(file, parent, backend, settings, **more):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"extends": parent, "backends": {backend: settings}, **more}))
    return str(file)


def twice_model(folder):
    """The model that the stand-ins for runtimes compute."""
    nodes = [node("Conv", "x w", "y"), node("Relu", "x", "z")]
    weights = {"w": 2 * np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1)}
    photos(folder / "photos", 10)
    settings = "inputs: {x: {image: {mean: 0.5, std: 0.25}}}\ncalibration: {data: photos}\n"
    return write_model(folder, "twice", make_model(nodes, {"x": [1, 3, 4, 6]}, ["y", "z"], weights), settings)


def real_photos(folder):
    """Fill a folder with crops of scikit-image's photos."""
    names = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "ihc.png", "rocket.jpg")
    random = np.random.default_rng(0)
    folder.mkdir()
    for index in range(120):
        photo = Image.open(cat_photo().with_name(names[index % len(names)]))
        side = int(min(photo.size) * random.uniform(0.5, 1))
        left, top = (random.integers(size - side + 1) for size in photo.size)
        photo.crop((left, top, left + side, top + side)).save(folder / f"{index:03}.png")


def gated(file, backend, settings, precision="int8"):
    """Return the plan of a model that has passed the gate. Ten photos calibrate it, unless some are there."""
    parent = {"rknn": "rk3588", "tidl": "tda4vm", "pulsar2": "m4c-hat", "qnn": "qcs6490"}[backend]
    target = write_board(file.with_name("board.yaml"), parent, backend, settings)
    data = file.with_name("data") if file.with_name("data").exists() else photos(file.with_name("data"), 10)
    plan = model_steps.plan(file, target, backend=backend, precision=precision, calibration=data)
    job = plan.job
    model_steps.run(plan_check(plan, job.board, None, job.request, job.store).step)
    return plan


def assert_normalised_once(plan, seen):
    """The gate has compared the answers. The first calibration frame must be just what the CPU would get."""
    (described,) = read_json(plan.job.inputs.path)
    assert np.array_equal(
        seen["frames"][0][0], load_input(plan.job.request.calibration / "0000.png", described)
    )
    assert len(seen["frames"]) == 8


def open_twice(bundle):
    """Open and close the bundle's model, and then do so again, in one process."""
    (model,) = bundle.glob("models/*.so")
    caller = f"""
import ctypes
api, model = ctypes.CDLL({str(bundle / "lib/libtvm_runtime.so")!r}), ctypes.c_void_p()
api.cd_last_error.restype = ctypes.c_char_p
for _ in range(2):
    assert api.cd_model_open({bytes(model)!r}, ctypes.byref(model)) == 0, api.cd_last_error()
    api.cd_model_close(model)
"""
    subprocess.run([sys.executable, "-c", caller], check=True)
