import pytest

from backends.npu.vendors import fake_sdk, twice_model, write_board


@pytest.mark.ci
def test_a_simulated_bundle_is_still_loaded_by_the_real_loader(project, tmp_path):
    twice_model(project.warm("linux-arm64").folder / "models")
    write_board(
        project.folder / "targets/lab.yaml", "m4c-hat", "pulsar2", fake_sdk("pulsar2", tmp_path / "sdk")
    )
    output = project.scons("verify", "target=lab", "model=twice", "backend=pulsar2", "precision=fp16").output
    assert "passed: " in output
    assert "files load with every symbol bound" in output
