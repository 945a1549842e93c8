"""Plans a board's kernel modules: finds the headers, a compiler, and a way to run the headers' programs."""

from __future__ import annotations

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.architectures import ARCHITECTURES, Architecture, this_machine
from crossdeploy.config.board import Board, Libc
from crossdeploy.config.documents import Catalog
from crossdeploy.config.kernel import Kernel
from crossdeploy.config.request import Request
from crossdeploy.config.source import Source
from crossdeploy.core.digests import file_digest
from crossdeploy.core.elf import is_elf, read_elf
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import PACKAGE
from crossdeploy.core.steps import Built, Pinned, Step
from crossdeploy.device.qemu import Qemu
from crossdeploy.native.commands import Word
from crossdeploy.native.compiler import ask
from crossdeploy.native.kernel.finish import INSTALLER
from crossdeploy.native.kernel.headers import Headers, find_headers
from crossdeploy.native.toolchains import find_tools
from crossdeploy.provision.store import Store

# A kernel's flags suit its own GCC and later ones, and the nearest of those is the least likely to object.
_GCC_VERSIONS = {"aarch64": ("9.5.0", "14.3.0", "15.2.0")}
_GCC_SYSROOT = "2.28=h585391f_9"
_OWN_HEADERS = "set 'kernel.headers' to the headers of the kernel that the board runs"
_HELPERS = ("basic/fixdep", "mod/modpost")
_HELPERS_GLIBC = "2.39"


@dataclass(frozen=True)
class KernelPlan:
    finished: Built  # a folder: kernel/, and kernel.json for the manifest
    licenses: Built


def plan_kernel(kernel: Kernel, board: Board, project: Path, request: Request, store: Store) -> KernelPlan:
    what = f"kernel headers of {board.name}"
    roots = [store.folder(source, f"{what}, part {n}") for n, source in enumerate(kernel.headers, 1)]
    headers = find_headers(roots, kernel)
    symbols = file_digest(Path(headers.folders["build"], "Module.symvers"))
    store.lock.check(what, {"release": headers.release, "symbols": symbols})
    _check(kernel, headers, board, request)
    gcc = _compiler(kernel, headers, board, project, store)
    folder = request.build_dir / "kernel" / board.name
    built = Step(
        verb="kbuild",
        subject=f"{', '.join(module.name for module in kernel.modules)} ({headers.release})",
        folder=folder / "built",
        function="crossdeploy.native.kernel.make:build_modules",
        arguments={
            "folders": headers.folders,
            "release": headers.release,
            "kernel_arch": headers.kernel_arch,
            "versioned": "MODVERSIONS" in headers.config,
            "modules": kernel.modules,
            "options": kernel.options,
            "reference": kernel.file("reference"),
            "gcc": gcc,
            "make": Pinned(_make(store), "make"),
            "emulator": _emulator(kernel, headers, board, store),
            "epoch": request.epoch,
        },
    )
    key = kernel.file("sign", "key")
    finished = Step(
        verb="sign" if key else "finish",
        subject=f"the kernel modules of {board.name}",
        folder=folder / "finished",
        function="crossdeploy.native.kernel.finish:finish_modules",
        arguments={
            "built": built / "",
            "installer": PACKAGE / "native/kernel" / INSTALLER,
            "compiler": f"gcc {ask(gcc, '-dumpfullversion', '-dumpversion')}",
            "key": key,
            "certificate": kernel.file("sign", "certificate"),
            "digest": headers.config.get("MODULE_SIG_HASH", "sha256"),
        },
        cacheable=False,  # what a key has signed goes to no shared place
    )
    return KernelPlan(finished / "", built / "licenses")


def _check(kernel: Kernel, headers: Headers, board: Board, request: Request) -> None:
    # 32-bit programs often run on a 64-bit Arm kernel.
    if headers.arch != board.arch.name and (board.arch.name, headers.arch) != ("armv7", "aarch64"):
        cause = f"the headers are for {headers.arch}, and {board.name} is {board.arch.name}"
        raise kernel.node["headers"].error(cause, _OWN_HEADERS)
    if "MODULES" not in headers.config:
        raise kernel.node["headers"].error(
            "this kernel loads no modules", "build the kernel with CONFIG_MODULES=y"
        )
    if "MODULE_SIG_FORCE" in headers.config and "sign" not in kernel.node:
        fix = "set 'kernel.sign' to a key that the kernel trusts"
        raise kernel.node.error(f"{headers.release} loads only signed modules", fix)
    for module, node in zip(kernel.modules, kernel.node.each("modules"), strict=True):
        if any(own.is_relative_to(module) for own in (request.build_dir, request.out_dir)):
            raise node.error(
                "this folder holds the build's own output", "give the module a folder of its own"
            )


def _compiler(kernel: Kernel, headers: Headers, board: Board, project: Path, store: Store) -> Pinned:
    fix = "set 'kernel.toolchain' to a toolchain of kind gcc"
    if "CC_IS_CLANG" in headers.config:
        cause = f"{headers.release} was built with Clang, and modules are built with GCC only"
        raise kernel.node["headers"].error(cause, "build the modules yourself, with the kernel's own Clang")
    if kernel.toolchain:
        own = dataclasses.replace(
            _plain_board(board, ARCHITECTURES[headers.arch]), toolchain=kernel.toolchain
        )
        compiler = find_tools(Catalog(project), store, own).user
        if compiler.kind != "gcc" or not isinstance(driver := compiler.cc[0], Pinned):
            raise kernel.node["toolchain"].error(f"this toolchain is of kind {compiler.kind}", fix)
        return driver
    if not (versions := _GCC_VERSIONS.get(headers.arch)):
        raise UserError(f"no GCC for {headers.arch} kernels can be downloaded", fix, kernel.node.place)
    stated = headers.config.get("GCC_VERSION", "")
    major = int(stated) // 10000 if stated.isdecimal() else 0
    version = next((v for v in versions if int(v.partition(".")[0]) >= major), versions[-1])
    specs = (f"gxx_impl_linux-{headers.arch}={version}", f"sysroot_linux-{headers.arch}={_GCC_SYSROOT}")
    root = store.folder(Source(conda=specs, place=kernel.node.place), f"GCC {version} for kernel modules")
    assert isinstance(root, Pinned)
    return root / f"bin/{headers.arch}-conda-linux-gnu-gcc"


def _make(store: Store) -> Path:
    return Path(shutil.which("make") or store.folder(Source(conda=("make=4.4.1",)), "make") / "bin/make")


def _emulator(kernel: Kernel, headers: Headers, board: Board, store: Store) -> list[Word]:
    """A package's programs may be for the board, or for whichever machine built it."""
    if missing := [name for name in _HELPERS if not is_elf(headers.helper(name))]:
        fix = "install the package on the board, which builds them, and copy the folder from there"
        raise kernel.node["headers"].error(f"the headers lack the program scripts/{missing[0]}", fix)
    arch = read_elf(headers.helper(_HELPERS[0])).arch
    if arch == this_machine():
        return []
    if arch not in ARCHITECTURES:
        raise kernel.node["headers"].error(f"the headers' programs are for {arch}", _OWN_HEADERS)
    qemu = Qemu(_plain_board(board, ARCHITECTURES[arch]), store)
    return [Pinned(qemu.emulator, "qemu"), "-L", Pinned(qemu.root, f"glibc for {arch}")]


def _plain_board(board: Board, arch: Architecture) -> Board:
    cpu = dataclasses.replace(
        board.cpu, arch=arch.name, name=arch.baseline_cpu, features=arch.baseline_features
    )
    libc = Libc(kind="glibc", version=_HELPERS_GLIBC)
    return dataclasses.replace(board, arch=arch, cpu=cpu, libc=libc, sysroot=None)
