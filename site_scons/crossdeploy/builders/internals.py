"""What we use of SCons beyond its documented interface. pyproject.toml bounds its version for this reason.

tests/builders/test_scons.py fails if any of it changes.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import SCons.Action
import SCons.Environment
import SCons.Node
import SCons.Node.FS
import SCons.Node.Python
import SCons.SConsign
import SCons.Script.Main
import SCons.Taskmaster
import SCons.Taskmaster.Job


def around_building(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Call `before` once all of the scripts have been read, and `after` once the targets are built."""
    build_targets = SCons.Script.Main._build_targets

    def wrapped(*arguments: Any) -> Any:
        SCons.Script.Main._build_targets = build_targets  # --interactive comes here many times
        before()
        nodes = build_targets(*arguments)
        after()
        return nodes

    SCons.Script.Main._build_targets = wrapped


def move_database(env: Any, folder: Path) -> None:
    """Keep .sconsign in this folder, unless the SConstruct has chosen a place."""
    if SCons.SConsign.DB_Name is None:
        folder.mkdir(parents=True, exist_ok=True)
        SCons.SConsign.File(str(folder / ".sconsign"))


def build_now(nodes: Sequence[Any]) -> bool:
    """Build nodes while the scripts are being read, as `Configure` does. Return whether all went well."""
    here = os.getcwd()
    os.chdir(nodes[0].fs.Top.abspath)
    try:
        taskmaster = SCons.Taskmaster.Taskmaster(list(nodes), SCons.Taskmaster.OutOfDateTask)
        SCons.Taskmaster.Job.Jobs(1, taskmaster).run()
    finally:
        os.chdir(here)
    return all(map(is_done, nodes))


def is_done(node: Any) -> bool:
    return node.get_state() in (SCons.Node.up_to_date, SCons.Node.executed)


def was_rebuilt(node: Any) -> bool:
    return bool(node.get_state() == SCons.Node.executed)


def nodes_under(folder: Any) -> Iterator[Any]:
    """Yield each file and folder that SCons has been told of, without looking at the disk."""
    for name, node in list(folder.entries.items()):
        if name not in (".", ".."):
            yield node
            if isinstance(node, SCons.Node.FS.Dir):
                yield from nodes_under(node)


def declared_inputs(node: Any) -> list[Any]:
    return [*(node.sources or ()), *(node.depends or ())]  # None, once it is built


def aliases_with_actions(env: Any) -> list[Any]:
    builders = ((alias, getattr(alias, "builder", None)) for alias in env.ans.values())
    return [
        alias
        for alias, builder in builders
        if builder is not None and builder is not SCons.Environment.AliasBuilder
    ]


def has_added_actions(node: Any) -> bool:
    """Say whether `AddPreAction` or `AddPostAction` was called for it."""
    executor = node.get_executor()
    return bool(executor.pre_actions or executor.post_actions)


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


class Task(SCons.Node.Python.Value):
    """Work that knows by itself whether it is up to date, so SCons neither signs it nor remembers it."""

    def __init__(
        self,
        name: str,
        label: str,
        work: Callable[[], int],
        is_current: Callable[[], bool],
        reasons: Callable[[], list[str]],
        files: Callable[[], list[Any]] = list,
        when_done: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(name)
        self.label = label  # for a dry run
        self.work = work
        self._is_current = is_current
        self._reasons = reasons  # for --debug=explain
        self._files = files  # for --tree
        self._when_done = when_done
        self.waiting_parents = _Queue()
        self.set_noclean()

    def is_up_to_date(self) -> bool:
        # In a dry run, what comes before has only been said to change.
        pretended = not SCons.Action.execute_actions and any(map(was_rebuilt, self.children()))
        return not pretended and self._is_current()

    def explain(self) -> str:
        reasons = self._reasons() or [f"`{node}' changed" for node in self.children() if was_rebuilt(node)]
        joined = f" {reasons[0]}" if len(reasons) == 1 else ":" + "".join(f"\n{'':11}{r}" for r in reasons)
        return f"rebuilding `{self}' because{joined}\n" if reasons else ""

    def all_children(self, scan: bool = True) -> list[Any]:
        """Only --tree asks for a scan. Files are not real dependencies, since SCons would read each whole."""
        return list(dict.fromkeys([*super().all_children(False), *(self._files() if scan else ())]))

    def visited(self) -> None:
        self._when_done()

    def scan(self) -> None:
        """A compiler's own list of the headers that it read is used in place of scanners."""

    def get_csig(self) -> str:
        self.get_ninfo().csig = self.name
        return str(self.name)

    def str_for_display(self) -> str:
        return f"`{self}'"


class Output(SCons.Node.FS.File):
    """A file that a `Task` writes. It is up to date if that is, whatever SCons remembers of it."""

    __slots__ = ()

    @classmethod
    def at(cls, env: Any, path: Path) -> Any:
        # Asking the file system for nodes keeps a `$` in a path away from substitution.
        node = env.fs.File(str(path))
        node.__class__ = cls
        node.store_info = 0
        return node

    def is_up_to_date(self) -> bool:
        return not any(map(was_rebuilt, self.children()))

    def explain(self) -> str:
        return ""  # its task has

    def scan(self) -> None:
        """It has no dependency but its task."""

    def release_target_info(self) -> None:
        """There is nothing to free, and SCons would first work out a signature."""
