"""What is refused before make runs, and the checks after it."""

import io
import random
import subprocess
import tarfile

import pytest

from crossdeploy.core.archives import unpack
from crossdeploy.core.errors import UserError
from crossdeploy.native.kernel.modules import Module, read_module, refusals

CONFIG = "CONFIG_ARM64=y\nCONFIG_MODULES=y\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"h/include/generated/utsrelease.h": None}, "these are not configured kernel headers"),
        ({"h/Module.symvers": ""}, "has no Module.symvers"),
        ({"h/Makefile": "include /usr/src/linux-headers-common/Makefile"}, "that is linux-headers-common"),
        ({"h/include/config/auto.conf": "CONFIG_X86_64=y"}, "the headers are for x86_64, and lab is aarch64"),
        ({"h/include/config/auto.conf": f"{CONFIG}CONFIG_MODULE_SIG_FORCE=y"}, "loads only signed modules"),
        ({"h/include/config/auto.conf": f"{CONFIG}CONFIG_CC_IS_CLANG=y"}, "was built with Clang"),
        ({"driver/Kbuild": None}, "there is no Kbuild or Makefile in driver"),
    ],
)
def test_mistakes(project, changes, message):
    files = {
        "h/include/generated/utsrelease.h": '#define UTS_RELEASE "6.1.0"',
        "h/include/config/auto.conf": CONFIG,
        "h/Module.symvers": "0x1\tmodule_layout\tvmlinux",
        "driver/Kbuild": "",
        "targets/lab.yaml": "extends: linux-arm64\nkernel: {headers: {path: ../h}, modules: ../driver}",
    }
    for name, text in (files | changes).items():
        if text is not None:
            project.write(name, text)
    result = project.scons("target=lab", fails=True)
    assert message in result.output and "targets/lab.yaml:2:" in result.output and not result.work


def test_each_reason_for_a_kernel_to_refuse():
    symbols = {"module_layout": 1, "printk": 2}

    def reasons(release="6.1.0", imports=("printk",), crcs=symbols):
        module = Module(info={"vermagic": f"{release} SMP aarch64 "}, imports=frozenset(imports), crcs=crcs)
        return list(refusals(module, "6.1.0", symbols, versioned=True))

    assert reasons() == []
    assert reasons(release="6.1.1") == ["its vermagic is '6.1.1 SMP aarch64', and the headers are for 6.1.0"]
    assert reasons(imports=["secret"]) == ["it uses secret, which the kernel does not export"]
    assert reasons(crcs={}) == ["it has no symbol CRCs, and the kernel checks them"]
    assert reasons(crcs=symbols | {"printk": 3}) == ["its CRCs for printk are not those of the headers"]


@pytest.mark.ci
def test_a_damaged_module_is_read_or_refused(tmp_path):
    source = 'const char info[] __attribute__((section(".modinfo"))) = "vermagic=6.1.0 SMP ";'
    subprocess.run(["gcc", "-xc", "-c", "-", "-o", tmp_path / "m.ko"], input=source, text=True, check=True)
    assert read_module(tmp_path / "m.ko").vermagic == "6.1.0 SMP"
    whole, chance, refused = (tmp_path / "m.ko").read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        for _ in range(8):
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
        (tmp_path / "m.ko").write_bytes(damaged)
        try:
            read_module(tmp_path / "m.ko")
        except UserError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.ci
def test_a_package_compressed_with_zstd_as_ubuntu_does(tmp_path):
    content, tar = random.Random(0).randbytes(300_000), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        entry = tarfile.TarInfo("./usr/src/file")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    packed = subprocess.run(["zstd"], input=tar.getvalue(), capture_output=True, check=True).stdout

    def unpacked(data):
        (tmp_path / "p.deb").write_bytes(f"!<arch>\n{'data.tar.zst':48}{len(data):<10}`\n".encode() + data)
        unpack(tmp_path / "p.deb", tmp_path / "out")
        return (tmp_path / "out/usr/src/file").read_bytes()

    assert unpacked(packed) == content
    for size in (100, len(packed) // 2, len(packed) - 1):
        with pytest.raises(UserError, match=r"cannot unpack p\.deb"):
            unpacked(packed[:size])
