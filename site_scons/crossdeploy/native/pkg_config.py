"""pkg-config, aimed at the sysroot and the packages that were built, and never at this machine."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import remove
from crossdeploy.native.commands import spell
from crossdeploy.native.sysroot import Sysroot

COMPILE_FLAGS = "cflags"
LINK_FLAGS = "libs"
# An absolute path that starts a variable's value or a word, or follows one of these options.
_ABSOLUTE = re.compile(r"""(^\w+\s*=\s*"?|\s"?(?:-I|-L|-isystem)?)(?=/)""")
_WITH_PATHS = re.compile(r"\w+\s*=|(cflags|libs)[.\w]*\s*:", re.IGNORECASE)


def descriptions(sysroot: Sysroot) -> dict[str, Path]:
    """Return the sysroot's .pc files by their names."""
    folders = [Path(folder, "pkgconfig") for folder in sysroot.library_folders]
    folders.append(Path(sysroot.root, "usr/share/pkgconfig"))
    files = (file for folder in reversed(folders) for file in sorted(folder.glob("*.pc")))
    return {file.name: file for file in files if file.is_file()}


def environment(scratch: Path, packages: Sequence[Path], sysroot: Sysroot | None) -> dict[str, str]:
    """Return pkg-config's variables. The empty name `scratch` becomes a folder that they refer to.

    PKG_CONFIG_SYSROOT_DIR would move the packages' paths too, so the sysroot's files are rewritten instead.
    """
    scratch.mkdir()
    searched = [package / part / "pkgconfig" for package in packages for part in ("lib", "share")]
    variables = {"PKG_CONFIG_LIBDIR": os.pathsep.join(map(str, [*searched, scratch]))}
    if not sysroot:
        return variables
    root = re.sub(r"""([\s"'#\\])""", r"\\\1", str(sysroot.root.path))
    for name, file in descriptions(sysroot).items():
        text = os.fsdecode(file.read_bytes()).replace(
            "${pcfiledir}", f"/{file.parent.relative_to(sysroot.root)}"
        )
        lines = [
            _ABSOLUTE.sub(lambda found: found[1] + root, line) if _WITH_PATHS.match(line) else line
            for line in text.splitlines()
        ]
        (scratch / name).write_bytes(os.fsencode("\n".join(lines) + "\n"))
    # The compiler has these already, in an order that -I would spoil.
    return variables | {
        "PKG_CONFIG_SYSTEM_INCLUDE_PATH": os.pathsep.join(map(os.fspath, sysroot.include_folders)),
        "PKG_CONFIG_SYSTEM_LIBRARY_PATH": os.pathsep.join(map(os.fspath, sysroot.library_folders)),
    }


def write_flags(
    out: Path, modules: Sequence[str], packages: Sequence[Path], sysroot: Sysroot | None, user: str
) -> None:
    """Write the flags of these modules as two response files, for the compiler and the linker."""
    if not shutil.which("pkg-config"):
        raise UserError(f"{user} needs pkg-config, which is not on PATH", "install it (on Debian: pkgconf)")
    env = process.tool_environment(**environment(out / "descriptions", packages, sysroot))
    for name in (COMPILE_FLAGS, LINK_FLAGS):
        result = process.run(
            ["pkg-config", "--print-errors", f"--{name}", "--", *modules], env=env, check=False
        )
        if result.returncode:
            # Its advice about PKG_CONFIG_PATH does not apply.
            said = [line for line in result.stderr.splitlines() if not re.match("Perhaps|to the PKG", line)]
            cause = f"pkg-config cannot provide {', '.join(modules)} for {user}\n" + process.tail(
                "\n".join(said)
            )
            raise UserError(cause, "add its development package to the board's 'sysroot', or to 'packages'")
        words = [_in_original(word, sysroot) for word in shlex.split(result.stdout)]
        quoted = ('"' + re.sub(r'(["\\])', r"\\\1", word) + '"\n' for word in words)
        (out / name).write_bytes(os.fsencode("".join(quoted)))
    remove(out / "descriptions")


def _in_original(word: str, sysroot: Sysroot | None) -> str:
    """A view holds only the usual folders, and a library may keep its headers in another."""
    if sysroot and word.startswith((f"-I{sysroot.root.path}/", f"-L{sysroot.root.path}/")):
        return spell(sysroot.flag(word.replace(str(sysroot.root.path), "=", 1)))
    return word
