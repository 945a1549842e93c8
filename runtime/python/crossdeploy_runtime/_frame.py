"""Pictures and camera frames, described to the runtime where they lie."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from crossdeploy_runtime._library import CImage, CPlane

_FORMATS = {
    "rgb": 1,
    "bgr": 2,
    "rgba": 3,
    "bgra": 4,
    "gray": 5,
    "nv12": 6,
    "nv21": 7,
    "yuv420": 8,
    "yuyv": 9,
    "uyvy": 10,
}
_CHANNELS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "gray": 1, "yuyv": 2, "uyvy": 2}
_USUAL_FORMATS = {1: "gray", 3: "rgb", 4: "rgba"}
_COLOR_SPACES = {"bt601-limited": 0, "bt601-full": 1, "bt709-limited": 2, "bt709-full": 3}


class ImageMapping(NamedTuple):
    """Where the points of a model's input lie in the frame that it was made from."""

    xx: float
    xy: float
    x0: float
    yx: float
    yy: float
    y0: float

    def to_frame(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Takes numbers or arrays. Both sides count pixels from the top left corner."""
        return self.xx * x + self.xy * y + self.x0, self.yx * x + self.yy * y + self.y0


class Frame:
    """A picture for an input that has `image:` in its model file. It shares the memory of `pixels`.

    `pixels` is a Pillow image, or uint8 in the shape that OpenCV gives it:

    - rgb, bgr, rgba, bgra: [height, width, channels]; gray: [height, width]
    - yuyv, uyvy: [height, width, 2]
    - nv12, nv21, yuv420: [height * 3 / 2, width], or a tuple of planes: (y, uv) or (y, u, v)

    Without a `format`, one channel is gray, three are rgb and four are rgba. `rotation` is the clockwise
    degrees that make the picture upright, and `mirror` then swaps left and right.
    """

    def __init__(
        self,
        pixels: Any,
        format: str | None = None,
        *,
        rotation: int = 0,
        mirror: bool = False,
        color_space: str = "bt601-limited",
    ) -> None:
        if hasattr(pixels, "getbands"):
            if format:
                raise ValueError("a Pillow image knows its own format, so leave it out")
            pixels = _from_pillow(pixels)
        arrays = [_bytes(array) for array in (pixels if isinstance(pixels, tuple) else (pixels,))]
        format = format or _usual_format(arrays)
        _choose("format", format, _FORMATS)
        _choose("color_space", color_space, _COLOR_SPACES)
        _choose("rotation", rotation, (0, 90, 180, 270))
        self._planes = _packed(arrays, format) if format in _CHANNELS else _planar(arrays, format)
        self.height: int = self._planes[0].shape[0]
        self.width: int = self._planes[0].shape[1]
        self._settings = {
            "format": _FORMATS[format],
            "color_space": _COLOR_SPACES[color_space],
            "rotation": int(rotation),
            "mirror": bool(mirror),
        }

    def _described(self) -> tuple[CImage, list[np.ndarray]]:
        """Return the C structure, and the arrays that must live for as long as it is used."""
        planes = [_readable(plane) for plane in self._planes]
        image = CImage(ctypes.sizeof(CImage), width=self.width, height=self.height, **self._settings)
        for index, plane in enumerate(planes):
            last = sum((plane.shape[axis] - 1) * plane.strides[axis] for axis in range(plane.ndim))
            # NumPy gives an axis of length 1 any stride; 0 tells the runtime that there is no padding.
            strides = [plane.strides[axis] if plane.shape[axis] > 1 else 0 for axis in (0, 1)]
            image.planes[index] = CPlane(plane.ctypes.data, last + 1, *strides)
        return image, planes


def _choose(what: str, value: object, choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"the {what} is {value!r}; use one of {', '.join(map(repr, choices))}")


def _from_pillow(photo: Any) -> Any:
    """Return a photo as viewers show it, which is also how the build machine reads its samples."""
    from PIL import Image, ImageOps

    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I"):  # 16-bit gray, which convert() would clip
        return (np.asarray(photo) >> 8).astype(np.uint8)
    if photo.mode.endswith(("A", "a")) or "transparency" in photo.info:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    # As an array, a palette's indices would pass for gray, and CMYK for RGBA.
    return photo.convert("RGB")


def _bytes(pixels: Any) -> np.ndarray:
    """Return [rows, columns, channels]."""
    array = np.asarray(pixels)
    if array.dtype != np.uint8:
        found = array.dtype if isinstance(pixels, np.ndarray) else type(pixels).__name__
        raise TypeError(f"a frame is a uint8 array or a Pillow image, not {found}")
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(f"a frame is [height, width] or [height, width, channels], not {list(array.shape)}")
    return array if array.ndim == 3 else array[:, :, np.newaxis]


def _usual_format(arrays: list[np.ndarray]) -> str:
    if len(arrays) != 1 or arrays[0].shape[2] not in _USUAL_FORMATS:
        raise ValueError(f"cannot tell the format of {_shapes(arrays)}; put the channels last, or name it")
    return _USUAL_FORMATS[arrays[0].shape[2]]


def _shapes(arrays: list[np.ndarray]) -> str:
    return " and ".join(str(list(array.shape)) for array in arrays) or "no planes"


def _packed(arrays: list[np.ndarray], format: str) -> list[np.ndarray]:
    if [array.shape[2] for array in arrays] != [_CHANNELS[format]]:
        raise ValueError(
            f"a frame of {format} is [height, width, {_CHANNELS[format]}], not {_shapes(arrays)}"
        )
    return arrays


def _planar(arrays: list[np.ndarray], format: str) -> list[np.ndarray]:
    planes = _split(arrays[0], format) if len(arrays) == 1 else list(arrays)
    if len(planes) == 2 and planes[1].shape[2] == 1 and planes[1].shape[1] % 2 == 0:
        planes[1] = planes[1].reshape(planes[1].shape[0], -1, 2)
    height, width = planes[0].shape[:2] if planes else (0, 0)
    half = ((height + 1) // 2, (width + 1) // 2)
    chroma = [(*half, 1), (*half, 1)] if format == "yuv420" else [(*half, 2)]
    if [plane.shape for plane in planes] != [(height, width, 1), *chroma]:
        wanted = "(y, u, v)" if format == "yuv420" else "(y, uv)"
        raise ValueError(
            f"a frame of {format} is [height * 3 / 2, width], or {wanted} with the colours at half the "
            f"height and width, not {_shapes(arrays)}"
        )
    return planes


def _split(whole: np.ndarray, format: str) -> list[np.ndarray]:
    """Return the planes of a frame that is in one array, or none if its shape allows none."""
    rows, width, channels = whole.shape
    if rows % 3 or width % 2 or channels != 1:
        return []
    height = rows // 3 * 2
    if format == "yuv420":
        return [whole[:height], *whole[height:].reshape(2, height // 2, width // 2, 1)]
    return [whole[:height], whole[height:]]


def _readable(plane: np.ndarray) -> np.ndarray:
    """Padded rows are read in place. A view that is flipped, transposed or thinned out is copied."""
    _, columns, channels = plane.shape
    row, pixel, channel = plane.strides
    # Android's U and V planes are every second byte of one buffer.
    fits = pixel >= 1 if channels == 1 else (pixel, channel) == (channels, 1)
    return plane if fits and row >= columns * pixel else plane.copy()
