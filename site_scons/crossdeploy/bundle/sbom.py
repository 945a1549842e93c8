"""The bundle's CycloneDX bill of materials. It has no time and no serial number, so its bytes repeat."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from crossdeploy.core.digests import file_digest
from crossdeploy.core.files import files_under, write_json
from crossdeploy.native.compiler import Compiler

SBOM = "sbom.cdx.json"
_TYPES = {
    "lib": "library",
    "models": "machine-learning-model",
    "bin": "application",
    "libexec": "application",
}
_INSIDE_RUNTIME = ("apache-tvm", "apache-tvm-ffi")


def _licensed(expression: str) -> dict[str, Any]:
    return {"licenses": [{"expression": expression}]} if expression else {}


def write_sbom(bundle: Path, manifest: Mapping[str, Any], compiler: Compiler) -> None:
    tools = manifest["tools"]
    models = {model["file"]: model for model in manifest["models"]}
    known = {
        "runtime": {"version": tools["crossdeploy"], **_licensed("Apache-2.0")},
        "toolchain": {"version": compiler.version, **_licensed(compiler.license)},
        "glibc": _licensed("LGPL-2.1-or-later"),
    }
    shipped = {entry["file"]: entry for entry in manifest["libraries"] if entry["state"] == "shipped"}
    launchers = {
        f"bin/{Path(file).name}": {"origin": "runtime", "needs": [file]}
        for file in shipped
        if file.startswith("libexec/")
    }
    shipped |= launchers
    components = []
    for file, entry in sorted(shipped.items()):
        component = {
            **_component(bundle, file, _TYPES[file.partition("/")[0]]),
            "properties": [{"name": "crossdeploy:origin", "value": entry["origin"]}],
            **known.get(entry["origin"], {}),
        }
        if model := models.get(file):
            component |= _licensed(model["license"])
            component["properties"] += [
                {"name": f"crossdeploy:source:{key}", "value": str(value)}
                for key, value in model["source"].items()
            ]
        if file == "lib/libtvm_runtime.so":
            component["components"] = _inside_runtime(tools, compiler)
        components.append(component)
    components += _not_linked(bundle, manifest)
    needs = [
        {"ref": file, "dependsOn": [other for other in entry["needs"] if other in shipped]}
        for file, entry in sorted(shipped.items())
    ]
    metadata = {
        "component": {"type": "application", "bom-ref": "bundle", "name": manifest["name"]},
        "tools": {
            "components": [{"type": "application", "name": name, "version": v} for name, v in tools.items()]
        },
    }
    document = {"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1, "metadata": metadata}
    write_json(bundle / SBOM, document | {"components": components, "dependencies": needs})


def _not_linked(bundle: Path, manifest: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield what a vendor's compiler made, and kernel modules."""
    for module in manifest.get("kernel", {}).get("modules", ()):
        # A module states its licence in the kernel's words, which are not SPDX's.
        named = {"licenses": [{"license": {"name": module["license"]}}]} if module["license"] else {}
        yield _component(bundle, module["file"], "device-driver") | named
    for model in manifest["models"] if "npu" in manifest else ():
        compiled = f"models/{model['engine']['file']}"
        for name in files_under(bundle / compiled) if (bundle / compiled).is_dir() else [""]:
            file = f"{compiled}/{name}".rstrip("/")
            yield _component(bundle, file, _TYPES["models"]) | _licensed(model["license"])


def _component(bundle: Path, file: str, kind: str) -> dict[str, Any]:
    hashes = [{"alg": "SHA-256", "content": file_digest(bundle / file)}]
    return {"type": kind, "bom-ref": file, "name": file, "hashes": hashes}


def _inside_runtime(tools: Mapping[str, str], compiler: Compiler) -> list[dict[str, Any]]:
    parts = [
        {
            "name": name,
            "version": tools[name],
            "purl": f"pkg:pypi/{name}@{tools[name]}",
            **_licensed("Apache-2.0"),
        }
        for name in _INSIDE_RUNTIME
    ]
    parts.append({"name": "dlpack", **_licensed("Apache-2.0")})
    from_toolchain = {
        "description": f"from {compiler.kind} {compiler.version}",
        **_licensed(compiler.license),
    }
    parts += [{"name": name, **from_toolchain} for name in compiler.static_parts]
    return [{"type": "library", **part} for part in parts]
