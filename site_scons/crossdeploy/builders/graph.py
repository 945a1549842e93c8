"""Turns steps, bundles and jobs into SCons nodes."""

from __future__ import annotations

import functools
import os
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import SCons.Script as script
from SCons.Action import Action
from SCons.Builder import Builder

from crossdeploy.builders.generated import Generated
from crossdeploy.builders.internals import Output, Task, is_done
from crossdeploy.builders.own_names import script_files
from crossdeploy.builders.session import CommandJob, Session
from crossdeploy.cache.choice import open_cache
from crossdeploy.core import terminal
from crossdeploy.core.digests import path_digest
from crossdeploy.core.errors import UserError
from crossdeploy.core.execution import execute, is_current
from crossdeploy.core.files import replacing
from crossdeploy.core.locations import SHIPPED, shown
from crossdeploy.core.refusals import as_user_error
from crossdeploy.core.staleness import files_read, why_stale
from crossdeploy.core.steps import Built, Step
from crossdeploy.native.products import COMPILE_OWN_UNIT
from crossdeploy.workflows.build.compile_commands import write_compile_commands
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.build.publish import is_published, publish, release_files

_LITTLE_SPACE = 50_000_000
_OUR_SOURCES = f"{SHIPPED}/runtime/"


def _note_on_space(folder: Path) -> str:
    """Tools that run out of disk often blame something else."""
    free = shutil.disk_usage(folder).free if folder.is_dir() else _LITTLE_SPACE
    if free >= _LITTLE_SPACE:
        return ""
    return f"\n  note: only {terminal.size_text(free)} of space is left in {folder}, which may be the cause"


def _run_task(target: Any, source: Any, env: Any) -> int:
    return int(target[0].work())


def _written_by_task(target: Any, source: Any, env: Any) -> None:
    """The action of an `Output`, which has only to exist for an SConstruct to add its own to it."""


class Graph:
    """Files are handed out while the SConstruct is read. What makes them is added when it has been."""

    def __init__(self, env: Any, session: Session) -> None:
        self.env = env
        self.session = session
        self.tolerant = False
        self.has_jobs = False
        self.headers: list[Any] = []  # the SConstruct's nodes that its C and C++ may need
        self._tasks: dict[Path, Task] = {}
        self._outputs: dict[Path, Any] = {}
        self._bundles: list[tuple[BundlePlan, Task]] = []
        values, dry = session.values, session.dry
        self._cache = open_cache(values["cache"], values.size("cache_size"), session.store)
        # Work announces itself when it finds something to do, so SCons speaks only in a dry run.
        self._task_builder = Builder(
            action=Action(_run_task, strfunction=lambda target, source, env: target[0].label if dry else "")
        )
        self._output_builder = Builder(action=Action(_written_by_task, None))

    def output(self, path: Path) -> Any:
        """Return the node of a file that one of our tasks will write."""
        if path not in self._outputs:
            node = self._outputs[path] = Output.at(self.env, path)
            self._output_builder(self.env, [node], [])
            self.env.Precious(node)
            self.env.NoCache(node)
        return self._outputs[path]

    def stand_in(self) -> Any:
        """Return a file that other builders can name, and that is built only if one of them needs it."""
        node = self.output(self.session.request.build_dir / "boards" / f".unplanned-{len(self._outputs)}")
        self.env.Ignore(node.dir, node)
        return node

    @functools.cached_property
    def generated(self) -> Generated:
        return Generated(self.env)

    @functools.cached_property
    def _settings_files(self) -> list[Path]:
        return [*script_files(), *self.session.catalog.files_read]

    def _guarded(self, work: Callable[[], bool | None], on_failure: Callable[[UserError], int]) -> int:
        try:
            return 1 if work() is False else 0
        except Exception as error:
            if not (mistake := as_user_error(error)):
                terminal.complain(traceback.format_exc().rstrip())
                mistake = UserError(
                    f"crossdeploy failed: {error!r:.200}", "this is our bug; please report it"
                )
            if not any(str(mistake) == str(other) for other in self.session.failures.values()):
                terminal.complain(str(mistake) + _note_on_space(self.session.request.build_dir))
            return on_failure(mistake)

    def _task(
        self,
        key: Path,
        label: str,
        work: Callable[[], None],
        needs: Sequence[Step],
        current: Callable[[], bool],
        reasons: Callable[[], list[str]],
        files: Callable[[], Iterable[Path]] = list,
        after: Sequence[Step] = (),
        when_done: Callable[[], None] = lambda: None,
    ) -> Task:
        failures = self.session.failures

        def failed_earlier() -> list[UserError]:
            return [failures[step.folder] for step in (*after, *needs) if step.folder in failures]

        def unless_failed() -> None:
            if earlier := failed_earlier():
                failures[key] = earlier[0]
            else:
                self.session.claim_build_dir()
                started = time.monotonic()
                work()
                self.session.seconds[key] = time.monotonic() - started

        def on_failure(error: UserError) -> int:
            failures[key] = error
            return 0 if self.tolerant else 1

        task = self._tasks[key] = Task(
            shown(key),
            label,
            lambda: self._guarded(unless_failed, on_failure),
            lambda: not (failures and failed_earlier()) and current(),
            reasons,
            lambda: [self.env.fs.Entry(str(f)) for f in files() if not str(f).startswith(_OUR_SOURCES)],
            when_done,
        )
        self._task_builder(self.env, [task], list(map(self.step, needs)))
        if after:
            self.env.Requires(task, list(map(self.step, after)))
        return task

    def _clean(self, task: Task, paths: Iterable[Path]) -> None:
        if script.GetOption("clean"):
            self.env.Clean(task, [self.env.fs.Entry(str(path)) for path in paths])

    def step(self, step: Step) -> Task:
        if step.folder in self._tasks:
            return self._tasks[step.folder]
        makers = self.generated.behind(path for path in step.paths if not str(path).startswith(_OUR_SOURCES))

        def current() -> bool:
            if makers:
                step.read_again()
            return is_current(step)

        task = self._task(
            step.folder,
            f"  {step.verb:<9} {step.subject}",
            lambda: execute(step, self._cache, self._settings_files),
            step.needs,
            current,
            lambda: why_stale(step),
            lambda: files_read(step),
            step.after,
        )
        if makers or step.function == COMPILE_OWN_UNIT:
            self.env.Depends(task, [*makers, *(self.headers if step.function == COMPILE_OWN_UNIT else ())])
        self._clean(task, (step.folder, step.record))
        return task

    def reorder(self, steps: Sequence[Step]) -> None:
        """Make steps wait for their `after`, even if another plan has made their nodes."""
        for step in steps:
            self.env.Requires(self.step(step), list(map(self.step, step.after)))

    def copy(self, built: Built, node: Any) -> None:
        """Make a node a copy of a step's file."""
        path = Path(node.abspath)

        def work() -> None:
            with replacing(path) as fresh:
                shutil.copy(built.path, fresh)

        def current() -> bool:
            return path.is_file() and path_digest(path) == path_digest(built.path)

        reason = f"it is not the same as `{shown(built.path)}'"
        if path not in self._tasks:
            task = self._task(
                path, f"  copy      {shown(path)}", work, [built.step], current, lambda: [reason]
            )
            self.env.Depends(node, task)

    def link(self, stand_in: Any, nodes: Sequence[Any]) -> None:
        """Make a stand-in wait for the files that it stood in for, and lead to the first of them."""
        path, target = Path(stand_in.abspath), nodes[0].abspath

        def work() -> None:
            with replacing(path) as fresh:
                fresh.symlink_to(target)

        def current() -> bool:
            return path.is_symlink() and os.readlink(path) == target

        self.env.Depends(stand_in, [self._task(path, "", work, [], current, list), *nodes])

    def refuse(self, node: Any, refuse: Callable[[], None]) -> None:
        """Make a node fail if it is built."""
        self.env.Depends(node, self._always(str(node), "", refuse, []))

    def bundle(self, plan: BundlePlan) -> Task:
        if plan.folder not in self._tasks:
            task = self._task(
                plan.folder,
                f"  publish   {plan.name}",
                lambda: publish(plan),
                plan.steps,
                lambda: is_published(plan),
                lambda: ["it is not the same as what has been built"],
                lambda: self._settings_files,
                when_done=self._release_if_finished,
            )
            self.env.Depends(list(map(self.output, {*plan.outputs, *release_files(plan)})), task)
            self._clean(task, (plan.folder, *plan.outputs))
            self._bundles.append((plan, task))
        return self._tasks[plan.folder]

    def finished_bundles(self) -> list[BundlePlan]:
        return [plan for plan, task in self._bundles if is_done(task)]

    def _release_if_finished(self) -> None:
        """What an SConstruct does next with its bundles may well be to run SCons again."""
        if len(self.finished_bundles()) == len(self._bundles):
            self.session.release_build_dir()

    def _always(self, name: str, label: str, work: Callable[[], bool | None], sources: list[Task]) -> Task:
        task = Task(
            name,
            label,
            lambda: self._guarded(work, lambda error: 1),
            lambda: False,
            lambda: ["it is done each time that it is asked for"],
        )
        self._task_builder(self.env, [task], sources)
        return task

    def job(self, name: str, job: CommandJob) -> Task:
        """Define an alias that does the job each time that it is asked for."""
        self.tolerant |= job.tolerant
        self.has_jobs = True

        def finish() -> bool | None:
            if job.bundles:
                write_compile_commands(job.bundles, self.session.request.build_dir)
            self.session.release_build_dir()
            return job.run()

        sources = [*map(self.bundle, job.bundles), *map(self.step, job.steps)]
        task = self._always(name, f"  {name}", finish, sources)
        self.env.Alias(name, task)
        return task
