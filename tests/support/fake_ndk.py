"""A folder shaped like the Android NDK. Its clang and linker are real; its libraries are empty shells.

It compiles against glibc's headers, so it shows how we drive an NDK, and nothing about bionic.
"""

import json
import re
import shutil
import struct
import sys
from pathlib import Path

from crossdeploy.config.architectures import ARCHITECTURES
from crossdeploy.core.elf import read_elf
from crossdeploy.core.locations import home
from crossdeploy.native.java import find_jdk
from support.downloads import store
from support.elves import ZIG, library, program, zig

LLVM = "toolchains/llvm/prebuilt/linux-x86_64"
HEADERS = f"{LLVM}/sysroot/usr/include"
SINCE_API_28 = "getlogin_r"
_DRIVER = """#!{python}
import json, os, subprocess, sys, tempfile

words = sys.argv[1:]
with open({log!r}, "a") as log:
    print(json.dumps([os.path.basename(sys.argv[0]), *words]), file=log)
zig_target, libraries, linker = {targets!r}[words.pop(0)]
cxx_library = "libc++_static.a" if "-static-libstdc++" in words else "libc++_shared.so"
for_driver = ("-march", "-mfpu", "-static-libstdc++", "--start-no-unused", "--end-no-unused")
words = [word for word in words if not word.startswith(for_driver)]
scratch = tempfile.TemporaryDirectory()
os.environ.update(ZIG_GLOBAL_CACHE_DIR={cache!r}, ZIG_LOCAL_CACHE_DIR=scratch.name)
cxx = sys.argv[0].endswith("++")
clang = [{zig!r}, "c++" if cxx else "cc", "-target", zig_target]
clang += ["-fno-sanitize=undefined", "-femulated-tls", "-idirafter", {headers!r}]
if "-c" in words:
    sys.exit(subprocess.call([*clang, *words]))
link = [{zig!r}, "ld.lld", "-L" + libraries + "/24"]
flags = [word for word in words if word.startswith(("-std", "-f", "-D", "-U", "-O", "-w", "-Wno"))]
for word in words:
    if word.endswith((".c", ".cc")):
        link.append(os.path.join(scratch.name, "unit.o"))
        subprocess.check_call([*clang, *flags, "-fPIC", "-c", word, "-o", link[-1]])
    elif word.startswith("-Wl,"):
        link += word.split(",")[1:]
    elif word not in (*flags, "-Xlinker") and not word.startswith("-g"):
        link.append(word)
link += [] if "-shared" in words else ["-e", "main", "--dynamic-linker", linker]
link += ["--defsym=__dso_handle=__ehdr_start", *([libraries + "/" + cxx_library] if cxx else [])]
link += ["--no-as-needed", "-lc"]
sys.exit(subprocess.call(link))
"""


def _names_in_archive(path):
    content = path.read_bytes()[68:]
    (count,) = struct.unpack_from(">I", content)
    return {name.decode() for name in content[4 + 4 * count :].split(b"\0", count)[:count]}


def _real_names(arch, scratch):
    """Return the symbols of Zig's glibc, and of its C++ libraries."""
    (scratch / "a.cc").write_text("int main() { throw 1; }")
    cpu = ["-mcpu=generic+v7a+neon"] if arch.name == "armv7" else []
    shown = zig("c++", "-target", f"{arch.gnu_triple}.2.28", *cpu, "-O2", "a.cc", "-v", cwd=scratch)
    files = [scratch / word for word in shown.rpartition("ld.lld ")[2].split()]
    c, cxx = set(), set()
    for file in files:
        if re.fullmatch(r"lib.*\.so\.\d", file.name):
            c |= {name for name in read_elf(file).exports if "@" not in name}
        elif file.suffix == ".a":
            (cxx if file.name.startswith(("libc++", "libunwind")) else c).update(_names_in_archive(file))
    return c | {"__emutls_get_address"}, cxx - c


def _add_libraries(root, arch):
    """Return what the driver must know of an architecture: Zig's target, its libraries, and its loader."""
    libraries = root / LLVM / "sysroot/usr/lib" / arch.android_triple
    libraries.mkdir(parents=True)
    target = arch.gnu_triple.removesuffix("hf") + ".2.28"

    def defining(names):
        lines = [f'.weak "{name}"\n"{name}":' for name in sorted(names) if not name.startswith("DW.")]
        return "__asm__(" + json.dumps("\n".join([".text", *lines, "nop\n"])) + ");"

    def shell(path, names):
        library(path, defining(names), "-nostdlib", "-Wl,-z,max-page-size=16384", target=target)

    c, cxx = _real_names(arch, root)
    shell(libraries / "libc++_shared.so", cxx)
    program(root / "cxx.o", defining(cxx), "-c", target=target)
    zig("ar", "rcs", libraries / "libc++_static.a", root / "cxx.o")
    for api in (24, 28):
        shell(libraries / f"{api}/libc.so", c if api == 28 else c - {SINCE_API_28})
        for name in ("libm.so", "libdl.so", "liblog.so", *(["libneuralnetworks.so"] if api == 28 else [])):
            shell(libraries / str(api) / name, {name.removesuffix(".so") + "_marker"})
        (libraries / f"{api}/libc++.so").write_text("INPUT(-lc++_shared)\n")
    return target, str(libraries), "/system/bin/linker" + ("64" if arch.bits == 64 else "")


def make_ndk(root, *arch_names, revision="27.3.13750724"):
    (root / HEADERS).mkdir(parents=True)
    (root / "source.properties").write_text(f"Pkg.Desc = Android NDK\nPkg.Revision = {revision}\n")
    (root / "NOTICE").write_text("A stand-in.\n")
    targets = {
        f"--target={arch.llvm_arch}-{arch.android_triple.partition('-')[2]}24": _add_libraries(root, arch)
        for arch in map(ARCHITECTURES.get, arch_names or ["aarch64"])
    }
    driver = _DRIVER.format(
        python=sys.executable,
        log=str(root / "calls.jsonl"),
        targets=targets,
        cache=str(home() / "zig"),
        zig=str(ZIG),
        headers=str(root / HEADERS),
    )
    (root / LLVM / "bin").mkdir()
    (root / LLVM / "bin/clang").write_text(driver)
    (root / LLVM / "bin/clang").chmod(0o755)
    (root / LLVM / "bin/clang++").symlink_to("clang")
    return root


def add_jni_header(root):
    """The JDK's stands in for the NDK's."""
    for header in Path(find_jdk(store())).glob("include/**/jni*.h"):
        shutil.copy(header, root / HEADERS)
    return root


def calls(root):
    return [json.loads(line) for line in Path(root, "calls.jsonl").read_text().splitlines()]
