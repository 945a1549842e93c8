"""Qualcomm's libraries and ONNX Runtime, for this machine and for the board."""

from __future__ import annotations

import os
import platform
import shutil
import tempfile
from pathlib import Path

from crossdeploy.backends.protocol import Parts
from crossdeploy.config.board import Board, version_tuple
from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.source import this_host
from crossdeploy.core.errors import Unavailable
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Pinned, Step
from crossdeploy.provision import licenses
from crossdeploy.provision.store import Store

WHEEL, VERSION, QNN_VERSION = "onnxruntime-qnn", "2.7.0", "2.51"
GLIBC = "2.35"
COMPILER_SHA256 = "c56c01562b8534fe8980cfea4601408d950c065f8251fb862ce82101c52c9849"
DRIVER = "libcdsprpc.so"
ON_THE_BOARD = (DRIVER, "libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1")

_RUNTIME_VERSION = "1.32.0"
# For each architecture, a wheel's platform tag and its hash.
_QUALCOMM = {
    "x86_64": ("manylinux_2_35_x86_64", COMPILER_SHA256),
    "aarch64": ("manylinux_2_34_aarch64", "ad08bbfebd7c07ffe83995418303215f46cb25a89e12676f47ee20c32002eaad"),
}
_RUNTIME = {
    "x86_64": ("manylinux_2_28_x86_64", "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d"),
    "aarch64": ("manylinux_2_28_aarch64", "2303372a85299b6757b0e11e1cbf13e410ddf7e10c37f4b37e99d1c90e7daf7c"),
}
# The wheels hold no headers. This package's serve on any build machine, and for any later release.
_HEADERS = "linux-64/onnxruntime-cpp-1.24.2-hc421db2_0_cpu.conda"
_HEADERS_SHA256 = "b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c"
_NOTICES = ("LICENSE", "ThirdPartyNotices.txt")


def compiler(store: Store, place: object) -> Pinned:
    """Return the folder of the libraries that compile and emulate."""
    if this_host() != "linux-x86_64" or version_tuple(platform.libc_ver()[1]) < version_tuple(GLIBC):
        cause = f"Qualcomm's compiler needs x86-64 Linux with glibc {GLIBC} or later"
        raise Unavailable(cause, "build on such a machine, or in a container of Debian 12", place)
    return _qualcomm("x86_64", store, place) / "onnxruntime_qnn"


def _qualcomm(arch: str, store: Store, place: object) -> Pinned:
    what = "Qualcomm AI Runtime"
    licenses.require(store.home, "qnn", what, place, not (store.dry or store.offline))
    return store.wheel_for(f"{WHEEL}=={VERSION}", *_QUALCOMM[arch], f"{what} for {arch}", place)


def _names(board: Board, settings: YamlNode) -> tuple[list[str], list[str]]:
    """Return the libraries that the CPU loads, and those that the Hexagon does."""
    names = ["libonnxruntime_providers_qnn.so", "libQnnHtp.so", "libQnnSystem.so"]
    if board.arch.name == "x86_64":
        return names, []
    stem = f"libQnnHtpV{settings.get('htp_arch')}"
    return [*names, f"{stem}Stub.so"], [f"{stem}Skel.so"]


def missing(board: Board, settings: YamlNode) -> str:
    """Return what a model-only bundle lacks and how to supply it, or nothing."""
    in_wheels = board.libc.kind == "glibc" and not board.libc.bundled and board.arch.name in _QUALCOMM
    if in_wheels or "library_dir" in settings:
        return ""
    names = ", ".join(["libonnxruntime.so", *(name for group in _names(board, settings) for name in group)])
    return (
        f"in the board file, set 'backends.qnn.library_dir' to a folder that holds the board's {names} "
        f"(the libQnn files are in Qualcomm's AI Runtime SDK {QNN_VERSION})"
    )


def for_board(board: Board, settings: YamlNode, store: Store) -> tuple[Path, Parts]:
    """Return ONNX Runtime's library, and all that the bundle gets of it and of Qualcomm's."""
    for_cpu, for_hexagon = _names(board, settings)
    arch, place = board.arch.name, settings.place
    texts: dict[str, tuple[Path, tuple[str, ...]]] = {
        "qnn": (compiler(store, place).path, (*_NOTICES, "Qualcomm_LICENSE.pdf"))
    }
    if "library_dir" in settings:
        folder = settings["library_dir"].path()
        runtime, needed = folder / "libonnxruntime.so", []
        for name in (runtime.name, *for_cpu, *for_hexagon):
            if not (folder / name).is_file():
                fix = "copy it there; docs/npu.md says where each comes from"
                raise settings["library_dir"].error(f"there is no {name} in {shown(folder)}", fix)
    else:
        wheel = _qualcomm(arch, store, place).path
        folder, needed = wheel / "onnxruntime_qnn", sorted(wheel.glob("onnxruntime_qnn.libs/*"))
        spec = f"onnxruntime=={_RUNTIME_VERSION}"
        own = store.wheel_for(spec, *_RUNTIME[arch], f"ONNX Runtime for {arch}", place).path / "onnxruntime"
        runtime, texts["onnxruntime"] = own / f"capi/libonnxruntime.so.{_RUNTIME_VERSION}", (own, _NOTICES)
    copies = [(folder / name, f"lib/{name}") for name in for_hexagon]
    copies += [
        (root / name, f"licenses/{who}/{name}") for who, (root, names) in texts.items() for name in names
    ]
    return runtime, Parts(
        verbatim=(runtime, *(folder / name for name in for_cpu), *needed), copies=tuple(copies)
    )


def plan_headers(store: Store, build_dir: Path) -> Built:
    step = Step(
        verb="unpack",
        subject="ONNX Runtime's headers",
        folder=build_dir / "runtime" / "onnxruntime-headers",
        function="crossdeploy.backends.npu.qnn.libraries:unpack_headers",
        arguments={"package": store.conda_archive(_HEADERS, _HEADERS_SHA256, "ONNX Runtime headers")},
    )
    return step / ""


def unpack_headers(out: Path, package: Path) -> None:
    from rattler.package_streaming import extract

    with tempfile.TemporaryDirectory(dir=out) as unpacked:
        extract(package, Path(unpacked))
        for header in Path(unpacked).rglob("onnxruntime_*c_api.h"):
            shutil.copyfile(header, out / os.path.basename(header))
