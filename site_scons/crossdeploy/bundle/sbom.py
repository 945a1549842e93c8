"""The bundle's CycloneDX bill of materials. It has no time and no serial number, so its bytes repeat."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from crossdeploy.bundle.license_names import KNOWN
from crossdeploy.bundle.third_parties import Party, ThirdParties
from crossdeploy.core.descriptions import engine_files
from crossdeploy.core.digests import file_digest
from crossdeploy.core.files import files_under, write_json
from crossdeploy.native import decoder
from crossdeploy.native.compiler import Compiler

SBOM = "sbom.cdx.json"
_TYPES = {
    "lib": "library",
    "models": "machine-learning-model",
    "bin": "application",
    "libexec": "application",
}
_INSIDE_RUNTIME = ("apache-tvm", "apache-tvm-ffi")
_DECODER = {
    "type": "library",
    "name": "stb_image",
    "version": decoder.VERSION,
    "licenses": [{"expression": "MIT OR Unlicense"}],
}


def _licensed(expression: str) -> dict[str, Any]:
    return {"licenses": [{"expression": expression}]} if expression else {}


def write_sbom(bundle: Path, manifest: Mapping[str, Any], compiler: Compiler, others: ThirdParties) -> None:
    tools = manifest["tools"]
    models = {model["file"]: model for model in manifest["models"]}
    known = {
        "runtime": {"version": tools["crossdeploy"], **_licensed("Apache-2.0")},
        "toolchain": {"version": compiler.version, **_licensed(compiler.license)},
        "project": {"version": manifest["version"]} if manifest.get("version") else {},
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
        if party := others.shipped.get(file):
            component |= _identity(party)
        if archives := others.static.get(file):
            component["components"] = [_linked_in(name, party) for name, party in sorted(archives.items())]
        if model := models.get(file):
            component |= _licensed(model["license"])
            component["properties"] += [
                {"name": f"crossdeploy:source:{key}", "value": str(value)}
                for key, value in model["source"].items()
            ]
        if file == "lib/libtvm_runtime.so":
            component["components"] = _inside_runtime(tools, compiler)
        if entry["origin"] == "runtime" and Path(file).name == "model_run" and file not in launchers:
            component["components"] = [_DECODER, *component.get("components", ())]
        components.append(component)
    components += _not_linked(bundle, manifest)
    components += _packages(others)
    needs = [
        {"ref": file, "dependsOn": _depends_on(file, entry["needs"], shipped, others)}
        for file, entry in sorted(shipped.items())
    ]
    needs.append({"ref": "bundle", "dependsOn": sorted(shipped)})
    metadata = {
        "component": {
            "type": "application",
            "bom-ref": "bundle",
            "name": manifest["name"],
            **known["project"],
        },
        "tools": {
            "components": [{"type": "application", "name": name, "version": v} for name, v in tools.items()]
        },
    }
    document = {"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1, "metadata": metadata}
    write_json(bundle / SBOM, document | {"components": components, "dependencies": needs})


def _identity(party: Party) -> dict[str, Any]:
    names = party.licenses
    if len(names) == 1 and set(re.findall(r"[^\s()]+", names[0])) <= {*KNOWN, "AND", "OR"}:
        licenses = _licensed(names[0]).get("licenses")
    else:
        licenses = [{"license": {"id" if name in KNOWN else "name": name}} for name in names]
    facts = {"version": party.version, "purl": party.purl, "licenses": licenses}
    return {key: value for key, value in facts.items() if value}


def _reference(party: Party) -> str:
    return f"{party.origin}:{party.name}"


def _linked_in(archive: str, party: Party) -> dict[str, Any]:
    return {"type": "library", "name": archive, **_identity(party)}


def _packages(others: ThirdParties) -> Iterator[dict[str, Any]]:
    """Yield each package under its own name, which is what scanners look up, with how it is used."""
    by_use = {
        "built": others.packages,
        "shipped": [party for party in others.shipped.values() if party.name != "glibc"],
        "static": others.linked_in(),
        "board": others.on_board.values(),
    }
    uses: dict[str, tuple[Party, list[str]]] = {}
    for use, parties in by_use.items():
        for party in parties:
            uses.setdefault(_reference(party), (party, []))[1].append(use)
    for reference, (party, how) in sorted(uses.items()):
        properties = [("origin", party.origin), *(("use", use) for use in dict.fromkeys(how))]
        yield {
            "type": "library",
            "bom-ref": reference,
            "name": party.name,
            **_identity(party),
            "properties": [{"name": f"crossdeploy:{name}", "value": value} for name, value in properties],
        }
    release = others.distribution
    # Trivy learns from this which distribution's advisories apply.
    if uses and {"ID", "VERSION_ID"} <= release.keys():
        yield {
            "type": "operating-system",
            "bom-ref": "os",
            "name": release["ID"],
            "version": release["VERSION_ID"],
        }


def _depends_on(file: str, needs: Sequence[str], shipped: Collection[str], others: ThirdParties) -> list[str]:
    parties = [others.on_board[other] for other in needs if other in others.on_board]
    parties += others.static.get(file, {}).values()
    return [*(other for other in needs if other in shipped), *sorted(set(map(_reference, parties)))]


def _not_linked(bundle: Path, manifest: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield weights in files of their own, what a vendor's compiler made, and kernel modules."""
    for module in manifest.get("kernel", {}).get("modules", ()):
        # A module states its licence in the kernel's words, which are not SPDX's.
        named = {"licenses": [{"license": {"name": module["license"]}}]} if module["license"] else {}
        yield _component(bundle, module["file"], "device-driver") | named
    for model in manifest["models"]:
        if (bundle / (weights := f"models/{model['name']}.weights")).is_file():
            yield _component(bundle, weights, _TYPES["models"]) | _licensed(model["license"])
    for model in manifest["models"] if "npu" in manifest else ():
        for compiled in (f"models/{name}" for name in engine_files(model)):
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
