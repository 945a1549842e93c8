"""What one run of SCons was asked for: all that a command needs in order to plan its work."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from crossdeploy.builders.variables import Values
from crossdeploy.config.board import Board
from crossdeploy.config.documents import FOLDERS, Catalog
from crossdeploy.config.model import Model
from crossdeploy.core import digests, terminal
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import acquire_lock
from crossdeploy.core.locations import home
from crossdeploy.core.steps import Step
from crossdeploy.native.products import Product
from crossdeploy.provision import licenses
from crossdeploy.provision.lock import FILE_NAME, Lock
from crossdeploy.provision.store import Store
from crossdeploy.workflows.model_plan import ModelPlan
from crossdeploy.workflows.plan import BundlePlan
from crossdeploy.workflows.planner import Planner


@dataclass(frozen=True)
class Job:
    """A command's work: `run` is called once the bundles are published and the steps are done.

    It fails by raising `UserError`, or by returning False when it has said why itself.
    """

    run: Callable[[], bool | None]
    bundles: Sequence[BundlePlan] = ()
    steps: Sequence[Step] = ()
    # Go on past steps that fail, and call `run` all the same. `Session.failures` then says what happened.
    tolerant: bool = False


class Session:
    def __init__(self, project: Path, values: Values, dry: bool, relock: bool) -> None:
        self.values = values
        self.request = values.request()
        self.catalog = Catalog(project)
        self.dry = dry
        path = project / FILE_NAME
        lock = Lock(path, recording=True) if relock else Lock.read(path)
        self.store = Store(
            home=home(), lock=lock, offline=values.switch("offline"), dry=dry, mirrors=values.mirrors()
        )
        self.planner = Planner(self.catalog, self.store)
        self.failures: dict[Path, UserError] = {}  # by step folder or bundle folder
        self._build_lock: int | None = None
        self._accept_licenses()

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
        if self._build_lock is None:
            if not self.dry:
                self._build_lock = acquire_lock(
                    self.request.build_dir / ".lock", "another build in this folder"
                )
            digests.recall(self._memo)

    def release_build_dir(self) -> None:
        """Let other builds go on, while a command such as `serve` keeps running."""
        if self._build_lock is not None:
            try:
                digests.memorise(self._memo)
            finally:
                os.close(self._build_lock)
                self._build_lock = None

    def _names(self, variable: str, kind: str) -> list[str]:
        if names := self.values.items(variable):
            return names
        raise UserError(
            f"no {variable}= is given",
            f"add {variable}=NAME, with one of: {', '.join(self.catalog.names(kind))}",
        )

    def boards(self) -> list[Board]:
        """Return the boards as they were asked for, with no fallback."""
        return self.planner.load(self._names("target", "board"), self.values.items("model"))[0]

    def models(self) -> list[Model]:
        return self.planner.load((), self._names("model", "model"))[1]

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
        """Return a bundle for each board, holding all of the models. Fallbacks are settled and announced."""
        return self._bundles

    @functools.cached_property
    def _bundles(self) -> list[BundlePlan]:
        boards, models = self.planner.load(self._names("target", "board"), self.values.items("model"))
        self.claim_build_dir()
        plans = [self.planner.plan(board, models, self.request) for board in boards]
        for text in dict.fromkeys(str(fallback) for plan in plans for fallback in plan.fallbacks):
            terminal.say(text)
        # A board may be asked for beside another that falls back to it.
        return list({plan.name: plan for plan in sorted(plans, key=lambda plan: not plan.fallbacks)}.values())

    def plan_apart(self, products: Sequence[Product] = (), models: Sequence[str] = ()) -> list[BundlePlan]:
        """Plan just these for each board, for the sake of their own steps."""
        boards, loaded = self.planner.load(self._names("target", "board"), models)
        self.claim_build_dir()
        return [self.planner.plan(board, loaded, self.request, products=products) for board in boards]

    def bundle(self) -> BundlePlan:
        """Return the one bundle, for commands that work with one device."""
        if len(self.values.items("target")) > 1:
            raise UserError("this command works with one board at a time", "give target= a single name")
        return self.bundles()[0]
