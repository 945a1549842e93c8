"""The step that builds modules, in a scratch folder whose path make can take, and checks them."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossdeploy.core import process, terminal
from crossdeploy.core.elf import is_elf
from crossdeploy.core.errors import UserError, raise_all
from crossdeploy.core.files import write_json
from crossdeploy.core.locations import shown
from crossdeploy.native.commands import Word, spell
from crossdeploy.native.kernel.modules import read_module, read_symbols, refusals

_PREFIX = "board-"
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "readelf", "strip")
_LEFTOVERS = shutil.ignore_patterns(
    ".*", "*.ko", "*.o", "*.mod", "*.mod.c", "Module.symvers", "modules.order"
)
# We choose the compiler on purpose, and leave vmlinux out since BTF would need pahole.
_EXPECTED = re.compile("compiler differs|kernel was built by|You are using|Skipping BTF generation")
_SECONDS = 3600


def build_modules(
    out: Path,
    *,
    folders: Mapping[str, Path],
    release: str,
    kernel_arch: str,
    versioned: bool,
    modules: Sequence[Path],
    options: Mapping[str, str],
    reference: Path | None,
    gcc: Path,
    make: Word,
    emulator: Sequence[Word],
    epoch: int,
) -> None:
    """Leave the .ko files and udev rules in files/, licence texts in licenses/, and modules.json.

    `emulator` runs the headers' own programs, and is empty if this machine can.
    """
    symbols = read_symbols(folders["build"] / "Module.symvers")
    plain = re.fullmatch(r"[\w/.+-]+", os.path.realpath(tempfile.gettempdir()))
    with tempfile.TemporaryDirectory(prefix="crossdeploy-", dir=None if plain else "/tmp") as temporary:
        scratch = Path(temporary).resolve()
        makefile = _lay_out(scratch, folders, list(map(spell, emulator)))
        env = _environment(scratch, gcc, epoch)
        mapped = f"-ffile-prefix-map={scratch}=."
        settings = {"ARCH": kernel_arch, "CROSS_COMPILE": _PREFIX, "CC": f"{_PREFIX}gcc"}
        settings |= {"KCPPFLAGS": mapped, "KAFLAGS": f"-Wa,--debug-prefix-map={scratch}=."}
        lists: list[str] = []
        (out / "licenses").mkdir()
        built: list[Path] = []
        for index, source in enumerate(modules):
            copy = shutil.copytree(source, scratch / f"module{index}", ignore=_LEFTOVERS)
            variables = {**options, **settings, "M": copy, "KBUILD_EXTRA_SYMBOLS": " ".join(lists)}
            words = [f"{name}={value}" for name, value in variables.items()]
            argv = [spell(make), "-s", "-C", f"{scratch}/build", "-f", str(makefile), *words, "modules"]
            _make(argv, env, source, copy)
            if not (files := sorted(copy.rglob("*.ko"))):
                fix = (
                    "name it under obj-m in the Kbuild file, or set its CONFIG_ variable in 'kernel.options'"
                )
                raise UserError("make built no module here", fix, shown(source))
            process.run([scratch / f"bin/{_PREFIX}strip", "--strip-debug", *files], env=env)
            built += _collect(files, out / "files")
            _collect(sorted(source.glob("*.rules")), out / "files")
            texts = [file for pattern in ("LICENSE*", "COPYING*") for file in source.glob(pattern)]
            _collect(sorted(filter(Path.is_file, texts)), out / "licenses" / source.name)
            lists.append(str(copy / "Module.symvers"))
        own = {name: crc for file in lists for name, crc in read_symbols(Path(file)).items()}
    found = {file.name: read_module(file) for file in built}
    fix = "use the headers and Module.symvers from the build of the board's own kernel"
    errors = [
        UserError(f"the kernel would refuse {name}: {reason}", fix)
        for name, module in found.items()
        for reason in refusals(module, release, symbols | own, versioned)
    ]
    vermagic = next(iter(found.values())).vermagic
    if reference:
        causes = _against_reference(reference, vermagic, symbols)
        errors += [
            UserError(f"the board's kernel is another build: {c}", fix, shown(reference)) for c in causes
        ]
    raise_all(errors)
    listed = [
        {"file": f"kernel/{name}", "license": module.info.get("license", "")}
        for name, module in found.items()
    ]
    write_json(out / "modules.json", {"release": release, "vermagic": vermagic, "modules": listed})


def _against_reference(file: Path, vermagic: str, symbols: Mapping[str, int]) -> Iterator[str]:
    module = read_module(file)
    if module.vermagic != vermagic:
        yield f"this module has the vermagic '{module.vermagic}', and the headers give '{vermagic}'"
    elif differing := module.disagreements(symbols):
        yield f"this module and the headers disagree about the CRCs of {differing}"


def _lay_out(scratch: Path, folders: Mapping[str, Path], emulator: list[str]) -> Path:
    """Make the kernel's trees out of links, which changes none of the user's files. Return the Makefile."""

    def link_or_wrap(file: str, copy: str) -> None:
        if emulator and os.access(file, os.X_OK) and is_elf(Path(file)):
            # Debian's modpost finds the real one by its own name.
            _script(Path(copy), f'{shlex.join(emulator)} -0 "$0" {shlex.quote(file)}')
        else:
            os.symlink(file, copy)

    trees = [part for part in ("build", "source") if part in folders]
    for part in trees:
        (scratch / part).mkdir()
        for entry in folders[part].iterdir():
            copy = scratch / part / entry.name
            if entry.name in ("scripts", "tools"):
                real = folders.get(f"{part}/{entry.name}", entry)
                shutil.copytree(real, copy, symlinks=True, copy_function=link_or_wrap)
            elif entry.name == "Makefile":
                shutil.copyfile(entry, copy)  # it takes its real place for the source tree
            elif entry.name != "vmlinux":
                copy.symlink_to(entry)
    makefile = scratch / trees[-1] / "Makefile"
    if len(trees) > 1:
        (scratch / "build/Makefile").write_text(f"include {makefile}\n")
    return makefile


def _environment(scratch: Path, gcc: Path, epoch: int) -> dict[str, str]:
    (scratch / "bin").mkdir()
    _script(scratch / f"bin/{_PREFIX}gcc", shlex.quote(str(gcc)))
    for name in _BINUTILS:
        sibling = gcc.with_name(gcc.name.rpartition("gcc")[0] + name)
        _script(scratch / f"bin/{_PREFIX}{name}", shlex.quote(str(sibling)))
    env = process.tool_environment(
        SOURCE_DATE_EPOCH=str(epoch),
        KBUILD_BUILD_TIMESTAMP=f"@{epoch}",
        KBUILD_BUILD_USER="crossdeploy",
        KBUILD_BUILD_HOST="crossdeploy",
    )
    return env | {"PATH": f"{scratch}/bin:{env.get('PATH', os.defpath)}"}


def _script(file: Path, command: str) -> None:
    file.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    file.chmod(0o755)


def _make(argv: Sequence[str | Path], env: Mapping[str, str], source: Path, copy: Path) -> None:
    result = process.run(argv, env=env, timeout=_SECONDS, check=False)
    lines = (result.stdout + result.stderr).replace(str(copy), shown(source)).splitlines()
    printed = "\n".join(line for line in lines if not _EXPECTED.search(line))
    if result.returncode:
        fix = "correct the module's source, or name the compiler that built the kernel in 'kernel.toolchain'"
        raise UserError(
            f"make {process.ending(result.returncode)}\n{process.tail(printed)}", fix, shown(source)
        )
    if printed.strip():
        terminal.complain(printed)


def _collect(files: Sequence[Path], folder: Path) -> list[Path]:
    for file in files:
        if (folder / file.name).exists():
            raise UserError(f"two of the kernel modules' files are called {file.name}", "rename one")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    return [folder / file.name for file in files]
