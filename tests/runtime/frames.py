"""Made-up camera frames, with the picture that each one stands for."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

# In the order of their numbers in crossdeploy.h.
FORMATS = (None, "RGB", "BGR", "RGBA", "BGRA", "GRAY", "NV12", "NV21", "YUV420", "YUYV", "UYVY")
# The weights of red and blue in luma, and whether the range is full.
COLOR_SPACES = ((0.299, 0.114, False), (0.299, 0.114, True), (0.2126, 0.0722, False), (0.2126, 0.0722, True))
NO_PLANE = (-1, 0, 0, 0, 0)


@dataclass
class Frame:
    format: int
    width: int
    height: int
    color_space: int
    rotation: int
    mirror: int
    buffers: list  # of bytes
    planes: list  # of (buffer, offset, size, row stride, pixel stride)
    pixels: np.ndarray | None = None  # RGB or grey, as stored

    def upright(self):
        pixels = np.rot90(self.pixels, -self.rotation // 90)
        return Image.fromarray(pixels[:, ::-1] if self.mirror else pixels)


def random_frame(random, width, height, name):
    space = int(random.integers(len(COLOR_SPACES)))
    if name in ("YUYV", "UYVY"):
        pixels, buffers, planes = _packed_yuv(random, width, height, name, space)
    elif name in ("NV12", "NV21", "YUV420"):
        pixels, buffers, planes = _planar_yuv(random, width, height, name, space)
    else:
        samples = _samples(random, height, width, 1 if name == "GRAY" else len(name))
        pixels = samples[..., 0] if name == "GRAY" else samples[..., [name.index(c) for c in "RGB"]]
        buffers, planes = _separate([_plane(random, samples)])
    turn = (90 * int(random.integers(4)), int(random.integers(2)))
    return Frame(FORMATS.index(name), width, height, space, *turn, buffers, planes, pixels)


def _samples(random, *shape):
    """Noise, or black and white specks, on which the sharper filters overshoot most."""
    noise = random.integers(0, 256, shape, np.uint8)
    return noise if random.random() < 0.7 else (noise >> 7) * np.uint8(255)


def _plane(random, samples, spread=True):
    """Return the bytes and strides of a plane with random padding, and none after its last pixel."""
    rows, columns, size = samples.shape
    pixel_padding = int(random.choice([0, 0, 0, 1, 3])) * spread
    row_padding = int(random.choice([0, 1, 13, 64]))
    pixel_stride = size + pixel_padding
    row_stride = columns * pixel_stride + row_padding
    data = random.integers(0, 256, rows * row_stride - row_padding - pixel_padding, np.uint8)
    np.lib.stride_tricks.as_strided(data, samples.shape, (row_stride, pixel_stride, 1))[:] = samples
    return data.tobytes(), row_stride if row_padding else 0, pixel_stride if pixel_padding else 0


def _separate(planes):
    return [data for data, *_ in planes], [(i, 0, len(data), *rest) for i, (data, *rest) in enumerate(planes)]


def _rgb(luma, chroma, space):
    red, blue, full = COLOR_SPACES[space]
    y = luma.astype(float) if full else (luma - 16.0) * 255 / 219
    u, v = np.moveaxis((chroma[: y.shape[0], : y.shape[1]] - 128.0) * (1 if full else 255 / 224), 2, 0)
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    g = (y - red * r - blue * b) / (1 - red - blue)
    return np.dstack([r, g, b]).round().clip(0, 255).astype(np.uint8)


def _packed_yuv(random, width, height, name, space):
    pairs = _samples(random, height, (width + 1) // 2, 4)
    luma = pairs[..., name.index("Y") :: 2].reshape(height, -1)[:, :width]
    chroma = pairs[..., [name.index("U"), name.index("V")]].repeat(2, 1)
    return _rgb(luma, chroma, space), *_separate([_plane(random, pairs.reshape(height, -1, 2), spread=False)])


def _planar_yuv(random, width, height, name, space):
    luma = _samples(random, height, width, 1)
    chroma = _samples(random, (height + 1) // 2, (width + 1) // 2, 2)
    pixels = _rgb(luma[..., 0], chroma.repeat(2, 0).repeat(2, 1), space)
    parts = {"NV12": [chroma], "NV21": [chroma[..., ::-1]], "YUV420": np.dsplit(chroma, 2)}[name]
    arrangement = random.choice(["separate", "one buffer", "android" if name == "YUV420" else "separate"])
    if arrangement == "separate":
        return pixels, *_separate([_plane(random, part) for part in (luma, *parts)])
    if arrangement == "one buffer":
        padding = int(random.choice([0, 8])) if width % 2 == 0 else 0
        rows = [np.pad(luma[..., 0], ((0, 0), (0, padding)))]
        rows += [np.pad(part.reshape(len(part), -1), ((0, 0), (0, padding // len(parts)))) for part in parts]
        data = b"".join(part.tobytes() for part in rows)
        return pixels, [data], [(0, 0, len(data), width + padding if padding else 0, 0)]
    # Planes of U and V that overlap, each a byte shorter than the buffer that they share.
    v_first = int(random.integers(2))
    shared, row_stride, _ = _plane(random, chroma[..., ::-1] if v_first else chroma, spread=False)
    buffers, planes = _separate([_plane(random, luma)])
    planes += [(1, offset, len(shared) - 1, row_stride, 2) for offset in (v_first, 1 - v_first)]
    return pixels, [*buffers, shared], planes
