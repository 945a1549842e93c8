"""What phones' and boards' GPUs need: short submissions, few buffers, shared memory and smaller groups."""

import re
import shutil
import subprocess
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from backends.gpu import harness
from backends.gpu.harness import model_run, report
from compiler.harness import assert_close, reference
from crossdeploy.backends.registry import find_backend
from crossdeploy.compiler.gpu.kernels.product import GpuProductTiling
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.config.source import Source
from support.downloads import store
from support.models import make_model, node, seeded

pytestmark = pytest.mark.ci
FAKES = Path(__file__).with_name("fakes")


def convolutions(count, shape):
    nodes = [node("Conv", f"x{n} w", f"x{n + 1}", pads=[1] * 4) for n in range(count)]
    model = make_model(nodes, {"x0": shape}, [f"x{count}"], {"w": seeded()(shape[1], shape[1], 3, 3)})
    return model, {"x0": np.random.default_rng(0).normal(size=shape).astype("float32")}


def in_front_of(library, api, folder):
    """Return the variables under which the bundle finds a stand-in that calls the real loader."""
    backend = find_backend(api)
    headers = store().folder(Source(conda=(backend.headers,)), "headers").path / "include"
    real = shutil.copy(f"/usr/lib/x86_64-linux-gnu/{library}", folder / "real.so")
    flags = ["-shared", "-fPIC", f"-I{headers}", f'-DREAL="{real}"']
    (folder / "front").mkdir()
    for name in backend.default_libraries:
        subprocess.run(["gcc", *flags, FAKES / f"{api}.c", "-o", folder / "front" / name], check=True)
    return {"LD_LIBRARY_PATH": str(folder / "front")}


@pytest.mark.parametrize("api", ["vulkan"])
def test_a_long_run_is_submitted_in_pieces(runtime, api, tmp_path):
    model, feed = convolutions(6, [1, 64, 56, 56])
    assert_close(harness.run(runtime, model, feed, Gpu(api=api), tmp_path), reference(model, feed), 1e-3)
    counts = report(runtime, "--model", tmp_path / "model.so")["gpu"]
    assert counts["recordings"] == 1 < counts["submits"] < counts["launches"]


@pytest.mark.parametrize("api", ["vulkan"])
def test_a_lost_device_is_explained(tiny, api, tmp_path):
    error = model_run(tiny, fails=True, env=in_front_of("libvulkan.so.1", api, tmp_path)).stderr
    assert "VK_ERROR_DEVICE_LOST: the driver reset the GPU" in error and "smaller inputs" in error


@pytest.mark.parametrize("api", ["vulkan"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_kernel_has_eight_buffers_at_most_and_one_view_of_each(runtime, api, dtype, tmp_path):
    chance, sources = np.random.default_rng(0), {}
    feed = {f"x{n}": chance.normal(size=(8, 8)).astype(dtype) for n in range(12)}
    nodes = [node("Transpose", "x0", "turned"), node("Mul", "x0 turned", "sum0")]
    nodes += [node("Add", f"sum{n - 1} x{n}", f"sum{n}") for n in range(1, 12)]
    nodes += [node("Slice", "x1 zero one one", "column"), node("Mul", "x1 column", "scaled")]
    inputs = {name: (x.shape, x.dtype) for name, x in feed.items()}
    model = make_model(nodes, inputs, ["sum11", "scaled"], {"zero": [0], "one": [1]})
    found = harness.run(
        runtime, model, feed, Gpu(api=api), tmp_path, spoil=lambda p: sources.update(p.sources())
    )
    assert_close(found, reference(model, feed), 1e-2)
    bindings = [re.findall(r"binding = (\d+)", source) for source in sources.values()]
    assert max(map(len, bindings)) <= 8 and all(len(set(each)) == len(each) for each in bindings)


def test_unified_memory_needs_no_staging_and_gives_the_same_answer(tiny, api, tmp_path):
    found = {}
    for staging in "01":
        env = {"CROSSDEPLOY_GPU_STAGING": staging} | (validation := harness.Validation(tmp_path)).env
        assert ("that the CPU shares" in model_run(tiny, "--devices", env=env).stdout) == (staging == "0")
        found[staging] = report(tiny, "--repeat=2", "--output-dir", tmp_path / staging, env=env)["gpu"]
    assert (tmp_path / "0/0.npy").read_bytes() == (tmp_path / "1/0.npy").read_bytes()
    if api == "vulkan":
        validation.assert_silent()
        assert found["0"]["submits"] < found["1"]["submits"]  # none for the weights


@pytest.mark.parametrize("api", ["opencl"])
def test_each_kernels_own_limit_on_work_groups(runtime, api, tmp_path):
    """The stand-in allows a kernel 16 work-items. Only one whose work-items share memory cannot adapt."""
    env = in_front_of("libOpenCL.so.1", api, tmp_path)
    model, feed = convolutions(1, [1, 16, 12, 12])
    for name in ("free", "sharing"):
        (tmp_path / name).mkdir()

    def unsliced(key, tilings):
        offered = (GpuProductTiling(*tiling) for tiling in tilings)
        return astuple(next(tiling for tiling in offered if tiling.slices == 1 and tiling.threads > 16))

    free = harness.build(model, feed, Gpu(api=api, parallelism=1), tmp_path / "free", unsliced)
    assert report(runtime, "--model", free, "--output-dir", tmp_path, env=env)["gpu"]["compiled"] == 2
    assert_close([np.load(tmp_path / "0.npy")], reference(model, feed), 1e-3)
    rows = make_model([node("Softmax", "x", "y")], {"x": [1, 1024]}, ["y"])
    sharing = harness.build(rows, {"x": np.ones((1, 1024), "float32")}, Gpu(api=api), tmp_path / "sharing")
    error = model_run(runtime, "--model", sharing, fails=True, env=env).stderr
    assert re.search(r"cannot open .* allows it 16; set work_group_size to that", error)
