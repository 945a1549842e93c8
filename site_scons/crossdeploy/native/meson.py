"""Builds a Meson project through a generated cross file."""

from __future__ import annotations

import json
import shutil
import sys

from crossdeploy.core.files import read_json
from crossdeploy.native.install_tree import gather
from crossdeploy.native.package_job import PREFIX, DeclaredPackage, PackageJob

_BUILD_TYPES = {"release": "release", "debug": "debug", "asan": "plain"}
_CPU_FAMILIES = {"armv7": "arm"}


def build(job: PackageJob) -> DeclaredPackage:
    meson = (sys.executable, "-m", "mesonbuild.mesonmain")
    job.env.update(PYTHONPATH=str(job.tools["meson"].parent), NINJA=str(job.tools["ninja"]))
    (job.work / "cross.ini").write_text(_cross_file(job), encoding="utf-8")
    options = {
        "prefix": PREFIX,
        "libdir": "lib",
        "buildtype": _BUILD_TYPES[job.recipe.variant],
        "default_library": "shared",
        "wrap_mode": "nodownload",  # all that a build downloads is pinned in the board file
        **({"b_lundef": "false"} if job.recipe.variant == "asan" else {}),
        **job.options,
    }
    definitions = [f"-D{key}={value}" for key, value in options.items()]
    job.run(*meson, "setup", "--cross-file=cross.ini", *definitions, job.work, job.source)
    job.build(job.tools["ninja"])
    job.run(*meson, "install", "--no-rebuild", "--destdir", job.destdir)
    gather(job.destdir, [options["prefix"]], job.out)
    project = read_json(job.work / "meson-info/intro-projectinfo.json")
    licenses = [name for name in project.get("license", ()) if name != "unknown"]
    return DeclaredPackage(
        version=project["version"].replace("undefined", ""), license=" AND ".join(licenses)
    )


def _cross_file(job: PackageJob) -> str:
    tools = job.toolchain("")
    binaries = {"c": tools["cc"], "cpp": tools["cxx"], "ar": tools["ar"]}
    sections: dict[str, dict[str, object]] = {
        "binaries": binaries | ({"pkg-config": "pkg-config"} if shutil.which("pkg-config") else {}),
        "host_machine": {
            "system": "android" if job.android else "linux",
            "cpu_family": _CPU_FAMILIES.get(job.arch.name, job.arch.name),
            "cpu": job.arch.llvm_arch,
            "endian": "little",
        },
        # Whether this machine can run the board's programs must not change the result.
        "properties": {"needs_exe_wrapper": True},
    }
    lines = []
    for section, values in sections.items():
        lines += [f"[{section}]", *(f"{key} = {_literal(value)}" for key, value in values.items())]
    return "\n".join(lines) + "\n"


def _literal(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else f"'''{value}'''"
