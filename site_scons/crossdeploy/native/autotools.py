"""Builds a project that has a configure script, in a copy of its source."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under
from crossdeploy.native.install_tree import gather
from crossdeploy.native.package_job import PREFIX, DeclaredPackage, PackageJob

_VARIABLES = {"cc": "CC", "cxx": "CXX", "ar": "AR", "ranlib": "RANLIB"}
# libtool asks the last two about the objects, and quietly builds no shared library without them.
_PROGRAMS = {"make": "make", "nm": "binutils", "ld": "binutils"}


@contextlib.contextmanager
def in_plain_folders(job: PackageJob) -> Iterator[PackageJob]:
    """autotools cannot work where a path has a space or the like, so then they work in a temporary folder."""
    if all(re.fullmatch(r"[\w/.+-]+", str(path), re.ASCII) for path in (job.work, *job.dependencies)):
        yield job
        return
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        work, links = Path(scratch, "work"), [Path(scratch, folder.name) for folder in job.dependencies]
        for link, folder in zip(links, job.dependencies, strict=True):
            link.symlink_to(folder)
        work.mkdir()
        try:
            yield dataclasses.replace(job, work=work, dependencies=links)
        except UserError as error:
            raise UserError(error.cause, error.fix.replace(str(work), str(job.work))) from None
        finally:
            shutil.move(work, job.work)


def build(job: PackageJob) -> DeclaredPackage:
    for program, package in _PROGRAMS.items():
        _need(job, program, package)
    tree = _copy_source(job)
    if not (tree / "configure").exists():
        _need(job, "autoreconf", "autoconf, automake and libtool")
        job.run("autoreconf", "--install", cwd=tree)
    host = job.arch.android_triple if job.android else job.arch.gnu_triple
    tools = job.toolchain(f"{host}-")
    # By their bare names, since many a package records its compiler.
    job.env.update({_VARIABLES[tool]: script.name for tool, script in tools.items()}, LD="ld", NM="nm -B")
    job.env.update(PATH=f"{tools['cc'].parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}")
    job.env.update(CFLAGS="", CXXFLAGS="")  # or configure adds -O2 to a debug build
    defaults = [
        f"--host={host}",
        # Never the same as the host, so that no test is run, even where this machine could run it.
        f"--build={os.uname().machine}-build-linux-gnu",
        f"--prefix={PREFIX}",
        "--libdir=${prefix}/lib",
        "--enable-shared",
        "--disable-static",
    ]
    arguments = [*defaults, *(_argument(key, value) for key, value in job.options.items())]
    job.run("./configure", *arguments, cwd=tree)
    job.build("make", f"-j{os.cpu_count()}", cwd=tree)
    prefix = [word.partition("=")[2] for word in arguments if word.startswith("--prefix=")][-1]
    _install(job, tree, prefix)
    version = re.search(
        rb"^ *(?:PACKAGE_)?VERSION='?([\w.+~-]+)'?$", (tree / "configure").read_bytes(), re.MULTILINE
    )
    return DeclaredPackage(version=version[1].decode() if version else "")


def _need(job: PackageJob, program: str, package: str) -> None:
    if not shutil.which(program):
        cause = f"the package {job.name} needs {program}, which is not on PATH"
        raise UserError(cause, f"install it (on Debian: {package})")


def _copy_source(job: PackageJob) -> Path:
    """All files get one time, or make would run the maintainer's version of automake on a checkout."""
    tree = Path(
        shutil.copytree(job.source, job.work / "source", symlinks=True, ignore=shutil.ignore_patterns(".git"))
    )
    for folder, _, _ in os.walk(tree):
        os.chmod(folder, 0o755)
    for path in (tree / name for name in files_under(tree)):
        if not path.is_symlink():
            runs = path.name == "configure" or path.stat().st_mode & 0o100
            path.chmod(0o755 if runs else 0o644)
            os.utime(path, (946684800, 946684800))
    return tree


def _argument(key: str, value: str) -> str:
    """`enable-x: yes` is --enable-x=yes, and `CFLAGS: -O3` or `ac_cv_x: no` sets a variable."""
    if re.fullmatch(r"[A-Z]\w*|\w+_cv_\w+", key):
        return f"{key}={value}"
    option = f"--{key.lstrip('-')}"
    # configure takes no value after these.
    is_bare = not value or (
        option.startswith(("--disable-", "--without-")) and value.lower() in ("yes", "true", "on")
    )
    words = {"true": "yes", "on": "yes", "false": "no", "off": "no"}
    is_switch = option.startswith(("--enable-", "--with-"))
    return option if is_bare else f"{option}={words.get(value.lower(), value) if is_switch else value}"


def _install(job: PackageJob, tree: Path, prefix: str) -> None:
    makefiles = (
        file for name in ("GNUmakefile", "[Mm]akefile", "*.mk", "*.mak") for file in tree.rglob(name)
    )
    if not any(b"DESTDIR" in file.read_bytes() for file in makefiles if file.is_file()):
        cause = f"the package {job.name} does not know DESTDIR, so it would install itself on this machine"
        raise UserError(cause, "put $(DESTDIR) before each path that its 'install' rule writes to")
    job.run("make", "install", f"DESTDIR={job.destdir}", cwd=tree)
    gather(job.destdir, [prefix], job.out)
