import platform

import pytest

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.device.qemu import Qemu
from runtime.bundles import Built, colors_model, lookup_model, pick_model, sum_model, types_model
from runtime.sized_models import sized_bundle
from support import downloads


@pytest.fixture(scope="session")
def exact_models(shared):
    """The paths of the model files, by name."""
    folder = shared.model_folder("exact-models", sum_model, pick_model, types_model)
    return {file.stem: str(file) for file in sorted(folder.glob("*.yaml"))}


@pytest.fixture(scope="session")
def store():
    return downloads.store()


@pytest.fixture(scope="session")
def host(bundle, exact_models, tmp_path_factory):
    path = bundle("host", ",".join(exact_models.values()))
    return Built(path, platform.machine(), tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="session")
def colors(shared):
    """A compiled model that takes frames and has labels, for this machine. lookup.so is beside it."""
    folder = shared.model_folder("colors-model", colors_model, lookup_model)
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
