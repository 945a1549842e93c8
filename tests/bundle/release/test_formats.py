"""One product's release in every format, judged by the tools that its users would open it with."""

import itertools
import json
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from crossdeploy.bundle.formats.deb import debian_version
from crossdeploy.bundle.installing import systemd_unit
from crossdeploy.bundle.signing import sign
from crossdeploy.config.architectures import ARCHITECTURES
from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.errors import UserError
from crossdeploy.device.emulator import find_emulator
from crossdeploy.native.sysroot import board_sysroot
from support.downloads import store
from support.miniature import miniature
from support.project import Project

pytestmark = pytest.mark.ci
STEM = "Camera-lab-1.4.0"
PROGRAM = r"""
#include <stdio.h>
#include <jpeglib.h>
int main(void) {
  struct jpeg_error_mgr errors;
  return printf("%s\n", jpeg_std_error(&errors)->jpeg_message_table[1] ? "jpeg works" : "") < 0;
}
"""
SCONSTRUCT = """
import crossdeploy
env = crossdeploy.environment()
Default(env.Bundle(
    name="Camera", version="1.4.0", programs=[env.BoardProgram("camera", ["camera.c"], LIBS=["jpeg"])],
    files={"etc/camera.conf": "camera.conf"}, service=["bin/camera", "--title", 'the "$HOME" 100%'],
    formats=["tar", "deb", "oci"], maintainer="Camera team <camera@example.com>",
    description="Sees\\n\\nAll day",
))
"""


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_in(root, program):
    return run(find_emulator(store(), ARCHITECTURES["aarch64"]), "-L", root, root / program, env={})


@pytest.fixture(scope="module")
def product(tmp_path_factory, keys):
    project = Project(tmp_path_factory.mktemp("release") / "the project")
    miniature(project)
    project.write(
        "targets/lab.yaml", "extends: linux-arm64\nsysroot: {apt: {suite: bookworm, packages: [libjpeg-dev]}}"
    )
    project.write("camera.c", PROGRAM)
    project.write("camera.conf", "rate = 30\n")
    project.write("SConstruct", SCONSTRUCT)
    project.words = ["target=lab", f"sign={keys / 'release'}"]
    project.scons("fetch", *project.words)
    project.result = project.scons(*project.words, "offline=1")
    project.dist = project.folder / "dist"
    return project


def test_every_archive_is_listed_and_signed_and_none_is_made_twice(product, keys):
    verify = ["ssh-keygen", "-Y", "verify", "-f", keys / "signers", "-I", "maker", "-n", "file", "-s"]
    for end in ("tar.gz", "deb", "oci.tar", "debug.tar.gz"):
        archive = product.dist / f"{STEM}.{end}"
        assert end == "debug.tar.gz" or f"dist/{archive.name} (" in product.result.output
        with archive.open("rb") as content:
            assert "Good" in run(*verify, f"{archive}.sig", stdin=content)
        changed = archive.read_bytes()[:-1] + b"x"
        assert subprocess.run([*verify, f"{archive}.sig"], input=changed, capture_output=True).returncode
    assert not product.scons(*product.words).work


def test_dpkg_installs_the_package_into_an_arm64_root_where_it_runs(product, tmp_path):
    sysroot = board_sysroot(store(), load_board(Catalog(product.folder), "lab"))
    root = tmp_path / "root"
    shutil.copytree(sysroot.original, root, symlinks=True, ignore=shutil.ignore_patterns("include", "gconv"))
    (root / "var/lib/dpkg/updates").mkdir(exist_ok=True)
    package = product.dist / f"{STEM}.deb"
    assert run("dpkg-deb", "-f", package, "Package", "Version", "Architecture", "Depends").splitlines() == [
        "Package: camera",
        "Version: 1.4.0",
        "Architecture: arm64",
        "Depends: libc6 (>= 2.34), libjpeg62-turbo (>= 1:2.1.5)",
    ]
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log", "--force-script-chrootless"]
    run(*dpkg, "--add-architecture", "arm64")
    run(*dpkg, "--install", package)
    assert run_in(root, "usr/bin/camera") == "jpeg works\n"
    assert run(*dpkg, "--verify", "camera") == ""
    wanted = root / "etc/systemd/system/multi-user.target.wants/camera.service"
    assert wanted.is_symlink()

    for target in ("sysinit", "multi-user"):
        (root / f"usr/lib/systemd/system/{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    assert run("systemd-analyze", "verify", f"--root={root}", "--man=no", "camera.service") == ""

    (root / "opt/camera/etc/camera.conf").write_text("rate = 5\n")
    run(*dpkg, "--install", package)
    assert (root / "opt/camera/etc/camera.conf").read_text() == "rate = 5\n"
    run(*dpkg, "--purge", "camera")
    assert not (root / "opt/camera").exists() and not wanted.is_symlink()


def test_systemd_reads_a_services_words_as_they_were_written(tmp_path):
    words = ["/bin/true", "a b", "100%", 'q"\\', ";", "é"]
    (tmp_path / "odd.service").write_text(systemd_unit("odd", "50% more \\", words))
    assert run("systemd-analyze", "verify", tmp_path / "odd.service") == ""
    dumped = run("systemd-analyze", "verify", tmp_path / "odd.service", env={"SYSTEMD_LOG_LEVEL": "debug"})
    assert r'Command Line: /bin/true "a b" 100% "q\"\\" ";" é' in dumped


def test_skopeo_and_umoci_take_the_image_and_the_program_runs_from_its_root(product, tmp_path):
    image = shutil.copy(product.dist / f"{STEM}.oci.tar", tmp_path / "image.tar")
    described = json.loads(run("skopeo", "inspect", "--config", f"oci-archive:{image}"))
    assert described["architecture"] == "arm64"
    assert described["config"]["Entrypoint"] == ["/opt/camera/bin/camera", "--title", 'the "$HOME" 100%']
    for source in ("docker-archive", "oci-archive"):
        run("skopeo", "--insecure-policy", "copy", f"{source}:{image}", f"oci:{tmp_path}/{source}:camera")
    run("umoci", "unpack", "--rootless", "--image", f"{tmp_path}/oci-archive:camera", tmp_path / "unpacked")
    root = tmp_path / "unpacked/rootfs"
    assert run_in(root, "opt/camera/bin/camera") == "jpeg works\n"
    assert (root / "usr/share/doc/libjpeg62-turbo/copyright").is_file()
    assert not (root / "usr/lib/libcrypt.so.1").exists()


def test_an_update_from_the_last_release_installs_over_it(product, keys, tmp_path):
    with tarfile.open(product.dist / f"{STEM}.tar.gz") as archive:
        archive.extractall(tmp_path / "device", filter="tar")
    words = [*product.words, "formats=none", f"out={tmp_path}/out", "build_dir=next", "bundle_version=1.5.0"]
    product.scons(*words, f"update_from=dist/{STEM}.tar.gz")
    name = "Camera-lab-1.5.0.update-from-1.4.0"
    with tarfile.open(tmp_path / f"out/{name}.tar.gz") as archive:
        assert not [member for member in archive.getnames() if "/bin/" in member or "/lib/" in member]
        archive.extractall(tmp_path, filter="tar")
    run("sh", tmp_path / name / "update.sh", "install", tmp_path / "device", "--key", keys / "release.pub")
    run("sha256sum", "-c", "SHA256SUMS", cwd=tmp_path / "device/Camera-lab")
    assert json.loads((tmp_path / "device/Camera-lab/manifest.json").read_text())["version"] == "1.5.0"


def test_every_format_is_reproducible(product, tmp_path):
    base = shutil.copy(product.dist / "Camera-lab/manifest.json", tmp_path)
    output = product.scons("reproduce", *product.words, "bundle_version=2.0", f"update_from={base}").output
    for end in ("tar.gz", "deb", "oci.tar", "update-from-1.4.0.tar.gz"):
        assert f"identical: Camera-lab-2.0.{end} (sha256" in output


def test_a_board_with_no_sysroot_or_no_such_format(product, keys, tmp_path):
    product.write("plain/SConstruct", "import crossdeploy\nDefault(crossdeploy.environment().Bundle())")
    plain = Project(product.folder / "plain")
    plain.package_path = product.package_path
    output = plain.scons("target=linux-arm64,android-arm64-portable", "formats=deb,oci").output
    assert "android-arm64-portable cannot install a Debian package" in output
    assert not list(plain.folder.glob("dist/*runtime.tar.gz"))
    with tarfile.open(plain.folder / "dist/linux-arm64-runtime.oci.tar") as archive:
        archive.extractall(tmp_path / "layout", filter="tar")
    run("umoci", "unpack", "--rootless", "--image", f"{tmp_path}/layout:latest", tmp_path / "unpacked")
    run_in(tmp_path / "unpacked/rootfs", "opt/linux-arm64-runtime/bin/model_run")
    assert list((tmp_path / "unpacked/rootfs/usr/share/licenses/glibc").iterdir())
    signature = plain.folder / "dist/linux-arm64-runtime.deb.sig"
    plain.scons("target=linux-arm64", "formats=deb", f"sign={keys / 'release'}")
    assert signature.exists()
    plain.scons("target=linux-arm64", "formats=deb", env={"SOURCE_DATE_EPOCH": "1700000000"})
    assert not signature.exists()
    assert "use formats=tar" in plain.scons("target=android-arm64-portable", "formats=deb", fails=True).output


def test_nothing_need_be_packed_to_verify(project):
    result = project.warm("host").scons("verify", "target=host", "model=tiny", "formats=none")
    assert "passed: host-tiny" in result.output
    assert not result.steps("pack")


def test_versions_are_valid_for_dpkg_and_keep_their_order():
    versions = ["nightly", "v1.4.0-rc1", "1.4.0", "1.4.0-3-gabc", "1.4.1_b-", "V2"]
    for earlier, later in itertools.pairwise(map(debian_version, versions)):
        assert run("dpkg", "--compare-versions", earlier, "lt", later) == ""
    assert run("dpkg", "--validate-version", debian_version("")) == ""


def test_a_key_that_cannot_sign_is_told_why(keys, tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    text, key, file = (
        (keys / "release").read_bytes(),
        tmp_path / "key",
        Path(shutil.copy(keys / "signers", tmp_path)),
    )
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "a secret", "-f", tmp_path / "locked")
    for content, mode, message in (
        (text, 0o644, "chmod 600"),
        (text.replace(b"\n", b"\r\n"), 0o600, "Windows line ends"),
        ((keys / "release.pub").read_bytes(), 0o600, "not a private key"),
        ((tmp_path / "locked").read_bytes(), 0o600, "ssh-add"),
    ):
        key.write_bytes(content)
        key.chmod(mode)
        with pytest.raises(UserError, match=message):
            sign(file, key, "file")


def test_a_key_with_a_passphrase_signs_through_the_agent(keys, tmp_path, monkeypatch):
    key, file = (Path(shutil.copy(keys / name, tmp_path)) for name in ("release", "signers"))
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path has a limit
        subprocess.Popen(["ssh-agent", "-D", "-a", f"{short}/agent"], stdout=subprocess.PIPE) as agent,
    ):
        try:
            while not Path(short, "agent").exists():
                assert agent.poll() is None
                time.sleep(0.02)
            monkeypatch.setenv("SSH_AUTH_SOCK", f"{short}/agent")
            run("ssh-add", key)
            run("ssh-keygen", "-p", "-N", "a secret", "-f", key)
            for named in (key, keys / "release.pub"):
                signature = sign(file, named, "file")
                assert signature.read_text().startswith("-----BEGIN SSH SIGNATURE")
                signature.unlink()
        finally:
            agent.terminate()
