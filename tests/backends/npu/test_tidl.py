"""The TIDL back end, against a strict stand-in for TI's tools."""

import random
import sys
import time
from pathlib import Path

import onnx
import pytest

from backends.npu.networks import unet
from backends.npu.vendors import assert_normalised_once, fake_sdk, gated
from crossdeploy.backends.npu.tidl.offload import read_offload
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import files_under, read_json
from support.models import planted, tiny_classifier

WIDE = "advanced_options:output_feature_16bit_names_list"


@pytest.fixture
def tidl(tmp_path):
    def build(model="", fault="", precision="int8", write=tiny_classifier, **settings):
        sdk = fake_sdk("tidl", tmp_path / "ti", fault)
        return gated(write(tmp_path, settings=model), "tidl", sdk | settings, precision)

    return build


def test_8_bits(tidl, tmp_path):
    plan = tidl(runtime_version="11.00.00.08")
    seen = read_json(tmp_path / "ti/seen.json")
    assert_normalised_once(plan, seen)
    assert seen["options"]["tensor_bits"] == 8
    assert not {WIDE, "advanced_options:c7x_firmware_version"} & seen["options"].keys()
    assert files_under(plan.objects.step.folder / "shipped/tiny.tidl") == [
        "allowedNode.txt",
        "model.onnx",
        "onnxrtMetaData.txt",
        "subgraph_0_tidl_io_1.bin",
        "subgraph_0_tidl_net.bin",
    ]


def test_16_bits_for_a_firmware_patch(tidl, tmp_path):
    tidl(precision="fp16", runtime_version="11_00_08_00")
    options = read_json(tmp_path / "ti/seen.json")["options"]
    assert (options["tensor_bits"], options["advanced_options:c7x_firmware_version"]) == (16, "11_00_08_00")


def test_mixed_widens_the_sensitive_layer(tidl, tmp_path):
    tidl(precision="mixed", write=planted)
    options = read_json(tmp_path / "ti/seen.json")["options"]
    assert (options["tensor_bits"], options[WIDE]) == (8, "first,sensitive")
    assert options["advanced_options:params_16bit_names_list"] == "sensitive"


@pytest.mark.parametrize(("release", "opset"), [("09_02_09_00", 18), ("10_01_04_00", 19)])
def test_older_tools_get_their_opset_and_whole_operators(tmp_path, release, opset):
    file = unet(tmp_path)
    model = onnx.load(file.with_suffix(".onnx"))
    model.opset_import[0].version = 20
    onnx.save(model, file.with_suffix(".onnx"))
    shipped = gated(file, "tidl", fake_sdk("tidl", tmp_path / "ti", release=release)).compiled.shipped.path
    assert onnx.load(shipped / "unet.tidl/model.onnx").opset_import[0].version == opset
    assert [node["accelerated"] for node in read_json(shipped / "unet.placement.json")] == [True] * 9


def test_deny_lists_are_reported_and_held_to_the_share(tidl, capsys):
    denials = "tidl: {deny_operators: MaxPool, deny_layers: 'f*t'"
    plan = tidl(denials + "}")
    printed = capsys.readouterr().out
    assert "3 of tiny's 5 nodes (60%) run on the accelerator" in printed
    assert "on Arm: MaxPool at 'pool': denied by the user" in printed
    nodes = read_json(plan.objects.step.folder / "shipped/tiny.placement.json")
    assert [node["layer"] for node in nodes if not node["accelerated"]] == ["pool", "flat"]
    with pytest.raises(UserError, match=r"(?s)only 3 of tiny's 5 nodes.*'flat'.*min_share' \(61\)"):
        tidl(denials + ", min_share: 61}")
    assert "compile " not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("all on Arm", r"gave no node to the accelerator\n +Conv at 'conv': no such layer"),
        ("provider does not start", "TIDLCompilationProvider did not start"),
        ("unfinished", r"finished 0 of the 1 files \*_tidl_net.bin"),
        ("empty", r"finished 0 of the 1 files \*_tidl_net.bin"),
        ("zone error", r"went on after an error.*\n.*VX_ZONE_ERROR"),
        ("wrong numbers", "fails the accuracy gate: cosine -1"),
        ("abort", r"TIDL was killed"),
        ("other version", "says that it is 10_01_00_02, and was taken for 11_00_06_00"),
    ],
)
def test_silent_failures(tidl, tmp_path, fault, message):
    with pytest.raises(UserError, match=message):
        tidl(fault=fault)
    (log,) = tmp_path.glob("build/models/*/tidl-*.log")
    assert "TIDL Tools Version" in log.read_text()


def test_a_stock_onnx_runtime_is_refused(tidl):
    with pytest.raises(UserError, match=r"has no TIDLCompilationProvider; set 'backends\.tidl\.python'"):
        tidl(python=sys.executable)


@pytest.mark.ci
def test_a_hang_is_ended_with_all_that_it_started(tidl, tmp_path):
    with pytest.raises(UserError, match=r"(?s)did not finish within 8 s.*time_limit.*its log is"):
        tidl(fault="hang", time_limit=8)
    status = Path("/proc", (tmp_path / "ti/helper.pid").read_text(), "status")
    time.sleep(0.2)
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("", {"runtime_version": "10.01"}, "tools are 11_00_06_00, and the firmware 10.01 would refuse"),
        ("", {"version": "09_00_00_06"}, r"(?s)tools are 09_00_00_06.*SDK 9\.1 or later"),
        ("", {"sdk": "."}, "there is no tidl_model_import_onnx.so in"),
        ("tidl: {deny_layers: pol}", {}, "(?s)'tidl.deny_layers' names no layer.*did you mean 'pool'"),
        ("tidl: {deny_operators: Maxpool}", {}, "(?s)names Maxpool.*MaxPool"),
    ],
)
def test_mistakes(tidl, model, settings, message):
    with pytest.raises(UserError, match=message):
        tidl(model, **settings)


def test_any_list_of_nodes_is_read_or_refused():
    chance, read = random.Random(0), 0
    for _ in range(3000):
        words = chance.choices(["0", "1", "1", "2", "3", "-1", "9" * 30, "x"], k=chance.randrange(6))
        try:
            offload = read_offload("\n".join(words), "numGraphNodes=3\n", "3\n1 a b Relu outputAdjNodes 0\n7")
        except ValueError:
            continue
        read += 1
        assert [node["layer"] for node in offload.nodes] == ["node 0", "a b", "node 2"]
        assert any(node["accelerated"] for node in offload.nodes) == bool(offload.subgraphs)
    assert read > 50
