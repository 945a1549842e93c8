"""Release builds are hardened, apart from the kernels."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.device.qemu import Qemu
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.steps import Recipe
from support.downloads import store
from support.project import SCONSTRUCT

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


def test_the_stack_canary_is_random_even_where_zigs_support_library_is_linked(project):
    source = """
        #include <stdio.h>
        #include <string.h>
        extern unsigned long __stack_chk_guard;
        __attribute__((noinline)) void fill(char* to, int count) { memset(to, 'x', count); }
        int main(int count, char** words) {
          volatile long double half = count;  // its division is in the support library
          char buffer[16];
          fill(buffer, count > 1 ? 40 : 1);
          printf("%lx %c", __stack_chk_guard, buffer[(int)(half / 2) / 9]);
        }
    """
    project.write("app.c", source)
    program = "env.BoardProgram('app', ['app.c'])"
    project.write("SConstruct", SCONSTRUCT.replace("Bundle()", f"Bundle(programs=[{program}])"))
    folder = project.warm("linux-arm64").build("target=linux-arm64")
    argv = Qemu(load_board(Catalog(project.folder), "linux-arm64"), store()).program(folder, "app")
    assert subprocess.check_output(argv) != subprocess.check_output(argv)
    no_core = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh"]
    assert subprocess.run([*no_core, *argv, "overflow"], capture_output=True, cwd=folder).returncode < 0


def test_fortifying_yields_to_the_users_flags():
    compiler = Compiler(name="", kind="", version="", cc=(), cxx=(), ar=())

    def fortifies(variant, *flags):
        return "-D_FORTIFY_SOURCE=2" in Recipe(compiler, variant).compile_flags_before(flags)

    assert fortifies("release", "-O0", "-O3")
    assert not (
        fortifies("debug") or fortifies("release", "-O0") or fortifies("release", "-D_FORTIFY_SOURCE=3")
    )
