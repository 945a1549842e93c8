"""What a finished bundle holds."""

import hashlib
import json
import subprocess
import tarfile

import pytest

from crossdeploy.core.elf import is_elf, read_elf
from crossdeploy.core.files import files_under


@pytest.fixture(params=["host", "linux-arm64", "android-arm64-portable"])
def folder(request, bundle):
    return bundle(request.param)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def test_layout(folder):
    assert folder.name.endswith("-tiny")
    assert {
        "bin/tvm_rpc",
        "bin/model_run",
        "lib/libtvm_runtime.so",
        "models/tiny.so",
        "models/tiny.sample/0.npy",
        "include/crossdeploy.h",
        "manifest.json",
        "SHA256SUMS",
        "sbom.cdx.json",
        "licenses/apache-tvm/NOTICE",
        "licenses/toolchain/libcxx.txt",
    } <= set(files_under(folder))


def test_manifest_lists_every_file_with_its_hash(folder):
    manifest = manifest_of(folder)
    names = set(files_under(folder)) - {"manifest.json", "SHA256SUMS"}
    assert manifest["format"] == 1
    assert manifest["files"] == {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names
    }
    (model,) = manifest["models"]
    assert [model["outputs"][0][key] for key in ("name", "position", "shape", "dtype")] == [
        "output",
        0,
        [1, 10],
        "float32",
    ]
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)


def test_archive_unpacks_to_the_folder(folder):
    with tarfile.open(f"{folder}.tar.gz") as archive:
        packed = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
        assert archive.getmember(f"{folder.name}/bin/model_run").mode == 0o755
    assert packed == {f"{folder.name}/{name}": (folder / name).read_bytes() for name in files_under(folder)}


def test_every_file_that_needs_a_bundled_library_has_its_own_run_path(folder):
    glibc = {entry["file"] for entry in manifest_of(folder)["libraries"] if entry["origin"] == "glibc"}
    checked = 0
    for name in set(files_under(folder)) - glibc:
        if is_elf(folder / name):
            elf = read_elf(folder / name)
            assert not elf.rpath
            if any((folder / "lib" / needed).exists() for needed in elf.needed):
                assert elf.runpath == (("$ORIGIN",) if name.startswith("lib/") else ("$ORIGIN/../lib",))
                checked += 1
    assert checked >= 2  # the two programs; a model may need nothing


def test_no_file_names_a_folder_of_this_machine(folder, shared):
    for name in files_under(folder):
        content = (folder / name).read_bytes()
        assert bytes(shared.folder) not in content
        assert bytes(shared.package_path.parent) + b"/" not in content


def test_binaries_are_stripped_and_their_symbols_kept_by_build_id(folder):
    from elftools.elf.elffile import ELFFile

    with tarfile.open(f"{folder}.debug.tar.gz") as archive:
        for name in ("lib/libtvm_runtime.so", "models/tiny.so"):
            with (folder / name).open("rb") as file:
                sections = [section.name for section in ELFFile(file).iter_sections()]
            assert ".text" in sections
            assert not [section for section in sections if section.startswith((".debug", ".symtab"))]
            build_id = read_elf(folder / name).build_id
            symbols = ELFFile(
                archive.extractfile(f"{folder.name}.debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
            )
            assert symbols.get_section_by_name(".symtab")
            assert next(symbols.get_section_by_name(".note.gnu.build-id").iter_notes()).n_desc == build_id


def test_portable_bundle_brings_glibc_and_static_launchers(bundle):
    folder = bundle("android-arm64-portable")
    assert {
        "lib/ld-linux-aarch64.so.1",
        "lib/libc.so.6",
        "libexec/model_run",
        "licenses/glibc/LICENSE",
    } <= set(files_under(folder))
    launcher = read_elf(folder / "bin/model_run")
    assert not launcher.interpreter and not launcher.needed
    assert manifest_of(folder)["system_libraries"] == []


def test_without_a_model_the_runtime_is_bundled_alone(bundle):
    folder = bundle("host", None)
    assert folder.name == "host-runtime"
    assert not (folder / "models").exists()
