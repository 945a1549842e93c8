import pytest

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from device.rig import adb_board, ssh_board
from support import downloads


@pytest.fixture(scope="session")
def device_store():
    return downloads.store()


@pytest.fixture(scope="session")
def ssh_rig(tmp_path_factory):
    with ssh_board(tmp_path_factory.mktemp("ssh")) as rig:
        yield rig


@pytest.fixture(scope="session")
def adb_rig(tmp_path_factory):
    with adb_board(tmp_path_factory.mktemp("adb")) as rig:
        yield rig


def _plugged_in(rig, monkeypatch):
    for name, value in rig.environment.items():
        monkeypatch.setenv(name, value)
    with rig.computer.entered():
        yield rig


@pytest.fixture
def ssh(ssh_rig, monkeypatch):
    """The test runs on the computer's side of the cable, where nothing can be downloaded."""
    yield from _plugged_in(ssh_rig, monkeypatch)


@pytest.fixture
def adb(adb_rig, monkeypatch):
    yield from _plugged_in(adb_rig, monkeypatch)


@pytest.fixture(params=["ssh", "adb"])
def rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def board_from(tmp_path):
    """Return a function from the text of a board file to the board."""

    def load(text):
        (tmp_path / "board.yaml").write_text(text)
        return load_board(Catalog(tmp_path), str(tmp_path / "board.yaml"))

    return load


@pytest.fixture
def user(project):
    """A project with `host` cached. List it before `rig`, `ssh` or `adb`, which have no network."""
    return project.warm("host")
