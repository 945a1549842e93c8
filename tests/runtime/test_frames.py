"""The runtime's image code, compiled alone, against the preprocessing that calibration uses."""

import io
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from crossdeploy.model.accuracy.preprocess import from_photo, resolve_image
from crossdeploy.native.runtime import SOURCES
from runtime.bundles import PROGRAMS, Built
from runtime.frames import FORMATS, NO_PLANE, Frame, random_frame

FITS = ("crop", "letterbox", "stretch")
INTERPOLATIONS = ("nearest", "area", "bilinear", "bicubic", "lanczos")
DTYPES = ("float32", "float32", "float32", "float16", "float64", "uint8", "int8", "int32", "int64")
WORDS = [
    *("-std=gnu++20", "-Wall", "-Wextra", "-Werror", f"-I{SOURCES}", f"-I{SOURCES}/include"),
    *(SOURCES / "api/image.cc", PROGRAMS / "image_test.cc"),
]
SANITIZED = ["g++", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"]


@pytest.fixture(scope="module")
def program(request, tmp_path_factory):
    """The command that runs image_test.cc, built in the way that the parameter names."""
    folder = tmp_path_factory.mktemp("image")
    file = folder / "image_test"
    if request.param in ("asan", "no-simd"):
        hidden = ["-U__SSE2__", "-U__ARM_NEON"] if request.param == "no-simd" else []
        subprocess.run([*SANITIZED, *hidden, *WORDS, "-o", file], check=True)
        return [file]
    Built(folder, request.param, folder).zig("c++", *WORDS, "-o", file)
    return [*request.getfixturevalue("qemu").prefix, file] if request.param == "aarch64" else [file]


def on(*builds):
    marks = {"asan": [pytest.mark.ci], "no-simd": [pytest.mark.full]}
    builds = [pytest.param(build, marks=marks.get(build, [])) for build in builds]
    return pytest.mark.parametrize("program", builds, indirect=True)


def describe(shape, dtype="float32", **image):
    return {"shape": shape, "dtype": dtype, "image": resolve_image(image, "x", shape, dtype, None)}


def run(program, cases):
    """`cases` are (description, frames). Yields (description, frame, mapping or message, input)."""
    request = [f"{len(cases)} ".encode()]
    for description, frames in cases:
        image, dtype = description["image"], np.dtype(description["dtype"])
        words = [image[key] for key in ("fit", "interpolation", "color", "layout")]
        words += [image.get("resize", 0), image.get("pad", 0), image["scale"]]
        words += [len(image["mean"]), *image["mean"], len(image["std"]), *image["std"]]
        words += [dtype, dtype.itemsize, *description["shape"], len(frames)]
        for frame in frames:
            words += [
                frame.format,
                frame.width,
                frame.height,
                frame.color_space,
                frame.rotation,
                frame.mirror,
            ]
            words += [len(frame.buffers), *map(len, frame.buffers)]
            words += [number for plane in [*frame.planes, *[NO_PLANE] * 3][:3] for number in plane]
            request += [" ".join(map(str, words)).encode(), b"\n", *frame.buffers]
            words = []
    result = subprocess.run(program, input=b"".join(request), capture_output=True, timeout=300, check=False)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    answers = io.BytesIO(result.stdout)
    for description, frames in cases:
        for frame in frames:
            line = answers.readline().decode()
            if line.startswith("error"):
                yield description, frame, line, None
                continue
            values = np.empty(description["shape"], description["dtype"])
            assert answers.readinto(values) == values.nbytes
            yield description, frame, np.array(line.split(), float).reshape(2, 3), values


def levels_apart(description, frame, values):
    image = description["image"]
    difference = np.abs(values.astype(float) - from_photo(frame.upright(), description))
    return np.moveaxis(difference, image["layout"].index("c"), -1) * image["std"] / image["scale"]


def random_case(random, fit, interpolation):
    def side(most):
        return int(random.choice([1, 2, 16, 17, 32, *random.integers(1, most, 12)]))

    layout, dtype = random.choice(["nchw", "nchw", "nhwc", "chw", "hwc"]), random.choice(DTYPES)
    color = random.choice(["rgb", "bgr", "gray"])
    sizes = {
        "n": int(random.choice([1, 1, 2])),
        "c": 1 if color == "gray" else 3,
        "h": side(70),
        "w": side(70),
    }
    image = {"fit": fit, "interpolation": interpolation, "color": color, "layout": layout}
    if fit == "crop" and random.random() < 0.5:
        image["resize"] = min(sizes["h"], sizes["w"]) + int(random.integers(20))
    if fit == "letterbox":
        image["pad"] = int(random.integers(256))
    if "float" in dtype:
        image |= {key: random.uniform(0.2, 0.6, sizes["c"]).tolist() for key in ("mean", "std")}
    else:
        image["mean"] = [int(random.choice([0, 128]))]
    frames = [random_frame(random, side(150), side(150), name) for name in FORMATS[1:]]
    return describe([sizes[axis] for axis in layout], dtype, **image), frames


def assert_agreement(program, cases):
    """Return the mean difference, in levels."""
    total = count = 0
    for description, frame, mapping, values in run(program, cases):
        assert values is not None, mapping
        levels = levels_apart(description, frame, values)
        # A float16 value is itself up to a fifth of a level from the truth.
        limit = 2.3 if values.dtype == np.float16 else 2.001
        assert levels.max() <= limit, (description, replace(frame, buffers=[], pixels=None))
        total, count = total + levels.sum(), count + levels.size
    return total / count


@on("x86_64", "aarch64", "asan", "no-simd")
def test_agrees_with_the_build_machine_to_two_levels(program):
    random = np.random.default_rng(1)
    kinds = [(fit, interpolation) for fit in FITS for interpolation in INTERPOLATIONS]
    assert assert_agreement(program, [random_case(random, *kind) for kind in kinds * 8]) < 0.05


@on("x86_64", "aarch64", "asan")
def test_camera_sizes_and_extreme_shapes(program):
    random = np.random.default_rng(2)
    sizes = [(1920, 1080, "NV12"), (640, 480, "YUYV"), (32768, 2, "RGB"), (3, 9000, "NV21"), (1, 1, "YUV420")]
    frames = [random_frame(random, *size) for size in sizes]
    inputs = [
        describe([1, 3, 224, 224], resize=235, interpolation="bicubic"),
        describe([1, 3, 640, 640], fit="letterbox"),
        describe([1, 3, 2, 3], fit="stretch", interpolation="area"),
    ]
    assert_agreement(program, [(description, frames) for description in inputs])


@on("x86_64")
def test_the_mapping_leads_back_to_the_frame(program):
    """Each pixel's red and green are its own column and row."""
    rows, columns = np.indices((120, 200), np.uint8)
    data = np.dstack([columns, rows, rows]).tobytes()
    frames = [
        Frame(FORMATS.index("RGB"), 200, 120, 0, rotation, mirror, [data], [(0, 0, len(data), 0, 0)])
        for rotation in (0, 90, 180, 270)
        for mirror in (0, 1)
    ]
    fits = [{"resize": 50}, {"fit": "stretch"}, {"fit": "letterbox", "pad": 255}]
    cases = [(describe([40, 30, 3], "uint8", interpolation="nearest", **fit), frames) for fit in fits]
    for _, _, mapping, values in run(program, cases):
        y, x = np.indices((40, 30)) + 0.5
        found = np.dstack([x, y, np.ones_like(x)]) @ mapping.T
        inside = values[..., 0] != 255
        assert (inside == ((found >= 0) & (found < (200, 120))).all(2)).all()
        assert np.abs(found - (values[..., :2] + 0.5))[inside].max() < 0.501


MISTAKES = [
    ({"format": 0}, "there is no pixel format 0"),
    ({"width": 0}, "the frame is 0 by 4 pixels"),
    ({"height": 2**31 - 1}, "each side must be from 1 to 32768"),
    ({"rotation": 45}, "0, 90, 180 or 270, not 45"),
    ({"color_space": 4}, "there is no colour space 4"),
    ({"planes": []}, "plane 0 is NULL"),
    ({"planes": [(0, 0, 23, 0, 0)]}, "plane 0 has 23 bytes, too few for 4 rows of 6 bytes"),
    ({"planes": [(0, 0, 35, 0, 0)]}, "plane 1 has 11 bytes, too few for 2 rows"),
    ({"planes": [(0, 0, 36, 5, 0)]}, "has 6 bytes, and its row stride is only 5"),
    ({"planes": [(0, 0, 36, 2**63, 0)]}, "plane 0 has 36 bytes, too few"),
    ({"planes": [(0, 0, 36, 0, 2**63)]}, "the pixel stride of plane 0 must be from 1 to 16"),
    ({"planes": [(0, 0, 24, 0, 0), (0, 24, 12, 0, 1)]}, "the pixel stride of plane 1 must be from 2"),
]


@on("x86_64", "asan")
def test_a_wrong_frame_is_refused_and_the_next_one_works(program):
    good = Frame(FORMATS.index("NV12"), 6, 4, 1, 0, 0, [bytes([128]) * 36], [(0, 0, 36, 0, 0)])
    frames = [*(replace(good, **change) for change, _ in MISTAKES), good]
    *refused, last = run(program, [(describe([3, 8, 8], "uint8"), frames)])
    for (_, _, message, _), (_, expected) in zip(refused, MISTAKES, strict=True):
        assert message.startswith("error 1: ") and expected in message
    assert (last[3] == 128).all()
