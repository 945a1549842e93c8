"""model_run: its options, and the .npy files that it reads and writes."""

import hashlib
import io
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from crossdeploy.native.runtime import SOURCES
from runtime.bundles import DTYPES, PROGRAMS

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
B = np.float32([10, 20, 30, 40])


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.fixture
def run(host, tmp_path):
    """Runs a model in a folder that has a.npy and b.npy, and returns the result with any outputs."""
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "b.npy", B)

    def run_model(model, *arguments):
        result = host.run("model_run", "--model", model, "--output-dir=out/put", *arguments, cwd=tmp_path)
        count = len(list(tmp_path.glob("out/put/*")))
        result.outputs = [np.load(tmp_path / f"out/put/{index}.npy") for index in range(count)]
        return result

    return run_model


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_refused(result, *parts):
    assert result.returncode == 1 and result.stdout == "" and result.stderr.count("\n") == 1, result.stderr
    assert all(part in result.stderr for part in parts), result.stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_reads_every_form_that_numpy_writes(run, tmp_path, version, order, byte_order):
    (tmp_path / "a.npy").write_bytes(npy(A.astype(f"{byte_order}f4", order), version))
    total, copy = run("sum", "--input=a.npy", "--input=b.npy").outputs
    assert_same(total, A + B)
    assert_same(copy, A)


@pytest.mark.parametrize("byte_order", "<>")
def test_every_type_and_a_scalar(run, tmp_path, byte_order):
    arrays = [np.array([[1, 0, 100], [0, 7, 3]]).astype(dtype) for dtype in DTYPES] + [
        np.array(2.5, np.float32)
    ]
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array.astype(array.dtype.newbyteorder(byte_order), "F"))
    result = run("types", *(f"--input={index}.npy" for index in range(len(arrays))))
    assert result.returncode == 0, result.stderr
    for output, array in zip(result.outputs, arrays, strict=True):
        assert_same(output, array.T)


@pytest.mark.parametrize("values", [[0, 5, 0, 7, 0, 0], [0] * 6])
def test_an_output_whose_shape_depends_on_the_data(run, tmp_path, values):
    np.save(tmp_path / "x.npy", np.float32(values))
    result = run("pick", "--input", "x.npy", "--json")
    assert_same(result.outputs[0], np.array(np.nonzero(values)))
    assert json.loads(result.stdout)["outputs"][0]["shape"] == [1, np.count_nonzero(values)]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (npy(A.reshape(4, 3, 2)), "it holds float32 (4, 3, 2)"),
        (npy(A.ravel()), "it holds float32 (24,)"),
        (npy(A.astype(np.float64)), "it holds float64 (2, 3, 4)"),
        (npy(A.astype(np.int32)), "it holds int32 (2, 3, 4)"),
        (npy(A.astype(object)), "it holds |O (2, 3, 4)"),
        (npy(np.zeros((2, 3, 4), [("x", "f4")])), "not that of an array of numbers"),
        (npy(A)[:-1], "it ends after 95 of its 96 bytes"),
        (npy(np.asfortranarray(A))[:-6], "it ends after 90 of its 96 bytes"),
        (npy(A)[:40], "it ends inside its header"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "its header is over 10000 bytes"),
        (b"\x93NUMPY\x04\x00" + npy(A)[8:], "version is 4"),
        (b"\xff\xd8\xff\xe0 a photo", "not a .npy file"),
        (b"", "not a .npy file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_wrong_file_and_says_what_it_expected(run, tmp_path, content, problem):
    (tmp_path / "a.npy").write_bytes(content)
    result = run("sum", "--input=a.npy", "--input=b.npy")
    assert_refused(result, "a.npy: input a:0 expects float32 (2, 3, 4)", problem)
    assert result.outputs == []


@pytest.mark.ci
def test_fuzz_the_reader(tmp_path):
    seeds = [npy(A), npy(A.astype(">f4", "F"), (2, 0)), npy(A.astype("<f4", "F"), (3, 0))]
    for index, seed in enumerate(seeds):
        (tmp_path / f"{index}.npy").write_bytes(seed)
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover", f"-I{SOURCES}/include"]
    sources = [f"-I{SOURCES}/runner", SOURCES / "runner/npy.c", PROGRAMS / "npy_fuzz.c"]
    subprocess.run(["gcc", *flags, *sources, "-o", tmp_path / "fuzz"], check=True)
    result = subprocess.run(
        [tmp_path / "fuzz", *sorted(tmp_path.glob("*.npy"))], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    accepted, refused = map(int, result.stdout.split())
    assert accepted > 1000 and refused > 1000


@pytest.mark.parametrize("inputs", ["b=1=b.npy a:0=a.npy", "b=1=b.npy a.npy", "b.npy a:0=a.npy"])
def test_inputs_by_name(run, inputs):
    assert_same(run("sum", *(f"--input={text}" for text in inputs.split())).outputs[0], A + B)


def test_sample_and_report(host, run):
    result = run(host.model("sum"), "--repeat", "20", "--warmup=2", "--threads=3", "--json")
    a, b = (np.load(host.path / f"models/sum.sample/{index}.npy") for index in (0, 1))
    assert_same(result.outputs[0], a + b)
    report = json.loads(result.stdout)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"] <= report["p99_ms"]
    assert [report[key] for key in ("model", "repeat", "warmup", "threads")] == ["sum", 20, 2, 3]
    assert report["peak_rss_bytes"] > 1_000_000
    assert report["outputs"][0] == {"name": 'the"total', "dtype": "float32", "shape": [2, 3, 4]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "choose with --model: pick, sum, types"),
        ("--model summ", "no model 'summ'; it has: pick, sum, types"),
        ("--model ./a.npy", "it is not a shared library"),
        ("--model sum --input a.npy", "sum takes 2 inputs (a:0, b=1), and got 1"),
        ("--model sum --input a:0=a.npy --input a:0=b.npy", "input a:0 is given twice"),
        ("--model sum --input a.npy --input c=b.npy", "the inputs are: a:0, b=1"),
        ("--model sum --input a.npy --input c.npy", "cannot read c.npy: No such file"),
        ("--model sum --output-dir a.npy", "cannot write a.npy/0.npy"),
        ("--model sum --repeat 0", "--repeat takes a whole number from 1"),
        ("--model", "--model needs a value"),
        ("--models=sum", "unknown option '--models=sum'"),
    ],
)
def test_mistakes(host, run, tmp_path, arguments, message):
    assert_refused(host.run("model_run", *arguments.split(), cwd=tmp_path), message)


def test_files_that_are_not_whole_models(host, run, tmp_path):
    whole = host.model("sum").read_bytes()
    (tmp_path / "half.so").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "later.so").write_bytes(whole.replace(b'"format": 1', b'"format": 2'))
    assert_refused(run("half.so"), "cut short")
    assert_refused(run("later.so"), "it has format 2")
    assert_refused(run(host.rpc_module()), "not a model that crossdeploy built")


def test_check_finds_what_differs_from_the_bundles_hashes(host, tmp_path):
    copy = replace(host, path=shutil.copytree(host.path, tmp_path / "copy"))
    sums = (copy.path / "SHA256SUMS").read_text().splitlines()
    # Files of every length around the ends of SHA-256's blocks.
    for size in range(130):
        (copy.path / str(size)).write_bytes(bytes(range(size)))
        sums.append(f"{hashlib.sha256(bytes(range(size))).hexdigest()}  {size}")
    (copy.path / "SHA256SUMS").write_text("\n".join(sums))
    assert copy.run("model_run", "--check").stdout == f"all {len(sums)} files are as SHA256SUMS says\n"

    with copy.model("sum").open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    copy.model("pick").unlink()
    for result in (
        copy.run("model_run", "--check"),
        host.run("model_run", "--check", "--model", copy.model("sum")),
    ):
        assert result.returncode == 1
        assert result.stderr.splitlines()[:2] == [
            "models/pick.so: No such file or directory",
            "models/sum.so: it has changed",
        ]
    (copy.path / "SHA256SUMS").write_text("")
    assert_refused(copy.run("model_run", "--check"), "SHA256SUMS is cut short")
