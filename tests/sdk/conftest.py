import importlib
import os
import shutil

import pytest

from runtime.bundles import pick_model, sum_model
from runtime.sized_models import sized_bundle
from sdk.samples import WITHOUT_TVM, pixels_model


def pytest_collection_modifyitems(items):
    """The runtime cannot share a process with TVM, so test_without_tvm.py runs the tests that load it."""
    items[:] = [item for item in items if ("cd" in item.fixturenames) == (WITHOUT_TVM in os.environ)]


@pytest.fixture(scope="session")
def models(shared):
    """The paths of the model files, as `model=` takes them."""
    folder = shared.model_folder("sdk-models", sum_model, pick_model, pixels_model)
    return {file.stem: str(file) for file in sorted(folder.glob("*.yaml"))}


@pytest.fixture(scope="session")
def sized(shared):
    """The folder of the compiled models whose sizes are chosen at run time."""
    return sized_bundle(shared) / "models"


@pytest.fixture(scope="session")
def cd(moved):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(moved / "python")
        return importlib.import_module("crossdeploy_runtime")


@pytest.fixture(scope="session")
def moved(bundle, models, tmp_path_factory):
    """A copy of the `host` bundle, far from where it was built."""
    return shutil.copytree(bundle("host", ",".join(models.values())), tmp_path_factory.mktemp("moved") / "dé")
