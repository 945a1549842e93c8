"""OpenCL's fp16 arithmetic, on Intel's driver for CPUs. PoCL lacks cl_khr_fp16."""

import pytest

from backends.gpu import harness
from backends.gpu.test_kernels import FLOAT_CASES, aligned_convolution, check
from crossdeploy.compiler.gpu.limits import Gpu
from support.downloads import store

pytestmark = pytest.mark.full
# About 800 MB, under Intel's own licence. They run on AMD's processors too.
WHEELS = """intel-opencl-rt==2026.2.0 intel-cmplr-lib-rt==2026.2.0 intel-cmplr-lic-rt==2026.2.0
    tbb==2023.2.0 tcmlib==1.6.0"""
IN_HALVES = b"cl_khr_fp16 : require"


@pytest.fixture(autouse=True)
def intel(tmp_path, monkeypatch):
    root = store().tool_environment(WHEELS.split(), "Intel OpenCL driver").parents[1]
    (tmp_path / "vendors").mkdir()
    (tmp_path / "vendors/intel.icd").write_text(f"{root / 'lib/libintelocl.so'}\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))


@pytest.mark.parametrize("seed", range(3))
def test_kernels(bundle, tmp_path, seed):
    runtime = bundle("host", None, "backend=opencl")
    assert "fp16: true" in harness.model_run(runtime, "--devices").stdout
    check(
        runtime, tmp_path, Gpu(api="opencl", fp16=True), [aligned_convolution, *FLOAT_CASES], seed, "float16"
    )
    assert IN_HALVES in (tmp_path / "model.so").read_bytes()


def test_resnet18(project):
    project.write("targets/halves.yaml", "extends: host\nbackends: {opencl: {fp16: true}}\n")
    words = ("target=halves", "model=resnet18", "backend=opencl", "precision=fp16")
    print(output := project.scons("verify", *words).output)
    assert "passed: halves-resnet18-opencl-fp16 on this machine" in output
    assert IN_HALVES in (project.folder / "dist/halves-resnet18-opencl-fp16/models/resnet18.so").read_bytes()
