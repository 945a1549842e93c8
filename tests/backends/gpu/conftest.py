import pytest

from backends.gpu.harness import APIS


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def runtime(bundle, api):
    """The bundle without a model."""
    return bundle("host", None, f"backend={api}")


@pytest.fixture
def tiny(bundle, api):
    return bundle("host", "tiny", f"backend={api}")


@pytest.fixture(autouse=True)
def kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSDEPLOY_KERNEL_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"
