"""The steps that build the runtime library and its programs, from TVM's wheels and our own sources."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.config.board import Board
from crossdeploy.config.request import Request
from crossdeploy.core.digests import scanned
from crossdeploy.core.files import files_under, read_json
from crossdeploy.core.locations import SHIPPED, distribution, installed_version
from crossdeploy.core.steps import Built, Pinned, Step, variant_name
from crossdeploy.native import decoder
from crossdeploy.native.commands import Word
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.model_library import DESCRIPTION_SOURCE
from crossdeploy.native.steps import RUN_COMPILER, Recipe, compile_step, link_step
from crossdeploy.provision.store import Store

SOURCES = SHIPPED / "runtime"
LIBRARY = "libtvm_runtime.so"
RUN_PATH = "-Wl,-rpath,$ORIGIN/../lib"
_WHEELS = {"tvm": "apache-tvm", "tvm_ffi": "apache-tvm-ffi"}
# The slowest come first: one that starts last leaves the other cores idle.
_TVM_ALONE = ("tvm/runtime.cc", "tvm/ffi.cc")
_LIBRARY_UNITS = (*_TVM_ALONE, "library.cc", "api/image.cc")
_RPC_UNIT = "tvm/rpc.cc"
_LIBCXX = "libcxx/"
_UNWINDER = "-lunwind"
_PROGRAM_UNITS = {"tvm_rpc": "server/main.c", "model_run": "runner/*.c"}
_INCLUDE = re.compile(r'#\s*include\s*["<]([^">]+)[">]')


@dataclass(frozen=True, kw_only=True)
class Runtime:
    recipe: Recipe
    folder: Path
    library: Built
    programs: tuple[Built, ...]
    units: tuple[Step, ...]
    probe: Step
    cxx_probe: Step  # for the user's C++, which may first need the toolchain to build its library
    libcxx: tuple[Word, ...]  # what our own C++ links in place of the toolchain's library, if anything
    licenses: tuple[tuple[Built, str], ...]  # of what its programs hold, with their names in the bundle
    where: str  # its architecture and toolchain, for people
    stack_guard: tuple[Built, ...] = ()  # objects that a link of hardened code needs
    environment: Built | None = None  # an object that sets the board's variables, for back ends to link


def wheel_folder(package: str) -> Pinned:
    wheel = _WHEELS[package]
    return Pinned(distribution(wheel).parent / package, f"{wheel}=={installed_version(wheel)}")


@functools.cache
def _settings() -> dict[str, list[str]]:
    return read_json(SOURCES / "build.json")


@functools.cache
def runtime_flags() -> tuple[Word, ...]:
    settings, own = _settings(), Pinned(SOURCES, "runtime")
    flags: list[Word] = ["-fvisibility=hidden", f'-DTVM_VERSION="{installed_version("apache-tvm")}"']
    flags += [f"-D{define}" for define in settings["defines"]]
    flags += [("-I", own / folder) for folder in settings["own_include_dirs"]]
    for folder in settings["wheel_include_dirs"]:
        package, _, inside = folder.partition("/")
        flags += ["-isystem", wheel_folder(package) / inside]
    flags += [("-ffile-prefix-map=", wheel_folder(package), f"={package}") for package in _WHEELS]
    return (*flags, _own_prefix_map())


def _own_prefix_map() -> Word:
    return ("-ffile-prefix-map=", Pinned(SOURCES, "runtime"), "=runtime")


@functools.cache
def _own_files() -> set[str]:
    return {f"{SOURCES}/{name}" for name in files_under(SOURCES)}


@functools.cache
def _find_header(folders: tuple[str, ...], name: str) -> str | None:
    paths = (f"{folder}/{name}" for folder in folders)
    return next(
        filter(_own_files().__contains__, map(os.path.normpath, paths) if "./" in name else paths), None
    )


def _include_names(file: str) -> list[str]:
    with open(file, encoding="utf-8") as opened:
        return _INCLUDE.findall(opened.read())


@functools.cache
def _included(file: str) -> list[str]:
    beside = (os.path.dirname(file),)
    searched = tuple(f"{SOURCES}/{folder}" for folder in _settings()["own_include_dirs"])
    names = scanned(file, _include_names)
    return list(filter(None, (_find_header(beside, name) or _find_header(searched, name) for name in names)))


@functools.cache
def _support_headers() -> list[str]:
    headers = (
        file for file in _own_files() if file.startswith(f"{SOURCES}/support/") and file.endswith(".h")
    )
    return sorted(headers, key=lambda file: file.split("/"))


_as_path = functools.cache(Path)


@functools.cache
def _own_headers(source: Path) -> list[Path]:
    """Return our headers that a unit may see. TVM's files include our support headers, so those all count."""
    files = [str(source), *(_support_headers() if source.suffix != ".c" else ())]
    for file in files:
        files += [header for header in dict.fromkeys(_included(file)) if header not in files]
    return list(map(_as_path, files[1:]))


def _unit_flags(name: str, compiler: Compiler) -> tuple[Word, ...]:
    if name.startswith(_LIBCXX):
        return (*compiler.libcxx_flags, "-DNDEBUG", "-fvisibility=hidden", "-w", _own_prefix_map())
    return (*runtime_flags(), *(("-w",) if name in _TVM_ALONE else ("-Wall", "-Wextra")))


def plan_runtime(
    compiler: Compiler,
    board: Board,
    request: Request,
    store: Store,
    after: tuple[Step, ...],
    omit: Collection[str] = (),
) -> Runtime:
    """Nothing here depends on the board's name or CPU, so boards with one ABI share these steps."""
    recipe = Recipe(compiler, request.variant)
    where = f"{board.arch.name}, {compiler.name}"
    folder = request.build_dir / "runtime" / f"{board.arch.name}-{compiler.kind}-{variant_name(recipe)}"
    cxx_probe = _plan_probe(recipe, board, folder, where, after, cxx=True)
    probe = (
        _plan_probe(recipe, board, folder, where, after, cxx=False) if compiler.libcxx_flags else cxx_probe
    )
    # A toolchain that builds libraries at its first link does so beside the compiles.
    first = after if compiler.builds_own_library else (*after, probe)
    units: list[Built] = []
    licenses: list[tuple[Built, str]] = []

    def objects(*patterns: str) -> list[Built]:
        made = []
        for source in (file for pattern in patterns for file in sorted(SOURCES.glob(pattern))):
            name = source.relative_to(SOURCES).as_posix()
            flags = _unit_flags(name, compiler)
            if name == decoder.UNIT:
                stb = decoder.plan_decoder(store, request.build_dir)
                flags = (*flags, "-isystem", stb / "")
                licenses.append((stb / decoder.LICENSE, decoder.LICENSE_IN_BUNDLE))
            subject, headers = f"runtime/{name} ({where})", _own_headers(source)
            unit = folder / name.replace("/", "-")
            last = ("-Os",) if name.startswith(_LIBCXX) else ()
            made.append(
                compile_step(recipe, unit, subject, source, flags, headers, request.launcher, first, last)
            )
        units.extend(made)
        return made

    # On x86 the canary is in the thread's own storage, where Zig cannot hide it.
    is_hidden = compiler.kind == "zig" and request.variant == "release" and board.arch.name != "x86_64"
    guard = objects("board/stack_guard.c") if is_hidden else []
    exports = ("-Wl,-z,defs",) if request.variant != "asan" else ()
    serves = "tvm_rpc" not in omit
    own = objects(*([_RPC_UNIT] if serves else []), *_LIBRARY_UNITS)
    libcxx: tuple[Word, ...] = (*objects(f"{_LIBCXX}*.cc"), _UNWINDER) if compiler.libcxx_flags else ()
    words: list[Word] = [*own, *libcxx, *guard, *exports, "-Wl,-rpath,$ORIGIN"]
    words += ["-Xlinker", "--version-script", "-Xlinker", SOURCES / "exports.map"]
    linked = folder if serves else folder / "without-rpc"
    library = link_step(recipe, linked / "library", LIBRARY, where, words, not libcxx, (probe,))
    programs = tuple(
        link_step(
            recipe, linked / name, name, where, [*objects(pattern), *guard, library, RUN_PATH], False, ()
        )
        for name, pattern in _PROGRAM_UNITS.items()
        if name not in omit
    )
    has_driver = (request.backend or board.default_backend) != "cpu"
    steps = tuple(unit.step for unit in units)
    return Runtime(
        recipe=recipe,
        folder=folder,
        library=library,
        programs=programs,
        units=steps,
        probe=probe,
        cxx_probe=cxx_probe,
        libcxx=libcxx,
        licenses=tuple(licenses),
        where=where,
        stack_guard=tuple(guard),
        environment=_plan_environment(recipe, board, folder, where, first) if has_driver else None,
    )


def _plan_environment(
    recipe: Recipe, board: Board, folder: Path, where: str, after: tuple[Step, ...]
) -> Built | None:
    if not board.environment:
        return None
    texts = "".join(f"{name}\0{value}\0" for name, value in sorted(board.environment.items()))
    flags = ["-Wall", "-Wextra", f"-DCD_ENVIRONMENT={','.join(map(str, texts.encode()))}"]
    name = "board/environment.c"
    unit = folder / f"environment-{variant_name(texts)}"
    return compile_step(recipe, unit, f"runtime/{name} ({where})", SOURCES / name, flags, (), "", after)


def _plan_probe(
    recipe: Recipe, board: Board, folder: Path, where: str, after: tuple[Step, ...], *, cxx: bool
) -> Step:
    compiler = recipe.compiler
    flags = [flag for flag in recipe.compile_flags if flag != "-O0"]
    source = ["-std=gnu++20", ".scratch/probe.cc"] if cxx else [".scratch/probe.c", _UNWINDER]
    arguments = {
        "argv": recipe.link_command("probe", [*flags, *source], cxx),
        "env": compiler.env,
        "toolchain": f"{compiler.kind} {compiler.version}",
        "arch": board.arch.name,
        "float_abi": board.cpu.float_abi.replace("softfp", "soft"),
    }
    subject, slow_because = f"the toolchain ({where})", ""
    if compiler.builds_own_library:
        subject += "; slow the first time"
        library = "C++ library" if cxx else "support libraries"
        slow_because = f"it builds its {library}, once for each architecture"
    function = "crossdeploy.native.probe:probe"
    return Step(
        verb="probe",
        subject=subject,
        folder=folder / ("probe" if cxx else "probe-c"),
        function=function,
        arguments=arguments,
        after=after,
        slow_because=slow_because,
    )


def plan_launcher(compiler: Compiler, board: Board, request: Request, after: tuple[Step, ...]) -> Built:
    """Return the static program that starts its namesake in libexec/ through the bundled loader."""
    source = SOURCES / "launcher/launcher.c"
    page = max(board.page_size, board.arch.link_page_size)
    flags = ["-Os", "-s", "-static", *compiler.link_flags, "-Wall", "-Wextra", f"-Wl,-z,max-page-size={page}"]
    argv = [*compiler.cc, *flags, f'-DCD_LOADER="{board.arch.loader}"', source, "-o", "launcher"]
    step = Step(
        verb="compile",
        subject=f"runtime/launcher/launcher.c ({board.arch.name})",
        folder=request.build_dir / "runtime" / f"launcher-{board.arch.name}-{variant_name(compiler, page)}",
        function=RUN_COMPILER,
        arguments={"argv": argv, "env": compiler.env},
        after=after,
    )
    return step / "launcher"


def plan_accelerator(
    runtime: Runtime,
    name: str,
    patterns: Sequence[str],
    flags: Sequence[Word] = (),
    libraries: Sequence[Word] = (),
    launcher: str = "",
    settings: Sequence[Word] = (),
) -> Built:
    """Return libcrossdeploy_<name>.so, made of the files under runtime/ that match the patterns.

    `settings` are flags for settings.c alone, so that boards which differ only in them share the other units.
    """
    recipe, file = runtime.recipe, f"libcrossdeploy_{name}.so"
    folder = runtime.folder / f"{name}-{variant_name(flags, libraries)}"
    own = folder / variant_name(settings) if settings else folder
    all_flags, first = (*runtime_flags(), "-Wall", "-Wextra", *flags), (runtime.probe,)
    sources = [source for pattern in patterns for source in sorted(SOURCES.glob(pattern))]
    words: list[Word] = []
    for source in sources:
        inside = source.relative_to(SOURCES).as_posix()
        subject, unit = f"runtime/{inside} ({runtime.where})", folder / inside.replace("/", "-")
        headers, unit_flags = _own_headers(source), all_flags
        if source.name == "settings.c":
            unit, unit_flags = own / unit.name, (*all_flags, *settings)
        words.append(compile_step(recipe, unit, subject, source, unit_flags, headers, launcher, first))
    if runtime.environment:
        words.append(runtime.environment)
        own /= runtime.environment.step.folder.name
    words += [*runtime.stack_guard, *libraries, runtime.library, "-Wl,-rpath,$ORIGIN"]
    cxx = any(source.suffix != ".c" for source in sources)
    if cxx and runtime.libcxx:
        words, cxx = [*words, *runtime.libcxx], False
    return link_step(recipe, own / "library", file, runtime.where, words, cxx, first)


def plan_model_library(
    runtime: Runtime,
    name: str,
    objects: Built,
    board: Board,
    libraries: Sequence[Built] = (),
    labels: Built | None = None,
) -> Built:
    file, recipe = f"{name}.so", runtime.recipe
    # A back end with no library of its own is inside the model's.
    environment = None if libraries else runtime.environment
    words: list[Word] = ["-fPIC", DESCRIPTION_SOURCE, *libraries, runtime.library, RUN_PATH]
    argv = recipe.link_command(file, [*words, *filter(None, [environment])])
    variant = variant_name(str(objects.path), board.threads, environment and str(environment.path))
    step = Step(
        verb="link",
        subject=f"{file} ({board.cpu.name})",
        folder=runtime.folder / "models" / f"{name}-{variant}",
        function="crossdeploy.native.model_library:link_model",
        arguments={
            "objects": objects,
            "threads": board.threads,
            "labels": labels,
            "argv": argv,
            "env": recipe.compiler.env,
        },
    )
    return step / file
