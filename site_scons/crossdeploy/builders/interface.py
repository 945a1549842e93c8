"""The methods that an SConstruct calls: BoardProgram, BoardLibrary, Model and Bundle."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from SCons.Node import NodeList
from SCons.Util import flatten

from crossdeploy.builders import own_names
from crossdeploy.builders.bundle_arguments import read_spec
from crossdeploy.builders.declarations import caller, read_product
from crossdeploy.builders.invocation import Invocation, Promise, reporting
from crossdeploy.builders.session import Declared
from crossdeploy.builders.variables import Values
from crossdeploy.config.documents import SUFFIXES
from crossdeploy.config.model import MODEL_SUFFIXES
from crossdeploy.core.errors import UserError
from crossdeploy.core.steps import Built
from crossdeploy.native.products import Product
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.build.publish import release_files

METHODS = ("BoardProgram", "BoardLibrary", "Model", "Bundle")


def _method(function: Callable[..., list[Any]]) -> Callable[..., Any]:
    """Report mistakes, a call with the wrong arguments among them, with no traceback."""

    def checked(self: Interface, *arguments: Any, **keywords: Any) -> Any:
        own_names.note_running_scripts()
        with contextlib.chdir(self._invocation.folder), reporting():
            try:
                inspect.signature(function).bind(self, *arguments, **keywords)
            except TypeError as error:
                parameters = list(inspect.signature(function).parameters.values())[2:]
                usage = ", ".join(f"{p.name}=..." for p in parameters if p.kind != p.VAR_KEYWORD)
                name = function.__name__
                raise UserError(f"{name}: {error}", f"write env.{name}({usage})", caller()) from None
            return NodeList(function(self, *arguments, **keywords))

    return checked


class Interface:
    """Each method takes the environment that it was called on, which may be a clone."""

    def __init__(self, invocation: Invocation, defaults: Mapping[str, object]) -> None:
        self._invocation = invocation
        self._defaults = defaults
        self._files: list[tuple[Any, str]] = []  # (environment, file) for each product
        self._bundles: list[tuple[str, list[str]]] = []  # name, or else models

    @functools.cached_property
    def _values(self) -> Values:
        return self._invocation.values(self._defaults)

    @_method
    def BoardProgram(self, env: Any, target: Any, source: Any, **settings: Any) -> list[Any]:
        return self._product(env, str(target), source, settings)

    @_method
    def BoardLibrary(self, env: Any, target: Any, source: Any, **settings: Any) -> list[Any]:
        name = str(target).removesuffix(".so")
        return self._product(env, f"{name if name.startswith('lib') else 'lib' + name}.so", source, settings)

    @_method
    def Model(self, env: Any, model: Any) -> list[Any]:
        def libraries(plan: BundlePlan) -> list[Built]:
            return list(plan.model_libraries.values())

        names = self._model_names(env, model)
        return [node for name in names for node in self._board_files(name, libraries, models=[name])]

    @_method
    def Bundle(
        self, env: Any, *, programs: Any = (), libraries: Any = (), models: Any = (), **described: Any
    ) -> list[Any]:
        invocation, names = self._invocation, self._model_names(env, models)
        spec = read_spec(env, described, self._values)
        identity = (spec.name, [] if spec.name else sorted(names))
        if identity in self._bundles:
            fix = "give each its own name=; one call makes a bundle for each board"
            raise UserError(f"Bundle is called twice for {spec.name or 'the same bundle'}", fix, caller())
        self._bundles.append(identity)
        values = invocation.values({**self._defaults, "model": names}) if names else self._values
        bundle = Declared(values, spec, self._contents(flatten([programs, libraries])))
        session, graph = invocation.session, invocation.graph
        session.declared.append(bundle)

        def plan() -> list[Any]:
            paths = (path for plan in session.plans_of(bundle) for path in release_files(plan))
            return [graph.output(path) for path in dict.fromkeys(paths)]

        def connect() -> None:
            for each in session.plans_of(bundle):
                graph.bundle(each)

        return invocation.promise(Promise(values, plan, connect, bundle))

    def _contents(self, nodes: Sequence[Any]) -> tuple[Product, ...]:
        needed = (each for node in nodes for each in self._own_product(node).with_its_libraries())
        products = tuple(dict.fromkeys(needed))
        files = [product.file for product in products]
        for file in files:
            if files.count(file) > 1:
                raise UserError(f"the bundle would hold two files called {file}", "rename one", caller())
        return products

    def _own_product(self, node: Any) -> Product:
        if isinstance(product := self._invocation.declared.get(node), Product):
            return product
        fix = "give what BoardProgram or BoardLibrary returned; prebuilt files go in the board's file"
        raise UserError(f"{node} is not built for the board", fix, caller())

    def _model_names(self, env: Any, models: Any) -> list[str]:
        return list(dict.fromkeys(self._model_name(env, model) for model in flatten(models)))

    def _model_name(self, env: Any, model: Any) -> str:
        if isinstance(declared := self._invocation.declared.get(model), str):
            return declared
        if (
            isinstance(model, str)
            and "/" not in model
            and not model.lower().endswith(SUFFIXES + MODEL_SUFFIXES)
        ):
            return model
        node = model if hasattr(model, "srcnode") else env.fs.Entry(str(model))
        return str((node if node.has_explicit_builder() else node.srcnode()).abspath)

    def _product(self, env: Any, file: str, sources: Any, settings: dict[str, Any]) -> list[Any]:
        invocation = self._invocation

        def ours(node: Any) -> Product | None:
            return self._own_product(node) if node in invocation.declared else None

        if any(other_env is env and other == file for other_env, other in self._files):
            raise UserError(f"{file} is declared twice", "rename one", caller())
        self._files.append((env, file))
        product, generated = read_product(env, file, sources, settings, ours)
        product = dataclasses.replace(
            product, namesakes=sum(other.file == file for other in invocation.products)
        )
        invocation.products.append(product)
        invocation.listed_sources += generated
        contents = list(product.with_its_libraries())
        return self._board_files(product, lambda plan: [plan.products[product]], products=contents)

    def _board_files(
        self, declared: Product | str, files: Callable[[BundlePlan], list[Built]], **contents: Any
    ) -> list[Any]:
        invocation = self._invocation
        made: dict[Any, Built] = {}  # by node

        def plan() -> list[Any]:
            made.clear()
            for each in invocation.session.plan_apart(self._values, **contents):
                for built in files(each):
                    made[invocation.graph.output(invocation.place_for(built, each.board.name))] = built
            return list(made)

        def connect() -> None:
            for node, built in made.items():
                invocation.graph.copy(built, node)

        nodes = invocation.promise(Promise(self._values, plan, connect))
        invocation.declared.update(dict.fromkeys(nodes, declared))
        return nodes
