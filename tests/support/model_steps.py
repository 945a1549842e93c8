"""Runs a model's steps inside the test's own process, which spares a start of TVM for each step."""

import contextlib
from pathlib import Path
from unittest import mock

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.model import load_model
from crossdeploy.config.request import Request
from crossdeploy.core import execution
from crossdeploy.core.child import find_function
from crossdeploy.core.files import read_json
from crossdeploy.core.locations import home
from crossdeploy.model.accuracy import agreement, reference_step
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.model.accuracy.criteria import NO_REFERENCE
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store
from crossdeploy.workflows.model import verdict
from crossdeploy.workflows.model.accuracy import compare_outputs
from crossdeploy.workflows.model.plan import plan_model


def plan(file: Path, target="host", **request):
    folder = file.parent
    catalog, store = Catalog(folder), Store(home=home(), lock=Lock(folder / "crossdeploy.lock"))
    request = Request(build_dir=folder / "build", out_dir=folder / "dist", **request)
    return plan_model(load_model(catalog, file), load_board(catalog, target), request, catalog, store)


def run(*steps):
    with _in_this_process():
        for step in steps:
            execution.execute_with_needs(step)


@contextlib.contextmanager
def _in_this_process():
    def call(name, /, *arguments, **keywords):
        return find_function(name)(*arguments, **keywords)

    with contextlib.ExitStack() as patches:
        for module in (execution, agreement, reference_step, verdict):
            patches.enter_context(mock.patch.object(module, "call_in_child", call))
        yield


def check(file: Path, **request):
    """Return the plan, once the user's mistakes would have been raised."""
    planned = plan(file, **request)
    run(planned.checked)
    return planned


def compiled(planned):
    """Return a function that runs the plan's graph, compiled for this machine, and what it returns."""
    from crossdeploy.backends.cpu.in_process import compile_here

    model = planned.model
    return compile_here(model.name, planned.reduced.graph.path, model.converters, model.passes)


def assert_agrees(file: Path):
    """Return the compiled model's answer for the sample, which must be the original's."""
    planned = check(file)
    run(planned.reference.step)
    assert not (planned.reference.path / NO_REFERENCE).exists(), read_json(
        planned.reference.path / NO_REFERENCE
    )
    found = compiled(planned)[0](load_arrays(planned.sample.path))
    for position, pair in enumerate(zip(load_arrays(planned.reference.path), found, strict=True)):
        result = agreement.compare_arrays(str(position), *pair)
        assert result.passed, result.summary
    return found


def verdict_on(planned, outputs):
    """Return what `verify` would say of these outputs."""
    run(planned.objects.step, planned.reference.step)
    with _in_this_process():
        return compare_outputs(planned, save_arrays(planned.job.folder / "outputs", outputs)[0].parent)
