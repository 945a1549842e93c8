"""The steps that build the Java API: its classes, and the JNI library under them."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.config.source import Source
from crossdeploy.core import process
from crossdeploy.core.steps import Built, Pinned, Step
from crossdeploy.native.runtime import SOURCES, Runtime, plan_accelerator
from crossdeploy.provision.store import Store

JAVA = SOURCES / "java"
# javac decides the classes' bytes. Those of 21 and later also crash the dexer of older Gradle plugins.
JDK = "openjdk=17.0.18"


def find_jdk(store: Store) -> Pinned | Path:
    """Return the folder that holds bin/javac. It is installed on first use."""
    return store.folder(Source(conda=(JDK,)), "JDK") / "lib/jvm"


def plan_jni_library(runtime: Runtime, launcher: str) -> Built:
    """Return libcrossdeploy_jni.so. The NDK has jni.h."""
    return plan_accelerator(runtime, "jni", ["java/jni.c"], launcher=launcher)


def plan_classes(store: Store, folder: Path) -> Built:
    step = Step(
        verb="compile",
        subject="the Java API",
        folder=folder,
        function="crossdeploy.native.java:compile_classes",
        arguments={"jdk": find_jdk(store), "sources": JAVA / "src", "android": JAVA / "compile-only"},
    )
    return step / ""


def compile_classes(out: Path, jdk: Path, sources: Path, android: Path) -> None:
    """`android` declares Android's classes. They are read, but not compiled into `out`."""
    flags = ["--release", "8", "-encoding", "UTF-8", "-g", "-Xlint:all", "-Werror", "-implicit:none"]
    files = sorted(sources.rglob("*.java"))
    # A search path is split at colons, which a folder's name may hold; so it is given as ".".
    argv: process.Argv = [jdk / "bin/javac", *flags, "-sourcepath", ".", "-d", out.resolve(), *files]
    process.run(argv, cwd=android, env=process.tool_environment())
