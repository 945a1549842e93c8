"""Compares a device with the board that a bundle was built for."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator

from crossdeploy.config.board import Board, version_tuple
from crossdeploy.config.cpu_features import needed_features, reported_features
from crossdeploy.core.errors import UserError
from crossdeploy.device.facts import DeviceFacts

_DESCRIBE = "'scons new-board name=NAME device=...' writes a board file that fits it"


def misfits(board: Board, libraries: Iterable[str], facts: DeviceFacts, device: str) -> Iterator[UserError]:
    """Yield each reason why the board's bundles, which need these libraries, would not run on the device."""

    def misfit(key: str, cause: str, fix: str) -> UserError:
        place = board.document[key].place if key in board.document else None
        return UserError(f"{device} {cause}", fix, place)

    arch = board.arch.name
    present = facts.libraries(arch)
    runs_arch = arch in facts.architectures or board.arch.loader in present
    if not (runs_arch or (board.libc.bundled and arch == facts.kernel_arch)):
        found = facts.architectures[0]
        kernel = "" if facts.kernel_arch == found else f" (on a kernel for {facts.kernel_arch})"
        cause = f"runs {found} programs{kernel}, and {board.name} is {arch}"
        yield misfit("arch", cause, f"choose another target; {_DESCRIBE}")
        return

    libc = _libc_misfit(board, facts)
    if libc:
        yield misfit("libc", *libc)
    if facts.page_size > max(board.page_size, board.arch.link_page_size):
        cause = f"has pages of {facts.page_size} bytes, and {board.name} is built for {board.page_size}"
        yield misfit("page_size", cause, f"write 'page_size: {facts.page_size}'")
    lacking = sorted(needed_features(board.cpu) - reported_features(arch, facts.cpu_flags))
    if lacking and facts.cpu_flags:
        cause = f"lacks instructions that 'cpu: {board.cpu.name}' uses: {', '.join(lacking)}"
        without = ", ".join(f"-{name}" for name in lacking)
        yield misfit("cpu", cause, f"name its CPU, or write 'cpu_features: [{without}]'; {_DESCRIBE}")
    # With the wrong C library, each of its parts would be reported again here.
    for library in () if libc else libraries:
        if not fnmatch.filter(present, library):
            fix = "install it there, or have it shipped: list its file under 'libraries'"
            yield misfit("system_libraries", f"has no {library}, which {board.name} needs", fix)


def _libc_misfit(board: Board, facts: DeviceFacts) -> tuple[str, str] | None:
    libc = board.libc
    bundle_it = "add 'bundled: true' under 'libc'"
    if libc.bundled:
        return None
    if libc.kind == "bionic":
        if not facts.android_api:
            return (
                f"is not Android, and {board.name} is an Android board",
                f"choose a Linux target; {_DESCRIBE}",
            )
        if facts.android_api < libc.api:
            cause = f"has Android API {facts.android_api}, and {board.name} needs {libc.api}"
            return cause, f"write 'api: {facts.android_api}' under 'libc', or use a board with bundled glibc"
    elif facts.android_api:
        return f"is Android, and {board.name} needs glibc", f"choose an Android target, or {bundle_it}"
    elif not facts.glibc:
        return f"has no glibc (musl, perhaps), and {board.name} needs it", bundle_it
    elif version_tuple(facts.glibc) < version_tuple(libc.version)[:2]:
        too_old = version_tuple(facts.glibc) < version_tuple(board.arch.oldest_glibc)
        fix = bundle_it if too_old else f"write 'version: \"{facts.glibc}\"' under 'libc'"
        return f"has glibc {facts.glibc}, and {board.name} needs {libc.version}", fix
    return None
