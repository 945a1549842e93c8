"""Turns steps, bundles and jobs into SCons nodes."""

from __future__ import annotations

import shutil
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from SCons.Action import Action
from SCons.Builder import Builder

from crossdeploy.builders.session import Job, Session
from crossdeploy.bundle.manifest import MANIFEST
from crossdeploy.cache.choice import open_cache
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.execution import execute, is_current
from crossdeploy.core.files import replacing
from crossdeploy.core.locations import shown
from crossdeploy.core.refusals import as_user_error
from crossdeploy.core.steps import Built, Step
from crossdeploy.native.products import COMPILE_OWN_UNIT
from crossdeploy.workflows.compile_commands import write_compile_commands
from crossdeploy.workflows.plan import BundlePlan
from crossdeploy.workflows.publish import is_published, publish

_LITTLE_SPACE = 50_000_000


def _note_on_space(folder: Path) -> str:
    """Tools that run out of disk often blame something else."""
    free = shutil.disk_usage(folder).free if folder.is_dir() else _LITTLE_SPACE
    if free >= _LITTLE_SPACE:
        return ""
    return f"\n  note: only {terminal.size_text(free)} of space is left in {folder}, which may be the cause"


class _Opaque:
    """SCons signs a function with all that its closure can reach, which is slow. Steps sign themselves."""

    def __init__(self, act: Callable[[], int]) -> None:
        self._act = act

    def __call__(self, target: Any, source: Any, env: Any) -> int:
        return self._act()


class _Queue(set[Any]):
    """The nodes that wait for a node. From a plain set, SCons would start them in any order."""

    def __init__(self) -> None:
        self._arrivals: list[Any] = []

    def add(self, node: Any) -> None:
        if node not in self:
            self._arrivals.append(node)
        super().add(node)

    def __iter__(self) -> Iterator[Any]:
        return reversed(self._arrivals)  # SCons puts them on a stack


class Graph:
    def __init__(self, env: Any, session: Session) -> None:
        self.env = env.Clone()
        # Left unsaid, these come from SCons's default environment, which takes long to make.
        self.env.CacheDir(None)
        self.env.Decider("content")
        self.session = session
        values = session.values
        self.cache = open_cache(values["cache"], values.size("cache_size"), session.store)
        self.tolerant = False
        self.generated: dict[Any, None] = {}  # the SConstruct's own nodes that make sources and headers
        self._nodes: dict[Path, Any] = {}

    def _action(
        self, label: str, work: Callable[[], bool | None], on_failure: Callable[[UserError], int]
    ) -> Any:
        def act() -> int:
            try:
                return 1 if work() is False else 0
            except Exception as error:
                if not (mistake := as_user_error(error)):
                    terminal.complain(traceback.format_exc().rstrip())
                    mistake = UserError(
                        f"crossdeploy failed: {error!r:.200}", "this is our bug; please report it"
                    )
                terminal.complain(str(mistake) + _note_on_space(self.session.request.build_dir))
                return on_failure(mistake)

        # Work announces itself when it finds something to do, so SCons speaks only in a dry run.
        return Action(_Opaque(act), strfunction=lambda target, source, env: label if self.session.dry else "")

    def _node(
        self,
        key: Path,
        files: Sequence[Path],
        label: str,
        work: Callable[[], None],
        needs: Sequence[Step],
        signature: str,
    ) -> Any:
        failures = self.session.failures

        def unless_failed() -> None:
            if earlier := [failures[need.folder] for need in needs if need.folder in failures]:
                failures[key] = earlier[0]
            else:
                work()

        def on_failure(error: UserError) -> int:
            failures[key] = error
            return 0 if self.tolerant else 1

        sources = [node for need in needs for node in self.step(need)]
        builder = Builder(action=self._action(label, unless_failed, on_failure))
        # Asking the file system for nodes keeps a `$` in a path away from substitution.
        nodes = builder(
            self.env, [self.env.fs.File(str(file)) for file in files], [self.env.Value(signature), *sources]
        )
        nodes[0].waiting_parents = _Queue()
        self.env.Precious(nodes)
        self.env.NoCache(nodes)
        if key not in files:
            self.env.Clean(nodes, self.env.fs.Dir(str(key)))
        self._nodes[key] = nodes
        return nodes

    def step(self, step: Step) -> Any:
        if step.folder not in self._nodes:
            label = f"  {step.verb:<9} {step.subject}"
            needs = [*step.after, *step.needs] if self.tolerant else step.needs
            nodes = self._node(
                step.folder, [step.record], label, lambda: execute(step, self.cache), needs, step.signature
            )
            self.reorder([step])
            if step.function == COMPILE_OWN_UNIT:
                self.env.Depends(nodes, list(self.generated))
            if self.tolerant or not is_current(step):
                self.env.AlwaysBuild(nodes)
        return self._nodes[step.folder]

    def reorder(self, steps: Sequence[Step]) -> None:
        """Make steps wait for their `after`, even if another plan has made their nodes."""
        for step in steps:
            self.env.Requires(
                self.step(step), [node for earlier in step.after for node in self.step(earlier)]
            )

    def file(self, built: Built, plan: BundlePlan) -> Any:
        """Return a node for a copy of a step's file, that the SConstruct's own builders can use."""
        path = self.session.request.build_dir / "boards" / plan.board.name / built.path.name

        def copy() -> None:
            with replacing(path) as fresh:
                shutil.copy(built.path, fresh)

        if path not in self._nodes:
            self._node(path, [path], f"  copy      {shown(path)}", copy, [built.step], str(built.path))
        return self._nodes[path][0]

    def stand_in(self, name: str, refuse: Callable[[], None]) -> Any:
        """Return a file that other builders can name, and that is built only if one of them needs it."""
        path = self.session.request.build_dir / "boards" / f".unplanned-{name}"
        nodes = self._node(path, [path], "", refuse, [], "")
        self.env.Ignore(nodes[0].dir, nodes)
        return nodes

    def bundle(self, plan: BundlePlan) -> Any:
        if plan.folder not in self._nodes:
            files = list(plan.outputs) or [plan.folder / MANIFEST]
            nodes = self._node(
                plan.folder, files, f"  publish   {plan.name}", lambda: publish(plan), plan.steps, plan.name
            )
            if self.tolerant or not is_published(plan):
                self.env.AlwaysBuild(nodes)
        return self._nodes[plan.folder]

    def job(self, name: str, job: Job) -> Any:
        """Return an alias that does the job each time that it is asked for."""
        self.tolerant |= job.tolerant
        # An alias reads its sources whole, so it gets the steps' records and only waits for the archives.
        needs = [self.step(step) for step in (*(plan.staged.step for plan in job.bundles), *job.steps)]

        def finish() -> bool | None:
            if job.bundles:
                write_compile_commands(job.bundles, self.session.request.build_dir)
            self.session.release_build_dir()
            return job.run()

        label = "" if name.startswith("crossdeploy") else f"  {name}"
        alias = self.env.Alias(name, needs, self._action(label, finish, lambda error: 1))
        self.env.Requires(alias, list(map(self.bundle, job.bundles)))
        return self.env.AlwaysBuild(alias)
