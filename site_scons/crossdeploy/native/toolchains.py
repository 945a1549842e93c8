"""Finds a board's toolchain, and aims it at the board."""

from __future__ import annotations

import dataclasses
import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from crossdeploy.config.board import Board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.source import Source
from crossdeploy.config.toolchain import Toolchain, load_toolchain
from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import Unavailable
from crossdeploy.core.steps import Pinned
from crossdeploy.native.commands import Word, spell
from crossdeploy.native.compiler import Aim, Compiler
from crossdeploy.native.libstdcxx import with_sysroots_libstdcxx
from crossdeploy.native.sysroot import Sysroot, board_sysroot, with_sysroots_glibc
from crossdeploy.provision.store import Store


@dataclass(frozen=True, kw_only=True)
class BoardTools:
    runtime: Compiler  # for the runtime and models
    user: Compiler  # for users' code, which may use all that the board has
    static: Compiler | None  # for launchers, where glibc is bundled
    sysroot: Sysroot | None


def _kind(name: str) -> ModuleType:
    ours = name != "plugin" and Path(__file__).with_name("kinds").joinpath(f"{name}.py").is_file()
    return importlib.import_module(f"{__package__}.kinds.{name if ours else 'plugin'}")


def find_tools(catalog: Catalog, store: Store, board: Board) -> BoardTools:
    """Raises `Unavailable` when the toolchain or the sysroot cannot be had."""
    toolchain = load_toolchain(catalog, str(board.toolchain))
    root = _first_available(toolchain, store)
    sysroot = board_sysroot(store, board)
    board = with_sysroots_glibc(board, sysroot)
    aim = Aim(toolchain=toolchain, root=root, board=board, sysroot=sysroot, store=store, for_runtime=True)
    runtime = _aimed(aim)
    if isinstance(root, Path):
        pin = {"version": runtime.version, "sha256": file_digest(spell(runtime.cxx[0]))}
        store.lock.check(f"toolchain {toolchain.name} (local, {board.arch.name})", pin)
    static = None
    if board.libc.bundled:
        zig = toolchain if toolchain.kind == "zig" else load_toolchain(catalog, "zig")
        static = _kind("zig").describe_static(dataclasses.replace(aim, root=_first_available(zig, store)))
    user = _aimed(dataclasses.replace(aim, for_runtime=False))
    return BoardTools(runtime=runtime, user=user, static=static, sysroot=sysroot)


def _aimed(aim: Aim) -> Compiler:
    compiler: Compiler = _kind(aim.toolchain.kind).describe(aim)
    board, own = aim.board, aim.toolchain.flags
    page = board.page_size if board.libc.kind == "bionic" else max(board.page_size, board.arch.link_page_size)
    compile_flags: list[Word] = list(board.flags.compile)
    link_flags: list[Word] = list(board.flags.link)
    if aim.sysroot and not aim.for_runtime:
        # A header's assertions name its file.
        compile_flags = [("-ffile-prefix-map=", aim.sysroot.root, "=sysroot")]
        compile_flags += map(aim.sysroot.flag, board.flags.compile)
        link_flags = list(map(aim.sysroot.flag, board.flags.link))
        if compiler.kind == "zig" and board.sysroot and board.sysroot.apt:
            compiler = with_sysroots_libstdcxx(compiler, aim.sysroot, board.arch.gnu_triple)
    return dataclasses.replace(
        compiler,
        sysroot=aim.sysroot,
        compile_flags=(*compiler.compile_flags, *own.compile, *compile_flags),
        link_flags=(*compiler.link_flags, f"-Wl,-z,max-page-size={page}", *own.link, *link_flags),
    )


def _first_available(toolchain: Toolchain, store: Store) -> Pinned | Path:
    what = f"toolchain {toolchain.name}"
    usual = getattr(_kind(toolchain.kind), "usual_places", list)
    sources = list(toolchain.sources)
    local = [bool(source.path or source.unconfigured) for source in sources]
    first_download = local.index(False) if False in local else len(sources)
    sources[first_download:first_download] = [Source(path=path) for path in usual()]
    reasons: list[Unavailable] = []
    for source in sources:
        try:
            return store.folder(source, what)
        except Unavailable as reason:
            reasons.append(reason)
    # Several variables often name one thing, and the first of them is advice enough.
    fixes = [reason.fix for reason in dict.fromkeys([reasons[0], reasons[-1]])]
    cause = f"the {what} is not available: " + "; ".join(reason.cause for reason in reasons)
    raise Unavailable(cause, "\nor ".join(fixes), reasons[0].place)
