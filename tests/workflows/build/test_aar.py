"""formats=aar, against a folder shaped like the NDK and a miniature runtime."""

import json
import re
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest

from crossdeploy.bundle.aar_metadata import android_manifest
from crossdeploy.core.archives import unpack
from crossdeploy.core.elf import read_elf
from support.downloads import conda_program, debian_packages
from support.elves import library
from support.fake_ndk import add_jni_header, make_ndk
from support.miniature import miniature
from support.project import REPOSITORY, SCONSTRUCT, Project

pytestmark = pytest.mark.ci
ABIS = {"arm64-v8a": "aarch64", "x86_64": "x86_64"}
WAIVER = "waive: [{check: undefined-symbol, file: '*', reason: a miniature runtime}]\n"
BUILD = ("model=tiny", "formats=aar", "bundle_version=1.4.0", "check=0")
DECLARATIONS = 'env.Bundle(name="camera", programs=env.BoardProgram("tool", "tool.cc"))'


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    ndk = make_ndk(tmp_path_factory.mktemp("sdk") / "ndk", *ABIS.values())
    return {"ANDROID_NDK_HOME": str(add_jni_header(ndk))}


def app(project):
    """Two boards, and a C++ program, which brings libc++_shared.so into their bundles."""
    miniature(project)
    project.write("targets/phone.yaml", f"extends: android-arm64\n{WAIVER}")
    project.write("targets/emulator.yaml", f"extends: android-x86_64\n{WAIVER}")
    project.write("tool.cc", "int main(int count, char**) { if (count > 1) throw count; }\n")
    project.write("SConstruct", SCONSTRUCT.replace("env.Bundle()", DECLARATIONS))
    return project


@pytest.fixture(scope="module")
def dist(tmp_path_factory, shared, env):
    project = app(Project(tmp_path_factory.mktemp("aar") / "project", shared))
    project.scons("target=phone,emulator", *BUILD, env=env)
    return project.folder / "dist"


@pytest.fixture(scope="module")
def aar(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(dist / "camera-1.4.0.aar") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def linked_manifest(tmp_path_factory):
    """linked_manifest(file) is what aapt2 shows, once it has linked it against Android's own attributes.

    This aapt2 is Debian 13's, for Android 14: Debian 12's is older than <uses-native-library>.
    """
    root = tmp_path_factory.mktemp("aapt2") / "root"
    for deb in debian_packages("aapt", "android-framework-res", architecture="amd64", suites=("trixie",)):
        unpack(deb, root)
    libraries = root / "usr/lib/x86_64-linux-gnu"
    search = f"{libraries}:{libraries}/android:{root}/usr/lib/7zip"
    aapt2 = [libraries / "ld-linux-x86-64.so.2", "--library-path", search]
    aapt2 += [root / "usr/lib/android-sdk/build-tools/debian/aapt2"]
    framework, apk = root / "usr/share/android-framework-res/framework-res.apk", root / "linked.apk"

    def link(manifest):
        subprocess.run([*aapt2, "link", "--manifest", manifest, "-I", framework, "-o", apk], check=True)
        dump = [*aapt2, "dump", "xmltree", "--file", "AndroidManifest.xml", apk]
        return subprocess.run(dump, check=True, capture_output=True, text=True).stdout

    return link


def test_it_has_an_aars_parts_and_aapt2_accepts_its_manifest(aar, linked_manifest):
    parts = {
        "AndroidManifest.xml",
        "classes.jar",
        "R.txt",
        "res",
        "proguard.txt",
        "jni",
        "prefab",
        "licenses",
    }
    assert {entry.name for entry in aar.iterdir()} == parts
    shown = linked_manifest(aar / "AndroidManifest.xml")
    assert re.search(r"minSdkVersion\(\w+\)=24", shown) and "uses-native-library" not in shown
    assert (aar / "licenses/apache-tvm/NOTICE").exists()


def test_each_abi_has_all_that_an_app_loads_and_no_shared_cxx_library(aar, dist):
    ours = {"libtvm_runtime.so", "libcrossdeploy_jni.so", "libcrossdeploy_model_tiny.so"}
    assert {folder.name for folder in aar.glob("jni/*")} == set(ABIS)
    for abi, arch in ABIS.items():
        assert {file.name for file in aar.glob(f"jni/{abi}/*")} == ours
        for elf in map(read_elf, aar.glob(f"jni/{abi}/*")):
            assert elf.arch == arch and elf.page_alignment >= 16384
            assert set(elf.needed) <= ours | {"libc.so", "libm.so", "libdl.so", "liblog.so"}
        assert "JNI_OnLoad" in read_elf(aar / f"jni/{abi}/libcrossdeploy_jni.so").exports
    assert (dist / "camera-phone/lib/libc++_shared.so").exists()


def test_the_classes_are_ours_alone_for_java_8_and_the_keep_rule_names_one(aar):
    with zipfile.ZipFile(aar / "classes.jar") as jar:
        names = jar.namelist()
        assert "crossdeploy/runtime/Model.class" in names
        assert all(re.fullmatch(r"crossdeploy/runtime/[\w$]+\.class", name) for name in names)
        assert {jar.read(name)[:8] for name in names} == {bytes.fromhex("cafebabe00000034")}
    (kept,) = re.findall(r"^-keep class (\S+)", (aar / "proguard.txt").read_text(), re.M)
    assert kept.replace(".", "/") + ".class" in names


def test_prefab_gives_cmake_the_same_target_as_a_bundle(aar):
    package = json.loads((aar / "prefab/prefab.json").read_text())
    assert (package["schema_version"], package["name"], package["dependencies"]) == (2, "crossdeploy", [])
    assert re.fullmatch(r"\d+(\.\d+){0,3}", package["version"])
    module = aar / "prefab/modules/runtime"
    name = json.loads((module / "module.json").read_text())["library_name"]
    assert (module / "include/crossdeploy.h").exists() and (module / "include/crossdeploy.hpp").exists()
    for abi in ABIS:
        folder = module / f"libs/android.{abi}"
        facts = {"abi": abi, "api": 24, "ndk": 27, "stl": "none", "static": False}
        assert json.loads((folder / "abi.json").read_text()) == facts
        assert (folder / f"{name}.so").read_bytes() == (aar / f"jni/{abi}/{name}.so").read_bytes()


def test_the_pom_names_the_file_beside_it(dist):
    pom = {
        item.tag.partition("}")[2]: item.text
        for item in ElementTree.parse(dist / "camera-1.4.0.pom").getroot()
    }
    assert pom["groupId"] == "crossdeploy"
    assert (dist / "{artifactId}-{version}.{packaging}".format(**pom)).exists()


def test_another_folder_with_no_cache_and_the_boards_reversed_gives_the_same_bytes(dist, project, env):
    app(project).scons("target=emulator,phone", *BUILD, "cache=none", env=env | {"TZ": "Asia/Tokyo"})
    for name in ("camera-1.4.0.aar", "camera-1.4.0.pom"):
        assert (project.folder / "dist" / name).read_bytes() == (dist / name).read_bytes()


def test_aapt2_accepts_the_entries_for_a_vendors_libraries(linked_manifest, tmp_path):
    (tmp_path / "manifest.xml").write_text(android_manifest(31, ["libOpenCL.so", 'lib"&.so']))
    assert linked_manifest(tmp_path / "manifest.xml").count("E: uses-native-library") == 2


@pytest.mark.full
def test_the_manifest_asks_for_opencl_and_for_a_vendors_library(project, env, linked_manifest, tmp_path):
    declarations = 'env.Bundle(programs=env.BoardLibrary("own", "own.c", LIBS="dsp"))'
    app(project).write("SConstruct", SCONSTRUCT.replace("env.Bundle()", declarations))
    library(project.folder / "pulled/libdsp.so", "int dsp() { return 0; }", "-nostdlib")
    project.write("own.c", "int dsp(void);\nint own(void) { return dsp(); }\n")
    settings = "library_dirs: ../pulled\nsystem_libraries: libdsp.so\n"
    project.write("targets/vendor.yaml", f"extends: phone\n{settings}")
    project.scons("target=vendor", "backend=opencl", "formats=aar", env=env)
    with zipfile.ZipFile(project.folder / "dist/vendor-runtime-opencl.aar") as archive:
        assert {"jni/arm64-v8a/libown.so", "jni/arm64-v8a/libcrossdeploy_opencl.so"} <= set(
            archive.namelist()
        )
        shown = linked_manifest(archive.extract("AndroidManifest.xml", tmp_path))
    names = re.findall(r':name\(\w+\)="(.*?)"', shown)
    assert {"libOpenCL.so", "libOpenCL-pixel.so", "libdsp.so"} <= set(names) and "/" not in "".join(names)
    assert len(re.findall(r"required\(\w+\)=false", shown)) == len(names)


@pytest.mark.parametrize(
    ("targets", "formats", "has_ndk", "message"),
    [
        (
            "android-arm64",
            "tar,aar",
            False,
            "an AAR needs the NDK: an app cannot load android-arm64-portable",
        ),
        ("linux-arm64", "aar", False, "linux-arm64 is not an Android board"),
        ("android-arm64,phone", "aar", True, "android-arm64 and phone are both arm64-v8a"),
    ],
)
def test_a_board_that_an_app_cannot_use_is_refused_before_any_work(
    project, env, targets, formats, has_ndk, message
):
    result = app(project).scons(
        f"target={targets}", f"formats={formats}", fails=True, env=env if has_ndk else {}
    )
    assert message in result.output and not result.steps("compile")


def test_the_examples_manifest_and_workflow_pass_their_linters(linked_manifest, tmp_path):
    text = (REPOSITORY / "examples/android/app/src/main/AndroidManifest.xml").read_text()
    # Gradle adds the package, from the app's namespace.
    (tmp_path / "app.xml").write_text(text.replace("<manifest ", '<manifest package="example.classify" '))
    assert "MainActivity" in linked_manifest(tmp_path / "app.xml")
    workflow = REPOSITORY / ".github/workflows/android.yml"
    subprocess.run([conda_program("actionlint=1.7.12", "actionlint"), workflow], check=True)
