"""Release builds are hardened, apart from the kernels."""

import pytest
from elftools.elf.elffile import ELFFile

from crossdeploy.native.compiler import Compiler
from crossdeploy.native.steps import Recipe

DF_BIND_NOW = 8


@pytest.mark.parametrize("name", ["lib/libtvm_runtime.so", "bin/model_run", "models/tiny.so"])
def test_files_have_full_relro_and_all_but_the_kernels_guard_their_buffers(bundle, name):
    with (bundle("linux-arm64") / name).open("rb") as file:
        elf = ELFFile(file)
        assert list(elf.iter_segments("PT_GNU_RELRO"))
        (flags,) = elf.get_section_by_name(".dynamic").iter_tags("DT_FLAGS")
        checks = {s.name for s in elf.get_section_by_name(".dynsym").iter_symbols() if "_chk" in s.name}
    assert flags["d_val"] & DF_BIND_NOW
    if name.startswith("models/"):
        assert not checks
    else:
        assert any(check.endswith("_chk") for check in checks)


def test_fortifying_yields_to_the_users_flags():
    compiler = Compiler(name="", kind="", version="", cc=(), cxx=(), ar=())

    def fortifies(variant, *flags):
        return "-D_FORTIFY_SOURCE=2" in Recipe(compiler, variant).compile_flags_before(flags)

    assert fortifies("release", "-O0", "-O3")
    assert not (
        fortifies("debug") or fortifies("release", "-O0") or fortifies("release", "-D_FORTIFY_SOURCE=3")
    )
