"""A module of our own, built against Debian's arm64 headers and loaded in Debian's kernel."""

import json
import lzma
import os
import shutil
import ssl
import struct
import subprocess
from pathlib import Path

import pytest

from crossdeploy.core.archives import unpack
from crossdeploy.core.files import files_under, read_json
from crossdeploy.native.kernel.modules import read_module
from native.kernel.debian import debian_kernel
from support.miniature import miniature

pytestmark = pytest.mark.ci
MARK = b"~Module signature appended~\n"
USER = """#include <linux/module.h>
int ticket_count(void);
static int __init start(void) { return ticket_count() == ANSWER ? 0 : -EINVAL; }
static void __exit stop(void) {}
module_init(start);
module_exit(stop);
MODULE_LICENSE("GPL");
"""


@pytest.fixture(scope="module")
def debian():
    return debian_kernel()


@pytest.fixture
def board(project, debian):
    """Return a function that writes the board `lab`, with these keys under `kernel`."""
    shutil.copytree(Path(__file__).with_name("ticket"), project.folder / "my drivers/ticket")

    def write(**keys):
        kernel = {
            "headers": [{"path": str(deb)} for deb in debian.headers],
            "modules": ["../my drivers/ticket"],
        }
        settings = {"extends": "linux-arm64", "device_dir": str(project.folder / "board")}
        project.write("targets/lab.yaml", json.dumps(settings | {"kernel": kernel | keys}))

    write()
    return write


def a_boards_module(debian):
    return next(debian.root.glob("**/kernel/drivers/block/loop.ko*"))


def test_signed_modules_install_load_and_create_the_device(project, board, debian, tmp_path):
    request = (
        "openssl req -x509 -newkey rsa:2048 -subj /CN=test -passout pass:secret -keyout key.pem -out cert.pem"
    )
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "cert.der").write_bytes(ssl.PEM_cert_to_DER_cert((tmp_path / "cert.pem").read_text()))
    project.write("user/Kbuild", "obj-$(CONFIG_USER) := ticket-user.o\nccflags-y := -DANSWER=0\n")
    project.write("user/ticket-user.c", USER)
    board(
        modules=["../my drivers/ticket", "../user"],
        options={"CONFIG_USER": "m"},
        release=debian.release,
        reference=str(a_boards_module(debian)),
        sign={"key": str(tmp_path / "key.pem"), "certificate": str(tmp_path / "cert.der")},
    )
    folder = project.warm("linux-arm64").build("target=lab", env={"KBUILD_SIGN_PIN": "secret"})
    assert files_under(folder / "kernel") == ["60-ticket.rules", "install.sh", "ticket-user.ko", "ticket.ko"]
    facts = read_json(folder / "manifest.json")["kernel"]
    assert facts["signed"] and facts["vermagic"] == read_module(a_boards_module(debian)).vermagic
    assert "kernel/ticket.ko" in [part["name"] for part in read_json(folder / "sbom.cdx.json")["components"]]

    signed = (folder / "kernel/ticket.ko").read_bytes().removesuffix(MARK)
    (size,) = struct.unpack(">I", signed[-4:])
    (tmp_path / "content").write_bytes(signed[: -12 - size])
    check = "openssl cms -verify -binary -inform DER -content content -certfile cert.pem -noverify"
    subprocess.run(
        check.split(), input=signed[-12 - size : -12], cwd=tmp_path, check=True, capture_output=True
    )

    shutil.copytree(folder / "kernel", tmp_path / "root/kernel")
    console = debian.boot(
        tmp_path / "root",
        """/kernel/install.sh; ls /etc/udev/rules.d; [ -e /dev/ticket ] || echo no device yet
        /kernel/install.sh --load; cat /dev/ticket /dev/ticket
        /kernel/install.sh --load; cat /dev/ticket
        sed -i 's/^release=.*/release=5.10.0/' /kernel/install.sh; /kernel/install.sh""",
    )
    installed, loaded = "installed: ticket ticket-user\n", "loaded: ticket ticket-user\n"
    assert f"{installed}60-ticket.rules\nno device yet\n" in console, console
    assert f"{loaded}ticket 1\nticket 2\n{installed}{loaded}ticket 1\n" in console, console
    assert f"these modules are for 5.10.0, and this board runs {debian.release}" in console


def test_it_builds_to_the_same_bytes_twice(project, board):
    miniature(project)
    assert "identical: lab-runtime.tar.gz" in project.scons("reproduce", "target=lab").output


def test_headers_for_another_release_are_refused(project, board, debian):
    board(release="6.6.51+rpt-rpi-2712")
    result = project.scons("target=lab", fails=True)
    assert f"the headers are for {debian.release}, and the board runs 6.6.51+rpt-rpi-2712" in result.output
    assert not result.steps("kbuild") and not result.steps("compile")


def test_a_missing_package_is_named(project, board, debian):
    board(headers=[{"path": str(deb)} for deb in debian.headers if "kbuild" not in deb.name])
    assert "on Debian that is linux-kbuild-" in project.scons("target=lab", fails=True).output


def test_a_folder_of_headers_from_another_build_of_the_release(project, board, debian, tmp_path):
    for deb in debian.headers:
        unpack(deb, tmp_path / "sys root")
    real = a_boards_module(debian)
    content = lzma.decompress(real.read_bytes()) if real.suffix == ".xz" else real.read_bytes()
    crc = struct.pack("<Q", read_module(real).crcs["module_layout"])
    other = content.replace(crc + b"module_layout", bytes(8) + b"module_layout")
    (tmp_path / "loop.ko.xz").write_bytes(lzma.compress(other))
    headers = {"path": str(tmp_path / f"sys root/usr/src/linux-headers-{debian.release}")}
    board(headers=headers, reference=str(tmp_path / "loop.ko.xz"), toolchain="gcc-arm64")
    output = project.warm("linux-arm64").scons("target=lab", fails=True).output
    assert "another build: this module and the headers disagree about the CRCs of module_layout" in output


def test_deploy_refuses_another_kernel_and_loads_only_when_asked(project, board, debian, tmp_path):
    """This machine passes for the board, as a user who is not root, and whose sudo only takes notes."""
    words = ("deploy", "target=lab", "device=local")
    output = project.warm("linux-arm64").scons(*words, fails=True).output
    assert f"runs the kernel {os.uname().release}, and the modules are for {debian.release}" in output
    assert not (project.folder / "board").exists()

    programs = {
        "uname": f'[ "$1" = -r ] && echo {debian.release} || echo aarch64',
        "id": "echo 1000",
        "sudo": f'printf "%s\\n" "$*" >{tmp_path}/asked; echo loaded: ticket',
        "grep": f'[ "$3" = /etc/ld.so.conf ] && echo {tmp_path}/libs || exec {shutil.which("grep")} "$@"',
        "cat": f'[ "$1" = /proc/cpuinfo ] || exec {shutil.which("cat")} "$@"',
    }
    for name, script in programs.items():
        project.write(f"fake/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    (tmp_path / "libs").mkdir()
    for name in read_json(project.folder / "dist/lab-runtime/manifest.json")["system_libraries"]:
        (tmp_path / "libs" / name).touch()
    env = {"PATH": f"{project.folder}/fake:{os.environ['PATH']}"}
    assert "neither installed nor loaded" in project.scons(*words, env=env).output
    assert not (tmp_path / "asked").exists()
    assert "loaded: ticket" in project.scons(*words, "load_modules=1", env=env).output
    installer = project.folder / "board/lab-runtime/kernel/install.sh"
    assert (tmp_path / "asked").read_text() == f"-n {installer} --load\n" and os.access(installer, os.X_OK)
