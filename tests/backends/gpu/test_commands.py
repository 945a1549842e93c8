"""GPU back ends through SCons, on this machine."""

import json

import numpy as np
import pytest
import tvm

from backends.gpu.harness import Validation, model_run, report
from runtime.serving import serving
from support.models import make_model, node, write_model
from support.project import Project

pytestmark = pytest.mark.ci
MODELS = ("minilm", "mobilenet-untrained", "resnet18")


def test_the_shipped_models_pass_verify(shared, api, tmp_path):
    validation = Validation(tmp_path)
    asked = ("target=host", f"model={','.join(MODELS)}", f"backend={api}", "check=0")
    env = validation.env | {"CROSSDEPLOY_KERNEL_CACHE": "none"}  # to fill it, PoCL would compile twice
    output = shared.scons("verify", *asked, env=env).output
    assert f"passed: host-{'+'.join(MODELS)}-{api}" in output
    assert "is a software renderer" in output
    if api == "vulkan":
        validation.assert_silent()
    folder = shared.folder / "dist" / f"host-{'+'.join(MODELS)}-{api}"
    assert report(folder, "--model=mobilenet-untrained", env=env)["gpu"]["launches"] > 52  # its convolutions


@pytest.mark.parametrize("api", [pytest.param("opencl", marks=pytest.mark.full), "vulkan"])
def test_fp16_passes_the_gate_and_verify(shared, api):
    output = shared.scons("verify", "target=host", "model=tiny", f"backend={api}", "precision=fp16").output
    assert f"passed: host-tiny-{api}-fp16" in output


@pytest.mark.parametrize("api", [pytest.param("opencl", marks=pytest.mark.full), "vulkan"])
def test_bench_and_verify_through_a_running_server(shared, runtime, api, tmp_path):
    with serving([runtime / "bin/tvm_rpc"], tmp_path) as server:
        asked = ("target=host", "model=tiny", f"backend={api}", f"device=rpc://{server.host}:{server.port}")
        assert "passed: " in shared.scons("verify", *asked).output
        output = shared.scons("bench", *asked, "repeat=2").output
    assert "median" in output and "is a software renderer" in output


def test_profile_has_the_devices_time_for_each_layer(shared, tiny, api):
    assert (
        "conv, relu"
        in shared.scons("profile", "target=host", "model=tiny", f"backend={api}", "repeat=1").output
    )
    events = json.loads(tiny.with_name(f"{tiny.name}.tiny.trace.json").read_text())["traceEvents"]
    assert {"conv", "relu", "pool", "fc"} <= {layer for event in events for layer in event["args"]["layers"]}
    assert len(events) == report(tiny)["gpu"]["launches"]
    assert all(event["dur"] > 0 for event in events)


@pytest.mark.parametrize("api", [pytest.param("opencl", marks=pytest.mark.full), "vulkan"])
def test_tune_records_tilings_that_later_builds_use(project, tiny, api):
    asked = ("target=host", "model=tiny", f"backend={api}")
    assert "rounds are left" in project.scons("tune", *asked, "budget=1").output
    # Whether anything won depends on the clock, so record a tiling that was tried, whatever its time.
    (notes,) = project.folder.glob("build/models/*/tuning-*.json")
    file = project.folder / "models/tiny.tuning.json"
    content = json.loads(file.read_text())
    assert content["entries"][0]["cpu"].startswith(f"{api}-256-")
    content["entries"][0]["tilings"] = {
        key: min(tried) for key, tried in json.loads(notes.read_text()).items()
    }
    file.write_text(json.dumps(content))
    assert project.scons("verify", *asked, "cache=none").steps("tuned")
    assert (project.folder / "dist" / tiny.name / "models/tiny.so").read_bytes() != (
        tiny / "models/tiny.so"
    ).read_bytes()


def test_a_model_builds_to_the_same_bytes(shared, tiny, api, tmp_path):
    other = Project(tmp_path / "another place", shared)
    asked = ("target=host", "model=tiny", f"backend={api}")
    assert other.scons(*asked).steps("compile")
    # Only the model's steps are done again: the runtime's are the same for every back end.
    for record in other.folder.glob(f"build/models/*/{api}-*.step"):
        record.unlink()
    result = other.scons(*asked, "cache=none", env={"PYTHONHASHSEED": "7"})
    assert any("tiny for" in subject for subject in result.steps("compile"))
    assert (other.folder / result.archives[0]).read_bytes() == tiny.with_name(
        f"{tiny.name}.tar.gz"
    ).read_bytes()


def test_each_path_that_was_tried_is_listed_with_its_reason(project, tiny, api, tmp_path):
    junk = tmp_path / "junk \"'.so"
    junk.write_text("not a library\n" * 10)
    libraries = json.dumps(["libabsent.so", str(junk), "libm.so.6"])
    project.write("targets/bare.yaml", f"extends: host\nbackends: {{{api}: {{libraries: {libraries}}}}}\n")
    output = project.scons("verify", "target=bare", "model=tiny", f"backend={api}", fails=True).output
    listed = model_run(project.folder / f"dist/bare-tiny-{api}", "--devices").stdout
    assert "not run" in output and "no device" in listed
    assert "with CPU kernels built for this machine (this machine has no " in output
    for text in (output, listed):
        assert "libabsent.so: cannot open" in text
        assert f"{junk}: invalid ELF header" in text
        assert "libm.so.6: it has no " in text


def test_the_board_files_promises_and_memory_limit_hold(project, bundle):
    def built(settings):
        project.write("targets/big.yaml", f"extends: host\nbackends: {{vulkan: {settings}}}\n")
        return project.build("target=big", "backend=vulkan")

    model = bundle("host", "tiny", "backend=vulkan") / "models/tiny.so"
    done = model_run(built("{local_memory: 1000000}"), "--model", model, fails=True)
    assert "less than the board file promised: local_memory is 32768, not 1000000" in done.stderr
    with serving([built("{memory_limit_mb: 1}") / "bin/tvm_rpc"], project.folder) as server:
        device = server.connect().vulkan()
        for size in (900_000, 800_000):  # the pool gives way
            tvm.runtime.empty([size], "uint8", device)
        with pytest.raises(Exception, match=r"1\.1 MB more is needed, 0 bytes .* memory_limit_mb is 1\.0 MB"):
            tvm.runtime.empty([1_100_000], "uint8", device)
        del device


def test_doctor_looks_for_the_drivers(project):
    project.write("targets/bare.yaml", 'extends: host\nbackends: {opencl: {libraries: ["lib $(x).so"]}}\n')
    output = project.scons("doctor", "target=bare", "device=local").output
    assert "has none of lib $(x).so" in output
    assert "libvulkan.so.1" in output and "lvp_icd" in output


def test_what_a_gpu_cannot_do_is_refused_by_name(project):
    model = make_model([node("Sin", "x", "y")], {"x": ([4], np.float64)}, ["y"])
    write_model(project.folder / "models", "wide", model)
    output = project.scons("target=host", "model=wide", "backend=opencl", fails=True).output
    assert "none of wide would run on opencl" in output and "backend=cpu" in output
    assert "Sin at 'y': it works on float64" in output
