"""Photos as people have them, and the rule that compares outputs."""

import numpy as np
import pytest
from PIL import Image

from crossdeploy.core.errors import UserError
from crossdeploy.model.accuracy.agreement import compare_arrays
from crossdeploy.model.accuracy.metrics import similarity
from crossdeploy.model.accuracy.preprocess import load_input, resolve_image


def described(shape, dtype="float32", **image):
    image = resolve_image({"scale": 1, **image}, "x", shape, dtype, None)
    return {"name": "x", "shape": shape, "dtype": dtype, "image": image}


def load(folder, photo, description, name="photo.png", **options):
    photo.save(folder / name, **options)
    return load_input(folder / name, description)


def test_resize_then_centre_crop_matches_the_usual_recipe(tmp_path):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8))
    found = load(tmp_path, photo, described([1, 3, 16, 16], resize=20, mean=[1, 2, 3], std=[2]))
    usual = np.asarray(photo.resize((30, 20), Image.Resampling.BILINEAR))[2:18, 7:23]
    np.testing.assert_allclose(found[0], ((usual - [1, 2, 3]) / 2).transpose(2, 0, 1), atol=0.5)


def test_letterbox_in_bgr_bytes_with_channels_last(tmp_path):
    description = described([1, 8, 12, 3], "uint8", fit="letterbox", color="bgr")
    found = load(tmp_path, Image.new("RGB", (40, 40), (1, 2, 3)), description)
    assert found.dtype == np.uint8 and (found[0, :, 2:10] == [3, 2, 1]).all()
    assert (found[0, :, :2] == 114).all() and (found[0, :, 10:] == 114).all()


def test_exif_rotation_is_undone(tmp_path):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(upright).rotate(90, expand=True)
    found = load(tmp_path, stored, described([1, 3, 32, 16]), "PHOTO.JPG", exif=exif)
    assert found[..., :12, :].min() > 240 and found[..., 20:, :].max() < 15


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("L", 70, 70), ("I;16", 70 << 8, 70), ("RGBA", (9, 9, 9, 0), 255), ("LA", (70, 255), 70), ("1", 1, 255)],
)
def test_grey_deep_and_transparent_photos(tmp_path, mode, colour, expected):
    assert (load(tmp_path, Image.new(mode, (8, 8), colour), described([1, 3, 4, 4])) == expected).all()


def test_arrays_may_lack_the_batch_axis_but_must_fit(tmp_path):
    description = {"name": "x", "shape": [1, 2], "dtype": "int32"}
    np.save(tmp_path / "x.npy", [1, 2])
    assert load_input(tmp_path / "x.npy", description).tolist() == [[1, 2]]
    for wrong in ([1, 2, 3], [0.5, 1], [1, 2**40]):
        np.save(tmp_path / "x.npy", wrong)
        with pytest.raises(UserError, match=r"takes int32 of \[1, 2\]"):
            load_input(tmp_path / "x.npy", description)


@pytest.mark.parametrize(
    ("expected", "found", "passes"),
    [
        ([100.0, 0.0], [100.1, 0.0099], True),
        ([100.0, 0.0], [100.0, 0.0101], False),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([1.0, np.inf], [1.0, 3e38], False),
        ([2**60], [2**60 + 1], False),
        ([1.0], [[1.0]], False),
    ],
)
def test_the_rule_for_fp32(expected, found, passes):
    assert compare_arrays("y", np.array(expected), np.array(found)).passed == passes


def test_a_mismatch_says_where_and_what():
    summary = compare_arrays("y", np.float32([[1, 2]]), np.float32([[1, 2.5]])).summary
    assert "largest error 0.5 in output 'y' at [0, 1]: got 2.5, expected 2.0" in summary


def test_detections_match_in_any_order():
    boxes = np.float32([[0, 0, 10, 10], [50, 50, 90, 90], [20, 5, 30, 70]])
    output = {"name": "boxes", "shape": [-1, 4], "dtype": "float32"}
    assert similarity(output, boxes, boxes[::-1] + 0.5) == 1
    assert similarity(output, boxes, boxes[:1]) == 0.5
    assert similarity(output, boxes, boxes[:0]) == 0
