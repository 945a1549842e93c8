"""Sizes that are chosen at run time, through the C API and model_run."""

import numpy as np
import pytest

from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.runner import Run, run_in_turn
from crossdeploy.device.spec import parse_device
from runtime.bundles import PROGRAMS
from runtime.serving import serving

CASES = dict.fromkeys(["axes", "sizes", "mistakes", "bindings", "memory"], "sized")
CASES |= {"absurd": "ones", "frames": "canvas"}


@pytest.fixture(scope="module")
def shapes_test(sized):
    program = sized.scratch / "shapes_test"
    sized.zig("cc", PROGRAMS / "shapes_test.c", "-rdynamic", *sized.api_flags, "-o", program)
    return program


@pytest.mark.parametrize("case", CASES)
def test_api(sized, shapes_test, case):
    result = sized.run(shapes_test, case, sized.model(CASES[case]))
    assert (result.returncode, result.stderr) == (0, "")


def save_inputs(folder, n, t, p, g, t_of_b=None):
    shapes = {"a": [n, t], "b": [t_of_b or t], "past": [p], "mask": [p + t], "grid": [2, g]}
    random = np.random.default_rng(0)
    arrays = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", np.asfortranarray(array))
    return arrays, [folder / f"{name}.npy" for name in arrays]


def assert_outputs(folder, a, b, past, mask, grid):
    for index, expected in enumerate([a + b, np.concatenate([past, b]) * mask, grid]):
        np.testing.assert_array_equal(np.load(folder / f"{index}.npy"), expected, strict=True)


def model_run(sized, files, *arguments):
    return sized.run("model_run", "--model=sized", *(f"--input={file}" for file in files), *arguments)


@pytest.mark.parametrize("sizes", [(5, 33, 0, 16), (1, 1, 9, 4)])
def test_model_run_takes_shapes_from_the_files(sized, tmp_path, sizes):
    arrays, files = save_inputs(tmp_path, *sizes)
    result = model_run(sized, files, "--output-dir", tmp_path)
    assert result.returncode == 0, result.stderr
    assert_outputs(tmp_path, **arrays)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((1, 3, 10, 4), "past.npy: cannot shape an input of sized: axis 0 (p) of input past must be from 0"),
        ((1, 3, 1, 4, 7), "t is 3 in input a and 7 in input b"),
    ],
)
def test_model_run_names_a_wrong_size(sized, tmp_path, sizes, message):
    result = model_run(sized, save_inputs(tmp_path, *sizes)[1])
    assert result.returncode == 1 and message in result.stderr


def test_a_server_takes_shapes_and_seeds_as_model_run_does(sized, tmp_path):
    runs, given = [], {}
    for sizes in [(5, 33, 0, 16), (1, 1, 9, 4)]:
        (folder := tmp_path / str(sizes[1])).mkdir()
        given[folder], files = save_inputs(folder, *sizes)
        runs.append(Run(model="sized", inputs=files, outputs=folder))
    runs.append(Run(model="noise", outputs=tmp_path, seed=2**64 - 1, repeat=2))
    with serving(sized.command("tvm_rpc"), tmp_path) as server:
        run_in_turn(RunningServer(parse_device(f"rpc://{server.host}:{server.port}")), str(sized.path), runs)
    for folder, arrays in given.items():
        assert_outputs(folder, **arrays)
    for seed in (0, 2**64 - 1):
        sized.run(
            "model_run", "--model=noise", f"--seed={seed}", "--warmup=2", "--output-dir", tmp_path / "here"
        )
        assert np.array_equal(np.load(tmp_path / "here/0.npy"), np.load(tmp_path / "0.npy")) == (seed != 0)


@pytest.mark.parametrize("seed", ["-1", "1.5", str(2**64)])
def test_model_run_refuses_what_is_no_seed(sized, seed):
    result = model_run(sized, [], f"--seed={seed}")
    assert result.returncode == 1 and f"from 0 to {2**64 - 1}, not '{seed}'" in result.stderr
