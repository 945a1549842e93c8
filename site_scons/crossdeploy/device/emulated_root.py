"""The root folder that QEMU shows to a bundle: the board's libraries, and none of this machine's."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from pathlib import Path

from crossdeploy.config.architectures import Architecture, this_machine
from crossdeploy.core.digests import data_digest
from crossdeploy.core.files import locked, replacing


def emulated_root(home: Path, arch: Architecture, libraries: Mapping[str, Path]) -> Path:
    """Return a folder for QEMU's -L, in which every usual library folder holds these libraries.

    QEMU turns to this machine's own file when a path is missing under -L. So each library that it could
    find that way is masked by a file for no machine, which the loader passes over as if it were absent.
    """
    links = dict.fromkeys(_libraries_here(arch), "../../absent")
    links |= {name: str(path) for name, path in libraries.items()}
    root = home / "emulated" / data_digest([arch.name, sorted(links.items())])[:16]
    if root.exists():
        return root
    with locked(root.with_suffix(".lock"), "another run to prepare the emulator"):
        if not root.exists():
            with replacing(root) as fresh:
                _fill(fresh, arch, links)
    return root


def _fill(root: Path, arch: Architecture, links: Mapping[str, str]) -> None:
    flat = root / "usr/lib"
    flat.mkdir(parents=True)
    for name, target in links.items():
        (flat / name).symlink_to(target)
    for alias, target in {"lib": "usr/lib", "lib64": "usr/lib", "usr/lib64": "lib"}.items():
        (root / alias).symlink_to(target)
    for alias in (arch.gnu_triple, "lp64d"):
        (flat / alias).unlink(missing_ok=True)
        (flat / alias).symlink_to(".")
    (root / "etc").mkdir()
    (root / "etc/ld.so.cache").touch()
    (root / "etc/ld.so.preload").touch()
    header = struct.pack("<4sBBB9xHHI", b"\x7fELF", arch.bits // 32, 1, 1, 3, 0, 1)
    (root / "absent").write_bytes(header.ljust(1024, b"\0"))


def _libraries_here(arch: Architecture) -> set[str]:
    folders = [f"/lib/{arch.gnu_triple}", f"/usr/lib/{arch.gnu_triple}"]
    if arch.name == this_machine():
        folders += ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
    return {name for folder in filter(os.path.isdir, folders) for name in os.listdir(folder) if ".so" in name}
