"""Gives scalars the types that a JSON Schema asks for, then checks the whole against it.

Beyond the standard, a schema may have `x-aliases` (other spellings of an enum's words), `x-separator` (a
pattern that splits one scalar into a list, as in `1x3x224x224`) and `x-expected` (words for a `pattern`).
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crossdeploy.config.nodes import YamlNode
from crossdeploy.core import plugins
from crossdeploy.core.digests import data_digest
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import home

SCHEMAS = Path(__file__).parent / "schemas"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_TYPE_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping of 'key: value'",
}


@functools.cache
def load_schema(kind: str) -> dict[str, Any]:
    """Return a kind's schema, with every `$ref` written out, and the names that other packages add."""
    read = functools.cache(lambda file: read_json(SCHEMAS / file))

    def inline(part: Any, file: str) -> Any:
        if isinstance(part, list):
            return [inline(item, file) for item in part]
        if not isinstance(part, dict):
            return part
        own = {key: inline(item, file) for key, item in part.items() if key not in ("$ref", "$defs")}
        if "$ref" not in part:
            return own
        other, _, name = part["$ref"].partition("#/$defs/")
        return inline(read(other or file)["$defs"][name], other or file) | own

    schema = inline(read(f"{kind}.json"), f"{kind}.json")
    if kind == "toolchain":
        schema["properties"]["kind"]["enum"] += plugins.provided(plugins.TOOLCHAIN_KINDS)
    if kind == "board":
        for name in plugins.provided(plugins.BACKENDS):
            schema["properties"]["backends"]["properties"].setdefault(name, {"type": "object"})
    return schema


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def coerce(node: YamlNode, schema: dict[str, Any]) -> None:
    """Convert what can be converted, in place, and leave the rest for `check` to report."""
    types = _listed(schema.get("type", []))
    if types[:1] == ["array"] and node.value is not None and not isinstance(node.value, list):
        split = "x-separator" in schema and isinstance(node.value, str)
        items = re.split(schema["x-separator"], node.value) if split else [node.value]
        node.value = [YamlNode(item, node.place, node.folder) for item in items]
    if isinstance(node.value, list):
        for item in node.value:
            coerce(item, schema.get("items", {}))
    elif isinstance(node.value, dict):
        others = schema.get("additionalProperties")
        for key, item in node.value.items():
            coerce(
                item, schema.get("properties", {}).get(key) or (others if isinstance(others, dict) else {})
            )
    elif isinstance(node.value, str):
        node.value = _scalar(node.value, types, schema)


def _scalar(text: str, types: list[str], schema: dict[str, Any]) -> object:
    word = text.strip().lower()
    spellings = {str(choice).lower(): choice for choice in schema.get("enum", ())} | schema.get(
        "x-aliases", {}
    )
    if word in spellings:
        return spellings[word]
    if {"integer", "number"} & set(types) and _INTEGER.fullmatch(word):
        return int(word)
    if "number" in types and _NUMBER.fullmatch(word):
        return float(word)
    if "boolean" in types and word in _BOOLEANS:
        return _BOOLEANS[word]
    return text


def check(root: YamlNode, schema: dict[str, Any]) -> list[UserError]:
    """Return every mistake. Top-level keys that hold one are removed, so that later checks can go on."""
    data = root.data
    # Importing jsonschema takes longer than the rest of a build with nothing to do, so passes are noted.
    passed = home() / "checked" / data_digest([schema, data])
    if passed.exists():
        return []
    import jsonschema

    failures = list(jsonschema.Draft202012Validator(schema).iter_errors(data))
    errors = {str(error): error for failure in failures for error in _explain(root, schema, failure)}
    for failure in failures:
        if failure.absolute_path:
            root.value.pop(failure.absolute_path[0], None)
    if not failures:
        with contextlib.suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return list(errors.values())


def _explain(root: YamlNode, whole: dict[str, Any], failure: Any) -> Iterator[UserError]:
    node = functools.reduce(YamlNode.__getitem__, failure.absolute_path, root)
    keys = [key for key in failure.absolute_path if isinstance(key, str)]
    name = f"'{'.'.join(keys)}'" if keys else "the file"
    schema, rule, wanted = failure.schema, failure.validator, failure.validator_value
    hint = schema.get("description", "see the YAML reference")
    given = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(node.value), repr(node.value))
    if rule == "additionalProperties":
        for key, item in node.value.items():
            if key not in schema["properties"]:
                yield UserError(
                    f"unknown key '{key}' in {name}", suggest(key, schema["properties"]), item.key_place
                )
    elif rule == "required":
        for key in wanted:
            if key not in node:
                about = (schema if keys else whole).get("properties", {}).get(key, {}).get("description", "")
                yield node.error(f"{name} lacks '{key}'", f"add '{key}:'. {about}".strip())
    elif rule == "dependentRequired":
        for key, others in wanted.items():
            for other in others:
                if key in node and other not in node:
                    yield node.error(f"'{key}' needs '{other}' beside it", f"add '{other}:'")
    elif rule == "enum":
        yield node.error(f"{name} cannot be {given}", suggest(str(node.value), map(str, wanted)))
    elif rule == "type":
        yield node.error(f"{name} must be {_TYPE_WORDS[_listed(wanted)[0]]}, but is {given}", hint)
    elif "x-expected" in schema:
        yield node.error(f"{name} must be {schema['x-expected']}, but is {given}", hint)
    else:
        yield node.error(f"{name}: {failure.message}", hint)
