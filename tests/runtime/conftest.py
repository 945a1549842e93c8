import platform

import pytest

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.core.files import locked
from crossdeploy.core.locations import home
from crossdeploy.device.qemu import Qemu
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store
from runtime.bundles import Built, colors_model, lookup_model, pick_model, sum_model, types_model
from runtime.sized_models import sized_bundle


@pytest.fixture(scope="session")
def exact_models(shared):
    """The paths of the model files, by name. They are written once for all workers."""
    folder = shared.folder / "exact-models"
    with locked(folder.with_suffix(".lock"), "another worker"):
        if not folder.exists():
            for write in (sum_model, pick_model, types_model):
                write(folder)
    return {file.stem: str(file) for file in sorted(folder.glob("*.yaml"))}


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return Store(home=home(), lock=Lock(tmp_path_factory.mktemp("lock") / "crossdeploy.lock"))


@pytest.fixture(scope="session")
def host(bundle, exact_models, tmp_path_factory):
    path = bundle("host", ",".join(exact_models.values()))
    return Built(path, platform.machine(), tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="session")
def colors(shared):
    """A compiled model that takes frames and has labels, for this machine. lookup.so is beside it."""
    folder = shared.folder / "colors-model"
    with locked(folder.with_suffix(".lock"), "another worker"):
        if not folder.exists():
            colors_model(folder)
            lookup_model(folder)
    return shared.bundle("host", f"{folder}/colors.yaml,{folder}/lookup.yaml") / "models/colors.so"


@pytest.fixture(scope="session")
def sized(shared, tmp_path_factory):
    return Built(sized_bundle(shared), platform.machine(), tmp_path_factory.mktemp("sized"))


@pytest.fixture(scope="session")
def asan(shared, exact_models, tmp_path_factory):
    path = shared.bundle("host-gcc", f"{exact_models['sum']},{exact_models['pick']}", "variant=asan")
    return Built(path, platform.machine(), tmp_path_factory.mktemp("asan"))


@pytest.fixture(scope="session")
def qemu(store, shared):
    """A Cortex-A53."""
    return Qemu(load_board(Catalog(shared.folder), "linux-arm64"), store)


@pytest.fixture(scope="session")
def arm(bundle, exact_models, qemu, tmp_path_factory):
    path = bundle("linux-arm64", exact_models["sum"])
    return Built(path, "aarch64", tmp_path_factory.mktemp("arm"), tuple(qemu.prefix))
