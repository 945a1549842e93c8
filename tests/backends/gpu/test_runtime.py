"""What the GPU libraries do on the board: drivers, the kernel cache, memory, and RPC."""

import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tvm
from tvm import s_tir, te

from backends.gpu import harness
from backends.gpu.harness import model_run, report
from crossdeploy.compiler.gpu.limits import Gpu
from crossdeploy.core.elf import read_elf
from runtime.serving import serving
from support.elves import library
from support.models import make_model, node

pytestmark = pytest.mark.ci
CD_ERROR_MEMORY = 5


def test_no_driver_is_linked_or_shipped(tiny, api):
    assert {file.name for file in tiny.glob("lib/*.so*")} == {
        "libtvm_runtime.so",
        f"libcrossdeploy_{api}.so",
    }
    ours = read_elf(tiny / f"lib/libcrossdeploy_{api}.so")
    assert not re.search("(?i)opencl|vulkan", " ".join(ours.needed))
    assert {name.rstrip("@") for name in ours.exports} == {"cd_private_gpu"}


def test_a_software_renderer_is_named_as_one(tiny, bundle):
    assert re.search(r"^\* .*: a software renderer", model_run(tiny, "--devices").stdout, re.MULTILINE)
    assert "runs on the CPU, not on a GPU" in model_run(tiny).stderr
    assert "no GPU back end" in model_run(bundle("host"), "--devices").stdout
    assert "has 'Mali' in its name" in model_run(tiny, fails=True, env={"CROSSDEPLOY_GPU": "Mali"}).stderr


@pytest.mark.parametrize("api", ["vulkan"])
def test_commands_are_recorded_once_and_submitted_once_for_each_run(tiny, api):
    few, many = (report(tiny, f"--repeat={count}")["gpu"] for count in (2, 12))
    assert many["launches"] == 6 * few["launches"] > 0
    assert many["submits"] == few["submits"] + 10
    assert (many["recordings"], many["memory_bytes"]) == (few["recordings"], few["memory_bytes"])


def test_a_warm_cache_compiles_nothing_and_a_damaged_one_is_rebuilt(tiny, kernel_cache, tmp_path):
    def compiled():
        count = report(tiny, "--output-dir", tmp_path)["gpu"]["compiled"]
        answers.add((tmp_path / "0.npy").read_bytes())
        return count

    answers, chance = set(), random.Random(0)
    assert (compiled(), compiled()) == (1, 0)
    (file,) = kernel_cache.iterdir()
    sound = file.read_bytes()
    flipped = bytearray(sound)
    flipped[-20] ^= 1
    for damaged in (b"", sound[:-30], flipped, chance.randbytes(len(sound))):
        file.write_bytes(damaged)
        assert (compiled(), compiled()) == (1, 0)
    assert len(answers) == 1


def test_a_cache_that_others_can_write_to_is_not_used(tiny, kernel_cache):
    kernel_cache.mkdir()
    kernel_cache.chmod(0o777)
    assert report(tiny)["gpu"]["compiled"] == 1
    assert not any(kernel_cache.iterdir())


def test_running_out_of_memory_is_an_error_with_the_sizes(runtime, api, tmp_path):
    feed = {"x": np.ones((1000, 1), "float32"), "y": np.ones((1, 1000), "float32")}
    model = make_model([node("Add", "x y", "z")], {name: [*x.shape] for name, x in feed.items()}, ["z"])
    file = harness.build(model, feed, Gpu(api=api), tmp_path)
    assert report(runtime, "--model", file, env={"CROSSDEPLOY_GPU_MEMORY_MB": "5"})["gpu"]["launches"] == 1
    done = model_run(runtime, "--model", file, fails=True, env={"CROSSDEPLOY_GPU_MEMORY_MB": "3"})
    assert "out of GPU memory: 4.0 MB more is needed, 8192 bytes is in use" in done.stderr
    assert "CROSSDEPLOY_GPU_MEMORY_MB is 3.0 MB" in done.stderr
    caller = f"""
import ctypes, sys
api, model = ctypes.CDLL({str(runtime / "lib/libtvm_runtime.so")!r}), ctypes.c_void_p()
assert api.cd_model_open({bytes(file)!r}, ctypes.byref(model)) == 0
for index in range(2):
    assert api.cd_model_set_input(model, ctypes.c_size_t(index), bytes(4000), ctypes.c_size_t(4000)) == 0
print(api.cd_model_run(model), api.cd_model_run(model))
api.cd_model_close(model)
"""
    printed = subprocess.check_output([sys.executable, "-c", caller], env={"CROSSDEPLOY_GPU_MEMORY_MB": "3"})
    assert printed.split() == [b"%d" % CD_ERROR_MEMORY] * 2


def test_a_kernel_that_fails_shows_the_build_log(bundle, tmp_path):
    model, feed = make_model([node("Relu", "x", "y")], {"x": [4]}, ["y"]), {"x": np.ones(4, "float32")}

    def spoil(program):
        program.kernels[0].line("no_such_name = 1;")

    file = harness.build(model, feed, Gpu(api="opencl"), tmp_path, spoil=spoil)
    done = model_run(bundle("host", None, "backend=opencl"), "--model", file, fails=True)
    assert "no_such_name" in done.stderr.partition("Its build log:")[2]


def test_the_boards_environment_is_set_before_the_driver_is_opened(project, tmp_path):
    source = """#include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) void opened(void) { printf("<%s|%s>", getenv("ONE"), getenv("TWO")); }
    """
    driver = library(tmp_path / "libdriver.so", source, target="native")
    settings = f"backends: {{opencl: {{libraries: {driver}}}}}\nenvironment: {{ONE: 'é \"$x\\', TWO: 02}}"
    project.write("targets/set.yaml", f"extends: host\n{settings}")
    folder = project.warm("host").build("target=set", "backend=opencl")
    for env, seen in [({}, "02"), ({"TWO": "mine"}, "mine")]:
        done = subprocess.run(
            [folder / "bin/model_run", "--devices"], env=env, capture_output=True, text=True
        )
        assert f'<é "$x\\|{seen}>' in done.stdout
    project.write("targets/set.yaml", "extends: host\nenvironment: {A=B: c}")
    assert "set.yaml:2:15: error: 'A=B' cannot be" in project.scons("target=set", fails=True).output


def test_a_bundle_without_the_library_says_which_to_build(tiny, api, tmp_path):
    copy = shutil.copytree(tiny, tmp_path / "copy")
    (copy / f"lib/libcrossdeploy_{api}.so").unlink()
    assert f"built with backend={api}" in model_run(copy, fails=True).stderr


def test_rpc_serves_the_device(runtime, api, tmp_path):
    values = np.random.default_rng(0).normal(size=5_000_000).astype("float32")  # more than is staged at once
    with serving([runtime / "bin/tvm_rpc"], tmp_path) as server:
        remote = server.connect()
        device, other = (remote.cl(), remote.vulkan())[:: 1 if api == "opencl" else -1]
        assert device.exist and not other.exist
        assert device.device_name and device.max_threads_per_block >= 256
        with pytest.raises(
            Exception, match=r"out of GPU memory: 4398046.5 MB more is needed, .* largest buffer"
        ):
            tvm.runtime.empty([2**40], "float32", device)
        copy = tvm.runtime.tensor(values, device).copyto(device)
        assert np.array_equal(copy.numpy(), values)
        del remote, device, other, copy


def test_rpc_runs_an_opencl_module_as_tvm_exports_it(bundle, tmp_path):
    size = te.var("n")
    x = te.placeholder([size], name="x")
    doubled = te.compute([size], lambda i: x[i] * 2, name="doubled")
    plan = s_tir.Schedule(te.create_prim_func([x, te.compute([size], lambda i: doubled[i] + 1, name="y")]))
    for name in ("doubled", "y"):
        loops = plan.split(*plan.get_loops(plan.get_sblock(name)), [None, 32])
        for loop, tag in zip(loops, ("blockIdx.x", "threadIdx.x"), strict=True):
            plan.bind(loop, tag)
    tvm.tirx.build(plan.mod, tvm.target.Target("opencl", host="llvm")).export_library(
        tmp_path / "mine.so", fcompile=lambda file, objects: library(file, "", *objects, target="native")
    )
    with serving([bundle("host", None, "backend=opencl") / "bin/tvm_rpc"], tmp_path) as server:
        remote = server.connect()
        remote.upload(str(tmp_path / "mine.so"))
        module, device = remote.load_module("mine.so"), remote.cl()
        tensors = [tvm.runtime.tensor(np.arange(100, dtype="float32"), device) for _ in range(2)]
        assert module.time_evaluator("main", device, number=2)(*tensors).mean > 0
        assert tensors[1].numpy().tolist() == list(range(1, 200, 2))
        del remote, module, device, tensors
