"""A model file, as a record."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossdeploy.config.dimensions import OpenDimension, dimension_mistakes, read_dimension
from crossdeploy.config.documents import SUFFIXES, Catalog
from crossdeploy.config.nodes import YamlNode
from crossdeploy.config.source import Source, read_source
from crossdeploy.core import generated
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown

# What `model=` may name directly, with no YAML file.
MODEL_SUFFIXES = (".onnx", ".pt2", ".tflite", ".keras", ".h5")
_SIGNATURE_KEYS = ("dims", "outputs", "state", "last_position")
_PLACES = ("path", "url", "huggingface")


@dataclass(frozen=True, kw_only=True)
class Input:
    """What a model file says about one input."""

    shape: tuple[int | str, ...] | None = None
    image: Mapping[str, Any] | None = None
    range: tuple[float | str, float | str] | None = None  # a name stands for that dimension's size
    sample: Path | None = None
    sample_values: tuple[float, ...] = ()
    value: Any = None
    place: object = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class Signature:
    """What a model file says about inputs and outputs."""

    inputs: Mapping[str, Input] = field(default_factory=dict)
    dims: Mapping[str, int | OpenDimension] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    state: Mapping[str, str] = field(default_factory=dict)  # patterns: an input, and the output that feeds it
    last_position: tuple[str, ...] = ()
    places: Mapping[str, object] = field(default_factory=dict, compare=False)  # of the keys in the file
    file: Path = field(compare=False)  # the YAML file, or the model itself where there is none

    def open_names(self) -> list[str]:
        return [name for name, size in self.dims.items() if isinstance(size, OpenDimension)]


@dataclass(frozen=True, kw_only=True)
class Function:
    """A function in a user's Python file, or one of TVM's own where there is no file."""

    file: Path | None
    name: str
    place: object = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    data: Path | None = None
    samples: int = 500
    method: str = "percentile"
    percentile: float = 99.999
    per_channel: bool = True
    ranges: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """None stands for the precision's default."""

    min_cosine: float | None = None
    min_match: float | None = None
    min_top1_agreement: float | None = None
    max_top1_drop: float = 1.0
    max_perplexity_increase: float | None = None
    outputs: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    data: Path | None = None
    samples: int = 200
    labels: Path | None = None
    text: Path | None = None
    tokenizer: Source | None = None
    tokens: Path | None = None
    limits: Limits = Limits()


@dataclass(frozen=True, kw_only=True)
class Tidl:
    deny_operators: Sequence[str] = ()
    deny_layers: Sequence[str] = ()
    min_share: float = 50


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    source: Source | None  # None for a recipe that needs no file
    signature: Signature
    recipe: Path | None = None
    requirements: tuple[str, ...] = ()
    side_files: Mapping[str, Source] = field(default_factory=dict)
    labels: Source | None = None
    converters: Mapping[str, Function] = field(default_factory=dict)
    passes: tuple[Function, ...] = ()
    precision: str = ""
    keep_float: tuple[str, ...] = ()
    keep_on_cpu: tuple[str, ...] = ()
    min_accelerated: float = 50
    calibration: Calibration = Calibration()
    accuracy: Accuracy = Accuracy()
    tidl: Tidl = Tidl()
    notice: str = ""
    license: str = ""
    licenses: tuple[Path, ...] = ()
    description: str = field(default="", compare=False)
    fallback: Path | None = field(default=None, compare=False)
    file: Path = field(compare=False)


def _is_binary(path: Path) -> bool:
    """Such a file is a model in some format, and whoever reads it can say which."""
    if path.suffix.lower() in ("", *SUFFIXES) or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(rb"[\x01-\x08]|\0\0", file.read(512)))


def load_model(catalog: Catalog, name: str | Path) -> Model:
    """Load a model by its name, or by the path to its YAML file or to the model itself."""
    path = Path(name).expanduser().absolute()
    if path.suffix.lower() in MODEL_SUFFIXES or (path / "saved_model.pb").is_file() or _is_binary(path):
        if not (path.exists() or generated.is_generated(path)):
            raise generated.NoSuchFile(f"there is no model file {shown(path)}", "check the path")
        return Model(name=path.stem, source=Source(path=path), signature=Signature(file=path), file=path)
    path = catalog.find("model", str(name))
    node = catalog.load("model", path, _mistakes)
    source = node["source"]
    accuracy = _settings(node, "accuracy", "data", "labels", "text", "tokens")
    if "tokenizer" in accuracy:
        accuracy["tokenizer"] = _file(node["accuracy"]["tokenizer"])
    limits = {key: accuracy.pop(key) for key in Limits.__dataclass_fields__ if key in accuracy}
    return Model(
        name=path.stem,
        source=read_source(source) if any(key in source for key in _PLACES) else None,
        signature=Signature(
            inputs={name: _input(item) for name, item in _entries(node, "inputs")},
            dims={name: read_dimension(item.data) for name, item in _entries(node, "dims")},
            outputs=tuple(node.get("outputs", ())),
            state=node.get("state", {}),
            last_position=tuple(node.get("last_position", ())),
            places={key: node[key].place for key in _SIGNATURE_KEYS if key in node},
            file=path,
        ),
        recipe=source["recipe"].path() if "recipe" in source else None,
        requirements=tuple(source.get("requirements", ())),
        side_files={name: _file(item) for name, item in _entries(source, "side_files")},
        labels=_file(node["labels"]) if "labels" in node else None,
        converters={name: _function(item) for name, item in _entries(node, "converters")},
        passes=tuple(map(_function, node.each("passes"))),
        precision=node.get("precision", ""),
        keep_float=tuple(node.get("keep_float", ())),
        keep_on_cpu=tuple(node.get("keep_on_cpu", ())),
        min_accelerated=node.get("min_accelerated", Model.min_accelerated),
        calibration=Calibration(**_settings(node, "calibration", "data", "ranges")),
        accuracy=Accuracy(**accuracy, limits=Limits(**limits)),
        tidl=Tidl(**node.get("tidl", {})),
        notice=node.get("notice", ""),
        license=node.get("license", ""),
        licenses=tuple(item.path() for item in node.each("licenses")),
        description=node.get("description", ""),
        fallback=catalog.find("model", node.get("fallback"), node["fallback"])
        if "fallback" in node
        else None,
        file=path,
    )


def _entries(node: YamlNode, key: str) -> Iterator[tuple[str, YamlNode]]:
    return iter(node[key].value.items() if key in node else ())


def _settings(node: YamlNode, key: str, *paths: str) -> dict[str, Any]:
    return {name: item.path() if name in paths else item.data for name, item in _entries(node, key)}


def _file(node: YamlNode) -> Source:
    return Source(path=node.path(), place=node.place) if isinstance(node.value, str) else read_source(node)


def _input(node: YamlNode) -> Input:
    image, sample = node.get("image"), node.get("sample")
    if image and isinstance(image.get("scale"), str):
        image["scale"] = 1 / float(image["scale"].partition("/")[2])
    return Input(
        shape=tuple(node.get("shape")) if "shape" in node else None,
        image=image,
        range=tuple(node.get("range")) if "range" in node else None,
        sample=node["sample"].path() if isinstance(sample, str) else None,
        sample_values=tuple(sample) if isinstance(sample, list) else (),
        value=node.get("value"),
        place=node.key_place,
    )


def _function(node: YamlNode) -> Function:
    file, _, name = node.value.rpartition(":")
    return Function(
        file=YamlNode(file, node.place, node.folder).path() if file else None, name=name, place=node.place
    )


def _mistakes(node: YamlNode) -> Iterator[UserError]:
    files = list(node.each("licenses"))
    if "source" in node:
        source = node["source"]
        if "recipe" in source:
            files.append(source["recipe"])
        yield from _place_mistakes(source, optional="recipe" in source)
        for _, item in _entries(source, "side_files"):
            yield from _place_mistakes(item)
    if "labels" in node:
        yield from _place_mistakes(node["labels"])
    for name, item in _entries(node, "dims"):
        yield from dimension_mistakes(name, item)
    for _, item in _entries(node, "inputs"):
        yield from _input_mistakes(item, node.get("dims", {}))
        if isinstance(item.get("sample"), str):
            files.append(item["sample"])
    for pattern, item in _entries(node, "state"):
        if pattern.count("*") != item.value.count("*") or pattern.count("*") > 4:
            fix = "write the same number of '*' in both names, and no more than 4"
            yield item.error(f"'{item.value}' cannot be filled in from '{pattern}'", fix)
    converters = [item for _, item in _entries(node, "converters")]
    for item in (*converters, *node.each("passes")):
        file, _, name = item.value.rpartition(":")
        if not name.isidentifier() or (item in converters and not file):
            yield item.error(f"'{item.value}' names no function", "write FILE.py:FUNCTION")
        elif file:
            files.append(YamlNode(file, item.place, item.folder))
    for item in files:
        try:
            fix = "check the path; a relative one starts at the folder of this file"
            yield from generated.missing_file(item.path(), item.place, fix)
        except UserError as error:
            yield UserError(error.cause, error.fix, error.place)


def _place_mistakes(node: YamlNode, optional: bool = False) -> Iterator[UserError]:
    if isinstance(node.value, dict):
        places = [f"'{key}'" for key in _PLACES if key in node]
        if len(places) > 1 or not (places or optional):
            cause = f"a source needs exactly one location, but has {' and '.join(places) or 'none'}"
            yield node.error(cause, f"give one of: {', '.join(_PLACES)}")


def _input_mistakes(node: YamlNode, dims: Mapping[str, Any]) -> Iterator[UserError]:
    for first, second in (("value", "image"), ("value", "range"), ("value", "sample"), ("image", "range")):
        if first in node and second in node:
            yield node[second].error(f"'{first}' and '{second}' exclude each other", "remove one")
    names = [end for end in node.get("range", ()) if isinstance(end, str)]
    for name in dict.fromkeys(name for name in names if name not in dims):
        yield node["range"].error(
            f"'{name}' is neither a number nor a name in 'dims'",
            "write a number, or add the name under 'dims'",
        )
    if "range" in node and not names and node.get("range") != sorted(node.get("range")):
        yield node["range"].error("the range runs backwards", "write [LOWEST, HIGHEST]")
    if "image" in node:
        image = node["image"]
        if 0 in image.get("std", ()):
            yield image["std"].error("'std' divides the pixels, and cannot be 0", "use 1 to leave them alone")
        if "resize" in image and image.get("fit", "crop") != "crop":
            yield image["resize"].error("'resize' goes with 'fit: crop' only", "remove it, or set it to null")
