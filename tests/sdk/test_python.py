"""The bundle's Python module, from a moved bundle."""

import copy
import gc
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.source import Source
from crossdeploy.device.emulator import find_emulator
from sdk.samples import LABELS
from support.downloads import cat_photo, debian_arm64_root, store
from support.project import REPOSITORY

A, B = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.float32([10, 20, 30, 40])
TOTAL = 'the"total'
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def adder(cd, moved):
    with cd.Model(moved / "models/sum.so") as model:
        yield model


@pytest.fixture
def seen(cd):
    """seen(pixels, ...) is what the model received, as [height, width, 3]."""
    with cd.Model("pixels") as model:
        yield lambda *words, **more: model.run({"photo": cd.Frame(*words, **more)})["seen"][0].transpose(
            1, 2, 0
        )


def test_a_run_returns_new_arrays_by_name_and_inputs_keep_their_values(adder):
    first = adder.run({"a:0": A, "b=1": B})
    adder.reset()
    second = adder.run({"b=1": [1, 1, 1, 1]})
    assert list(first) == [TOTAL, "copy"]
    np.testing.assert_array_equal(first[TOTAL], A + B, strict=True)
    np.testing.assert_array_equal(second[TOTAL], A + 1, strict=True)
    assert (adder.name, adder.labels, adder.description["name"]) == ("sum", (), "sum")
    assert adder.inputs["b=1"] == ("b=1", np.float32, (4,))


@pytest.mark.parametrize("same", [np.asfortranarray(A), A.astype(">f4"), A[::-1].copy()[::-1]])
def test_any_order_in_memory_gives_the_same(adder, same):
    np.testing.assert_array_equal(adder.run({"a:0": same, "b=1": B})["copy"], A)


def test_an_output_takes_the_size_that_the_data_gives_it(cd):
    model = cd.Model("pick", threads=1)
    assert (model.outputs["places"].shape[1], model.threads) == (-1, 1)
    assert model.run({"x": [0, 5, 0, 7, 0, 0]})["places"].tolist() == [[1, 3]]
    assert model.run({"x": np.zeros(6, np.float32)})["places"].shape == (1, 0)


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ({"b=1": B.astype(np.float64)}, TypeError, "b=1 takes float32, not float64; convert it"),
        ({"b=1": "text"}, TypeError, "b=1 takes float32"),
        ({"b=1": B.reshape(2, 2)}, ValueError, "takes the shape [4], not [2, 2]"),
        ({"a:0": PIXELS}, TypeError, "wrap a picture in Frame"),
        ({"c": B}, RuntimeError, "b=1"),
        ({"b=1\0": B}, ValueError, "null character"),
        ({0: A}, TypeError, "by its name"),
        (A, TypeError, "a dictionary, with the keys ['a:0', 'b=1']"),
        ({"a:0": A}, RuntimeError, "input b=1 is not set"),
    ],
)
def test_a_mistake_is_explained_and_the_model_stays_usable(adder, inputs, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        adder.run(inputs)
    np.testing.assert_array_equal(adder.run({"a:0": A, "b=1": B})[TOTAL], A + B)


def test_the_runtimes_failures_carry_its_message_and_status(cd, adder):
    with pytest.raises(cd.Error, match=r"cannot open no/such\.so: No such file") as failure:
        cd.Model("no/such.so")
    assert failure.value.status == cd.Status.LOAD
    for count in (-1, 2**32 + 1):
        with pytest.raises(cd.Error, match="from 0 to 256"):
            adder.threads = count
    with pytest.raises(cd.Error, match="image"):
        adder.run({"a:0": cd.Frame(PIXELS)})


def test_a_closed_model_refuses_everything_and_cannot_be_copied(cd, adder):
    with pytest.raises(TypeError, match="open it again"):
        copy.copy(adder)
    adder.close()
    adder.close()
    for use in (adder.run, adder.reset, lambda: adder.inputs, lambda: adder.set_input("b=1", B)):
        with pytest.raises(cd.Error, match="the model sum is closed"):
            use()


def test_a_forgotten_model_is_freed(cd, moved, tmp_path):
    def is_loaded():
        with open("/proc/self/maps") as maps:
            return str(file) in maps.read()

    file = shutil.copy(moved / "models/sum.so", tmp_path / "forgotten.so")
    model = cd.Model(file)
    assert is_loaded()
    del model
    gc.collect()
    assert not is_loaded()


def test_threads_that_share_a_model_get_their_own_answers(adder):
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: adder.run({"a:0": A * n, "b=1": B})[TOTAL], range(200))
        assert all((total == A * n + B).all() for n, total in enumerate(totals))


def test_other_threads_go_on_during_a_run(adder):
    """With no forced switches, the other thread can get the GIL only where the run lets go of it."""
    adder.run({"a:0": A, "b=1": B})
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(adder._c.cd_model_run(adder._handle) == 0 and ran.is_set() for _ in range(1_000_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_packed_frames_in_any_view(seen):
    padded = np.zeros((9, 11, 4), np.uint8)
    padded[2:6, 3:9, :3] = PIXELS
    for got in (
        seen(PIXELS),
        seen(PIXELS[:, :, ::-1], "bgr"),
        seen(padded[2:6, 3:9]),
        seen(padded[2:6, 3:9, :3]),
        seen(np.rot90(PIXELS), rotation=90),
        seen(PIXELS[:, ::-1], mirror=True),
    ):
        np.testing.assert_allclose(got, PIXELS, atol=0.01)
    np.testing.assert_allclose(seen(PIXELS[:, :, 0]), PIXELS[:, :, [0, 0, 0]], atol=0.01)
    for shape in ((1, 1, 3), (1, 5, 3), (5, 1, 3)):
        np.testing.assert_allclose(seen(np.full(shape, 7, np.uint8)), 7, atol=0.01)


def test_every_layout_of_yuv_gives_the_same_colours(seen):
    y = PIXELS[:, :, 0] // 4 + 100
    u, v = np.full((2, 3), 110, np.uint8), np.full((2, 3), 150, np.uint8)
    expected = y[:, :, None] + np.array([1.402 * 22, 0.344136 * 18 - 0.714136 * 22, -1.772 * 18])
    uv, vu = np.dstack([u, v]), np.dstack([v, u])
    nv12 = np.vstack([y, uv.reshape(2, 6)])
    for pixels, name in (
        (nv12, "nv12"),
        (np.pad(nv12, ((0, 0), (0, 10)))[:, :6], "nv12"),
        ((y, uv), "nv12"),
        ((y, vu.reshape(2, 6)), "nv21"),
        (np.concatenate([y.ravel(), u.ravel(), v.ravel()]).reshape(6, 6), "yuv420"),
        ((y, vu[:, :, 1], vu[:, :, 0]), "yuv420"),
        (np.dstack([y, np.tile(np.uint8([110, 150]), (4, 3))]), "yuyv"),
    ):
        np.testing.assert_allclose(
            seen(pixels, name, color_space="bt601-full"), expected, atol=2, err_msg=name
        )


def test_a_pillow_image_is_taken_as_a_viewer_shows_it(seen, tmp_path):
    photo = Image.fromarray(PIXELS)
    np.testing.assert_allclose(seen(photo.quantize(256)), photo.quantize(256).convert("RGB"), atol=0.01)
    np.testing.assert_allclose(seen(Image.new("RGBA", (6, 4), (1, 2, 3, 0))), 255, atol=0.01)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    photo.rotate(90, expand=True).save(tmp_path / "sideways.png", exif=exif)
    with Image.open(tmp_path / "sideways.png") as sideways:
        np.testing.assert_allclose(seen(sideways), PIXELS, atol=0.01)


def test_the_mapping_leads_back_to_the_frame(cd):
    mapping = cd.Model("pixels").set_image("photo", cd.Frame(np.zeros((60, 40, 3), np.uint8), rotation=90))
    np.testing.assert_allclose(
        mapping.to_frame(np.array([0, 6]), np.array([0, 4])), [[0, 40], [60, 0]], atol=1e-6
    )


def test_no_shape_or_view_of_a_frame_escapes_the_checks(cd, seen):
    random = np.random.default_rng(1)
    taken = 0
    for _ in range(1500):
        shapes = [random.integers(0, 7, random.integers(1, 4)) for _ in range(random.choice([1, 1, 2, 3]))]
        planes = tuple(np.zeros(shape, np.uint8)[:: random.choice([1, 2, -1])] for shape in shapes)
        name = random.choice(["rgb", "bgra", "gray", "nv12", "yuv420", "yuyv", "", "jpeg"])
        try:
            taken += seen(planes, str(name)).shape == (4, 6, 3)
        except (ValueError, cd.Error) as error:
            assert re.search("frame|format|image", str(error))
    assert taken > 50


def five_lines(python, folder, model, photo):
    """Run the manual's example in a bundle's folder, and return what it prints."""
    code = (REPOSITORY / "docs/applications.md").read_text().split("```python\n")[1].split("```")[0]
    assert len(code.splitlines()) <= 5
    if model != "resnet18":
        code = code.replace("resnet18", model).replace('"input"', '"photo"').replace('"output"', '"scores"')
    Image.open(photo).save(folder / "cat.jpg")
    env = {"PYTHONPATH": "python", "PYTHONUTF8": "1"}
    done = subprocess.run([*python, "-B", "-c", code], cwd=folder, env=env, capture_output=True, timeout=900)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def debian_arm64_python(shared):
    root = debian_arm64_root("python3-numpy", "python3-pil")
    qemu = find_emulator(store(), load_board(Catalog(shared.folder), "linux-arm64").arch)
    # On a board, update-alternatives links these two into the loader's path.
    folders = os.pathsep.join(f"{root}/usr/lib/aarch64-linux-gnu/{name}" for name in ("blas", "lapack"))
    return [qemu, "-L", root, "-E", f"LD_LIBRARY_PATH={folders}", root / "usr/bin/python3"]


def test_five_lines_classify_a_photo(moved):
    assert five_lines([sys.executable], moved, "pixels", cat_photo()) == LABELS[0]


@pytest.mark.ci
def test_five_lines_with_debians_arm64_python(shared, models, tmp_path):
    folder = shutil.copytree(shared.bundle("linux-arm64", models["pixels"]), tmp_path / "moved")
    assert five_lines(debian_arm64_python(shared), folder, "pixels", cat_photo()) == LABELS[0]


@pytest.mark.full
def test_five_lines_with_python_3_9(moved):
    specs = ("python=3.9", "numpy=1.19", "pillow=8")  # as in Debian 11
    python = Path(store().folder(Source(conda=specs), "Python 3.9"), "bin/python")
    assert five_lines([python], moved, "pixels", cat_photo()) == LABELS[0]


@pytest.mark.full
@pytest.mark.parametrize("target", ["host", "linux-arm64"])
def test_five_lines_find_the_cat(shared, target, tmp_path):
    folder = shutil.copytree(shared.bundle(target, "resnet18"), tmp_path / "moved")
    python = [sys.executable] if target == "host" else debian_arm64_python(shared)
    assert re.search(r"\b(cat|tabby)\b", five_lines(python, folder, "resnet18", cat_photo()))
