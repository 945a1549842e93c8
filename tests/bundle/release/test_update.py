"""The update file, applied by its own script to real folders, with the real ssh-keygen."""

import os
import shutil
import subprocess
import tarfile

import pytest

from crossdeploy.bundle.archive import ARCHIVE, pack
from crossdeploy.bundle.formats.update import SCRIPT, pack_update, read_base
from crossdeploy.bundle.manifest import file_hashes, write_manifest
from crossdeploy.core.errors import UserError
from crossdeploy.device.local import Local
from crossdeploy.device.versions import Versions
from support.downloads import store

pytestmark = pytest.mark.ci
NAME = "camera-board"
ODD = "share/it's a $name é \\ *.txt "


class Field:
    """Releases of one bundle, and a device's folder with the first of them deployed."""

    def __init__(self, root, keys):
        self.root, self.keys, self.device = root, keys, root / "a device"
        self.link = self.device / NAME
        self.shell, self.path = "sh", os.environ["PATH"]
        self.releases = {version: self.release(version) for version in ("1.0", "2.0", "3.0")}
        self.versions().deploy(self.releases["1.0"])

    def versions(self):
        return Versions(Local(store()), str(self.device), NAME)

    def release(self, version):
        folder = self.root / version / NAME
        files = {"bin/camera": f"#!/bin/sh\necho {version}\n", "models/net.so": "weights", ODD: "odd"}
        for name, text in (files | {f"only-in-{version}": ""}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "bin/camera").chmod(0o755)
        (folder / ODD).rename(folder / ODD.replace("\\", "") if version == "1.0" else folder / ODD)
        write_manifest(folder, {"name": NAME, "version": version})
        return folder

    def update(self, base, version, key="release"):
        out = self.root / f"{base}-{version}-{key}"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        pack_update(
            out,
            bundle=self.releases[version],
            name=NAME,
            version=version,
            unpacks_to="the update",
            base=base and read_base(self.releases[base]),
            script=SCRIPT,
            key=key and self.keys / key,
            epoch=0,
            zlib_version="",
        )
        with tarfile.open(out / ARCHIVE) as archive:
            archive.extractall(out, filter="tar")
        return out / "the update"

    def run(self, script, *words):
        argv = [*self.shell.split(), script, *words]
        argv[0] = shutil.which(argv[0])
        done = subprocess.run(argv, env={"PATH": self.path}, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def install(self, update, *words):
        return self.run(
            update / "update.sh", "install", self.device, "--key", self.keys / "release.pub", *words
        )

    @property
    def running(self):
        return subprocess.run([self.link / "bin/camera"], capture_output=True, text=True).stdout.strip()


@pytest.fixture
def field(tmp_path, keys):
    return Field(tmp_path, keys)


def use_tools_of(field, box):
    """Leave the script only what a small board has. Each falls back on the other for what it lacks."""
    folder = field.root / "tools"
    folder.mkdir()
    (folder / "ssh-keygen").symlink_to(shutil.which("ssh-keygen"))
    for program in dict.fromkeys((box, "busybox")):
        listing = subprocess.run(
            [program, *["--list"] * (program == "busybox")], capture_output=True, text=True
        )
        for applet in listing.stdout.split():
            if not (folder / applet).exists():
                (folder / applet).symlink_to(shutil.which(program))
    field.path = str(folder)


@pytest.mark.parametrize(("shell", "box"), [("sh", ""), ("busybox sh", "busybox"), ("mksh", "toybox")])
def test_an_update_holds_what_changed_switches_and_rolls_back(field, shell, box):
    field.shell = shell
    if box:
        use_tools_of(field, box)
    update = field.update("1.0", "2.0")
    assert "models/net.so" not in file_hashes(update / "files")
    assert field.install(update) == (0, f"installed: {NAME} 2.0 in {field.device}\n")
    assert file_hashes(field.link) == file_hashes(field.releases["2.0"])
    assert field.install(update)[1].startswith("installed already")
    kept = field.device / f"{NAME}.update.sh"
    key = ["--key", field.keys / "release.pub"]
    assert field.run(kept, "install", field.device, *key, "--from", field.update("2.0", "3.0"))[0] == 0
    assert field.running == "3.0"
    assert len(list((field.device / ".versions" / NAME).glob("*/manifest.json"))) == 2
    assert field.run(kept, "rollback", field.device)[0] == 0
    assert field.running == "2.0"


def test_deploy_and_updates_share_one_history(field):
    assert field.install(field.update("1.0", "2.0"))[0] == 0
    assert not field.versions().deploy(field.releases["2.0"]).changed
    field.versions().roll_back()
    assert field.running == "1.0"


def flip(path):
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)


def test_each_fault_is_refused_and_leaves_the_old_version_running(field):
    before = sorted((field.device / ".versions" / NAME).glob("[!.]*"))

    def refused(update, message):
        status, printed = field.install(update)
        assert (status, field.running) == (1, "1.0")
        assert message in printed
        assert sorted((field.device / ".versions" / NAME).glob("[!.]*")) == before

    for name, message in {
        "files/bin/camera": "files/bin/camera is not the file that was released",
        "CONTENTS": "this update was changed, or is not signed by a key",
        "CONTENTS.sig": "this update was changed, or is not signed by a key",
    }.items():
        flip((update := field.update("1.0", "2.0")) / name)
        refused(update, message)
    with ((update := field.update("1.0", "2.0")) / "update.sh").open("a") as script:
        script.write("# changed\n")
    refused(update, "update.sh is not the file that was released")
    ((update := field.update("1.0", "2.0")) / "files/bin/camera").unlink()
    refused(update, "files/bin/camera is missing")
    refused(field.update("1.0", "2.0", key="other"), "is not signed by a key in")
    refused(field.update("1.0", "2.0", key=None), "this update is not signed")
    refused(field.update("2.0", "3.0"), f"this update is for {NAME} 2.0, but {field.link} is 1.0")
    flip(field.link / "models/net.so")
    refused(field.update("1.0", "2.0"), "models/net.so is not the file that was released")
    assert "no key is given" in field.run(update / "update.sh", "install", field.device)[1]
    assert "no earlier version" in field.run(update / "update.sh", "rollback", field.device)[1]


def test_a_folder_from_tar_is_taken_over_and_an_empty_device_takes_a_whole_update(field):
    shutil.rmtree(field.device)
    shutil.copytree(field.releases["1.0"], field.link)
    update = field.update("1.0", "2.0")
    assert (field.install(update)[0], field.running, field.link.is_symlink()) == (0, "2.0", True)
    assert (field.run(update / "update.sh", "rollback", field.device)[0], field.running) == (0, "1.0")
    shutil.rmtree(field.device)
    field.device.mkdir()
    assert f"there is no {NAME} in" in field.install(update)[1]
    whole = field.update(None, "3.0", key=None)
    assert field.run(whole / "update.sh", "install", field.device, "--unsigned")[0] == 0
    assert field.running == "3.0"


@pytest.mark.parametrize("command", ["ln", "mv", "sync"])
def test_a_power_cut_at_any_step_leaves_one_whole_version(field, command):
    """The script is killed at its Nth call of a command, for each N that it reaches."""
    update, count = field.update("1.0", "2.0"), field.root / "count"
    (field.root / "cut").mkdir()
    for calls in range(1, 40):
        count.write_text("")
        cut = f'echo >>"{count}"; [ $(wc -l <"{count}") != {calls} ] || kill -9 0'
        (field.root / "cut" / command).write_text(f'#!/bin/sh\n{cut}\nexec {shutil.which(command)} "$@"\n')
        (field.root / "cut" / command).chmod(0o755)
        argv = ["sh", update / "update.sh", "install", field.device, "--unsigned"]
        env = {"PATH": f"{field.root}/cut:{field.path}"}
        status = subprocess.run(argv, env=env, capture_output=True, start_new_session=True).returncode
        assert file_hashes(field.link).items() <= file_hashes(field.releases[field.running]).items()
        assert (field.install(update)[0], field.running) == (0, "2.0")
        if status == 0:
            break
        field.versions().roll_back()
        assert field.running == "1.0"
    assert calls > 1


def test_a_base_is_an_archive_a_folder_or_a_manifest(field):
    folder = field.releases["1.0"]
    pack(field.root, folder, NAME, 0, "")
    assert read_base(field.root / ARCHIVE) == read_base(folder) == read_base(folder / "manifest.json")
    text, other = (folder / "manifest.json").read_bytes(), field.root / "other"
    for content, message in (
        (text.replace(b"\n", b"\r\n"), "other line ends"),
        (b"\xef\xbb\xbf" + text, "byte order mark"),
        ((field.root / ARCHIVE).read_bytes()[:60], "cut short"),
        (b"[1]", "not a release"),
        (b"[" * 100_000, "not a release"),
        (b"", "not a release"),
    ):
        other.write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_base(other)
