"""model_run on JPEG and PNG files, against what the build machine makes of them."""

import io
import json
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from crossdeploy.model.accuracy.preprocess import load_input
from support import downloads


@pytest.fixture(params=["host", pytest.param("asan", marks=pytest.mark.ci)])
def run(request, colors, tmp_path):
    built = request.getfixturevalue(request.param)

    def run_on(content, *arguments):
        (tmp_path / "photo").write_bytes(content)
        words = ["--model", colors, "--input=photo", "--output-dir=.", "--threads=1", *arguments]
        return built.run("model_run", *words, cwd=tmp_path)

    return run_on


@pytest.fixture(scope="module")
def cat():
    return Image.open(downloads.cat_photo()).convert("RGB")


def saved(photo, kind, **options):
    file = io.BytesIO()
    photo.save(file, kind, **options)
    return file.getvalue()


def levels_apart(run, colors, folder, content):
    result = run(content)
    assert (result.returncode, result.stderr) == (0, "")
    model, _ = json.loads((colors.parents[1] / "manifest.json").read_text())["models"]
    expected = load_input(folder / "photo", model["inputs"][0])
    return np.abs(np.load(folder / "0.npy") + 1 - expected.ravel())


def png(width, height, data):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")


def assert_refused(result, words):
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and words in result.stderr, result.stderr


def test_every_kind_of_png(run, colors, cat, tmp_path):
    see_through = cat.copy()
    see_through.putalpha(cat.convert("L").transpose(Image.Transpose.ROTATE_180))
    photos = [cat, see_through, see_through.convert("LA"), *map(cat.convert, ("L", "1", "P"))]
    photos.append(Image.fromarray(np.asarray(cat.convert("L")) * np.uint16(257)))
    files = [saved(photo, "PNG") for photo in photos]
    files += [saved(cat.convert(mode), "PNG", transparency=100) for mode in ("P", "L")]
    for content in files:
        assert levels_apart(run, colors, tmp_path, content).max() <= 2


def test_every_kind_of_jpeg(run, colors, cat, tmp_path):
    files = [saved(cat, "JPEG", subsampling=subsampling) for subsampling in (0, 1, 2)]
    files += [saved(cat, "JPEG", progressive=True), *(saved(cat.convert(m), "JPEG") for m in ("L", "CMYK"))]
    for content in files:
        # Two decoders may round a JPEG's samples differently.
        levels = levels_apart(run, colors, tmp_path, content)
        assert levels.max() <= 4 and np.mean(levels > 2) < 0.001


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_photo_is_turned_as_its_exif_data_says(run, colors, cat, tmp_path, kind):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x10F], exif[0x112] = "a maker", orientation
        assert levels_apart(run, colors, tmp_path, saved(cat, kind, exif=exif)).max() <= 3


def test_the_top_classes_are_printed(run):
    content = saved(Image.new("RGB", (4, 3), (10, 12, 11)), "PNG")
    assert run(content).stdout.splitlines()[-3:] == [
        '     66.5%  vert "pré" (class 1)',
        "     24.5%  blue (class 2)",
        "      9.0%  red (class 0)",
    ]
    values, scores = json.loads(run(content, "--json").stdout)["outputs"]
    assert "classes" not in values and len(scores["classes"]) == 3
    assert scores["classes"][0] == {
        "index": 1,
        "label": 'vert "pré"',
        "probability": pytest.approx(0.665, 0.01),
    }


def test_a_photo_that_is_cut_short_or_enormous_is_refused(run, cat):
    for whole in (saved(cat, "PNG"), saved(cat, "JPEG"), saved(cat, "JPEG", progressive=True)):
        for size in (3, 30, len(whole) // 2, len(whole) - 2):
            assert_refused(run(whole[:size]), "photo: the file is cut short")
    jpeg = saved(cat, "JPEG")
    size = jpeg.index(b"\xff\xc0") + 5
    enormous = [png(20000, 20000, b""), png(40000, 1, bytes(40001)), png(2**31 - 1, 2**31 - 1, b"")]
    for content in (*enormous, jpeg[:size] + b"\xff" * 4 + jpeg[size + 4 :]):
        assert_refused(run(content), "over 134 million pixels, or over 32768 on a side")
    assert_refused(run(png(1, 1, bytes(1 << 24))), "unpacks to more than there is room for")
    for content in (saved(cat, "BMP"), b""):
        assert_refused(run(content), "photo is not a .npy, JPEG or PNG file")


def test_a_damaged_photo_is_read_or_refused(run, cat):
    chance, exif = random.Random(1), Image.Exif()
    exif[0x112] = 6
    for kind in ("JPEG", "PNG") * 20:
        content = bytearray(saved(cat.resize((40, 30)), kind, exif=exif))
        for _ in range(3):
            content[chance.randrange(2, chance.choice([80, len(content)]))] = chance.randrange(256)
        result = run(content)
        if result.returncode:
            assert_refused(result, "cannot read photo: ")


def test_the_decoder_is_declared_and_is_not_in_the_runtime(host):
    components = json.loads((host.path / "sbom.cdx.json").read_text())["components"]
    holders = [each["name"] for each in components if "stb_image" in json.dumps(each.get("components"))]
    assert holders == ["bin/model_run"]
    assert "Sean Barrett" in (host.path / "licenses/stb_image/LICENSE").read_text()
    assert b"bad IHDR len" in (host.path / "bin/model_run").read_bytes()
    assert b"bad IHDR len" not in (host.path / "lib/libtvm_runtime.so").read_bytes()


def test_a_model_that_takes_no_photos_says_what_to_add(host):
    result = host.run("model_run", "--model=pick", "--input", downloads.cat_photo())
    assert_refused(result, "input x does not take images; describe its preprocessing under 'inputs.x.image'")


@pytest.mark.ci
def test_resnet18_names_the_cat_under_qemu(bundle, arm, cat, tmp_path):
    cat.save(tmp_path / "cat.jpg")
    folder = bundle("linux-arm64", "resnet18")
    result = arm.run(folder / "bin/model_run", "--input", tmp_path / "cat.jpg")
    assert " cat" in result.stdout.splitlines()[2], result.stdout + result.stderr
