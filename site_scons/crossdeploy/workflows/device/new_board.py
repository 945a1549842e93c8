"""Writes a board file from a live board, and can copy the board's libraries into a sysroot."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.config.architectures import ARCHITECTURES
from crossdeploy.config.documents import FOLDERS, SUFFIXES, Catalog
from crossdeploy.core import terminal
from crossdeploy.core.elf import read_elf
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import replacing, write_text
from crossdeploy.core.locations import shown
from crossdeploy.device.connect import open_hardware
from crossdeploy.device.describe import board_keys
from crossdeploy.device.facts import read_facts
from crossdeploy.device.spec import parse_device
from crossdeploy.device.transport import Transport
from crossdeploy.provision.store import Store

_BASE_LIBRARIES = (
    *("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"),
    *("libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1", "libgomp.so.1"),
)
_ANDROID_FAMILY = "android-arm64"  # for its toolchain


def new_board(
    catalog: Catalog,
    store: Store,
    name: str,
    device: str,
    *,
    sysroot: bool = False,
    libraries: Sequence[str] = (),
) -> Path:
    """Write targets/<name>.yaml. With `sysroot` or `libraries`, also fill sysroots/<name>/."""
    import yaml

    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or name.lower().endswith(SUFFIXES):
        raise UserError(f"'{name}' cannot name a board", "write name=NAME, in letters, digits and . _ -")
    if name in catalog.names("board"):
        taken = shown(catalog.find("board", name))
        raise UserError(f"there is a board called '{name}' already", "choose another name", taken)
    transport = open_hardware(parse_device(device), store)
    facts = read_facts(transport)
    keys: dict[str, Any] = {**board_keys(facts, transport.name), "device": device}
    file = catalog.project / FOLDERS["board"] / f"{name}.yaml"
    if keys["libc"]["kind"] == "bionic":
        keys = {"extends": _ANDROID_FAMILY, **keys}
    if sysroot or libraries:
        if keys["libc"].get("bundled"):
            cause = f"bundles bring their own glibc to {transport.name}, so they cannot use its libraries"
            raise UserError(cause, "drop sysroot= and pull=")
        present = facts.libraries(keys["arch"])
        for library in libraries:
            if library not in present:
                raise UserError(f"{transport.name} has no {library}", suggest(library, present))
        usual = [*_BASE_LIBRARIES, ARCHITECTURES[keys["arch"]].loader, *keys.get("system_libraries", ())]
        folder = catalog.project / "sysroots" / name
        _pull_sysroot(transport, present, [*usual, *libraries], folder)
        keys["sysroot"] = {"path": os.path.relpath(folder, file.parent)}
    write_text(
        file, yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True, width=200)
    )
    return file


def _pull_sysroot(transport: Transport, present: Mapping[str, str], wanted: list[str], folder: Path) -> None:
    """Copy these libraries and all that they need, as plain files in usr/lib."""
    if folder.exists():
        raise UserError(f"{shown(folder)} exists already", "remove it, or choose another name")
    with replacing(folder) as fresh:
        (fresh / "usr/lib").mkdir(parents=True)
        for name in wanted:
            copy = fresh / "usr/lib" / name
            if name in present and not copy.exists():
                terminal.announce("pull", present[name])
                transport.pull(present[name], copy)
                copy.chmod(0o755)
                wanted += read_elf(copy).needed
