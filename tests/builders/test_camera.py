"""examples/camera: a product's whole release, on Debian's own arm64 packages."""

import shutil
import subprocess
import tarfile

import pytest
from PIL import Image, ImageFilter

from crossdeploy.config.architectures import ARCHITECTURES
from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.files import files_under, read_json
from crossdeploy.device.emulator import find_emulator
from crossdeploy.native.sysroot import board_sysroot
from support.downloads import cat_photo, store
from support.project import REPOSITORY, Project
from support.sbom import read_sbom

pytestmark = pytest.mark.ci
NAME = "camera-debian-arm64"


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_in(root, program, *arguments):
    return run(
        find_emulator(store(), ARCHITECTURES["aarch64"]), "-L", root, root / program, *arguments, env={}
    )


@pytest.fixture(scope="module")
def camera(shared, tmp_path_factory):
    shared.bundle("linux-arm64")
    made = shutil.ignore_patterns("build", "dist", "gen")
    folder = tmp_path_factory.mktemp("camera") / "camera"
    project = Project(shutil.copytree(REPOSITORY / "examples/camera", folder, ignore=made))
    project.scons("lock")
    project.scons("fetch")
    project.verified = project.scons("verify", "offline=1").output
    project.dist = shutil.copytree(project.folder / "dist", folder.with_name("released"))
    return project


def test_verify_builds_it_and_runs_its_self_test(camera):
    assert f"passed: {NAME} on QEMU" in camera.verified and "bin/camera --self-test" in camera.verified
    assert "warning" not in camera.verified
    shipped = {name for name in files_under(camera.dist / NAME) if name.startswith(("bin/", "lib/", "etc/"))}
    assert shipped == {"bin/camera", "etc/camera.conf", "lib/libtvm_runtime.so"}
    assert "://" not in (camera.folder / "crossdeploy.lock").read_text()
    sbom = read_sbom(camera.dist / NAME)
    for name in ("libjpeg62-turbo", "libopencv-core406", "liblapack3", "libstdc++6"):
        assert sbom[name]["licenses"] and "distro=debian-12" in sbom[name]["purl"]


def test_its_package_installs_with_dpkg_and_tells_a_sharp_photo_from_a_blurred_one(camera, tmp_path):
    sysroot = board_sysroot(store(), load_board(Catalog(camera.folder), "debian-arm64"))
    large = shutil.ignore_patterns("include", "doc", "dri", "gconv", "*.a", "libLLVM*", "libz3*", "libicu*")
    root = shutil.copytree(sysroot.original, tmp_path / "root", symlinks=True, ignore=large)
    (root / "var/lib/dpkg/updates").mkdir(exist_ok=True)
    package = camera.dist / f"{NAME}-1.4.0.deb"
    depends = [entry.split()[0] for entry in run("dpkg-deb", "--field", package, "Depends").split(",")]
    assert depends == ["libc6", "libgcc-s1", "libjpeg62-turbo", "libopencv-core406", "libstdc++6"]
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log", "--force-script-chrootless"]
    run(*dpkg, "--add-architecture", "arm64")
    run(*dpkg, "--install", package)
    cat = Image.open(cat_photo())
    cat.save(tmp_path / "sharp.jpg", quality=95)
    cat.filter(ImageFilter.GaussianBlur(4)).save(tmp_path / "blurred.jpg", quality=95)
    lines = run_in(root, "usr/bin/camera", tmp_path / "sharp.jpg", tmp_path / "blurred.jpg").splitlines()
    assert [line.partition(" (")[0] for line in lines] == ["in focus", "out of focus"]
    with pytest.raises(AssertionError, match="camera: Not a JPEG file"):
        run_in(root, "usr/bin/camera", cat_photo())
    for target in ("sysinit", "multi-user"):
        (root / f"usr/lib/systemd/system/{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    assert run("systemd-analyze", "verify", f"--root={root}", "--man=no", "camera.service") == ""


def test_it_runs_from_its_image(camera, tmp_path):
    with tarfile.open(camera.dist / f"{NAME}-1.4.0.oci.tar") as archive:
        archive.extractall(tmp_path / "layout", filter="tar")
    run("umoci", "unpack", "--rootless", "--image", f"{tmp_path}/layout:1.4.0", tmp_path / "unpacked")
    assert "self-test passed" in run_in(tmp_path / "unpacked/rootfs", "opt/camera/bin/camera", "--self-test")


@pytest.mark.full
def test_every_format_of_it_is_reproducible(camera):
    output = camera.scons("reproduce").output
    assert all(f"identical: {NAME}-1.4.0.{end}" in output for end in ("tar.gz", "deb", "oci.tar"))


def test_a_failing_self_test_fails_verify_and_nightly(camera):
    settings = camera.folder / "camera.conf"
    settings.write_text(settings.read_text().replace("threshold = 0.002", "threshold = 100"))
    assert "self-test FAILED" in camera.scons("verify", "formats=none", fails=True).output
    assert "self-test FAILED" in camera.scons("nightly", "formats=tar", fails=True).output
    assert [cell["status"] for cell in read_json(camera.folder / "dist/index.json")["cells"]] == ["failed"]
