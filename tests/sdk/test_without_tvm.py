"""The Python module needs a process that has not loaded TVM, and other tests load that into this one."""

import os
import subprocess
import sys
from pathlib import Path

from sdk.samples import WITHOUT_TVM


def test_the_tests_that_load_the_runtime(tmp_path):
    argv = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        f"--basetemp={tmp_path}",
        Path(__file__).parent,
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(argv, env=env | {WITHOUT_TVM: "1"}, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_process_that_has_loaded_tvm_is_refused(moved):
    code = "import tvm_ffi, crossdeploy_runtime; crossdeploy_runtime.Model('sum')"
    env = os.environ | {"PYTHONPATH": str(moved / "python")}
    done = subprocess.run([sys.executable, "-B", "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "this process has loaded TVM" in done.stderr
