"""Moves a finished bundle to the output folder, and tells the user about it."""

from __future__ import annotations

import contextlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.backends.split.placement import placement_summary
from crossdeploy.bundle.manifest import MANIFEST
from crossdeploy.bundle.signing import SUFFIX as SIGNATURE
from crossdeploy.core.digests import folder_digests, path_digest
from crossdeploy.core.files import read_json, read_json_or_none, remove_leftovers, replacing
from crossdeploy.core.locations import launch_command, shown
from crossdeploy.core.terminal import size_text
from crossdeploy.workflows.build.formats import unsuitable_formats
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.model.accuracy import check_summary

BUNDLE_ALIAS = "crossdeploy-bundle"


def release_files(plan: BundlePlan) -> list[Path]:
    """Return a bundle's archives, without symbols and signatures. With none, its manifest stands for it."""
    archives = [path for path in plan.outputs if path != plan.debug_archive and path.suffix != SIGNATURE]
    return archives or [plan.folder / MANIFEST]


def is_published(plan: BundlePlan) -> bool:
    staged = read_json_or_none(plan.staged.step.record)
    if not (staged and plan.folder.is_dir()):
        return False
    prefix = plan.staged.name + "/"
    files = {
        name.removeprefix(prefix): digest
        for name, digest in staged["files"].items()
        if name.startswith(prefix)
    }
    return folder_digests(plan.folder) == files and all(
        path.is_file() and path_digest(path) == path_digest(built.path)
        for path, built in plan.outputs.items()
    )


def publish(plan: BundlePlan) -> None:
    """Everything is copied before anything is renamed, so a full disk leaves the last good release."""
    if is_published(plan):
        return
    for path in (plan.folder, *plan.outputs):
        remove_leftovers(path)
    with contextlib.ExitStack() as renames:
        for path, built in plan.outputs.items():
            shutil.copy(built.path, renames.enter_context(replacing(path)))
        shutil.copytree(plan.staged.path, renames.enter_context(replacing(plan.folder)))
    # An earlier build's signature would be taken for this one's.
    for signature in {path.with_name(path.name + SIGNATURE) for path in plan.outputs} - plan.outputs.keys():
        signature.unlink(missing_ok=True)


def summary(plans: Sequence[BundlePlan]) -> str:
    lines = []
    for plan in plans:
        unpacked = sum(file.stat().st_size for file in plan.folder.rglob("*") if file.is_file())
        if plan.archive in plan.outputs:
            sizes = f"{size_text(plan.archive.stat().st_size)}, {size_text(unpacked)} unpacked"
            lines.append(f"bundle: {shown(plan.archive)} ({sizes})")
        else:
            lines.append(f"bundle: {shown(plan.folder)} ({size_text(unpacked)})")
        others = (path for path in plan.outputs if path not in (plan.archive, plan.debug_archive))
        lines += [
            f"        {shown(path)} ({size_text(path.stat().st_size)})"
            for path in others
            if path.suffix != SIGNATURE
        ]
        if plan.outputs and plan.spec.sign:
            lines.append(f"        each signed in a {SIGNATURE} file, with {shown(plan.spec.sign)}")
        skipped = unsuitable_formats(plan.release)
        lines += [f"note: no {name} was made: {refusal.cause}" for name, refusal in skipped.items()]
        for model in (model for model in plan.models if model.job.splits):
            lines += placement_summary(read_json(model.objects.path / "description.json"))
        lines += [line for name, check in plan.model_checks.items() for line in check_summary(name, check)]
    fallbacks = {str(fallback): fallback.used for plan in plans for fallback in plan.fallbacks}
    notices = {model.model.name: model.model.notice for plan in plans for model in plan.models}
    lines += [
        f"note: {name}: {text}" for name, text in notices.items() if text and name not in fallbacks.values()
    ]
    return "\n".join([*lines, *fallbacks])


def next_command(plans: Sequence[BundlePlan], variables: Mapping[str, str], project: Path) -> str:
    """Return the command that checks what was just built."""
    program = launch_command(project)
    words = [
        f"{name}={value}" for name, value in variables.items() if name not in ("accept_licenses", "verbose")
    ]
    needs_phone = any(plan.board.libc.kind == "bionic" and not plan.board.device for plan in plans)
    return shlex.join(
        [program, "verify", *words, *(["device=adb"] if needs_phone and "device" not in variables else [])]
    )
