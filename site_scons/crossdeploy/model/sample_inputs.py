"""Makes a model's inputs from what its file says: for the bundle's sample, and at other sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from crossdeploy.config.model import Input, Signature
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.input_shapes import Description, Sizes, open_dimensions, shape_at, sizes_in
from crossdeploy.model.accuracy.preprocess import from_photo, load_input


class SampleInputs:
    def __init__(
        self, inputs: Sequence[Description], signature: Signature, state: Sequence[Description] = ()
    ) -> None:
        self._inputs = inputs
        self._kept = open_dimensions(state).keys() - open_dimensions(inputs).keys()
        self._totals = {name for entry in state for name in entry.get("output_axes", ())}
        self._totals -= open_dimensions(state).keys()
        self.switch: tuple[str, bool] | None = None  # an input, and its value for the first step alone
        self._given = [signature.inputs.get(item["name"], Input()) for item in inputs]
        self._fixed = {name: size for name, size in signature.dims.items() if isinstance(size, int)}
        self._arrays = {
            position: load_input(given.sample, inputs[position])
            for position, given in enumerate(self._given)
            if given.sample and given.sample.suffix.lower() == ".npy"
        }
        own = [inputs[position] for position in self._arrays]
        found = sizes_in(own, [array.shape for array in self._arrays.values()], shown(signature.file))
        # Those of the bundle's sample: the user's arrays decide, and the rest are typical.
        typical = {name: int(dim["typical"]) for name, dim in open_dimensions([*inputs, *state]).items()}
        self.sizes = {name: found.get(name, size) for name, size in typical.items()}

    def in_steps(self, steps: Sequence[Sizes]) -> list[np.ndarray]:
        positions = range(len(self._inputs))
        return [
            self._input(position, sizes, step) for step, sizes in enumerate(steps) for position in positions
        ]

    def _is_mask(self, description: Description) -> bool:
        """Whether it holds whole numbers, one for each token in a cache and each that is new."""
        dims = filter(None, description.get("dims", ()))
        spans = any(
            dim["name"] in self._totals or self._kept.intersection(dim.get("sum_of", ())) for dim in dims
        )
        return spans and np.dtype(description["dtype"]).kind in "iub"

    def _input(self, position: int, sizes: Sizes, step: int) -> np.ndarray:
        given, shape = self._given[position], shape_at(self._inputs[position], sizes)
        description = {**self._inputs[position], "shape": shape}
        if position in self._arrays and (self._arrays[position].size or not math.prod(shape)):
            return repeated(self._arrays[position], shape)
        if given.sample and position not in self._arrays:
            return load_input(given.sample, description)
        if given.sample_values:
            return _listed(description, given)
        if self.switch and self.switch[0] == description["name"]:
            return np.full(shape, self.switch[1] == (step == 0), description["dtype"])
        if not given.range and self._is_mask(description):
            return np.ones(shape, description["dtype"])
        random = np.random.default_rng(position + step * len(self._inputs))
        if "image" in description:
            from PIL import Image

            # Smooth patches of colour are nearer to a photo than noise is.
            patches = Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8))
            return from_photo(patches.resize((384, 384), Image.Resampling.BICUBIC), description)
        return _drawn(description, given, {**self._fixed, **sizes}, random)


def repeated(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Cut each axis short, or start it again."""
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _listed(description: Description, given: Input) -> np.ndarray:
    written, shape = np.array(given.sample_values), description["shape"]
    values = written.astype(description["dtype"])
    miscounted = "dims" not in description and values.size not in (1, math.prod(shape))
    if miscounted or (values.dtype.kind != "f" and (values != written).any()):
        cause = f"input '{description['name']}' is {values.dtype} of {shape}, which this sample does not fit"
        raise UserError(cause, f"give a flat list of {math.prod(shape)} {values.dtype} values", given.place)
    return np.resize(values, shape)


def _drawn(description: Description, given: Input, sizes: Sizes, random: np.random.Generator) -> np.ndarray:
    shape, dtype = description["shape"], np.dtype(description["dtype"])
    # Eight bits hold pixels or quantised values. Wider integers may be indices, which 0 and 1 suit.
    whole_type = dtype.kind in "iu" and dtype.itemsize == 1
    ends = given.range or ((np.iinfo(dtype.name).min, np.iinfo(dtype.name).max) if whole_type else (0, 1))
    low, high = (sizes[end] if isinstance(end, str) else end for end in ends)
    low = min(low, high)  # a dimension may be smaller than the other end
    if dtype.kind == "f":
        return np.asarray(random.random(shape) * (high - low) + low, dtype)
    try:
        return np.asarray(random.integers(math.ceil(low), math.floor(high), shape, dtype, endpoint=True))
    except ValueError:
        cause = f"input '{description['name']}' is {dtype}, which the range [{low}, {high}] does not fit"
        raise UserError(cause, "give a 'range' that this type can hold", given.place) from None
