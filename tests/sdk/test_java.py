"""The Java API on a real JVM that checks each JNI call, against the `host` bundle."""

import shutil
import subprocess
from pathlib import Path

import pytest

from crossdeploy.native.java import JAVA, compile_classes, find_jdk
from sdk.samples import PROGRAMS
from support.downloads import store
from support.stateful import stateful_bundle

pytestmark = pytest.mark.ci
CASES = [
    "tensors",
    "shapes",
    "state",
    "binding",
    "frames",
    "mistakes",
    "afterClose",
    "closeWhileAnotherThreadRuns",
]


@pytest.fixture(scope="module")
def java(moved, tmp_path_factory):
    """The command that runs ApiTest. The libraries lie in one folder, by the names that an AAR gives them."""
    jdk = Path(find_jdk(store()))
    classes, libraries = tmp_path_factory.mktemp("classes"), tmp_path_factory.mktemp("jni")
    compile_classes(classes, jdk, JAVA / "src", JAVA / "compile-only")
    sources = [*(PROGRAMS / "java").rglob("*.java"), JAVA / "compile-only/android/media/Image.java"]
    subprocess.run([jdk / "bin/javac", "-cp", classes, "-d", classes, *sources], check=True)
    shutil.copy(moved / "lib/libtvm_runtime.so", libraries)
    for model in moved.glob("models/*.so"):
        shutil.copy(model, libraries / f"libcrossdeploy_model_{model.name}")
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror", "-Wl,-rpath,$ORIGIN"]
    flags += [f"-I{folder}" for folder in (moved / "include", jdk / "include", jdk / "include/linux")]
    link = [f"-L{libraries}", "-ltvm_runtime", "-o", libraries / "libcrossdeploy_jni.so"]
    subprocess.run(["cc", *flags, JAVA / "jni.c", *link], check=True)
    return [jdk / "bin/java", "-Xcheck:jni", f"-Djava.library.path={libraries}", "-cp", classes, "ApiTest"]


@pytest.mark.parametrize("case", CASES)
def test_the_api(java, moved, sized, shared, tmp_path, case):
    folders = {"shapes": sized, "state": stateful_bundle(shared)[0] / "models"}
    argv = [*java, case, folders.get(case, moved / "models")]
    done = subprocess.run(
        argv, cwd=tmp_path, env={"LC_ALL": "C.UTF-8"}, capture_output=True, text=True, timeout=300
    )
    # A misuse of JNI is a warning on stdout.
    assert (done.returncode, done.stdout, done.stderr) == (0, "passed\n", "")
