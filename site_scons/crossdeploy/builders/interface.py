"""The methods that an SConstruct calls: BoardProgram, BoardLibrary, Model and Bundle."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from SCons.Node import NodeList
from SCons.Util import flatten

from crossdeploy.builders import commands
from crossdeploy.builders.bundle_arguments import read_spec
from crossdeploy.builders.declarations import caller, read_product
from crossdeploy.builders.graph import Graph
from crossdeploy.builders.session import Job
from crossdeploy.config.documents import SUFFIXES
from crossdeploy.config.model import MODEL_SUFFIXES
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.refusals import as_user_error
from crossdeploy.core.steps import Built
from crossdeploy.native.products import Product
from crossdeploy.provision.store import NotFetched
from crossdeploy.workflows.plan import BundlePlan
from crossdeploy.workflows.publish import BUNDLE_ALIAS, next_command, summary

METHODS = ("BoardProgram", "BoardLibrary", "Model", "Bundle")


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """End the run with one message for a user's mistake. Only a bug of ours shows a traceback."""
    try:
        yield
    except NotFetched as missing:
        terminal.announce(
            "download", f"{missing} (not done in this mode; the steps that follow depend on it)"
        )
        sys.exit(0)
    except (UserError, OSError) as error:
        terminal.complain(str(as_user_error(error)))
        sys.exit(1)


class Interface:
    """Each method takes the environment that it was called on, which may be a clone."""

    def __init__(self, graph: Graph, asked: Sequence[str]) -> None:
        self._graph = graph
        self._session = graph.session
        self._asked = asked
        self._declared: dict[Any, Product | str] = {}  # by node; a model is its name or path
        self._bundled = False

    def BoardProgram(self, env: Any, target: str, source: Any, **settings: Any) -> Any:
        return self._product(env, str(target), source, settings)

    def BoardLibrary(self, env: Any, target: str, source: Any, **settings: Any) -> Any:
        name = str(target).removesuffix(".so")
        return self._product(env, f"{name if name.startswith('lib') else 'lib' + name}.so", source, settings)

    def Model(self, env: Any, model: Any) -> Any:
        with reporting():
            name = self._model_name(env, model)

            def libraries(plan: BundlePlan) -> list[Built]:
                return list(plan.model_libraries.values())

            return self._nodes(name, libraries, models=[name])

    def Bundle(
        self, env: Any, *, programs: Any = (), libraries: Any = (), models: Any = (), **described: Any
    ) -> Any:
        with reporting():
            self._session.planner.spec = read_spec(env, described, self._session.values)
            if self._bundled:
                fix = "call it once, with all that it is to hold; it makes a bundle for each board"
                raise UserError("Bundle is called twice", fix, caller())
            self._bundled = True
            products = [self._own_product(node) for node in flatten([programs, libraries])]
            needed = (each for product in products for each in product.with_its_libraries())
            self._session.planner.products = tuple(dict.fromkeys(needed))
            if names := [self._model_name(env, model) for model in flatten(models)]:
                self._session.values.defaults["model"] = names
            return self._commands() if self._asked else self._bundle()

    def _own_product(self, node: Any) -> Product:
        if isinstance(product := self._declared.get(node), Product):
            return product
        fix = "give what BoardProgram or BoardLibrary returned; prebuilt files go in the board's file"
        raise UserError(f"{node} is not built for the board", fix, caller())

    def _model_name(self, env: Any, model: Any) -> str:
        if isinstance(declared := self._declared.get(model), str):
            return declared
        if (
            isinstance(model, str)
            and "/" not in model
            and not model.lower().endswith(SUFFIXES + MODEL_SUFFIXES)
        ):
            return model
        node = model if hasattr(model, "srcnode") else env.fs.Entry(str(model))
        if node.has_builder():
            fix = "make it with a 'recipe' in a model file, since models are read before anything is built"
            raise UserError(f"the model {node} is another builder's output", fix, caller())
        return node.srcnode().abspath

    def _product(self, env: Any, file: str, sources: Any, settings: dict[str, Any]) -> Any:
        def ours(node: Any) -> Product | None:
            return self._own_product(node) if node in self._declared else None

        with reporting():
            if any(isinstance(other, Product) and other.file == file for other in self._declared.values()):
                raise UserError(f"{file} is declared twice", "rename one", caller())
            product, generated = read_product(env, file, sources, settings, ours)
            self._graph.generated.update(dict.fromkeys(generated))
            return self._nodes(
                product, lambda plan: [plan.products[product]], products=list(product.with_its_libraries())
            )

    def _nodes(
        self, declared: Product | str, files: Callable[[BundlePlan], list[Built]], **contents: Any
    ) -> Any:
        """Return the file for each board. Where nothing may be fetched or no board is named, a stand-in."""
        if self._asked or not self._session.values["target"]:
            nodes = self._graph.stand_in(str(len(self._declared)), self._refuse)
        else:
            plans = self._session.plan_apart(**contents)
            nodes = NodeList(self._graph.file(built, plan) for plan in plans for built in files(plan))
        self._declared.update(dict.fromkeys(nodes, declared))
        return nodes

    def _refuse(self) -> None:
        """The SConstruct may have been asked for targets of its own, so ours fail only if they are built."""
        self._session.boards()
        cause = f"a board's files cannot be asked for beside '{' '.join(self._asked)}'"
        raise UserError(cause, "run the two one after the other")

    def _commands(self) -> Any:
        previous: Any = []
        for name in self._asked:
            node = self._graph.job(name, commands.load(name).plan(self._session))
            self._graph.env.Requires(node, previous)  # several commands run in the order given
            previous = node
        return []

    def _bundle(self) -> Any:
        session = self._session
        if not session.values["target"]:
            return self._graph.job(BUNDLE_ALIAS, Job(self._refuse))
        plans = session.bundles()
        if self._declared:
            self._graph.reorder([unit for plan in plans for unit in plan.runtime.units])

        def conclude() -> None:
            terminal.say(summary(plans))
            terminal.say(f"next: {next_command(plans, session.values.given, session.catalog.project)}")

        return self._graph.job(BUNDLE_ALIAS, Job(conclude, plans))
