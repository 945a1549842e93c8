"""Suites, and fixtures that build real bundles. The build cache makes each runtime compile only once."""

import os

import pytest

from support.project import Project, SharedProject

SUITES = {"quick": set(), "core": set(), "ci": {"ci"}, "full": {"ci", "full"}}
# The quick suite is the core tests in these files that build no bundle.
QUICK = (
    "tests/config/*",
    "tests/compiler/test_kernels.py",
    "tests/compiler/test_size_algebra.py",
    "tests/device/test_parsing.py",
    "tests/manual/*",
    "tests/model/test_preprocess.py",
    "tests/model/test_rewrites.py",
    "tests/model/test_scores.py",
    "tests/test_layout.py",
)


def pytest_addoption(parser):
    parser.addoption("--suite", choices=list(SUITES), default="core", help="quick, core, ci or full")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("suite") == "quick" and collection_path.name.startswith("test_"):
        return not any(map(collection_path.match, QUICK)) or None
    return None


def pytest_collection_modifyitems(config, items):
    left_out = SUITES["full"] - SUITES[config.getoption("suite")]
    dropped = [item for item in items if any(map(item.get_closest_marker, left_out))]
    if config.getoption("suite") == "quick":
        dropped += [item for item in items if "shared" in item.fixturenames and item not in dropped]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    may_skip = item.config.getoption("suite") in ("quick", "core") or item.get_closest_marker("hardware")
    if report.skipped and not may_skip and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"a test may not be skipped in this suite: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_this_machine():
    # Without bytecode, each of the many SCons runs would compile the whole package again.
    unwanted = ("SOURCE_DATE_EPOCH", "SCONSFLAGS", "CROSSDEPLOY_MIRROR", "PYTHONDONTWRITEBYTECODE")
    for name in list(os.environ):
        if name.startswith("ANDROID_") or name in unwanted:
            del os.environ[name]


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One project for all tests and workers, with the model `tiny` and the boards in support/boards."""
    root = tmp_path_factory.getbasetemp()
    return SharedProject((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "shared")


@pytest.fixture(scope="session")
def bundle(shared):
    """bundle("linux-arm64", "tiny", "variant=debug") is that bundle's folder. Copy it before changing it."""
    return shared.bundle


@pytest.fixture
def project(tmp_path, shared):
    """A user's project of this test's own, with the same model and boards."""
    return Project(tmp_path / "project", shared)
