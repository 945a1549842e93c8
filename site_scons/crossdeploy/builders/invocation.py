"""One run of SCons: gathers what every environment declares, and completes the graph when all is read."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import SCons.Script as script
from SCons.Environment import Environment

from crossdeploy.builders import commands, internals, own_names
from crossdeploy.builders.declarations import HEADER_SUFFIXES
from crossdeploy.builders.generated import build_before_planning, maker_of, reaches
from crossdeploy.builders.graph import Graph
from crossdeploy.builders.session import Declared, Session
from crossdeploy.builders.variables import VARIABLES, Values, Variable
from crossdeploy.core import generated, interrupts, terminal
from crossdeploy.core.errors import UserError, raise_all, suggest
from crossdeploy.core.generated import NoSuchFile
from crossdeploy.core.refusals import as_user_error
from crossdeploy.core.steps import Built
from crossdeploy.native.products import Product
from crossdeploy.provision.store import NotFetched
from crossdeploy.workflows.build.compile_commands import write_compile_commands
from crossdeploy.workflows.build.publish import BUNDLE_ALIAS, next_command, summary

# Commands that can be combined with an SConstruct's own targets, since they do a plain build first.
_AFTER_A_PLAIN_BUILD = ("verify",)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """End the run with one message for a user's mistake. Only a bug of ours shows a traceback."""
    try:
        yield
    except NotFetched as missing:
        terminal.announce(
            "download", f"{missing} (not done in this mode; the steps that follow depend on it)"
        )
        sys.exit(1 if script.GetOption("question") else 0)
    except (UserError, OSError) as error:
        terminal.complain(str(as_user_error(error)))
        sys.exit(1)


@dataclass(frozen=True)
class Promise:
    """Files that a method has returned. `plan` gives their real nodes, and `connect` says what makes them."""

    values: Values
    plan: Callable[[], list[Any]]
    connect: Callable[[], None]
    bundle: Declared | None = None


class Invocation:
    def __init__(self) -> None:
        self.env = Environment(tools=[])
        # Left unsaid, these come from SCons's default environment, which takes long to make.
        self.env.CacheDir(None)
        self.env.Decider("content")
        self.project = Path(self.env.Dir("#").abspath)
        self.folder = Path.cwd()  # relative paths start here, whichever SConscript is being read
        self.declared: dict[Any, Product | str] = {}  # by node; a model is its name or path
        self.products: list[Product] = []
        self.listed_sources: list[Any] = []  # those of the products' that other builders make
        self._defaults: list[Mapping[str, object]] = []  # of each environment
        self._own_variables: set[str] = set()
        self._promises: list[tuple[Promise, Any]] = []  # with its stand-in, if it has one
        self._bundle_files: list[tuple[Declared, Any]] = []
        self._places: dict[Path, Path] = {}
        generated.is_generated = lambda path: maker_of(self.env, path) is not None
        own_names.watch_arguments()
        interrupts.watch_signals()
        internals.around_building(self._complete, self._conclude)
        atexit.register(self._at_exit)

    def add_environment(self, own_variables: Sequence[str], defaults: Mapping[str, object]) -> None:
        self._own_variables.update(own_variables)
        self._defaults.append(defaults)
        named = "target" in defaults or "target" in own_names.typed_variables().keys() - self._own_variables
        if (named or self._asked()) and script.GetOption("num_jobs") == 1:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            script.SetOption("num_jobs", cores)  # -j on the command line wins

    def _asked(self) -> list[str]:
        """Return the commands that were typed, less those that are the SConstruct's targets so far."""
        typed = (name for name in dict.fromkeys(script.COMMAND_LINE_TARGETS) if name in commands.names())
        return [name for name in typed if not own_names.has_target(self.env, name)]

    def _known(self) -> list[Variable]:
        return [*VARIABLES, *(variable for name in self._asked() for variable in commands.variables(name))]

    def values(self, defaults: Mapping[str, object]) -> Values:
        known, typed = self._known(), own_names.typed_variables()
        given = {
            variable.name: typed[variable.name]
            for variable in known
            if variable.name in typed.keys() - self._own_variables
            and not (variable.yields and own_names.reads_variable(self.project, variable.name))
        }
        return Values(given, known, self._own_variables, defaults)

    def _refuse_unknown(self, only_typos: bool = False) -> None:
        known = [variable.name for variable in self._known()]
        typed = own_names.typed_variables().keys() - {*known, *self._own_variables}
        unknown = sorted(name for name in typed if not own_names.has_variable(self.project, name))
        fixes = {name: suggest(name, [*known, *self._own_variables]) for name in unknown}
        if only_typos:
            fixes = {name: fix for name, fix in fixes.items() if fix.startswith("did you mean")}
        commands.refuse_misplaced(fixes)
        raise_all([UserError(f"unknown variable '{name}'", fix) for name, fix in fixes.items()])

    @functools.cached_property
    def session(self) -> Session:
        values = self.values(self._defaults[0])
        terminal.verbose = values.switch("verbose")
        dry = bool(script.GetOption("no_exec") or script.GetOption("clean") or script.GetOption("question"))
        if not os.access(self.project, os.W_OK):
            internals.move_database(self.env, values.request().build_dir)
        prebuild = functools.partial(build_before_planning, self.env, dry=dry)
        return Session(self.project, values, dry, "lock" in self._asked(), prebuild)

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph(self.env, self.session)

    def place_for(self, built: Built, board: str) -> Path:
        """Return where the SConstruct finds a step's file. Environments may make several of one name."""
        folders = (board, *(f"{board}-{number}" for number in range(2, len(self._places) + 2)))
        paths = (self.session.request.build_dir / "boards" / folder / built.path.name for folder in folders)
        return next(path for path in paths if self._places.setdefault(path, built.path) == built.path)

    def _may_plan_early(self) -> bool:
        """A command plans for itself, and may need no toolchain. But its name may turn out to be an alias."""
        return all(
            name in _AFTER_A_PLAIN_BUILD or (name != "lock" and own_names.is_quoted(self.project, name))
            for name in self._asked()
        )

    def promise(self, promise: Promise) -> list[Any]:
        """Return the file for each board. Where they cannot be known yet, return one stand-in for them."""
        if promise.bundle:
            self.env.Alias(self._asked())  # so that the rest of the SConstruct can name them
        left_out = promise.bundle and not self.session.is_chosen(promise.bundle)
        if promise.values["target"] and not left_out and self._may_plan_early():
            self._refuse_unknown(only_typos=True)  # before anything is downloaded
            try:
                nodes = promise.plan()
                self._promises.append((promise, None))
                return nodes
            except UserError as error:
                errors = error.each()
                if not any(isinstance(each, NoSuchFile) for each in errors):
                    raise
                self.session.forget_plans()
        self._promises.append((promise, self.graph.stand_in()))
        return [self._promises[-1][1]]

    def _complete(self) -> None:
        with contextlib.chdir(self.folder), reporting():
            self._refuse_unknown()
            for defaults in self._defaults[1:]:
                self.values(defaults)  # for the mistakes of an environment that declared nothing
            session, graph, asked = self.session, self.graph, self._asked()
            session.finish_declaring(relock="lock" in asked)
            graph.headers = [*self.listed_sources, *self._generated_headers()]
            previous: list[Any] = []
            for name in asked:
                task = graph.job(name, commands.load(name).plan(session))
                self.env.Requires(task, previous)  # several commands run in the order given
                previous = [task]
            # Bundles come first: their steps wait for their models, and others share those steps.
            for promise, stand_in in sorted(self._promises, key=lambda pair: not pair[0].bundle):
                self._keep(promise, stand_in, asked)
            self._drop_left_out()
            self._repeat_actions()

    def _generated_headers(self) -> list[Any]:
        """Return the headers that SCons's own scanner could have found, though no product lists them."""
        folders = {folder for product in self.products for folder in product.include_dirs}
        folders |= {source.parent for product in self.products for source in product.sources}
        nodes = (node for folder in sorted(folders) for node in self.graph.generated.inside(folder))
        return [node for node in nodes if node.name.endswith(HEADER_SUFFIXES)]

    def _keep(self, promise: Promise, stand_in: Any, asked: Sequence[str]) -> None:
        bundle, session = promise.bundle, self.session
        left_out = bool(bundle) and bundle not in session.chosen
        buildable = promise.values["target"] and not left_out
        if stand_in is None or (buildable and (not asked or (bundle and session.is_planned(bundle)))):
            nodes = promise.plan()
            promise.connect()
            if stand_in is not None:
                self.graph.link(stand_in, nodes)
        else:
            nodes = [stand_in]
            self.graph.refuse(stand_in, lambda: self._refuse(promise, asked))
        if bundle and not left_out:
            self._bundle_files += [(bundle, node) for node in (*nodes, stand_in) if node is not None]
            # An alias reads its sources whole, so it is given the tasks behind the archives.
            self.env.Alias(BUNDLE_ALIAS, [task for node in nodes for task in internals.declared_inputs(node)])

    def _refuse(self, promise: Promise, asked: Sequence[str]) -> None:
        """The SConstruct may have been asked for targets of its own, so ours fail only if they are built."""
        if promise.bundle and promise.bundle not in self.session.chosen:
            name = promise.bundle.spec.name or "with no name"
            raise UserError(f"the bundle {name} is needed, and bundle= leaves it out", "drop bundle=")
        self.session.names(promise.values, "target", "board")
        raise UserError(f"'{' '.join(asked)}' cannot be combined with a file target", "run them separately")

    def _drop_left_out(self) -> None:
        """With bundle=, the other bundles and what is made from them are not among the defaults."""
        chosen = self.session.chosen
        others = {node for promise, node in self._promises if promise.bundle and promise.bundle not in chosen}
        if not others:
            return

        def needs_other(node: Any) -> bool:
            return reaches(node, others.__contains__)

        for node in filter(needs_other, self.graph.generated.nodes):
            self.env.Ignore(node.dir, node)
        if any(map(needs_other, defaults := list(script.DEFAULT_TARGETS))):
            self.env.Default(None)
            self.env.Default(
                [node for node in defaults if not needs_other(node)], self.env.Alias(BUNDLE_ALIAS)
            )

    def _repeat_actions(self) -> None:
        """`Bundle` once returned an alias, so actions on it ran each time. Without a name, they still do."""
        unnamed = {node for bundle, node in self._bundle_files if not bundle.spec.name}
        aliases = internals.aliases_with_actions(self.env)
        self.env.AlwaysBuild([alias for alias in aliases if reaches(alias, unnamed.__contains__)])
        self.env.AlwaysBuild(list(filter(internals.has_added_actions, unnamed)))

    def _conclude(self) -> None:
        session, plans = self.session, self.graph.finished_bundles()
        if plans and not (session.dry or script.GetBuildFailures() or self.graph.has_jobs):
            with reporting():
                write_compile_commands(plans, session.request.build_dir)
                terminal.say(summary(plans))
                terminal.say(f"next: {next_command(plans, session.values.given, self.project)}")

    def _at_exit(self) -> None:
        gc.freeze()  # or Python would search the whole graph for garbage as it ends
        if "session" in vars(self):
            with contextlib.suppress(OSError):
                self.session.release_build_dir()
        for failure in script.GetBuildFailures():
            if str(failure.errstr).startswith("Do not know how to make"):
                terminal.complain(
                    f"  fix: if you meant a command, {suggest(str(failure.node), commands.names())}"
                )
