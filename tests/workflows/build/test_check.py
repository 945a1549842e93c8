"""Every build is checked against the reference before anything reaches dist/."""

import re

import numpy as np
import pytest

from crossdeploy.core.digests import folder_digests
from support.models import make_model, node, seeded, write_model

WRONG_RELU = """
    from tvm import relax

    def relu(builder, inputs, attributes):
        return relax.op.nn.leakyrelu(inputs[0], 0.05)
"""
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}


def convolutions(project, size, settings=""):
    nodes = [
        node("Conv", "x w1", "wide", **WINDOW),
        node("Relu", "wide", "relu"),
        node("Conv", "relu w2", "deep", **WINDOW),
        node("GlobalMaxPool", "deep", "y"),
    ]
    weights = {"w1": seeded()(64, 1, 3, 3), "w2": seeded()(64, 64, 3, 3)}
    model = make_model(nodes, {"x": [1, 1, size, size]}, ["y"], weights)
    project.write("models/extra.py", WRONG_RELU)
    write_model(project.folder / "models", "net", model, settings)


def test_a_plain_build_says_what_was_checked_and_the_result_is_cached(project):
    build = ("target=linux-arm64", "model=tiny")
    project.shared.bundle("linux-arm64")
    result = project.scons(*build)
    line = r"checked: tiny: largest error .*; against ONNX Runtime .* board's own code on QEMU as cortex-a53"
    assert re.search(f"^{line}$", result.output, re.MULTILINE)
    assert "cached    measure tiny" in result.output and "cached    reference tiny" in result.output
    again = project.scons(*build)
    assert again.work == [] and re.search(line, again.output)


def test_a_wrong_kernel_fails_the_build_and_leaves_dist_as_it_was(project):
    build = ("target=linux-arm64", "model=net")
    convolutions(project.warm("linux-arm64"), 8)
    project.scons(*build)
    before = folder_digests(project.folder / "dist")
    convolutions(project, 8, "converters: {Relu: extra.py:relu}")
    output = project.scons(*build, fails=True).output
    assert "net fails the check" in output and "in output 'y'" in output and "precision=fp32" not in output
    assert folder_digests(project.folder / "dist") == before
    assert "unchecked: net: check=0" in project.scons(*build, "check=0").output
    assert folder_digests(project.folder / "dist") != before


@pytest.mark.ci
def test_a_model_that_is_too_large_to_emulate_is_checked_with_kernels_for_this_machine(project):
    convolutions(project.warm("linux-arm64"), 300, "converters: {Relu: extra.py:relu}")
    output = project.scons("target=linux-arm64", "model=net", fails=True).output
    assert "the same kernels built for this machine (it would take too long to emulate)" in output
    assert "in output 'y'" in output and not list(project.folder.glob("dist/*"))


@pytest.mark.ci
def test_a_sample_that_the_reference_rejects_leaves_the_build_unchecked(project):
    model = make_model([node("Div", "a b", "y")], {name: ([16], np.int32) for name in "ab"}, ["y"])
    write_model(project.folder / "models", "ratio", model)
    output = project.warm("host").scons("verify", "target=host", "model=ratio", fails=True).output
    assert re.search(r"^unchecked: ratio: .*zero.*'sample:'", output, re.MULTILINE)
    assert "not run: host-ratio" in output and (project.folder / "dist/host-ratio.tar.gz").exists()


@pytest.mark.ci
def test_at_fp32_the_data_under_accuracy_is_checked_too(project):
    """The made-up sample has no negative value, so only the data shows the fault."""
    np.save(project.folder / "data.npy", np.random.default_rng(0).normal(-2, 1, (5, 1, 64)))
    settings = "converters: {Relu: extra.py:relu}\naccuracy: {data: ../data.npy}"
    project.write("models/extra.py", WRONG_RELU)
    model = make_model([node("Relu", "x", "y")], {"x": [1, 64]}, ["y"])
    write_model(project.folder / "models", "net", model, settings)
    output = project.warm("host").scons("target=host", "model=net", fails=True).output
    assert "net fails the check on 5 held-out samples" in output
    (project.folder / "data.npy").unlink()
    assert "checked: net: largest error 0," in project.scons("target=host", "model=net").output


@pytest.mark.ci
def test_a_detector_that_loses_its_scores_at_int8_is_refused_and_mixed_passes(project):
    """Boxes and scores share an output, and one channel before `classes` is 3,000 times the others."""
    weight, gain = seeded(), np.float32([3000] + [1] * 15)
    nodes = [
        node("Conv", "x w1", "stem", strides=[4, 4]),
        node("Relu", "stem", "features"),
        node("Conv", "features w2 centre", "boxes"),
        node("Conv", "features w3", "spread"),
        node("Conv", "spread w4 bias", "classes"),
        node("Sigmoid", "classes", "scores"),
        node("Concat", "boxes scores", "y", axis=1),
    ]
    weights = {
        "w1": weight(16, 3, 4, 4),
        "w2": weight(4, 16, 1, 1),
        "centre": np.float32([320, 320, 100, 100]),
        "w3": abs(weight(16, 16, 1, 1)) * gain[:, None, None, None],
        "w4": 2 * abs(weight(3, 16, 1, 1)) / gain[:, None, None],
        "bias": np.float32([-5] * 3),
    }
    np.save(project.folder / "data.npy", np.random.default_rng(0).random((100, 1, 3, 32, 32), np.float32))
    write_model(project.folder / "models", "net", make_model(nodes, {"x": [1, 3, 32, 32]}, ["y"], weights))
    build = ("target=host", "model=net", "calibration=data.npy")
    output = project.warm("host").scons(*build, "precision=int8", fails=True).output
    assert "'y'[:, 4:7]" in output and "worst layers (1 - cosine): 'classes'" in output
    assert output.index("  failed    net at int8") < output.index("  rank ")
    output = project.scons(*build, "precision=mixed").output
    assert "1 of 4 layers in float: classes" in output and "checked: net at mixed" in output
