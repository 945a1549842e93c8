"""The steps that build a board's packages."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from crossdeploy.config.board import Board, Package
from crossdeploy.config.request import Request
from crossdeploy.config.source import Source
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Pinned, Step, variant_name
from crossdeploy.native.steps import Recipe
from crossdeploy.native.toolchains import BoardTools
from crossdeploy.provision.download import without_password
from crossdeploy.provision.store import Store

_TOOLS = {
    "cmake": ("4.1.2", "cmake/data/bin/cmake"),
    "meson": ("1.13.1", "mesonbuild"),
    "ninja": ("1.13.0", "ninja-*.data/scripts/ninja"),
}
# For each build system: the files of which a project has one, and the wheels that build it.
_SYSTEMS = {
    "cmake": (("CMakeLists.txt",), ("cmake", "ninja")),
    "meson": (("meson.build",), ("meson", "ninja")),
    "autotools": (("configure", "configure.ac"), ()),
}


def build_tool(store: Store, name: str) -> Pinned:
    """Return cmake, ninja, or Meson's Python package, from its wheel."""
    version, pattern = _TOOLS[name]
    wheel = store.folder(Source(pip=f"{name}=={version}"), name)
    # An installed wheel's scripts lie in the environment's bin/, not beside its packages.
    program = next(Path(wheel).glob(pattern), Path(wheel, "../../../bin", name))
    return Pinned(program, f"{name}=={version}")


def work_folder(step: Step) -> Path:
    """Return a package's build tree. It is kept for compile_commands.json, and for the curious."""
    return step.folder.with_name(f"{step.folder.name}.{step.verb}")


def plan_packages(
    board: Board, tools: BoardTools, request: Request, store: Store, probe: Step
) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    needs: dict[str, list[str]] = {}
    recipe = Recipe(tools.user, request.variant)
    for package in board.packages:
        source = store.folder(package.source, f"package {package.name}")
        markers, wheels = _SYSTEMS[package.system]
        if not _has_any(source, markers):
            fix = "give the folder that holds it; in an archive, name that with 'folder:'"
            if others := [system for system, (files, _) in _SYSTEMS.items() if _has_any(source, files)]:
                fix = f"write '{others[0]}:' in place of '{package.system}:'"
            raise UserError(f"there is no {markers[0]} in {shown(source)}", fix, package.source.place)
        if any(own.is_relative_to(source) for own in (request.build_dir, request.out_dir)):
            fix = "move the package to a folder of its own, or set build_dir= and out="
            raise UserError(
                f"the package {package.name} holds the build's own output", fix, package.source.place
            )
        indirect = (name for direct in package.depends for name in needs[direct])
        needs[package.name] = list(dict.fromkeys((*package.depends, *indirect)))
        earlier = [steps[name] for name in needs[package.name]]
        variant = variant_name(
            recipe,
            str(Path(source)),
            package.system,
            package.options,
            [step.folder.name for step in earlier],
            list(map(str, (*board.libraries, *board.library_dirs))),
        )
        folder = request.build_dir / "packages" / f"{package.name}-{variant}"
        steps[package.name] = Step(
            verb=package.system,
            subject=f"{package.name} ({board.arch.name}, {tools.user.name})",
            folder=folder,
            function="crossdeploy.native.package_build:build_package",
            arguments={
                "system": package.system,
                "about": _about(package),
                "name": package.name,
                "source": source,
                "options": package.options,
                "work": Pinned(folder.with_name(f"{folder.name}.{package.system}"), ""),
                "recipe": recipe,
                "arch": board.arch,
                "android": board.libc.kind == "bionic",
                "dependencies": [step / "" for step in earlier],
                "sysroot": tools.sysroot,
                "prebuilt": (*board.libraries, *board.library_dirs),
                "tools": {wheel: build_tool(store, wheel) for wheel in wheels},
                "epoch": request.epoch,
            },
            # What a package installs may name the folders of its dependencies, which another checkout lacks.
            cacheable=False,
            after=(probe,),
        )
    return steps


def _has_any(folder: Pinned | Path, names: Sequence[str]) -> bool:
    return any(Path(folder, name).is_file() for name in names)


def _about(package: Package) -> dict[str, str]:
    url = package.source.url
    return {
        "version": package.version,
        "license": package.license,
        "purl": package.purl,
        "sha256": package.source.sha256,
        # A query may be a key, and a file: address is a path of this machine.
        "url": without_password(url).partition("?")[0] if url.startswith("http") else "",
    }
