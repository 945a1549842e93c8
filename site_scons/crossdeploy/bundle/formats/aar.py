"""One Android library for all of the boards: the runtime, the models, the Java API and Prefab's headers."""

from __future__ import annotations

import io
import re
import shutil
import stat
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO

from crossdeploy.bundle import aar_metadata
from crossdeploy.bundle.formats import Release, Unsuitable
from crossdeploy.config.board import version_tuple
from crossdeploy.core.descriptions import engine_files
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under, read_json
from crossdeploy.core.steps import Built, Step
from crossdeploy.core.version import VERSION
from crossdeploy.native.java import JAVA, plan_classes
from crossdeploy.native.runtime import LIBRARY, SOURCES

JOINS_BOARDS = True

_ABI_NAMES = {"aarch64": "arm64-v8a", "armv7": "armeabi-v7a", "riscv64": "riscv64", "x86_64": "x86_64"}
_AAR, _POM = "archive.aar", "archive.pom"
_NO_VERSION = "0"
# Android's installer passes over every other name.
_INSTALLED_NAME = re.compile(r"lib[A-Za-z0-9+,.=_-]+\.so")
_ZIP_TIMES = (315532800, 4354819198)  # the years 1980 to 2107


@dataclass(frozen=True, kw_only=True)
class Abi:
    name: str
    api: int
    ndk: int
    system_libraries: tuple[str, ...]  # patterns, from the board file
    opencl_libraries: tuple[str, ...]


def check(release: Release) -> None:
    board = release.board
    if board.os != "android":
        cause = f"an AAR is for Android, and {board.name} is not an Android board"
        raise Unsuitable(cause, "use target=android-arm64, or leave aar out of the formats")
    if board.libc.kind != "bionic":
        cause = f"an AAR needs the NDK: an app cannot load {board.name}, which brings its own glibc"
        fix = "use target=android-arm64, with ANDROID_NDK_HOME set or with accept_licenses=android-sdk"
        # Not just unsuitable: after a fallback, the AAR that was asked for would be left out.
        raise UserError(cause, fix)


def plan(releases: Sequence[Release]) -> dict[str, Built]:
    by_abi = _by_abi(releases)
    first = by_abi[min(by_abi)]
    # A nightly build packs each board alone, so one board's AAR keeps that board in its name.
    name = first.name if len(releases) == 1 else _without_board(first)
    artifact, version = name.replace("+", "-"), first.spec.version
    stem = f"{artifact}-{version}" if version else artifact
    step = Step(
        verb="pack",
        subject=f"{stem}.aar",
        folder=first.work / "aar",
        function="crossdeploy.bundle.formats.aar:pack",
        arguments={
            "bundles": [(_abi(name, by_abi[name]), by_abi[name].staged) for name in sorted(by_abi)],
            "classes": plan_classes(first.store, first.work / "classes"),
            "keep_rules": JAVA / "proguard.txt",
            "headers": SOURCES / "include",
            "pom": aar_metadata.pom(artifact, version or _NO_VERSION),
            "epoch": first.epoch,
            "zlib_version": zlib.ZLIB_RUNTIME_VERSION,
        },
    )
    return {f"{stem}.aar": step / _AAR, f"{stem}.pom": step / _POM}


def _by_abi(releases: Sequence[Release]) -> dict[str, Release]:
    found: dict[str, Release] = {}
    for release in releases:
        board = release.board
        abi = _ABI_NAMES[board.arch.name]
        if abi in found:
            cause = f"{found[abi].board.name} and {board.name} are both {abi}, and an AAR holds each ABI once"
            raise UserError(cause, "build them separately")
        found[abi] = release
    return found


def _without_board(release: Release) -> str:
    """camera-android-arm64-int8 becomes camera-int8, and android-arm64-resnet18 becomes resnet18."""
    given = release.spec.name
    rest = release.name.removeprefix(f"{given}-" if given else "")
    return (given + rest.removeprefix(release.board.name)).lstrip("-")


def _abi(name: str, release: Release) -> Abi:
    board = release.board
    opencl = board.backends.get("opencl", {}).get("libraries", ["libOpenCL.so"])
    return Abi(
        name=name,
        api=board.libc.api,
        ndk=version_tuple(release.tools.runtime.version)[0],
        system_libraries=board.system_libraries,
        opencl_libraries=tuple(library for library in opencl if "/" not in library),
    )


def pack(
    out: Path,
    bundles: Sequence[tuple[Abi, Path]],
    classes: Path,
    keep_rules: Path,
    headers: Path,
    pom: str,
    epoch: int,
    zlib_version: str,
) -> None:
    """`zlib_version` only goes into the step's signature."""
    jar = io.BytesIO()
    _write_zip(jar, _under(classes, ""), epoch)
    module = aar_metadata.PREFAB_MODULE
    entries: dict[str, Path | str | bytes] = {
        "classes.jar": jar.getvalue(),
        "R.txt": "",
        "res/": "",
        "proguard.txt": keep_rules,
        "prefab/prefab.json": aar_metadata.prefab_package(VERSION),
        f"{module}/module.json": aar_metadata.prefab_module(LIBRARY),
        **_under(headers, f"{module}/include/"),
    }
    vendor_libraries: set[str] = set()
    for abi, bundle in bundles:
        manifest = read_json(bundle / "manifest.json")
        _refuse_separate_files(manifest)
        for library in _app_libraries(manifest):
            name = Path(library["file"]).name
            if library["state"] == "shipped":
                entries[f"jni/{abi.name}/{_installed_name(library['file'])}"] = bundle / library["file"]
            elif any(fnmatchcase(name, pattern) for pattern in abi.system_libraries):
                vendor_libraries.add(name)
        if manifest["backend"] == "opencl":
            vendor_libraries.update(abi.opencl_libraries)
        for_linking = f"{module}/libs/android.{abi.name}"
        entries[f"{for_linking}/abi.json"] = aar_metadata.prefab_abi(abi.name, abi.api, abi.ndk)
        entries[f"{for_linking}/{LIBRARY}"] = bundle / "lib" / LIBRARY
        entries |= _under(bundle / "licenses", "licenses/")
    oldest_android = max(abi.api for abi, _ in bundles)
    entries["AndroidManifest.xml"] = aar_metadata.android_manifest(oldest_android, vendor_libraries)
    with (out / _AAR).open("wb") as file:
        _write_zip(file, entries, epoch)
    (out / _POM).write_text(pom, encoding="utf-8")


def _refuse_separate_files(manifest: Mapping[str, Any]) -> None:
    for model in manifest["models"]:
        if (weights := f"models/{model['name']}.weights") in manifest["files"]:
            cause = f"{model['name']} needs {weights}, and Android installs only an AAR's libraries"
            fix = "get under 2 GB with a lower precision; or leave the model out, and let the app download it"
            raise UserError(cause, fix)
        if files := engine_files(model):
            cause = (
                f"{model['name']} reads {files[0]} from its own folder with "
                f"backend={manifest['backend']}, and Android installs only an AAR's libraries"
            )
            raise UserError(cause, "use backend=cpu, opencl or vulkan, or leave aar out of the formats")


def _app_libraries(manifest: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the models and libraries, and all that they need; but not what only programs need."""
    by_file = {entry["file"]: entry for entry in manifest["libraries"]}
    files = [
        file
        for file, entry in by_file.items()
        if file.startswith(("lib/", "models/")) and entry["state"] == "shipped"
        if entry["origin"] != "toolchain"
    ]
    for file in files:
        files += [needed for needed in by_file[file]["needs"] if needed not in files]
        yield by_file[file]


def _installed_name(file: str) -> str:
    """Model.java finds a model by this name. The prefix keeps one called `m` from being libm.so."""
    folder, _, name = file.partition("/")
    installed = f"libcrossdeploy_model_{name}" if folder == "models" else name
    if not _INSTALLED_NAME.fullmatch(installed):
        cause = f"Android would not install {file} from an AAR, because of its name"
        model_fix = "rename the model, using only ASCII letters, digits and . _ -"
        raise UserError(cause, model_fix if folder == "models" else "give it a SONAME of the form libNAME.so")
    return installed


def _under(folder: Path, prefix: str) -> dict[str, Path]:
    return {prefix + name: folder / name for name in files_under(folder)}


def _write_zip(file: BinaryIO, entries: Mapping[str, Path | str | bytes], epoch: int) -> None:
    """The bytes depend on nothing but the entries' names and contents, and `epoch`."""
    when = time.gmtime(min(max(epoch, _ZIP_TIMES[0]), _ZIP_TIMES[1]))[:6]
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in sorted(entries.items()):
            entry = zipfile.ZipInfo(name, when)
            entry.compress_type = zipfile.ZIP_STORED if entry.is_dir() else zipfile.ZIP_DEFLATED
            entry.external_attr = (stat.S_IFDIR | 0o755 if entry.is_dir() else stat.S_IFREG | 0o644) << 16
            if not isinstance(content, Path):
                archive.writestr(entry, content)
                continue
            entry.file_size = content.stat().st_size  # tells zipfile whether it needs ZIP64
            with content.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)
