"""Converters for the operators that read an image at positions which the data gives.

A position may be anything, NaN included, so every index is clamped to the image before it is used.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from tvm import relax, te, tirx

from crossdeploy.compiler.frontend.converters.operands import Attributes, Converter, dtype_of, shape_of

_FAR = 2.0**30  # beyond any image, and within any integer type that indexes one
_MOST_SAMPLES = 4096  # along one side of one bin of a region
_CUBIC = -0.75


def _clamped(x: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`."""
    low, high = (tirx.const(limit, str(x.ty.dtype)) for limit in (low, high))
    return tirx.Select(x > low, tirx.Select(x < high, x, high), low)


def _inside(index: Any, size: Any) -> Any:
    return tirx.max(tirx.min(index, size - 1), 0)


def _roi_align(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    # Before opset 16 there was no such attribute, and no shift.
    half_pixel = attributes.get("coordinate_transformation_mode") == b"half_pixel"
    bins = attributes.get("output_height", 1), attributes.get("output_width", 1)
    ratio, dtype = attributes.get("sampling_ratio", 0), dtype_of(inputs[0])
    averages = attributes.get("mode", b"avg") == b"avg"

    def real(value: Any) -> Any:
        return tirx.const(value, dtype) if isinstance(value, int | float) else value.astype(dtype)

    def side(boxes: te.Tensor, box: Any, axis: int, place: Any, size: Any) -> tuple[Any, Any, Any, list[Any]]:
        """Return the loop over a bin's samples, their count, whether one counts, and its two neighbours."""
        scale, shift = real(attributes.get("spatial_scale", 1.0)), real(0.5 * half_pixel)
        start, stop = (boxes[box, corner + 1 - axis] * scale - shift for corner in (0, 2))
        step = (stop - start if half_pixel else tirx.max(stop - start, real(1))) / real(bins[axis])
        count = (
            tirx.const(ratio, "int64")
            if ratio > 0
            else _clamped(tirx.ceil(step), 0, _MOST_SAMPLES).astype("int64")
        )
        sample = te.reduce_axis((0, tirx.max(count, 1)), f"sample{axis}")
        position = start + real(place) * step + (real(sample.var) + real(0.5)) * step / real(count)
        counts = tirx.all(count > 0, position >= real(-1), position <= real(size))
        position = tirx.min(_clamped(position, 0, _FAR), real(size - 1))
        low = position.astype("int64")
        share = position - real(low)
        return sample, count, counts, [(_inside(low, size), real(1) - share), (_inside(low + 1, size), share)]

    def kernel(image: te.Tensor, boxes: te.Tensor, batches: te.Tensor) -> te.Tensor:
        def element(box: Any, channel: Any, row: Any, column: Any) -> Any:
            sides = [
                side(boxes, box, axis, at, image.shape[2 + axis]) for axis, at in enumerate((row, column))
            ]
            loops, counts, counted, neighbours = zip(*sides, strict=True)
            terms = [
                down * across * image[batches[box], channel, y, x]
                for (y, down), (x, across) in itertools.product(*neighbours)
            ]
            # In the standard, the maximum is over the weighted neighbours, not over their sum.
            if averages:
                value = sum(terms[1:], terms[0]) / real(counts[0] * counts[1])
            else:
                value = tirx.max(tirx.max(*terms[:2]), tirx.max(*terms[2:]))
            return (te.sum if averages else te.max)(
                tirx.Select(tirx.all(*counted), value, real(0)), list(loops)
            )

        return te.compute([boxes.shape[0], image.shape[1], *bins], element)

    return builder.emit_te(kernel, *inputs, primfunc_name_hint="roi_align")


def _roi_pool(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    bins, dtype = attributes["pooled_shape"], dtype_of(inputs[0])

    def pixel(corner: Any) -> Any:
        position = _clamped(corner * tirx.const(attributes["spatial_scale"], dtype), -_FAR / 2, _FAR / 2)
        return tirx.Select(position < 0, tirx.ceil(position - 0.5), tirx.floor(position + 0.5))

    def side(boxes: te.Tensor, box: Any, axis: int, place: Any, size: Any) -> tuple[Any, Any, Any]:
        """Return the loop over a bin's pixels, the index that it reaches, and whether it has any."""
        first, last = (pixel(boxes[box, corner - axis]) for corner in (2, 4))
        step = tirx.max(last - first + 1, 1) / bins[axis]
        edges = tirx.floor(place.astype(dtype) * step), tirx.ceil((place + 1).astype(dtype) * step)
        start, stop = (_inside((first + edge).astype("int64"), size + 1) for edge in edges)
        loop = te.reduce_axis((0, tirx.max(stop - start, 1)), f"pixel{axis}")
        return loop, _inside(start + loop, size), stop > start

    def kernel(image: te.Tensor, boxes: te.Tensor, batches: te.Tensor) -> te.Tensor:
        def element(box: Any, channel: Any, row: Any, column: Any) -> Any:
            sides = [
                side(boxes, box, axis, at, image.shape[2 + axis]) for axis, at in enumerate((row, column))
            ]
            loops, (y, x), filled = zip(*sides, strict=True)
            value = tirx.Select(tirx.all(*filled), image[batches[box], channel, y, x], tirx.const(0, dtype))
            return te.max(value, list(loops))

        return te.compute([boxes.shape[0], image.shape[1], *bins], element)

    return builder.emit_te(kernel, *inputs, primfunc_name_hint="roi_pool")


def _weight(mode: str, distance: Any) -> Any:
    one = tirx.const(1, str(distance.ty.dtype))
    if mode == "nearest":
        return one
    if mode == "linear":
        return one - distance
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * _CUBIC
    return tirx.Select(distance <= one, near, far)


def _grid_sample(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    mode = attributes.get("mode", b"linear").decode().removeprefix("bi")
    padding, aligned = attributes.get("padding_mode", b"zeros"), attributes.get("align_corners", 0)
    taps = {"nearest": 1, "linear": 2, "cubic": 4}[mode]
    dtype = "float64" if "float64" in map(dtype_of, inputs) else "float32"
    sizes, rank = shape_of(inputs[0])[2:], inputs[0].ty.ndim - 2

    def table(grid: te.Tensor, axis: int) -> Any:
        """For each output position and tap, the index along one axis and its weight."""
        size = sizes[axis]

        def entry(*index: Any) -> tuple[Any, Any]:
            unit = grid[(*index[:-1], rank - 1 - axis)].astype(dtype) + 1
            position = _clamped(unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2, -_FAR, _FAR)
            first = tirx.nearbyint(position) if mode == "nearest" else tirx.floor(position) - (taps // 2 - 1)
            at = first.astype("int64") + index[-1]
            weight = _weight(mode, tirx.abs(position - at.astype(dtype)))
            if padding == b"zeros":
                weight = tirx.Select(tirx.all(at >= 0, at < size), weight, tirx.const(0, dtype))
            elif padding == b"reflection":
                period = tirx.max(2 * (size - aligned), tirx.const(1, "int64"))
                at = tirx.floormod(at, period)
                at = tirx.Select(at < size, at, period - at - (1 - aligned))
            return _inside(at, size), weight

        shape = [*grid.shape[:-1], taps]
        return [te.compute(shape, lambda *i: entry(*i)[0]), te.compute(shape, lambda *i: entry(*i)[1])]

    def kernel(image: te.Tensor, *tables: te.Tensor) -> te.Tensor:
        def element(*index: Any) -> Any:
            terms = []
            for chosen in itertools.product(range(taps), repeat=rank):
                entries = [(index[0], *index[2:], tap) for tap in chosen]
                value = image[
                    (*index[:2], *(t[entry] for t, entry in zip(tables[::2], entries, strict=True)))
                ]
                weight = math.prod(t[entry] for t, entry in zip(tables[1::2], entries, strict=True))
                if mode == "nearest":
                    return tirx.Select(weight > 0, value, tirx.const(0, dtype_of(inputs[0])))
                terms.append(value.astype(dtype) * weight)
            return sum(terms[1:], terms[0]).astype(image.dtype)

        return te.compute([*image.shape[:2], *tables[0].shape[1:-1]], element)

    pairs = [builder.emit_te(table, inputs[1], axis, primfunc_name_hint="grid") for axis in range(rank)]
    tables = [builder.emit(relax.TupleGetItem(pair, part)) for pair in pairs for part in range(2)]
    return builder.emit_te(kernel, inputs[0], *tables, primfunc_name_hint="grid_sample")


CONVERTERS: dict[str, Converter] = {
    "GridSample": _grid_sample,
    "MaxRoiPool": _roi_pool,
    "RoiAlign": _roi_align,
}
