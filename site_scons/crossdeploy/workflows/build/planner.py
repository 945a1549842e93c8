"""From names to plans: loads boards and models, fetches what they need, and settles fallbacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from crossdeploy.backends.registry import find_backend
from crossdeploy.config.board import Board, load_board
from crossdeploy.config.bundle import BundleSpec
from crossdeploy.config.documents import SUFFIXES, Catalog
from crossdeploy.config.model import MODEL_SUFFIXES, Model, load_model
from crossdeploy.config.request import Request
from crossdeploy.core.errors import Unavailable, UserError, raise_all
from crossdeploy.native.products import Product
from crossdeploy.native.sysroot import with_sysroots_glibc
from crossdeploy.native.toolchains import BoardTools, find_tools
from crossdeploy.provision.store import Store
from crossdeploy.workflows.build.fallbacks import Fallback
from crossdeploy.workflows.build.formats import join_boards
from crossdeploy.workflows.build.plan import DECIDING_WHEELS, Assembly, BundlePlan
from crossdeploy.workflows.model.plan import ModelPlan, plan_model

_MAX_FALLBACKS = 8
Thing = TypeVar("Thing", Board, Model)
Found = TypeVar("Found")


@dataclass(frozen=True)
class Contents:
    """What an SConstruct puts in a bundle."""

    spec: BundleSpec = field(default_factory=BundleSpec)
    products: tuple[Product, ...] = ()
    models: tuple[str, ...] = ()  # names or paths


class Planner:
    """Plans bundles. Boards, models and their toolchains are each looked up once."""

    def __init__(
        self, catalog: Catalog, store: Store, prebuild: Callable[[Iterable[Path]], bool] = lambda paths: False
    ) -> None:
        """`prebuild` brings up to date those of some files that an SConstruct's own builders make."""
        self.catalog = catalog
        self.store = store
        self.read_while_planning: list[Path] = []
        self._prebuild = prebuild
        self._known: dict[tuple[str, object], Any] = {}

    def _once(self, key: tuple[str, object], find: Callable[[], Found]) -> Found:
        if key not in self._known:
            try:
                self._known[key] = find()
            except UserError as error:
                self._known[key] = error
        if isinstance(self._known[key], UserError):
            raise self._known[key]
        return self._known[key]

    def board(self, name: str) -> Board:
        return self._once(("board", name), lambda: load_board(self.catalog, name))

    def model(self, name: str) -> Model:
        return self._once(("model", name), lambda: self._load_model(name))

    def _load_model(self, name: str) -> Model:
        """An ONNX file is read by steps alone, but what decides which steps there are must exist now."""
        path = Path(name).expanduser().absolute()
        if path.suffix.lower() not in MODEL_SUFFIXES:
            named = (self.catalog.project / "models" / f"{name}{suffix}" for suffix in SUFFIXES)
            self._needed_now([path] if "/" in name or path.suffix.lower() in SUFFIXES else named)
        model = load_model(self.catalog, name)
        calibration, accuracy, source = model.calibration, model.accuracy, model.source
        self._needed_now([model.recipe, calibration.data, calibration.ranges, accuracy.data, accuracy.labels])
        if source and source.path and (source.sha256 or not source.path.suffix):
            self._needed_now([source.path])
        return model

    def _needed_now(self, paths: Iterable[Path | None]) -> None:
        present = list(filter(None, paths))
        self.read_while_planning += present
        self._prebuild(present)

    def forget_models(self) -> None:
        """Read them again when next asked, since more of the files that they name may be known by then."""
        self._known = {key: found for key, found in self._known.items() if key[0] != "model"}

    def tools(self, board: Board) -> BoardTools:
        return self._once(("tools", id(board)), lambda: find_tools(self.catalog, self.store, board))

    def load(self, targets: Sequence[str], models: Sequence[str]) -> tuple[list[Board], list[Model]]:
        """Load all of the files before anything is fetched, and report their mistakes together."""
        errors = []
        for load, name in [
            *((self.board, name) for name in targets),
            *((self.model, name) for name in models),
        ]:
            try:
                load(name)
            except UserError as error:
                errors.append(error)
        raise_all(errors)
        boards, loaded = list(map(self.board, targets)), list(map(self.model, models))
        for kind, names in (("board", [b.name for b in boards]), ("model", [m.name for m in loaded])):
            if twice := [name for name in names if names.count(name) > 1]:
                raise UserError(f"two {kind}s are called '{twice[0]}'", "list it once, or rename one file")
        return boards, loaded

    def _settle(
        self, kind: str, thing: Thing, load: Callable[[str], Thing], obtain: Callable[[Thing], Found]
    ) -> tuple[Thing, Found, list[Fallback]]:
        taken: list[Fallback] = []
        while True:
            try:
                return thing, obtain(thing), taken
            except Unavailable as reason:
                if not thing.fallback or len(taken) == _MAX_FALLBACKS:
                    raise
                other = load(str(thing.fallback))
                taken.append(
                    Fallback(
                        kind=kind, asked_for=thing.name, used=other.name, loss=other.notice, reason=reason
                    )
                )
                thing = other

    def plan_model(self, model: Model, board: Board, request: Request) -> tuple[ModelPlan, list[Fallback]]:
        def obtain(model: Model) -> ModelPlan:
            # A download that failed for one board is not tried again for the next.
            if failed := self._known.get(("unavailable", id(model))):
                raise failed
            try:
                return plan_model(model, board, request, self.catalog, self.store)
            except Unavailable as reason:
                self._known["unavailable", id(model)] = reason
                raise

        _, plan, taken = self._settle("model", model, self.model, obtain)
        return plan, taken

    def plan_bundles(
        self,
        boards: Sequence[Board],
        models: Sequence[Model],
        request: Request,
        contents: Contents,
        models_first: bool = True,
    ) -> list[BundlePlan]:
        """Return one bundle's plan for each board."""
        plans = [self.plan(board, models, request, models_first, contents) for board in boards]
        # A board may be asked for beside another that falls back to it.
        by_name = {plan.name: plan for plan in sorted(plans, key=lambda plan: not plan.fallbacks)}
        return join_boards(list(by_name.values()))

    def plan(
        self,
        board: Board,
        models: Sequence[Model],
        request: Request,
        models_first: bool = True,
        contents: Contents | None = None,
    ) -> BundlePlan:
        """With `models_first`, compiling C++ waits until the operators of every model have been accepted."""
        contents = contents or Contents()
        self._needed_now([request.calibration])
        for wheel in DECIDING_WHEELS:
            self.store.check_installed(wheel)

        def obtain_tools(candidate: Board) -> BoardTools | None:
            # A fallback that will be refused is named, but nothing is fetched for it.
            return None if request.strict and candidate is not asked else self.tools(candidate)

        asked = board
        board, tools, taken = self._settle("board", board, self.board, obtain_tools)
        backend = request.backend or board.default_backend
        if backend not in board.backends:
            fix = f"use backend={' or '.join(board.backends)}" + (f"; {board.notice}" if board.notice else "")
            raise UserError(f"the board {board.name} has no back end '{backend}'", fix)
        plans: dict[str, ModelPlan] = {}
        for model in models:
            plan, more = self.plan_model(model, board, dataclasses.replace(request, backend=backend))
            plans[plan.model.name] = plan
            taken += more
        if request.strict and taken:
            raise_all([fallback.refusal() for fallback in taken])
        assert tools
        board = find_backend(backend).as_needed(with_sysroots_glibc(board, tools.sysroot))
        ordered = tuple(plans[name] for name in sorted(plans))
        after = tuple(plan.checked for plan in ordered) if models_first else ()
        return Assembly(
            board,
            tools,
            ordered,
            tuple(taken),
            backend,
            request,
            self.catalog.project,
            self.store,
            after,
            contents.products,
            contents.spec,
        ).plan()
