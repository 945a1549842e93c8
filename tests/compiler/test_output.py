"""What the compiled files hold: narrow weights, the same bytes every time, and clean Arm loops."""

import os
import subprocess
import sys

import pytest

from compiler import cases, harness, hot_loops
from crossdeploy.compiler.codegen.llvm import export_objects


def exported_size(model, cpu, triple, folder):
    folder.mkdir()
    export_objects(harness.build(model, cpu, triple), folder)
    return (folder / "1.o").stat().st_size


def weighty(precision):
    """A convolution, a product and a lookup, with a million weights between them."""
    g = cases.Graph(0)
    g.dtype = "float16" if precision == "fp16" else "float32"
    x, table = g.input(1, 192, 12, 12), g.constant(g.random.integers(-99, 99, (3000, 128)), "int8")
    if precision == "int8":
        x, table = g.quantised(x, 0.03, "int8"), g.op("DequantizeLinear", table, g.constant(0.1))
        first = g.quantised_weight(192, 192, 3, 3, axis=0, depth=1)
        second = g.quantised_weight(192, 1536, axis=1, depth=1)
    else:
        first, second, table = g.weight(192, 192, 3, 3), g.weight(192, 1536), g.weight(3000, 128)
    pooled = g.op("Flatten", g.op("GlobalAveragePool", g.op("Conv", x, first, pads=[1] * 4)))
    rows = g.op("Gather", table, g.op("Cast", g.input(4), to=7))
    return g.model(g.op("MatMul", pooled, second), rows)


@pytest.mark.parametrize(("precision", "width"), [("fp32", 4), ("fp16", 2), ("int8", 1)])
@pytest.mark.parametrize(
    ("cpu", "triple"),
    [
        ("x86-64", "x86_64-linux-gnu"),
        pytest.param("cortex-a53", "aarch64-linux-gnu", marks=pytest.mark.ci),
        pytest.param("cortex-a76", "aarch64-linux-gnu", marks=pytest.mark.ci),
    ],
)
def test_weights_stay_as_narrow_as_they_came(cpu, triple, precision, width, tmp_path):
    weights = 192 * 192 * 9 + 192 * 1536 + 3000 * 128
    size = exported_size(weighty(precision), cpu, triple, tmp_path / "objects")
    assert weights * width < size < weights * width * 1.03


@pytest.mark.ci
def test_the_bytes_depend_on_neither_the_hash_seed_nor_the_cores(tmp_path):
    script = """if True:
        import pathlib, sys
        from crossdeploy.compiler.codegen.llvm import export_objects
        from compiler import cases, harness
        for case in cases.deep_convolution, cases.normalisation, cases.rearrangement, cases.quantised_matmul:
            folder = pathlib.Path(sys.argv[1], case.__name__)
            folder.mkdir(parents=True)
            export_objects(harness.build(case(cases.Graph(1)), "cortex-a76", "aarch64-linux-gnu"), folder)
    """
    builds = []
    for count in ("1", "2"):
        settings = {
            "PYTHONHASHSEED": count,
            "TVM_NUM_THREADS": count,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / count], env=os.environ | settings, check=True
        )
        builds.append([file.read_bytes() for file in sorted((tmp_path / count).glob("*/*.o"))])
    assert len(builds[0]) == 8
    assert builds[0] == builds[1]


@pytest.mark.parametrize("layer", hot_loops.LAYERS)
@pytest.mark.parametrize(
    ("board", "cpu", "precision", "multiply"),
    [
        pytest.param(board, *rest, marks=pytest.mark.ci if board == "linux-arm64" else pytest.mark.full)
        for board, *rest in [
            ("linux-arm64", "cortex-a53", "fp32", r"fmla\s+v\d+\.4s"),
            ("linux-arm64", "cortex-a53", "int8", r"smlal2?\s+v\d+\.4s"),
            ("linux-arm64", "cortex-a76", "fp16", r"fmla\s+v\d+\.8h"),
            ("linux-arm64", "cortex-a76", "int8", r"sdot\s+v\d+\.4s"),
            ("linux-arm64", "cortex-a710", "int8", r"smmla\s+v\d+\.4s"),
            ("raspberry-pi-5", "cortex-a76", "fp32", r"fmla\s+v\d+\.4s"),
            ("raspberry-pi-5", "cortex-a76", "fp16", r"fmla\s+v\d+\.8h"),
            ("raspberry-pi-5", "cortex-a76", "int8", r"sdot\s+v\d+\.4s"),
        ]
    ],
)
def test_arm_loops_multiply_vectors_and_spill_nothing(board, cpu, precision, multiply, layer, tmp_path):
    if (layer, precision) == ("depthwise", "int8"):
        multiply = r"smlal2?\s+v\d+\.4s"  # sdot adds neighbouring lanes, which here are different channels
    loop = hot_loops.hottest(hot_loops.layer(layer, precision), board, cpu, multiply, tmp_path)
    # An smmla does twice the work of the others, on the same loads.
    least = 0.3 if layer == "depthwise" else 0.5 if "smmla" in multiply else 0.7
    assert loop.count(multiply) > len(loop.instructions) * least
    assert loop.spills == []
