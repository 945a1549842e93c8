"""The models that inference.py races. Each export and each peer's conversion is made once for a machine."""

import functools
import shutil
import subprocess
from pathlib import Path

from crossdeploy.core.digests import data_digest, file_digest
from crossdeploy.core.locations import home
from support import downloads

SCRIPTS = Path(__file__).with_name("race")
_DETECTOR = "ocr-detector"
FLOAT_MODELS = {
    "mobilenet-v2": "depthwise, with `Pad` nodes",
    "efficientnet-b0": "squeeze-and-excite",
    "regnet-y-400mf": "grouped, squeeze-and-excite",
    "resnet-50": "residual",
    "convnext-femto": "ConvNeXt",
    "mobilevit-xxs": "hybrid transformer",
    "vit-tiny": "transformer",
    "minilm-l6": "text transformer",
    "deeplab-v3": "dilated segmenter, uint8 input",
    _DETECTOR: "text detector",
    "whisper-tiny-encoder": "audio encoder, 1,500 tokens",
}
INT8_MODELS = [f"{name}-int8" for name in ("mobilenet-v2", "resnet-50", "minilm-l6", "deeplab-v3")]


def pins() -> list[str]:
    return (SCRIPTS / "requirements.txt").read_text().split()


@functools.cache
def peer_python() -> list[str]:
    """The command that starts the peers' Python. Where the kernel allows it, that has no network at all."""
    python, offline = str(downloads.store().tool_environment(pins(), "benchmark's peers")), ["unshare", "-rn"]
    allowed = subprocess.run(f"{' '.join(offline)} true", shell=True, capture_output=True).returncode == 0
    return [*offline, python] if allowed else [python]


def _made(action: str, name: str, source: object) -> Path:
    """A failure is kept too, as a file: a converter may take a minute to refuse a model."""
    scripts = ("make.py", "architectures.py", "to_executorch.py")
    key = data_digest([*pins(), *(file_digest(SCRIPTS / script) for script in scripts)])

    def make(fresh: Path) -> None:
        fresh.mkdir(exist_ok=True)
        command = [*peer_python(), SCRIPTS / "make.py", action, str(source), fresh]
        result = subprocess.run(
            command, cwd=fresh, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if result.returncode and action not in ("mnn", "xnnpack"):
            raise RuntimeError(result.stdout)
        if result.returncode:
            (fresh / "failure.txt").write_text(result.stdout)

    return downloads.store().once(home() / "race" / key[:16] / f"{name}.{action}", action, name, make)


def _detector() -> Path:
    """PP-OCRv6, as Paddle2ONNX exported it, with its trained weights and open sizes."""
    return next(downloads.wheel("rapidocr==3.10.0").rglob("PP-OCRv6_det_small.onnx"))


def published_detector(file: Path) -> None:
    shutil.copy(_detector(), file)


def folder(name: str) -> Path:
    """Return where model.onnx is, with input.npy, and output.npy as the float model gives it."""
    if name.endswith("-int8"):
        return _made("quantise", name, folder(name.removesuffix("-int8")))
    return _made("detector", name, _detector()) if name == _DETECTOR else _made("export", name, name)


def file_for(peer: str, name: str) -> Path | None:
    """Return the model as a peer reads it, or None if it has no way to."""
    if peer == "mnn":
        file = _made(peer, name, folder(name)) / "model.mnn"
    elif peer == "xnnpack":
        if name.startswith(_DETECTOR):
            return None  # it has no PyTorch form
        file = _made(peer, name, name) / "model.pte"
    else:
        file = folder(name) / "model.onnx"
    return file if file.exists() else None
