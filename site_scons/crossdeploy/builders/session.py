"""What one run of SCons was asked for: all that a command needs in order to plan its work."""

from __future__ import annotations

import dataclasses
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.builders.variables import Values
from crossdeploy.config.board import Board
from crossdeploy.config.bundle import BundleSpec
from crossdeploy.config.documents import FOLDERS, Catalog
from crossdeploy.config.model import Model
from crossdeploy.config.request import Request
from crossdeploy.core import digests, terminal
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import acquire_lock
from crossdeploy.core.locations import home
from crossdeploy.core.steps import Step
from crossdeploy.native.products import Product
from crossdeploy.provision import licenses
from crossdeploy.provision.lock import FILE_NAME, Lock
from crossdeploy.provision.store import Store
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.build.planner import Contents, Planner
from crossdeploy.workflows.model.plan import ModelPlan


@dataclass(frozen=True)
class CommandJob:
    """A command's work: `run` is called once the bundles are published and the steps are done.

    It fails by raising `UserError`, or by returning False when it has said why itself.
    """

    run: Callable[[], bool | None]
    bundles: Sequence[BundlePlan] = ()
    steps: Sequence[Step] = ()
    # Go on past steps that fail, and call `run` all the same. `Session.failures` then says what happened.
    tolerant: bool = False


@dataclass(frozen=True, eq=False)
class Declared:
    """One call of `Bundle`, which makes a bundle for each board."""

    values: Values  # the command line, over the defaults of its environment and its own models
    spec: BundleSpec
    products: tuple[Product, ...]

    @property
    def contents(self) -> Contents:
        return Contents(self.spec, self.products, tuple(self.values.items("model")))


class Session:
    """`values` and `request` are those of the first chosen bundle."""

    def __init__(
        self,
        project: Path,
        values: Values,
        dry: bool,
        relock: bool,
        prebuild: Callable[[Iterable[Path]], bool],
    ) -> None:
        self.values = values
        self.request = values.request()
        self.catalog = Catalog(project)
        self.dry = dry
        self.declared: list[Declared] = []
        self.chosen: list[Declared] = []  # by bundle=, once all are declared
        self.failures: dict[Path, UserError] = {}  # by step folder or bundle folder
        self.seconds: dict[Path, float] = {}  # how long each step that ran took, by its folder
        self._prebuild = prebuild
        self._plans: dict[Declared, list[BundlePlan]] = {}
        self._announced: set[str] = set()
        self._build_lock: int | None = None
        self._locking = threading.Lock()
        digests.recall(self._memo)  # for the YAML files, which are read before the folder is claimed
        self._open_store(relock)
        self._accept_licenses()

    def _open_store(self, relock: bool) -> None:
        path, values = self.catalog.project / FILE_NAME, self.values
        lock = Lock(path, recording=True) if relock else Lock.read(path)
        self.store = Store(
            home=home(), lock=lock, offline=values.switch("offline"), dry=self.dry, mirrors=values.mirrors()
        )
        self.planner = Planner(self.catalog, self.store, self._prebuild)

    def is_chosen(self, bundle: Declared) -> bool:
        return not bundle.values["bundle"] or bundle.spec.name in bundle.values.items("bundle")

    def finish_declaring(self, relock: bool) -> None:
        """The SConstruct has been read, so all of its bundles, aliases and builders are known."""
        if relock != self.store.lock.recording:
            self._open_store(relock)
        if self._prebuild(self.planner.read_while_planning):
            self.forget_plans()
        declared = self.declared or [Declared(self.values, BundleSpec(), ())]
        names = [bundle.spec.name for bundle in declared if bundle.spec.name]
        for name in (name for bundle in declared for name in bundle.values.items("bundle")):
            if name not in names:
                fix = (
                    suggest(name, names)
                    if names
                    else "give name= to Bundle in the SConstruct, or drop bundle="
                )
                raise UserError(f"no bundle is called '{name}'", fix)
        self.chosen = list(filter(self.is_chosen, declared))
        self.values = self.chosen[0].values
        self.request = self.values.request()

    def forget_plans(self) -> None:
        self._plans.clear()
        self.planner.forget_models()

    def _accept_licenses(self) -> None:
        if not (accepted := self.values.items("accept_licenses")):
            return
        given = [Path(name) for name in (*self.values.items("target"), *self.values.items("model"))]
        files = [self.catalog.find(kind, name) for kind in FOLDERS for name in self.catalog.names(kind)]
        files += [other for file in given if file.is_file() for other in file.parent.glob("*.y*ml")]
        texts = (file.read_text(errors="replace") for file in files)
        known = {
            *licenses.TERMS,
            *(name for text in texts for name in re.findall(r"license: *[\"']?([\w.+-]+)", text)),
        }
        for name in accepted:
            if name not in known:
                raise UserError(f"no licence is called '{name}'", suggest(name, known))
            if not self.dry:
                licenses.accept(self.store.home, name)

    @property
    def _memo(self) -> Path:
        return self.request.build_dir / "digests.json"

    def claim_build_dir(self) -> None:
        """Wait for any other build in this build folder. Planning comes after, so that it sees the result."""
        with self._locking:
            if self._build_lock is None:
                if not self.dry:
                    self._build_lock = acquire_lock(
                        self.request.build_dir / ".lock", "another build in this folder"
                    )
                digests.recall(self._memo)

    def release_build_dir(self) -> None:
        """Let other builds go on, while a command such as `serve` keeps running."""
        with self._locking:
            if self._build_lock is not None:
                try:
                    digests.memorise(self._memo)
                finally:
                    os.close(self._build_lock)
                    self._build_lock = None

    def names(self, values: Values, variable: str, kind: str) -> list[str]:
        if names := values.items(variable):
            return names
        raise UserError(
            f"no {variable}= is given",
            f"add {variable}=NAME, with one of: {', '.join(self.catalog.names(kind))}",
        )

    def _load(self, values: Values) -> tuple[list[Board], list[Model]]:
        return self.planner.load(self.names(values, "target", "board"), values.items("model"))

    def boards(self) -> list[Board]:
        """Return the boards as they were asked for, with no fallback."""
        boards = (board for bundle in self.chosen for board in self._load(bundle.values)[0])
        return list({id(board): board for board in boards}.values())

    def models(self) -> list[Model]:
        names = [name for bundle in self.chosen for name in bundle.values.items("model")]
        return self.planner.load((), list(dict.fromkeys(names)) or self.names(self.values, "model", "model"))[
            1
        ]

    def model_plans(self, board: Board) -> list[ModelPlan]:
        """Plan the models alone, with no toolchain."""
        self.claim_build_dir()
        plans = []
        for model in self.models():
            plan, taken = self.planner.plan_model(model, board, self.request)
            for fallback in taken:
                if self.request.strict:
                    raise fallback.refusal()
                terminal.say(str(fallback))
            plans.append(plan)
        return plans

    def bundles(self) -> list[BundlePlan]:
        """Return each chosen bundle for each board. Fallbacks are settled and announced."""
        return list({plan.folder: plan for bundle in self.chosen for plan in self.plans_of(bundle)}.values())

    def is_planned(self, bundle: Declared) -> bool:
        return bundle in self._plans

    def plans_of(self, bundle: Declared) -> list[BundlePlan]:
        if bundle not in self._plans:
            boards, models = self._load(bundle.values)
            self.claim_build_dir()
            plans = self.planner.plan_bundles(boards, models, self._request(bundle.values), bundle.contents)
            for text in (str(fallback) for plan in plans for fallback in plan.fallbacks):
                if text not in self._announced:
                    self._announced.add(text)
                    terminal.say(text)
            self._refuse_namesakes(bundle, plans)
            self._plans[bundle] = plans
        return self._plans[bundle]

    def _request(self, values: Values) -> Request:
        """Environments share one build folder, the first one's."""
        return dataclasses.replace(values.request(), build_dir=self.request.build_dir)

    def _refuse_namesakes(self, bundle: Declared, plans: Sequence[BundlePlan]) -> None:
        for other, others in self._plans.items():
            shared = {plan.name for plan in plans} & {plan.name for plan in others}
            if shared and (other.spec, other.products) != (bundle.spec, bundle.products):
                cause = f"this bundle and the one at {other.spec.place} are both called {min(shared)}"
                raise UserError(cause, "give each its own name=", bundle.spec.place)

    def plan_apart(
        self, values: Values, products: Sequence[Product] = (), models: Sequence[str] = ()
    ) -> list[BundlePlan]:
        """Plan just these for each board, for the sake of their own steps."""
        boards, loaded = self.planner.load(self.names(values, "target", "board"), models)
        self.claim_build_dir()
        contents, request = Contents(products=tuple(products)), self._request(values)
        return [self.planner.plan(board, loaded, request, contents=contents) for board in boards]

    def bundle(self) -> BundlePlan:
        """Return the one bundle, for commands that work with one device."""
        if len(names := dict.fromkeys(bundle.spec.name for bundle in self.chosen)) > 1:
            fix = f"add bundle=NAME, with one of: {', '.join(filter(None, names))}"
            raise UserError("this command works with one bundle at a time", fix)
        if len({name for bundle in self.chosen for name in bundle.values.items("target")}) > 1:
            raise UserError("this command works with one board at a time", "give target= a single name")
        if len(plans := self.bundles()) > 1:
            raise UserError("this command works with one bundle at a time", "give each Bundle a name=")
        return plans[0]
