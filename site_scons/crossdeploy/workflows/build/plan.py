"""The steps that make one bundle."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossdeploy.backends.protocol import Parts, Site
from crossdeploy.backends.registry import find_backend
from crossdeploy.bundle.folders import BUNDLE, PrivateFolders
from crossdeploy.bundle.formats import Release
from crossdeploy.bundle.system import System
from crossdeploy.config.board import Board
from crossdeploy.config.bundle import BundleSpec
from crossdeploy.config.request import Request
from crossdeploy.core.locations import SHIPPED, distribution, installed_version
from crossdeploy.core.steps import Built, Step
from crossdeploy.core.version import VERSION
from crossdeploy.native.compiler import Compiler
from crossdeploy.native.java import plan_jni_library
from crossdeploy.native.packages import plan_packages
from crossdeploy.native.products import Product, Workshop
from crossdeploy.native.runtime import Runtime, plan_launcher, plan_model_library, plan_runtime
from crossdeploy.native.toolchains import BoardTools
from crossdeploy.provision.store import Store
from crossdeploy.workflows.build.fallbacks import Fallback
from crossdeploy.workflows.build.formats import plan_outputs
from crossdeploy.workflows.build.licenses import license_copies
from crossdeploy.workflows.build.own_files import plan_shipped
from crossdeploy.workflows.build.sdk import sdk_copies
from crossdeploy.workflows.model.accuracy import plan_check
from crossdeploy.workflows.model.plan import ModelPlan

# The installed wheels that decide a bundle's bytes.
DECIDING_WHEELS = ("apache-tvm", "apache-tvm-ffi", "numpy", "onnx", "onnxruntime", "patchelf", "pillow")


@dataclass(frozen=True, kw_only=True)
class BundlePlan:
    name: str
    spec: BundleSpec
    board: Board
    tools: BoardTools
    models: tuple[ModelPlan, ...]
    variant: str
    fallbacks: tuple[Fallback, ...]
    folder: Path  # this and the archives are in the output folder
    archive: Path  # this and the next are there only if they are among `outputs`
    debug_archive: Path
    runtime: Runtime
    packages: tuple[Step, ...]
    products: Mapping[Product, Built]
    model_libraries: Mapping[str, Built]  # by the model's name
    staged: Built  # the audited bundle, in the build folder
    runnable: Built  # the same, with model_run and the samples even if they are omitted
    release: Release
    outputs: Mapping[Path, Built]  # each file that is published beside the folder, and what makes it
    checks: tuple[Step, ...]  # must pass before the bundle is published
    model_checks: Mapping[str, Built | None]  # by the model's name: what its check found, if it has one
    model_only: str = ""  # how to supply what the board would need to run the models

    @property
    def compiler(self) -> Compiler:
        return self.tools.user

    @property
    def runnable_folder(self) -> Path:
        return self.folder if self.runnable == self.staged else self.runnable.path

    @property
    def steps(self) -> tuple[Step, ...]:
        return (
            *self.checks,
            self.staged.step,
            self.runnable.step,
            *(built.step for built in self.outputs.values()),
        )


@dataclass(frozen=True)
class Assembly:
    """A board and models that are settled, and at hand."""

    board: Board
    tools: BoardTools
    models: tuple[ModelPlan, ...]
    fallbacks: tuple[Fallback, ...]
    backend: str
    request: Request
    project: Path
    store: Store
    after: tuple[Step, ...]
    products: tuple[Product, ...] = ()  # the SConstruct's own programs and libraries
    spec: BundleSpec = field(default_factory=BundleSpec)

    def plan(self) -> BundlePlan:
        board, tools, request, store = self.board, self.tools, self.request, self.store
        name = bundle_name(board.name, self.models, self.backend, request.variant, self.spec.name)
        # First, so that a vendor's licence is asked for before the runtime's parts are downloaded.
        objects = {plan.model.name: plan.objects for plan in self.models}
        runtime = plan_runtime(tools.runtime, board, request, store, self.after, self.spec.omit & {"tvm_rpc"})
        packages = plan_packages(board, tools, request, store, runtime.cxx_probe)
        parts = find_backend(self.backend).parts(
            Site(board=board, tools=tools, runtime=runtime, request=request, store=store)
        )
        workshop = Workshop(
            board=board,
            compiler=tools.user,
            runtime=runtime,
            packages=packages,
            request=request,
            project=self.project,
        )
        products = {product: workshop.plan(product) for product in self.products}
        model_libraries = {
            plan.model.name: plan_model_library(
                runtime, plan.model.name, objects[plan.model.name], board, parts.libraries, _labels(plan)
            )
            for plan in self.models
        }
        kernel = None
        if board.kernel:
            from crossdeploy.workflows.build.kernel import plan_kernel  # slow to load, and seldom needed

            kernel = plan_kernel(board.kernel, board, self.project, request, store)
        folder = request.build_dir / "bundles" / name
        staged = Step(
            verb="audit",
            subject=name,
            folder=folder / "staged",
            function="crossdeploy.bundle.staging:stage_bundle",
            arguments={
                "files": list(self._files(runtime, parts, model_libraries, products)),
                "packages": {name: step / "" for name, step in packages.items()},
                "library_dirs": self._library_dirs(),
                "launcher": tools.static and plan_launcher(tools.static, board, request, self.after),
                "copies": [
                    *self._copies(),
                    *runtime.licenses,
                    *parts.copies,
                    *([(kernel.licenses, "licenses/kernel")] if kernel else []),
                ],
                "kernel": kernel and kernel.finished,
                "models": [(plan.objects / "description.json", _model_facts(plan)) for plan in self.models],
                "system": System.of(board, tools),
                "waivers": board.waivers,
                "facts": self._facts(name) | dict(parts.facts),
                "private": self._private_folders(),
            },
            cacheable=False,  # quick, and what it looks for depends on where this checkout is
        )
        staged, runnable = plan_shipped(staged, self.spec)
        release = Release(
            name=name,
            spec=self.spec,
            board=board,
            tools=tools,
            staged=staged / BUNDLE,
            work=folder,
            out_dir=request.out_dir,
            epoch=request.epoch,
            store=store,
        )
        checks = {
            plan.model.name: plan_check(plan, board, runnable / BUNDLE, request, store)
            for plan in self.models
        }
        archive, symbols = (request.out_dir / f"{release.stem}{end}" for end in (".tar.gz", ".debug.tar.gz"))
        return BundlePlan(
            name=name,
            spec=self.spec,
            board=board,
            tools=tools,
            models=self.models,
            variant=request.variant,
            fallbacks=self.fallbacks,
            folder=request.out_dir / name,
            archive=archive,
            debug_archive=symbols,
            runtime=runtime,
            packages=tuple(packages.values()),
            products=products,
            model_libraries=model_libraries,
            staged=staged / BUNDLE,
            runnable=runnable / BUNDLE,
            release=release,
            outputs=plan_outputs(release),
            checks=(
                *(plan.checked for plan in self.models),
                *(each.step for each in checks.values() if each),
            ),
            model_checks=checks,
            model_only=str(parts.facts.get("model_only", "")),
        )

    def _files(
        self, runtime: Runtime, parts: Parts, models: Mapping[str, Built], products: Mapping[Product, Built]
    ) -> Iterator[tuple[Built | Path, str, str]]:
        # Steps start in this order, and a model is slow to compile.
        yield from ((library, "models", "model") for library in models.values())
        yield runtime.library, "lib", "runtime"
        yield from ((program, "bin", "runtime") for program in runtime.programs)
        yield from ((library, "lib", "runtime") for library in parts.libraries)
        if "aar" in self.spec.formats and self.board.libc.kind == "bionic":
            yield plan_jni_library(runtime, self.request.launcher), "lib", "runtime"
        yield from ((built, product.folder, "project") for product, built in products.items())
        yield from ((path, "lib", "prebuilt") for path in (*self.board.libraries, *parts.prebuilt))
        yield from ((path, "lib", "vendor") for path in parts.verbatim)
        yield from ((path, "bin", "prebuilt") for path in self.board.programs)

    def _library_dirs(self) -> list[Path]:
        linked = (path for product in self.products for path in product.prebuilt_dirs)
        # These count by their content, so one that holds the build's own output would never settle.
        apart = (path for path in linked if not self.request.build_dir.is_relative_to(path))
        return list(dict.fromkeys((*self.board.library_dirs, *apart)))

    def _copies(self) -> list[tuple[object, str]]:
        copies = [] if "sdk" in self.spec.omit else sdk_copies(self.request)
        copies += [(plan.extras, "models") for plan in self.models]
        copies += [(plan.compiled.shipped, "models") for plan in self.models if plan.compiled.shipped]
        return copies + license_copies(self.board, self.tools, self.models)

    def _facts(self, name: str) -> dict[str, Any]:
        compiler = self.tools.runtime
        versions = {
            wheel: installed_version(wheel) for wheel in DECIDING_WHEELS if wheel not in ("numpy", "pillow")
        }
        return {
            "name": name,
            **({"version": self.spec.version} if self.spec.version else {}),
            "board": self.board.facts(),
            "backend": self.backend,
            "variant": self.request.variant,
            "tools": {"crossdeploy": VERSION, **versions, compiler.kind: compiler.version},
            "fallbacks": [fallback.facts() for fallback in self.fallbacks],
        }

    def _private_folders(self) -> PrivateFolders:
        if self.request.variant == "asan":
            return PrivateFolders(())  # the sanitiser records each unit's path, whatever the flags say
        folders = (
            self.project,
            self.request.build_dir,
            SHIPPED,
            self.store.home,
            distribution("apache-tvm").parent,
        )
        # A folder as short as /src or /tmp could as well be the board's.
        return PrivateFolders(
            tuple(dict.fromkeys(str(folder) for folder in folders if len(folder.parts) > 2))
        )


def bundle_name(
    board: str, models: Sequence[ModelPlan], backend: str, variant: str, own_name: str = ""
) -> str:
    precisions = "+".join(sorted({plan.precision for plan in models} - {"fp32"}))
    suffixes = [word for word in (backend, precisions, variant) if word not in ("", "cpu", "release")]
    if own_name:
        return "-".join([own_name, board, *suffixes])
    return "-".join([board, "+".join(plan.model.name for plan in models) or "runtime", *suffixes])


def _labels(plan: ModelPlan) -> Built | None:
    return plan.extras.step / f"extras/{plan.model.name}.labels.txt" if plan.model.labels else None


def _model_facts(plan: ModelPlan) -> dict[str, Any]:
    facts = {"file": f"models/{plan.model.name}.so", "license": plan.model.license, "source": plan.origin}
    return facts | ({} if plan.backend.reproducible else {"reproducible": False})
