"""One bundle of a generic board, on each kind of CPU that it has code for."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from compiler import cases, harness
from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.files import read_json
from crossdeploy.device.qemu import Qemu
from crossdeploy.model.accuracy.criteria import Agreement, worst_variant
from runtime.serving import serving
from support.models import detector, photos, planted, write_model
from support.stateful import decoder_file

# QEMU's CPU, and the variant that it should choose.
CHOICES = {"cortex-a53": "cortex-a53", "cortex-a76": "cortex-a76", "max": "cortex-a710"}
LEAST_COSINE = {"fp32": 0.999999, "fp16": 0.9999, "int8": 0.99}
PORTABLE = "android-arm64-portable"


def model_run(bundle, target, store, cpu, *arguments):
    qemu = Qemu(load_board(Catalog(bundle), target), store)
    argv = [
        f"QEMU_CPU={cpu}" if word.startswith("QEMU_CPU=") else word
        for word in qemu.program(bundle, "model_run")
    ]
    return subprocess.run([*argv, "--json", *arguments], capture_output=True, text=True, timeout=3000)


def assert_right_on_each_cpu(project, target, model, precision, store):
    """Return the bundle."""
    words = (f"target={target}", f"model={model}", f"precision={precision}")
    bundle = project.warm(target).build(*words, *["calibration=photos"] * (precision == "int8"))
    in_float = onnx.load(next(project.folder.glob(f"build/models/{model}-*/prepared/model.onnx")))
    sample = np.load(bundle / f"models/{model}.sample/0.npy")
    expected = harness.reference(in_float, {"input": sample})[0].ravel()
    for cpu, variant in CHOICES.items():
        done = model_run(bundle, target, store, cpu, "--output-dir", project.folder)
        assert json.loads(done.stdout)["cpu_variant"] == variant
        found = np.load(project.folder / "0.npy").ravel()
        assert found @ expected / np.linalg.norm(found) / np.linalg.norm(expected) > LEAST_COSINE[precision]
    return bundle


@pytest.mark.parametrize(
    ("target", "precision", "modules"),
    [
        pytest.param("linux-arm64", "fp32", [0, 0], marks=pytest.mark.ci),
        pytest.param("linux-arm64", "fp16", [1, 1], marks=pytest.mark.ci),
        pytest.param("linux-arm64", "int8", [1, 2], marks=pytest.mark.full),
        pytest.param(PORTABLE, "fp32", [0, 0], marks=pytest.mark.full),
        pytest.param(PORTABLE, "fp16", [1, 1], marks=pytest.mark.full),
        pytest.param(PORTABLE, "int8", [1, 2], marks=pytest.mark.ci),
    ],
)
def test_one_bundle_suits_three_cpus(project, device_store, target, precision, modules):
    planted(project.folder / "models", "accuracy: {min_top1_agreement: 0}", gain=1)
    photos(project.folder / "photos", 30)
    bundle = assert_right_on_each_cpu(project, target, "planted", precision, device_store)
    manifest = read_json(bundle / "manifest.json")
    assert manifest["board"]["cpu_variants"] == ["cortex-a76", "cortex-a710"]
    assert [variant["module"] for variant in manifest["models"][0]["cpu_variants"]] == modules


@pytest.mark.full
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("target", ["linux-arm64", PORTABLE])
def test_resnet18_suits_three_cpus_and_grows_little(project, device_store, target, precision):
    project.write(
        "models/net.yaml", "extends: resnet18\naccuracy: {min_top1_agreement: 0, min_cosine: 0.95}\n"
    )
    project.write("targets/single.yaml", f"extends: {target}\ncpu: cortex-a53\n")
    photos(project.folder / "photos", 20, size=256)
    bundle = assert_right_on_each_cpu(project, target, "net", precision, device_store)
    words = ["check=0", f"precision={precision}", *["calibration=photos"] * (precision == "int8")]
    single = project.build("target=single", "model=net", *words)
    assert (bundle / "models/net.so").stat().st_size <= 1.15 * (single / "models/net.so").stat().st_size


@pytest.mark.ci
def test_a_variant_can_be_asked_for_by_name(bundle, device_store):
    def asking(variant):
        return model_run(
            bundle("linux-arm64"), "linux-arm64", device_store, "cortex-a76", "--cpu-variant", variant
        )

    assert json.loads(asking("cortex-a53").stdout)["cpu_variant"] == "cortex-a53"
    assert "this CPU lacks bf16" in asking("cortex-a710").stderr
    assert "no CPU variant 'a76'; it has: cortex-a53, cortex-a76, cortex-a710" in asking("a76").stderr


@pytest.mark.ci
def test_the_check_and_verify_run_every_variant(project):
    products = [cases.quantised_convolution, cases.quantised_deep_convolution, cases.quantised_matmul]
    write_model(project.folder / "models", "net", cases.together(products, seed=5))
    output = project.warm("linux-arm64").scons("verify", "target=linux-arm64", "model=net").output
    assert "passed: linux-arm64-net" in output
    assert output.count("also run: the code for cortex-a76 and cortex-a710") == 2
    inspected = project.scons("inspect", "target=linux-arm64", "model=net").output
    assert "CPUs: cortex-a53, with variants for cortex-a76 and cortex-a710" in inspected


@pytest.mark.ci
def test_on_x86_a_server_runs_each_variant_and_the_chosen_one_is_tuned(project, tmp_path):
    words = ("target=linux-x86_64", "model=tiny")
    bundle = project.warm("linux-x86_64").build(*words)
    chosen = json.loads(subprocess.check_output([bundle / "bin/model_run", "--json"]))["cpu_variant"]
    assert chosen in ("x86-64-v3", "cascadelake")
    with serving([bundle / "bin/tvm_rpc"], tmp_path) as server:
        output = project.scons("verify", *words, f"device=rpc://{server.host}:{server.port}").output
    assert "passed: linux-x86_64-tiny" in output and "    also run: the code for x86-64-v3" in output
    assert ("not run: the code for cascadelake (this CPU lacks avx512" in output) == (chosen == "x86-64-v3")
    project.scons("tune", *words, "device=local", "budget=1")
    assert [entry["cpu"] for entry in read_json(project.folder / "models/tiny.tuning.json")["entries"]] == [
        chosen
    ]
    assert "warning" not in project.scons(*words).output


@pytest.mark.full
def test_each_variant_keeps_state_and_takes_open_sizes(project):
    decoder_file(project.folder / "models")
    output = project.warm("linux-x86_64").scons("target=linux-x86_64", "model=decoder").output
    assert "checked: decoder" in output and "also run: the code for x86-64-v3" in output


@pytest.mark.full
def test_the_parts_that_a_gpu_leaves_to_the_cpu_have_variants(project):
    project.write("targets/board.yaml", "extends: linux-x86_64\nbackends: {vulkan: {}}\n")
    detector(project.folder / "models")
    words = ("target=board", "model=detector", "backend=vulkan", "device=local")
    output = project.scons("verify", *words).output
    assert "passed: board-detector-vulkan" in output and "    also run: the code for x86-64-v3" in output
    assert "all on cpu" in project.scons("profile", *words, "repeat=1").output


def test_one_wrong_variant_fails_the_model():
    right, worse, wrong = (
        Agreement(passed=passed, summary=f"cosine {cosine}", largest_error=0, cosine=cosine)
        for passed, cosine in ((True, 1), (True, 0.9), (False, 0.95))
    )
    assert worst_variant(right, {"a": worse}) == worse
    assert worst_variant(right, {"a": worse, "b": wrong}).summary == "in the variant for b, cosine 0.95"
    assert worst_variant(wrong, {"a": worse}) == wrong
