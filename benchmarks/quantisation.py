"""resnet18 at fp32, fp16 and int8 on this machine, beside ONNX Runtime's own int8.

    python benchmarks/quantisation.py [--samples N]

Samples are seeded crops of the photos in the scikit-image wheel. Calibration and the held-out set come from
different photos. They have no labels, so the figures are agreement with the float model, not accuracy.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "site_scons"))

import numpy as np  # noqa: E402
import onnx  # noqa: E402
from onnxruntime import quantization  # noqa: E402
from PIL import Image, ImageOps  # noqa: E402

from crossdeploy.config.source import Source  # noqa: E402
from crossdeploy.core.files import read_json  # noqa: E402
from crossdeploy.core.locations import home  # noqa: E402
from crossdeploy.model.accuracy.preprocess import load_input  # noqa: E402
from crossdeploy.model.accuracy.scores import Scores  # noqa: E402
from crossdeploy.model.onnx.runtime import open_session  # noqa: E402
from crossdeploy.provision.lock import Lock  # noqa: E402
from crossdeploy.provision.store import Store  # noqa: E402

WORK = ROOT / "build/quantisation"
PHOTOS = {
    "calibration": ("astronaut.png", "coffee.png", "camera.png", "grass.png", "ihc.png", "clock_motion.png"),
    "held-out": ("chelsea.png", "rocket.jpg", "motorcycle_left.png", "coins.png", "brick.png"),
}
MODEL = "extends: resnet18\ncalibration: {data: calibration}\naccuracy: {data: held-out, samples: 10000}\n"


def write_crops(count):
    store = Store(home=home(), lock=Lock(WORK / "lock"))
    data = store.folder(Source(pip="scikit-image==0.26.0"), "test photos").path / "skimage/data"
    random = np.random.default_rng(0)
    for part, names in PHOTOS.items():
        (WORK / part).mkdir(parents=True, exist_ok=True)
        photos = [Image.open(data / name).convert("RGB") for name in names]
        for index in range(count):
            photo = photos[index % len(photos)]
            side = int(min(photo.size) * random.uniform(0.5, 1))
            left, top = (random.integers(size - side + 1) for size in photo.size)
            crop = photo.crop((left, top, left + side, top + side))
            (ImageOps.mirror(crop) if random.integers(2) else crop).save(
                WORK / part / f"{index:04}.jpg", quality=95
            )


def build(precision):
    """Return the size of the model's file. The build prints the gate's figures."""
    settings = [
        f"model={WORK}/resnet.yaml",
        f"precision={precision}",
        f"out={WORK}/dist",
        f"build_dir={WORK}/build",
    ]
    subprocess.run(
        [sys.executable, "-m", "SCons", "-Q", "verify", "target=host", *settings], cwd=ROOT, check=True
    )
    return (WORK / f"dist/host-resnet-{precision}".removesuffix("-fp32") / "models/resnet.so").stat().st_size


def onnx_runtime_int8():
    (prepared,) = WORK.glob("build/models/*/prepared")
    (description,) = read_json(prepared / "inputs.json")

    def feeds(part):
        return ({"input": load_input(file, description)} for file in sorted((WORK / part).iterdir()))

    class Reader(quantization.CalibrationDataReader):
        samples = feeds("calibration")

        def get_next(self):
            return next(self.samples, None)

    # It starts from our prepared graph, so it too has batch normalisation folded in.
    files = [prepared / "model.onnx", WORK / "onnxruntime-int8.onnx"]
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        onnx.load(files[0]), files[1], Reader(), per_channel=True, activation_type=unsigned
    )
    original, quantized = (open_session(onnx.load(file)) for file in files)
    scores = Scores(outputs=read_json(prepared / "facts.json")["outputs"], takes_photos=True)
    for feed in feeds("held-out"):
        scores.add(original.run(None, feed), quantized.run(None, feed))
    return scores


def report(precision, share):
    measured = read_json(WORK / f"build/bundles/host-resnet-{precision}/measure-resnet/measured.json")
    print(
        f"result: {precision}: {share:.3f} of fp32's size, {measured['summary']}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--samples", type=int, default=200, help="in each of the two sets")
    write_crops(parser.parse_args().samples)
    (WORK / "resnet.yaml").write_text(MODEL)
    full = build("fp32")
    with ThreadPoolExecutor(1) as beside:
        peer = beside.submit(onnx_runtime_int8)
        report("int8", build("int8") / full)
        print(f"result: ONNX Runtime's int8 (per channel, min-max): {peer.result().summary()}", flush=True)
    report("fp16", build("fp16") / full)


if __name__ == "__main__":
    main()
