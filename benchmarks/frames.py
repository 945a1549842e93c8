"""Times cd_model_set_image against OpenCV on a 1080p NV12 frame, in one run and on one thread.

    .venv/bin/python benchmarks/frames.py

Our filters widen as a picture shrinks. OpenCV's only such filter is INTER_AREA, so that is the peer
at like quality. INTER_LINEAR reads four pixels and aliases; its time is shown too. OpenCV converts
only the part that is kept, and writes to arrays that are made once. Times are the thread's CPU time.
Exits non-zero if a ratio to INTER_AREA, as printed, is above 1.00.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(REPOSITORY / "site_scons"), str(REPOSITORY / "tests")]
from support import downloads  # noqa: E402

sys.path.append(str(downloads.wheel("opencv-python-headless==5.1.0.95")))
import cv2  # noqa: E402

ROUNDS = 300
WIDTH, HEIGHT = 1920, 1080
NV12 = 6
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIDES = {"crop": 224, "letterbox": 640}


class Plane(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_size_t) for name in ("size", "row_stride", "pixel_stride")),
    )


class Image(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        *((name, ctypes.c_int) for name in ("format", "width", "height", "space", "rotation", "mirror")),
        ("planes", Plane * 3),
    )


def build_bundle(folder: Path) -> Path:
    """Build a model for each fit that hands its input back."""
    for fit, side in SIDES.items():
        x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 3, side, side]) for n in "xy")
        graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], fit, [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
        onnx.save(model, folder / f"{fit}.onnx")
        image = f"{{fit: {fit}, mean: {MEAN}, std: {STD}}}"
        settings = f"source: {{path: {fit}.onnx}}\ninputs: {{x: {{image: {image}}}}}\n"
        (folder / f"{fit}.yaml").write_text(settings)
    models = ",".join(str(folder / f"{fit}.yaml") for fit in SIDES)
    words = ["target=host", f"model={models}", f"out={folder}/dist", f"build_dir={folder}/build"]
    subprocess.run([sys.executable, "-m", "SCons", "-Q", *words], cwd=REPOSITORY, check=True)
    return folder / "dist/host-crop+letterbox"


def camera_frame() -> np.ndarray:
    """Smooth patches of colour, with a sensor's noise."""
    random = np.random.default_rng(0)
    patches = cv2.resize(random.integers(40, 216, (18, 32, 3), np.uint8), (WIDTH, HEIGHT))
    photo = (patches + random.integers(-20, 20, patches.shape)).astype(np.uint8)
    luma, u, v = np.split(
        cv2.cvtColor(photo, cv2.COLOR_RGB2YUV_I420).ravel(), np.array([4, 5]) * photo.size // 12
    )
    return np.concatenate([luma, np.dstack([u, v]).ravel()]).reshape(-1, WIDTH)


class Ours:
    def __init__(self, bundle: Path, fit: str, frame: np.ndarray, rotation: int) -> None:
        self.library = ctypes.CDLL(bundle / "lib/libtvm_runtime.so")
        self.model, self.side = ctypes.c_void_p(), SIDES[fit]
        self.check(self.library.cd_model_open(bytes(bundle / f"models/{fit}.so"), ctypes.byref(self.model)))
        self.image = Image(ctypes.sizeof(Image), NV12, WIDTH, HEIGHT, rotation=rotation)
        self.image.planes[0] = Plane(frame.ctypes.data, frame.nbytes)

    def check(self, status: int) -> None:
        if status:
            self.library.cd_last_error.restype = ctypes.c_char_p
            sys.exit(self.library.cd_last_error().decode())

    def __call__(self) -> None:
        self.check(
            self.library.cd_model_set_image(self.model, ctypes.c_size_t(0), ctypes.byref(self.image), None)
        )

    def result(self) -> np.ndarray:
        values = np.empty((3, self.side, self.side), np.float32)
        buffer = (ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes))
        self.check(self.library.cd_model_run(self.model))
        self.check(self.library.cd_model_get_output(self.model, ctypes.c_size_t(0), *buffer))
        return values


def opencv(fit: str, frame: np.ndarray, rotation: int, interpolation: int) -> Callable[[], np.ndarray]:
    side = SIDES[fit]
    left = (WIDTH - HEIGHT) // 2 if fit == "crop" else 0
    kept = frame[:, left : WIDTH - left]
    size = (side, side * HEIGHT // kept.shape[1])
    rgb, small = np.empty((HEIGHT, kept.shape[1], 3), np.uint8), np.empty((*size[::-1], 3), np.uint8)
    upright = np.rot90(small).copy() if rotation else small
    planes = list(np.empty((3, *upright.shape[:2]), np.uint8))
    # The bars never change, so they are drawn once.
    values = np.empty((3, side, side), np.float32)
    values[:] = ((114 / 255 - np.array(MEAN)) / STD)[:, None, None]
    top, start = ((side - length) // 2 for length in upright.shape[:2])
    inside = values[:, top : side - top, start : side - start]

    def convert() -> np.ndarray:
        cv2.cvtColor(kept, cv2.COLOR_YUV2RGB_NV12, rgb)
        cv2.resize(rgb, size, small, interpolation=interpolation)
        if rotation:
            cv2.rotate(small, cv2.ROTATE_90_CLOCKWISE, upright)
        cv2.split(upright, planes)
        for plane, out, mean, std in zip(planes, inside, MEAN, STD, strict=True):
            cv2.addWeighted(plane, 1 / 255 / std, plane, 0, -mean / std, out, cv2.CV_32F)
        return values

    return convert


def milliseconds(jobs: list[Callable[[], object]]) -> list[float]:
    """The jobs take turns, so that other work on the machine affects all alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(ROUNDS):
        for job, taken in zip(jobs, times, strict=True):
            start = time.thread_time()
            job()
            taken.append(1000 * (time.thread_time() - start))
    return list(map(statistics.median, times))


def main() -> int:
    cv2.setNumThreads(1)
    frame, ratios = camera_frame(), []
    with tempfile.TemporaryDirectory() as folder:
        bundle = build_bundle(Path(folder))
        print(f"OpenCV {cv2.__version__}; times in ms, and the mean difference from INTER_AREA in levels")
        print(f"{'':28}{'ours':>6}{'AREA':>7}{'ratio':>7}{'LINEAR':>8}{'ratio':>7}{'levels':>8}")
        for fit, side in SIDES.items():
            for rotation in (0, 90):
                ours = Ours(bundle, fit, frame, rotation)
                peers = [opencv(fit, frame, rotation, kind) for kind in (cv2.INTER_AREA, cv2.INTER_LINEAR)]
                own, area, linear = milliseconds([ours, *peers])
                levels = (np.abs(ours.result() - peers[0]()).mean((1, 2)) * STD).mean() * 255
                if levels > 3:
                    sys.exit(f"the two results are {levels:.1f} levels apart, so they did different work")
                ratios.append(round(own / area, 2))
                name = f"{fit} {side}, turned by {rotation}"
                against = f"{area:7.2f}{ratios[-1]:7.2f}{linear:8.2f}{own / linear:7.2f}"
                print(f"{name:28}{own:6.2f}{against}{levels:8.2f}")
    return int(max(ratios) > 1)


if __name__ == "__main__":
    sys.exit(main())
