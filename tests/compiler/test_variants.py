"""Kernels over weights that CPU variants share, and what the variants add to a model's objects."""

import re
import subprocess
from dataclasses import replace

import pytest

from compiler import cases, harness
from compiler.test_kernels import NEON, seeds
from crossdeploy.compiler.codegen import llvm
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.cpu.machine import SharedLayout, describe
from crossdeploy.compiler.cpu.variants import compile_variants, report_tuning, variants_of
from crossdeploy.compiler.tuning import records
from crossdeploy.config.architectures import Cpu

CPUS = {
    "aarch64": ["cortex-a53", "cortex-a76", "cortex-a710"],
    "x86_64": ["x86-64-v2", "x86-64-v3", "cascadelake"],
}
INTEGER_MULTIPLIES = {
    "aarch64": ["smlal", "sdot", "smmla"],
    "x86_64": ["pmaddwd", "vpmaddwd.*ymm", "vpdpbusd.*zmm"],
}
WIDEST_X86 = SharedLayout({"float32": 16, "float16": 16, "int8": 16}, 4)
ARM = SharedLayout({"float32": 4, "float16": 8, "int8": 4}, 4)
# Code for each of these runs on any machine of this one's architecture.
MACHINES = {
    "this machine": replace(describe(harness.target()), shared=WIDEST_X86),
    "no halves": replace(describe(NEON), half_conversion=False, shared=WIDEST_X86),
    "neon": replace(describe(NEON), shared=ARM),
}
PRODUCTS = [
    (cases.convolution, "float32"),
    (cases.deep_convolution, "float32"),
    (cases.matmul, "float32"),
    (cases.deep_convolution, "float16"),
    (cases.matmul, "float16"),
    (cases.quantised_convolution, "float32"),
    (cases.quantised_deep_convolution, "float32"),
    (cases.quantised_matmul, "float32"),
]


@pytest.mark.parametrize("seed", seeds(0, 1, 10))
@pytest.mark.parametrize(("case", "dtype"), PRODUCTS)
@pytest.mark.parametrize("name", MACHINES)
def test_products_read_the_shared_layout(name, case, dtype, seed):
    graph = cases.Graph(300 + seed + 20 * list(MACHINES).index(name))
    graph.dtype = dtype
    model = case(graph)
    feed = graph.feed()
    executable = pipeline.build(harness.imported(model), harness.target(), machine=MACHINES[name])
    tolerance = 5e-2 if dtype == "float16" else 1e-3
    harness.assert_close(harness.run(executable, feed), harness.reference(model, feed), tolerance)


def compiled(model, arch, folder, tuning=None, precision="fp32"):
    """Return the variants, and the bytes of weights that they have between them."""
    first, *others = (Cpu(arch=arch, triple=f"{arch}-linux-gnu", name=name) for name in CPUS[arch])
    variants = variants_of(replace(first, variants=tuple(others)), tuning, precision)
    weights = WeightsFile(folder / "net.weights")
    compile_variants(harness.imported(model), variants, weights, folder, lambda stage, module: None)
    return variants, weights.size


def two_layers(precision):
    """One layer takes Winograd's method on some CPUs, and not on others. The pooling is the same on all."""
    g = cases.Graph(0)
    g.dtype = "float16" if precision == "fp16" else "float32"
    x = g.input(1, 32, 12, 12)
    for shape in ((48, 32, 3, 3), (80, 48, 1, 1)):
        if precision == "int8":
            x, weights = g.quantised(x, 0.03, "int8"), g.quantised_weight(*shape, axis=0, depth=1)
        else:
            weights = g.weight(*shape)
        x = g.op("Conv", x, weights, pads=[shape[2] // 2] * 4)
    return g.model(g.op("GlobalMaxPool", x))


@pytest.mark.ci
@pytest.mark.parametrize(
    ("arch", "precision", "modules"),
    [
        ("aarch64", "fp32", [0, 0, 0]),
        ("aarch64", "fp16", [0, 1, 1]),
        ("aarch64", "int8", [0, 1, 2]),
        pytest.param("x86_64", "fp32", [0, 1, 2], marks=pytest.mark.full),
        ("x86_64", "fp16", [0, 1, 2]),
        ("x86_64", "int8", [0, 1, 2]),
    ],
)
def test_the_weights_are_stored_once(arch, precision, modules, tmp_path):
    variants, size = compiled(two_layers(precision), arch, tmp_path)
    assert [variant.module for variant in variants] == modules
    assert size == (48 * 32 * 9 + 80 * 48) * {"fp32": 4, "fp16": 2, "int8": 1}[precision]
    if precision == "int8":
        command = ["llvm-objdump-19", "-d", *sorted(tmp_path.glob("*.o"))[:3]]
        listings = subprocess.check_output(command, text=True).split("file format")[1:]
        for number, listing in enumerate(listings):
            found = [bool(re.search(multiply, listing)) for multiply in INTEGER_MULTIPLIES[arch][number:]]
            assert found == [True, False, False][: 3 - number]
    if (arch, precision) == ("aarch64", "int8"):
        assert [name.partition("_")[0] for name in variants[2].kernels.values()] == ["product", "product"]


@pytest.mark.ci
def test_compiling_in_parallel_gives_the_same_bytes(tmp_path):
    builds = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        compiled(cases.quantised_matmul(cases.Graph(1)), "x86_64", folder)
        builds.append({file.name: file.read_bytes() for file in folder.iterdir()})
    assert len(builds[0]) == 4 and builds[0] == builds[1]


@pytest.mark.ci
def test_records_apply_to_their_own_cpu_and_cost_no_weights(tmp_path, capsys):
    (tmp_path / "plain").mkdir()
    variants, size = compiled(two_layers("fp32"), "aarch64", tmp_path / "plain")
    key, tilings = next(item for item in variants[0].picks.offered.items() if item[0].startswith("product"))
    other = next(tiling for tiling in tilings if tiling.split("x")[1] != tilings[0].split("x")[1])
    records.save(file := tmp_path / "net.tuning.json", records.Scope("cortex-a76", "fp32"), {key: other})
    variants, tuned_size = compiled(two_layers("fp32"), "aarch64", tmp_path, file)
    assert [variant.module for variant in variants] == [0, 1, 0]
    assert len(variants[1].kernels) == 1
    assert tuned_size <= size
    assert report_tuning(variants) == []
    assert "1 kernels, from" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("core", "flags", "has_matrices"),
    [
        ("neoverse-n2", ("asimddp", "asimdhp"), False),
        ("generic", ("asimddp", "asimdhp", "i8mm", "sve"), True),
    ],
)
def test_an_arm_build_machine_has_what_its_kernel_reports(core, flags, has_matrices, monkeypatch):
    monkeypatch.setattr(llvm.codegen, "llvm_get_system_cpu", lambda: core)
    target = llvm.llvm_target(
        Cpu(arch="aarch64", triple="aarch64-linux-gnu", name="native", native_flags=flags)
    )
    machine = describe(target)
    assert (machine.dot.group, machine.half_arithmetic, bool(machine.matrix_dot)) == (4, True, has_matrices)
    assert "neon" in (features := llvm.cpu_features(target)) and "sve" not in features
