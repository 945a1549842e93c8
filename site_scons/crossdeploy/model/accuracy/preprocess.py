"""Turns a photo or a .npy file into a model's input, as the input's description says.

Only integer and exactly rounded arithmetic is used, so the result is the same on every machine.
On the board, runtime/api/image.cc does the same to frames, and the two must agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.input_shapes import Description, range_text, shape_text, takes

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif")
_FILTERS = {
    "nearest": "NEAREST",
    "bilinear": "BILINEAR",
    "bicubic": "BICUBIC",
    "lanczos": "LANCZOS",
    "area": "BOX",
}
_MAX_FRAME_SIDE = 32768  # CD_MAX_IMAGE_SIDE


def load_input(file: Path, description: Description) -> np.ndarray:
    """Return the input that a user's file stands for."""
    if not file.is_file():
        raise UserError(f"there is no file {shown(file)}", "check the path")
    if file.suffix.lower() == ".npy":
        return fit_array(read_arrays(file), description, shown(file))
    if "image" not in description:
        fix = f"give a .npy file, or describe the preprocessing under 'inputs.{description['name']}.image'"
        raise UserError(f"input '{description['name']}' does not take photos", fix, shown(file))
    return from_photo(_read_photo(file), description)


def read_arrays(file: Path) -> Any:
    """Return the array in a .npy file, mapped and not yet read, or the named arrays of a .npz file."""
    import numpy as np

    try:
        if file.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(file, "r")
        with np.load(file) as archive:
            return dict(archive)
    except Exception as error:
        cause = f"cannot read this as NumPy arrays of numbers: {error}"
        raise UserError(cause, "save it again with numpy.save or numpy.savez", shown(file)) from None


def fitted_shape(shape: tuple[int, ...], description: Description) -> tuple[int, ...] | None:
    """Return the shape, with a batch axis if it lacks one, or None if the input does not take it."""
    return next((each for each in (shape, (1, *shape)) if takes(description, each)), None)


def fit_array(array: np.ndarray, description: Description, place: object) -> np.ndarray:
    """Return the array with the input's type and shape, if nothing but a batch axis or a width differs."""
    import numpy as np

    name, dtype = description["name"], np.dtype(description["dtype"])
    if (shape := fitted_shape(array.shape, description)) is not None:
        if array.dtype.kind == "f" and dtype.kind == "f":
            return np.array(array, dtype, order="C").reshape(shape)
        if array.dtype.kind in "iub" and dtype.kind in "iub" and (array.astype(dtype) == array).all():
            return np.array(array, dtype, order="C").reshape(shape)
    wanted = shape_text(description)
    if ranges := [f"{dim['name']} is {range_text(dim)}" for dim in description.get("dims", ()) if dim]:
        wanted += f", where {' and '.join(dict.fromkeys(ranges))}"
    cause = f"this is {array.dtype} of {list(array.shape)}, but input '{name}' takes {dtype} of {wanted}"
    raise UserError(cause, "save the array as the model takes it, already preprocessed", place)


def resolve_image(
    given: Mapping[str, Any], name: str, shape: Sequence[int], dtype: str, place: object
) -> dict[str, Any]:
    """Return a model file's `image` with every default written out."""
    layouts = {4: ("nchw", "nhwc"), 3: ("chw", "hwc")}.get(len(shape), ())
    fitting = [layout for layout in layouts if shape[layout.index("c")] in (1, 3)]
    fitting = [layout for layout in fitting if given.get("layout", layout) == layout]
    if not fitting:
        cause = f"input '{name}' of {list(shape)} is not an {given.get('layout', 'nchw or nhwc')} image"
        raise UserError(cause, "an image has 1 or 3 channels; check 'shape' and 'layout'", place)
    sizes = dict(zip(fitting[0], shape, strict=True))
    image = {
        "fit": "crop",
        "interpolation": "bilinear",
        "color": "rgb" if sizes["c"] == 3 else "gray",
        "layout": fitting[0],
        "scale": 1 / 255 if "float" in dtype else 1,
        "mean": [0],
        "std": [1],
        **({"pad": 114} if given.get("fit") == "letterbox" else {}),
        **given,
    }
    wrong = [key for key in ("mean", "std") if len(image[key]) not in (1, sizes["c"])]
    if wrong := wrong + ["color"] * ((image["color"] == "gray") != (sizes["c"] == 1)):
        raise UserError(
            f"'{wrong[0]}' does not fit the {sizes['c']} channels of input '{name}'",
            "give one number, or one for each channel",
            place,
        )
    if image.get("resize", sizes["h"]) < min(sizes["h"], sizes["w"]):
        cause = f"'resize' is {image['resize']}, too small to crop {sizes['h']} by {sizes['w']} from"
        raise UserError(cause, "raise it, or remove it", place)
    return image


def from_photo(photo: Image, description: Description) -> np.ndarray:
    import numpy as np

    image, shape = description["image"], description["shape"]
    sizes = dict(zip(image["layout"], shape, strict=True))
    photo = _fit(photo.convert("L" if image["color"] == "gray" else "RGB"), sizes["w"], sizes["h"], image)
    pixels = np.atleast_3d(np.asarray(photo))[:, :, :: -1 if image["color"] == "bgr" else 1]
    values = (pixels * float(image["scale"]) - np.array(image["mean"])) / np.array(image["std"])
    if np.dtype(description["dtype"]).kind in "iu":
        limits = np.iinfo(description["dtype"])
        values = values.round().clip(limits.min, limits.max)
    if image["layout"].endswith("chw"):
        values = values.transpose(2, 0, 1)
    return np.array(np.broadcast_to(values, shape), description["dtype"], order="C")


def _read_photo(file: Path) -> Image:
    import numpy as np
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as opened:
            photo = ImageOps.exif_transpose(opened)
        if photo.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            return Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
        if photo.has_transparency_data:
            # What lies under transparent pixels is arbitrary: show white there, as viewers do.
            return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
        return photo
    except Exception as error:
        cause = "it is in no known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"cannot read this photo: {cause}", "replace or remove it", shown(file)) from None


def _fit(photo: Image, width: int, height: int, image: Mapping[str, Any]) -> Image:
    from PIL import Image

    whole = (0, 0, photo.width, photo.height)
    if image["fit"] == "stretch":
        return _resize(photo, width, height, whole, image)
    ratios = (width / photo.width, height / photo.height)
    if image["fit"] == "letterbox":
        size = [max(1, round(side * min(ratios))) for side in photo.size]
        canvas = Image.new(photo.mode, (width, height), (image["pad"],) * len(photo.mode))
        corner = ((width - size[0]) // 2, (height - size[1]) // 2)
        canvas.paste(_resize(photo, size[0], size[1], whole, image), corner)
        return canvas
    ratio = max(*ratios, image.get("resize", 0) / min(photo.size))
    size = [int(side * ratio + 1e-6) for side in photo.size]
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    # Resizing only the part that is kept bounds the memory that a long, thin photo takes.
    across, down = photo.width / size[0], photo.height / size[1]
    box = (
        left * across,
        top * down,
        min((left + width) * across, photo.width),
        min((top + height) * down, photo.height),
    )
    return _resize(photo, width, height, box, image)


def _resize(
    photo: Image, width: int, height: int, box: tuple[float, float, float, float], image: Mapping[str, Any]
) -> Image:
    """Resize across and then down, as the board does. Pillow would choose, and the order shows at edges."""
    from PIL import Image

    resample = Image.Resampling[_FILTERS[image["interpolation"]]]
    if photo.height > _MAX_FRAME_SIDE:  # no board takes it, and that order could need gigabytes
        return photo.resize((width, height), resample, box)
    left, top, right, bottom = box
    narrowed = photo.resize((width, photo.height), resample, (left, 0, right, photo.height))
    return narrowed.resize((width, height), resample, (0, top, width, bottom))
