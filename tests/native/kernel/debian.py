"""Debian's current arm64 kernel, its headers, and a machine under QEMU that boots it."""

import re
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.core.files import files_under
from support.downloads import debian_arm64_root, debian_packages, unpacked

_INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /proc /dev /sbin /usr/bin /usr/sbin
/bin/busybox --install -s
mount -t proc proc /proc
mount -t devtmpfs dev /dev
{script}
poweroff -f
"""


@dataclass(frozen=True)
class DebianKernel:
    release: str
    headers: list[Path]  # the .deb files
    root: Path  # the kernel's own package, unpacked
    busybox: Path

    def boot(self, folder, script):
        """Run a script with this folder as the root, and return all that the console showed."""
        files = {name: folder / name for name in files_under(folder)} | {"bin/busybox": self.busybox}
        entries = {name: (file.stat().st_mode, file.read_bytes()) for name, file in files.items()}
        entries["init"] = (stat.S_IFREG | 0o755, _INIT.format(script=script).encode())
        folders = {str(parent) for name in entries for parent in Path(name).parents[:-1]}
        entries |= dict.fromkeys(folders, (stat.S_IFDIR | 0o755, b""))
        initrd = folder.with_suffix(".cpio")
        initrd.write_bytes(_cpio([*sorted(entries.items()), ("TRAILER!!!", (0, b""))]))
        machine = "qemu-system-aarch64 -M virt -cpu cortex-a53 -m 512 -nographic -nic none -no-reboot"
        kernel = ["-kernel", self.root / f"boot/vmlinuz-{self.release}", "-initrd", initrd]
        argv = [*machine.split(), *kernel, "-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests"]
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
        return result.stdout + result.stderr


def _cpio(entries):
    data = bytearray()
    for number, (name, (mode, content)) in enumerate(entries, 1):
        fields = (number, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        for part in (f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode(), content):
            data += part
            data += bytes(-len(data) % 4)
    return data


def debian_kernel():
    """The cloud flavour, which is the smallest. Its version is whatever apt's lists have."""
    wanted = re.compile(r"linux-(headers|kbuild|image)-\d")
    files = debian_packages("linux-headers-cloud-arm64", "linux-image-cloud-arm64", only=wanted.match)
    (package,) = (file for file in files if file.name.startswith("linux-image"))
    root = unpacked(package.name, lambda: [package])
    (image,) = root.glob("boot/vmlinuz-*")
    headers = [file for file in files if file != package]
    busybox = debian_arm64_root("busybox-static") / "bin/busybox"
    return DebianKernel(image.name.removeprefix("vmlinuz-"), headers, root, busybox)
