"""scons profile and scons tune. Nothing here asserts that anything is fast."""

import json
import random

import pytest

from compiler import cases, harness
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.cpu.variants import variants_of
from crossdeploy.compiler.tuning import records
from crossdeploy.config.architectures import Cpu
from crossdeploy.core.errors import UserError

SCOPE = records.Scope("cortex-a76", "fp32")
TINY = ("target=host", "model=tiny")


@pytest.mark.parametrize(
    "place",
    [
        pytest.param(place, marks=pytest.mark.ci if place == 15 else pytest.mark.full)
        for place in range(1, 16)
    ],
)
@pytest.mark.parametrize("case", [cases.deep_convolution, cases.depthwise, cases.quantised_convolution])
def test_every_tiling_that_is_offered_is_right(case, place):
    graph = cases.Graph(place)
    model = case(graph)
    feed = graph.feed()
    executable = pipeline.build(
        harness.imported(model),
        harness.target(),
        choose=lambda key, tilings: tilings[min(place, len(tilings) - 1)],
    )
    harness.assert_close(harness.run(executable, feed), harness.reference(model, feed))


def test_saving_leaves_the_records_of_other_cpus(tmp_path):
    file, other = tmp_path / "net.tuning.json", records.Scope("cortex-a53", "fp32")
    for scope, tiling in ((SCOPE, "1x1"), (other, "2x1"), (SCOPE, "3x1")):
        records.save(file, scope, {"key": tiling})
    offered = [(4, 1), (3, 1), (2, 1), (1, 1)]
    assert [records.Picks.recorded(file, scope)("key", offered) for scope in (SCOPE, other)] == [
        (3, 1),
        (2, 1),
    ]


def test_a_layer_keeps_the_kernel_that_the_first_release_tuned(tmp_path):
    """It had no Winograd's method for dilated layers, so its records for them are those of a product."""
    file, module = tmp_path / "net.tuning.json", harness.imported(cases.dilated_convolution(cases.Graph(0)))
    cpu = Cpu(arch="x86_64", triple="x86_64-linux-gnu", name="haswell")
    scope = records.Scope("haswell", "fp32")

    def kernels():
        (variant,) = variants_of(cpu, file, "fp32")
        pipeline.lower(module, variant.target, machine=variant.machine, choose=variant.picks)
        return [key.split("-")[0] for key in variant.picks.offered]

    records.save(file, scope, {"key": "3x1"})
    assert kernels() == ["winograd"]
    file.write_text(json.dumps({"format": 1, "entries": [{**scope.heading, "tilings": {"key": "3x1"}}]}))
    assert kernels() == ["product"]
    records.save(file, scope, {"key": "2x1"})  # tuning again timed those kernels too
    assert kernels() == ["product"]


def test_records_that_cannot_be_used_are_reported(tmp_path, capsys):
    file = tmp_path / "net.tuning.json"
    records.save(file, SCOPE, {"key": "99x99"})
    picks = records.Picks.recorded(file, SCOPE)
    assert picks("key", [(4, 1), (3, 1)]) == (4, 1)
    assert picks.report() == [file]
    assert "fit no layer any more" in capsys.readouterr().err
    records.Picks.recorded(file, records.Scope("cortex-a53", "fp32")).report()
    assert "no records for cortex-a53" in capsys.readouterr().err
    file.write_text(file.read_text().replace(SCOPE.heading["tvm"], "0.1"))
    records.Picks.recorded(file, SCOPE).report()
    assert "with TVM 0.1" in capsys.readouterr().err


def test_damaged_records_are_read_or_refused_with_a_message(tmp_path):
    file, chance, refused = tmp_path / "net.tuning.json", random.Random(0), 0
    records.save(file, SCOPE, {"key": "3x1"})
    sound = file.read_bytes()
    for _ in range(300):
        start = chance.randrange(len(sound))
        patch = chance.choice([b"", b"[", b"null", b"\xff", b'"', b"7", b"[" * 5000])
        file.write_bytes(sound[:start] + patch + sound[start + chance.randrange(12) :])
        try:
            assert records.Picks.recorded(file, SCOPE)("key", [(4, 1), (3, 1)]) in [(4, 1), (3, 1)]
        except UserError:
            refused += 1
    assert refused > 100


@pytest.mark.ci
def test_profile_names_the_layers_and_writes_a_trace(project):
    output = project.warm("host").scons("profile", *TINY, "repeat=2").output
    assert "conv, relu" in output
    events = json.loads((project.folder / "dist/host-tiny.tiny.trace.json").read_text())["traceEvents"]
    assert {"conv", "relu", "pool", "fc"} <= {layer for event in events for layer in event["args"]["layers"]}
    assert sum(event["args"]["multiply_adds"] for event in events) == 8 * 16 * 16 * 27 + 128 * 10
    assert all(event["dur"] > 0 for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


@pytest.mark.ci
def test_tune_resumes_and_later_builds_use_the_records(project):
    untuned = (project.warm("host").build(*TINY) / "models/tiny.so").read_bytes()
    assert "rounds are left" in project.scons("tune", *TINY, "budget=1").output
    assert project.scons("tune", *TINY, "budget=1").steps("resume")

    # Whether anything won depends on the clock, so record a tiling that was tried, whatever its time.
    (notes,) = project.folder.glob("build/models/*/tuning-*.json")
    tried = {key: next(iter(tilings)) for key, tilings in json.loads(notes.read_text()).items() if tilings}
    file = project.folder / "models/tiny.tuning.json"
    content = json.loads(file.read_text())
    content["entries"][0]["tilings"] = tried
    file.write_text(json.dumps(content))
    result = project.scons("verify", *TINY)
    assert "warning" not in result.output
    assert (project.folder / "dist/host-tiny/models/tiny.so").read_bytes() != untuned


@pytest.mark.ci
def test_an_emulator_is_not_tuned(project):
    result = project.warm("linux-arm64").scons("tune", "target=linux-arm64", "model=tiny", fails=True)
    assert "is an emulator" in result.output
    assert not list(project.folder.glob("models/*.tuning.json"))
