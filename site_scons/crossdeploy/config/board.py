"""A board file, as a record."""

from __future__ import annotations

import graphlib
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from crossdeploy.config.architectures import (
    ARCHITECTURES,
    Architecture,
    Cpu,
    cpu_names,
    native_flags,
    this_machine,
)
from crossdeploy.config.cpu_features import features_by_cpu
from crossdeploy.config.documents import Catalog
from crossdeploy.config.kernel import Kernel, kernel_mistakes, read_kernel
from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.source import Source, read_source, source_mistakes
from crossdeploy.config.toolchain import Flags, read_flags
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.locations import shown

# Below this, Android's loader ignores DT_RUNPATH, and a bundle could not find its own libraries.
OLDEST_ANDROID_API = 24
BUILD_SYSTEMS = ("cmake", "meson", "autotools")
# Back ends' settings that say where a vendor's SDK is, and not what the board is.
_OF_THIS_MACHINE = ("sdk", "python", "command", "headers", "library", "library_dir", "time_limit")


def version_tuple(version: str) -> tuple[int, ...]:
    """Return a version in a form that sorts rightly: 2.9 is older than 2.27."""
    return tuple(map(int, re.findall(r"\d+", version)))


@dataclass(frozen=True, kw_only=True)
class Libc:
    kind: str  # glibc or bionic
    version: str = ""
    api: int = 0
    bundled: bool = False

    def __str__(self) -> str:
        return f"Android API {self.api}" if self.api else f"glibc {self.version}"


@dataclass(frozen=True, kw_only=True)
class Package:
    """A project that is built for the board, by its own build system."""

    name: str
    system: str  # one of BUILD_SYSTEMS
    source: Source
    options: Mapping[str, str]
    depends: tuple[str, ...]
    version: str  # these three are for the SBOM, and may be empty
    license: str
    purl: str


@dataclass(frozen=True, kw_only=True)
class Waiver:
    check: str
    file: str
    subject: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    os: str
    arch: Architecture
    cpu: Cpu
    libc: Libc
    page_size: int
    toolchain: Path = field(compare=False)
    sysroot: Source | None
    flags: Flags
    libraries: tuple[Path, ...]
    programs: tuple[Path, ...]
    library_dirs: tuple[Path, ...]
    system_libraries: tuple[str, ...]
    symbol_versions: Mapping[str, str]
    packages: tuple[Package, ...]  # each after those that it depends on
    licenses: tuple[Path, ...]
    waivers: tuple[Waiver, ...]
    backends: Mapping[str, Mapping[str, Any]]
    default_backend: str
    environment: Mapping[str, str]  # set before a driver is opened
    threads: int  # 0: the big cores
    device: str
    device_dir: str
    notice: str
    description: str = field(compare=False)
    kernel: Kernel | None = field(compare=False)
    fallback: Path | None = field(compare=False)
    document: YamlNode = field(compare=False, repr=False)

    def facts(self) -> dict[str, Any]:
        """Return the resolved board as the manifest states it: plain data, with no path of this machine."""
        libc = {"api": self.libc.api} if self.libc.api else {"version": self.libc.version}
        return {
            "name": self.name,
            "os": self.os,
            "arch": self.arch.name,
            "cpu": self.cpu.name,
            "cpu_features": list(self.cpu.features),
            **({"cpu_variants": [each.name for each in self.cpu.variants]} if self.cpu.variants else {}),
            "libc": {"kind": self.libc.kind, **libc, "bundled": self.libc.bundled},
            "page_size": self.page_size,
            "toolchain": self.toolchain.stem,
            "system_libraries": list(self.system_libraries),
            "symbol_versions": dict(self.symbol_versions),
            "packages": [package.name for package in self.packages],
            "backends": {
                name: {key: value for key, value in settings.items() if key not in _OF_THIS_MACHINE}
                for name, settings in self.backends.items()
            },
            **({"environment": dict(self.environment)} if self.environment else {}),
            "threads": self.threads,
            "notice": self.notice,
        }


def load_board(catalog: Catalog, name: str) -> Board:
    """Load a board by its name, or by the path to its file."""
    path = catalog.find("board", name)
    node = catalog.load("board", path, lambda node: _mistakes(catalog, node))
    arch = ARCHITECTURES[_arch_name(node)]
    libc = Libc(**node.get("libc"))
    packages = {item.get("name"): _package(item) for item in node.each("packages")}
    order = graphlib.TopologicalSorter({name: package.depends for name, package in packages.items()})

    def paths(key: str) -> tuple[Path, ...]:
        return tuple(item.path() for item in node.each(key))

    def named(kind: str, key: str, default: str = "") -> Path:
        return catalog.find(kind, node.get(key, default), node.value.get(key))

    return Board(
        name=path.stem,
        os=node.get("os"),
        arch=arch,
        cpu=_cpu(node, arch, libc),
        libc=libc,
        page_size=node.get("page_size", 4096),
        toolchain=named("toolchain", "toolchain", "zig"),
        sysroot=read_source(node["sysroot"]) if "sysroot" in node else None,
        flags=read_flags(node),
        libraries=paths("libraries"),
        programs=paths("programs"),
        library_dirs=paths("library_dirs"),
        system_libraries=tuple(dict.fromkeys(node.get("system_libraries", ()))),
        symbol_versions=node.get("symbol_versions", {}),
        packages=tuple(packages[name] for name in order.static_order()),
        licenses=paths("licenses"),
        waivers=tuple(Waiver(**{"subject": "*"} | waiver) for waiver in node.get("waive", ())),
        backends=node.get("backends", {"cpu": {}}),
        default_backend=node.get("default_backend", "cpu"),
        environment=node.get("environment", {}),
        threads=node.get("threads", 0),
        device=node.get("device", ""),
        device_dir=node.get("device_dir", ""),
        notice=node.get("notice", ""),
        description=node.get("description", ""),
        kernel=read_kernel(catalog, node["kernel"]) if "kernel" in node else None,
        fallback=named("board", "fallback") if "fallback" in node else None,
        document=node,
    )


def _arch_name(node: YamlNode) -> str:
    return this_machine() if node.get("arch") == "native" else node.get("arch", "")


def _cpu(node: YamlNode, arch: Architecture, libc: Libc) -> Cpu:
    name = node.get("cpu", arch.baseline_cpu).lower()
    bionic = libc.kind == "bionic"
    system = (arch.android_triple if bionic else arch.gnu_triple).partition("-")[2]
    cpu = Cpu(
        arch=arch.name,
        triple=f"{arch.llvm_arch}-{system}",
        name=name,
        features=(*arch.baseline_features, *node.get("cpu_features", ())),
        # 32-bit Android uses the floating-point unit, but passes arguments in integer registers.
        float_abi="softfp" if bionic and arch.float_abi == "hard" else arch.float_abi,
        native_flags=native_flags() if name == "native" else (),
    )
    names = [each.lower() for each in node.get("cpu_variants", ())]
    names.sort(key=lambda each: len(features_by_cpu(arch.name)[each]))
    return replace(cpu, variants=tuple(replace(cpu, name=each) for each in names))


def _package(node: YamlNode) -> Package:
    system = next(filter(node.__contains__, BUILD_SYSTEMS))
    where = node[system]
    local = isinstance(where.value, str)
    return Package(
        name=node.get("name"),
        system=system,
        source=Source(path=where.path(), place=where.place) if local else read_source(where),
        options=node.get("options", {}),
        depends=tuple(node.get("depends", ())),
        version=node.get("version", ""),
        license=node.get("license", ""),
        purl=node.get("purl", ""),
    )


def _mistakes(catalog: Catalog, node: YamlNode) -> Iterator[UserError]:
    if "toolchain" in node:
        yield from catalog.missing("toolchain", node["toolchain"])
    if "sysroot" in node:
        yield from source_mistakes(node["sysroot"], is_sysroot=True)
    if "kernel" in node:
        yield from kernel_mistakes(catalog, node["kernel"])
    if "default_backend" in node and node.get("default_backend") not in node.get("backends", ["cpu"]):
        yield node["default_backend"].error("this back end is not under 'backends'", "add it there")
    for name, value in node["environment"].value.items() if "environment" in node else ():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            yield UserError(
                f"'{name}' cannot be a variable's name", "use letters, digits and _", value.key_place
            )
    yield from list(_cpu_mistakes(node)) or _variant_mistakes(node)
    yield from _libc_mistakes(node)
    yield from _package_mistakes(node)
    for key in ("libraries", "programs", "library_dirs", "licenses"):
        for item in node.each(key):
            yield from _path_mistakes(item, wants_folder=key == "library_dirs")


def _cpu_mistakes(node: YamlNode) -> Iterator[UserError]:
    arch, cpu = _arch_name(node), node.get("cpu", "").lower()
    if node.get("arch") == "native" and (sys.platform != "linux" or arch not in ARCHITECTURES):
        cause = f"bundles cannot run on this machine ({sys.platform}, {arch})"
        yield node["arch"].error(cause, "build for another board, such as target=linux-arm64")
    elif cpu == "native" and arch != this_machine():
        yield node["cpu"].error(f"this machine is not {arch}, so its CPU is not the board's", "name the CPU")
    elif arch and cpu not in ("", "native", *cpu_names(arch)):
        yield node["cpu"].error(f"no {arch} CPU is called '{cpu}'", suggest(cpu, cpu_names(arch)))


def _variant_mistakes(node: YamlNode) -> Iterator[UserError]:
    if (arch := _arch_name(node)) not in ARCHITECTURES:
        return
    cpu, features = node.get("cpu", ARCHITECTURES[arch].baseline_cpu).lower(), features_by_cpu(arch)
    seen = set()
    for item in node.each("cpu_variants"):
        name = item.value.lower()
        if cpu == "native":
            fix = "remove 'cpu_variants', or set 'cpu' to the oldest CPU that the bundle must run on"
            yield item.error("'cpu: native' already uses all that this machine has", fix)
            return
        if name not in cpu_names(arch):
            yield item.error(f"no {arch} CPU is called '{name}'", suggest(name, cpu_names(arch)))
        elif name in seen:
            yield item.error(f"'{name}' is listed twice", "remove one")
        elif features[name] <= features[cpu]:
            cause = f"{name} has no instruction that 'cpu: {cpu}' lacks, so it would add nothing"
            yield item.error(cause, "remove it, or set 'cpu' to the oldest CPU that the bundle must run on")
        seen.add(name)


def _libc_mistakes(node: YamlNode) -> Iterator[UserError]:
    if "libc" not in node:
        return
    libc = node["libc"]
    if libc.get("kind") == "glibc":
        if "version" not in libc or "api" in libc:
            yield libc.error("glibc takes a 'version', and no 'api'", "write {kind: glibc, version: 2.31}")
        elif node.get("os") == "android" and not libc.get("bundled"):
            yield libc.error("Android has no glibc", "add 'bundled: true', or use {kind: bionic, api: 24}")
    elif "api" not in libc or "version" in libc or libc.get("bundled"):
        yield libc.error("bionic takes an 'api' level and nothing else", "write {kind: bionic, api: 24}")
    elif libc.get("api") < OLDEST_ANDROID_API:
        cause = f"Android API {libc.get('api')} ignores run paths, so a bundle cannot find its libraries"
        yield libc["api"].error(cause, f"use {OLDEST_ANDROID_API} (Android 7) or later")
    elif node.get("os") == "linux":
        yield libc.error("bionic is Android's C library", "write 'os: android', or use glibc")


def _package_mistakes(node: YamlNode) -> Iterator[UserError]:
    needs: dict[str, list[str]] = {}
    names = [item.get("name") for item in node.each("packages")]
    for item in node.each("packages"):
        if item.get("name") in needs:
            yield item.error(f"two packages are called '{item.get('name')}'", "rename one")
        needs[item.get("name")] = item.get("depends", [])
        systems = [system for system in BUILD_SYSTEMS if system in item]
        if len(systems) != 1:
            found = " and ".join(f"'{system}'" for system in systems) or "none"
            fix = f"give its source under one of: {', '.join(BUILD_SYSTEMS)}"
            yield item.error(f"a package needs one build system, and has {found}", fix)
        elif isinstance(item[systems[0]].value, dict):
            yield from source_mistakes(item[systems[0]])
        for other in item.each("depends"):
            if other.value not in names:
                yield other.error(f"no package is called '{other.value}'", suggest(other.value, names))
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as cycle:
        circle = " -> ".join(cycle.args[1])
        yield node["packages"].error(f"packages depend on each other: {circle}", "remove one 'depends'")


def _path_mistakes(item: YamlNode, wants_folder: bool) -> Iterator[UserError]:
    try:
        path = item.path()
    except UserError as error:
        yield UserError(error.cause, error.fix, error.place)
        return
    # Links are followed later, since an absolute one may point into a sysroot.
    if not (path.is_dir() if wants_folder else path.is_file() or path.is_symlink()):
        cause = f"there is no {'folder' if wants_folder else 'file'} {shown(path)}"
        yield item.error(cause, "check the path; a relative one starts at the folder of this file")
