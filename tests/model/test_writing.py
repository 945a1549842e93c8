"""Weights are written piece by piece, to the bytes that the usual libraries would give."""

import subprocess

import onnx
import pytest
from elftools.elf.elffile import ELFFile

from crossdeploy.compiler.codegen.data_object import write_data_object
from crossdeploy.config.architectures import ARCHITECTURES
from crossdeploy.model.onnx.writing import write_model
from support.elves import ZIG
from support.models import detector


def test_an_onnx_file_is_what_protobuf_would_write(tmp_path):
    model = onnx.load(detector(tmp_path).with_suffix(".onnx"))
    model.metadata_props.add(key="after", value="the graph")
    write_model(model, tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == model.SerializeToString(deterministic=True)


@pytest.mark.parametrize("arch", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_the_object_of_weights_links_beside_the_kernels(tmp_path, arch):
    from tvm import te, tirx

    from crossdeploy.compiler.codegen.llvm import llvm_target
    from crossdeploy.config.architectures import Cpu

    triple = f"{arch.llvm_arch}-{arch.gnu_triple.partition('-')[2]}"
    cpu = Cpu(
        arch=arch.name,
        triple=triple,
        name=arch.baseline_cpu,
        features=arch.baseline_features,
        float_abi=arch.float_abi,
    )
    kernel = te.create_prim_func([te.compute([1], lambda index: index)]).with_attr("global_symbol", "kernel")
    tirx.build(kernel, llvm_target(cpu)).write_to_file(str(tmp_path / "0.o"))
    write_data_object(tmp_path / "1.o", b"weights" * 3, like=tmp_path / "0.o")
    subprocess.run(
        [ZIG, "ld.lld", "--fatal-warnings", "-shared", "0.o", "1.o", "-o", "m.so"], cwd=tmp_path, check=True
    )
    with (tmp_path / "m.so").open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name("__tvm_ffi__library_bin")
        file.seek(next(elf.address_offsets(symbol["st_value"])))
        assert file.read(symbol["st_size"]) == b"weights" * 3
