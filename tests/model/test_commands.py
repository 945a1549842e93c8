"""Models through real builds: inspect, the gate, compare, and users' extensions."""

import re
import subprocess

import numpy as np
import pytest

from support.models import detector, make_model, node, one_node, photos, planted, write_model

EXTENSIONS = """
    from tvm import relax

    def swish(builder, inputs, attributes):
        return inputs[0] * relax.op.sigmoid(inputs[0] * relax.const(attributes["slope"]))

    def tidy(module):
        return relax.transform.EliminateCommonSubexpr()(module)
"""


def with_unknown_operators(folder):
    nodes = [
        node("Relu", "x", "a"),
        node("Frob", "a", "first", domain="acme"),
        node("Frob", "first", "second", domain="acme"),
        node("Unique", "a", "third"),
    ]
    model = make_model(nodes, {"x": [1, 8]}, ["third"])
    model.graph.output.add().CopyFrom(model.graph.input[0])
    model.graph.output[1].name = "second"
    return write_model(folder, "odd", model)


def test_inspect_counts_and_compiles_nothing(project):
    result = project.scons("inspect", "model=tiny", "target=linux-arm64")
    assert "Parameters: 1,514" in result.output
    assert f"Multiply-adds: {8 * 16 * 16 * 27 + 1280:,}" in result.output
    assert re.search(r"input +float32 +\[1, 3, 16, 16\]", result.output)
    assert re.search(r"Conv +1 +runs on cpu", result.output)
    assert not result.steps("compile")


def test_unsupported_operators_come_together_before_any_cpp(project):
    with_unknown_operators(project.folder / "models")
    for command in (["inspect"], ["target=host", "cache=none"]):
        result = project.scons(*command, "model=odd", fails=True)
        assert "acme.Frob at 'first', 'second'" in result.output and "Unique at 'third'" in result.output
        assert not result.steps("compile")
    assert not (project.folder / "dist").exists()


def test_a_model_that_calls_libm_loads_and_so_does_one_with_no_kernel(project):
    for operator in ("Exp", "Identity"):
        one_node(project.folder / "models", operator)
    result = project.warm("linux-arm64").scons("verify", "target=linux-arm64", "model=exp,identity")
    assert "passed" in result.output


@pytest.mark.ci
def test_a_converter_passes_and_dumped_ir(project):
    model = make_model([node("Swish", "x", "y", domain="acme", slope=2.0)], {"x": [1, 8]}, ["y"])
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    settings = "converters: {acme.Swish: extra.py:swish}\npasses: [extra.py:tidy, DeadCodeElimination]\n"
    write_model(project.folder / "models", "custom", model, settings)
    project.write("models/extra.py", EXTENSIONS)
    result = project.warm("host").scons("target=host", "model=custom", "dump_ir=1")
    folder = project.folder / re.search(r"the IR of each stage in (.*)", result.output)[1]
    stages = sorted(file.name for file in folder.iterdir())
    assert stages[:3] == ["00-imported.py", "01-tidy.py", "02-DeadCodeElimination.py"] and stages[3:]
    bundle = project.folder / "dist/host-custom"
    subprocess.run([bundle / "bin/model_run", "--output-dir", project.folder], check=True)
    x = np.load(bundle / "models/custom.sample/0.npy")
    np.testing.assert_allclose(np.load(project.folder / "0.npy"), x / (1 + np.exp(-2 * x)), rtol=1e-4)


@pytest.mark.ci
def test_a_detector_on_the_board_at_fp32_and_fp16(project):
    detector(project.folder / "models", "accuracy: {data: ../photos}")
    photos(project.folder / "photos", 10)
    project.warm("linux-arm64").scons("verify", "target=linux-arm64", "model=detector")
    output = project.scons("target=linux-arm64", "model=detector", "precision=fp16").output
    assert re.search(r"match \S+ for 'indices', match \S+ for 'boxes', cosine \S+ for 'mask'", output)
    assert "on 10 held-out samples, with a build for this machine, and 3 with the board's own code" in output
    assert "also run: the code for cortex-a76" in output and "no fp16 arithmetic" not in output


@pytest.mark.ci
def test_a_sensitive_layer_fails_int8_and_mixed_keeps_it_in_float(project):
    planted(project.folder / "models")
    photos(project.folder / "photos", 120)
    arguments = ["verify", "target=host", "model=planted", "calibration=photos"]
    output = project.warm("host").scons(*arguments, "precision=int8", fails=True).output
    assert "fails the accuracy gate" in output and "worst layers (1 - cosine): 'sensitive'" in output
    assert "precision=mixed" in output and "warning" not in output
    assert not list(project.folder.glob("dist/host-*"))
    assert "1 of 4 layers in float: sensitive" in project.scons(*arguments, "precision=mixed").output
    assert project.scons(*arguments[1:], "precision=mixed").work == []
    cached = project.scons(*arguments[1:], "precision=mixed", "build_dir=second").output
    assert "cached    choose" in cached and "1 of 4 layers in float: sensitive" in cached


@pytest.mark.ci
def test_compare_shows_every_precision_and_labels_count(project):
    photos(project.folder / "photos", 30)
    project.write("labels.txt", "".join(f"{index:04}.png {index % 10}\n" for index in range(30)))
    project.write(
        "models/labelled.yaml", "extends: tiny\naccuracy: {labels: ../labels.txt, max_top1_drop: 50}"
    )
    output = project.warm("host").scons("compare", "model=labelled", "calibration=photos").output
    assert re.search(r"fp32 +[\d.]+ kB +[\d.e-]+ ms +passes", output)
    for precision in ("fp16", "int8", "mixed"):
        assert re.search(rf"{precision} +[\d.]+ kB +[\d.e-]+ ms +passes +cosine .*top-1 \S+ against", output)
