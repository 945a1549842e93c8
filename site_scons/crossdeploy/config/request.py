"""What the command line asks for, beyond the boards and models."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

BACKENDS = ("cpu", "opencl", "vulkan", "rknn", "tidl", "pulsar2", "qnn")
PRECISIONS = ("fp32", "fp16", "int8", "mixed", "int8-weights", "int4-weights")
VARIANTS = ("release", "debug", "asan")


@dataclass(frozen=True, kw_only=True)
class Request:
    build_dir: Path
    out_dir: Path
    backend: str = ""  # empty: the board's default
    precision: str = ""  # empty: the model's default
    calibration: Path | None = None
    variant: str = "release"
    device: str = ""  # empty: the board's default
    check: bool = True  # compare each compiled model with its reference before publishing
    strict: bool = False
    dump_ir: bool = False
    epoch: int = 0  # the time that files in archives carry
    launcher: str = ""  # a program that runs compilers, such as ccache
