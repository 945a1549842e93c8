"""Reads the arguments of `BoardProgram` and `BoardLibrary`, which are spelt as for SCons's own builders."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from SCons.Script import call_stack
from SCons.Util import flatten

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.native.products import SOURCE_SUFFIXES, Product

SETTINGS = (
    "CCFLAGS",
    "CFLAGS",
    "CPPDEFINES",
    "CPPPATH",
    "CXXFLAGS",
    "LIBPATH",
    "LIBS",
    "LINKFLAGS",
    "PKG_CONFIG",
)
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".inc")
_TAKEN = ("model_run", "tvm_rpc", "libtvm_runtime.so")


def caller() -> str:
    """Return the file and line of the script that is being read."""
    import traceback

    script = Path(str(call_stack[-1].sconscript)).name
    frames = [frame for frame in traceback.extract_stack() if Path(frame.filename).name == script]
    return f"{shown(frames[-1].filename)}:{frames[-1].lineno}" if frames else script


def _file_node(env: Any, item: Any) -> Any:
    """Return a node as it is, or the file that a name means here. A `$` in the name is plain text."""
    return item if hasattr(item, "srcnode") else env.fs.File(str(item))


def read_product(
    env: Any, file: str, sources: Any, settings: Mapping[str, Any], ours: Callable[[Any], Product | None]
) -> tuple[Product, list[Any]]:
    """Return the product, and those of its files that other builders make."""
    if not re.fullmatch(r"\w[\w.+-]*", file, re.ASCII) or file in _TAKEN:
        fix = f"use letters, digits and . _ + -, and none of {', '.join(_TAKEN)}"
        raise UserError(f"'{file}' cannot be the name of a file in the bundle", fix, caller())
    for name in sorted(settings.keys() - set(SETTINGS)):
        raise UserError(f"unknown argument '{name}'", f"use one of: {', '.join(SETTINGS)}", caller())
    given = {name: settings.get(name, env.get(name)) or [] for name in SETTINGS}
    nodes = [_file_node(env, item) for item in flatten(sources)]
    units = [node for node in nodes if not node.name.endswith(HEADER_SUFFIXES)]
    for node in nodes:
        if node in units and not node.name.endswith(SOURCE_SUFFIXES):
            fix = "list C and C++ files and their headers; libraries go in LIBS"
            raise UserError(f"{node} is not C or C++", fix, caller())
        if not (node.has_builder() or path_of(node).is_file()):
            raise UserError(f"there is no file {shown(path_of(node))}", "check the path", caller())
    if not units:
        raise UserError(f"{file} has no source file", "list its C and C++ files", caller())

    def library(item: Any) -> str | Path | Product:
        is_name = isinstance(item, str) and "/" not in item
        return item if is_name else ours(item) or path_of(_file_node(env, item))

    common = (*_words(given["CCFLAGS"]), *(f"-D{define}" for define in _defines(given["CPPDEFINES"])))
    product = Product(
        file=file,
        sources=tuple(dict.fromkeys(map(path_of, units))),
        include_dirs=_folders(env, given["CPPPATH"]),
        library_dirs=_folders(env, given["LIBPATH"]),
        libraries=tuple(dict.fromkeys(map(library, flatten(given["LIBS"])))),
        c_flags=(*_words(given["CFLAGS"]), *common),
        cxx_flags=(*_words(given["CXXFLAGS"]), *common),
        link_flags=_words(given["LINKFLAGS"]),
        pkg_config=tuple(map(str, flatten(given["PKG_CONFIG"]))),
    )
    return product, [node for node in nodes if node.has_builder()]


def path_of(node: Any) -> Path:
    return Path((node if node.has_builder() else node.srcnode()).abspath)


def _folders(env: Any, items: Any) -> tuple[Path, ...]:
    """Under a VariantDir, a folder means both the build's and the source's."""
    nodes = [item if hasattr(item, "srcnode") else env.fs.Dir(str(item)) for item in flatten(items)]
    return tuple(dict.fromkeys(Path(each.abspath) for node in nodes for each in (node, node.srcnode())))


def _words(flags: Any) -> tuple[str, ...]:
    return tuple(shlex.split(flags) if isinstance(flags, str) else map(str, flatten(flags)))


def _defines(defines: Any) -> Iterator[str]:
    items = defines.items() if isinstance(defines, dict) else defines
    for item in [defines] if isinstance(defines, str | tuple) else items:
        if isinstance(item, dict):
            yield from _defines(item)
        else:
            yield item if isinstance(item, str) else "=".join(str(part) for part in item if part is not None)
