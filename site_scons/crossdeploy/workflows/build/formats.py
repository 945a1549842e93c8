"""Plans the files that a bundle is released as: its formats, its debug symbols and their signatures."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from crossdeploy.bundle import signing
from crossdeploy.bundle.formats import Release, Unsuitable, load_format, tar
from crossdeploy.core.errors import raise_all
from crossdeploy.core.steps import Built

if TYPE_CHECKING:
    from crossdeploy.workflows.build.plan import BundlePlan


def _asked_for(release: Release) -> list[str]:
    spec = release.spec
    names = (*spec.formats, *(["update"] if spec.update_from else []))
    return [name for name in dict.fromkeys(names) if name != "none"]


def unsuitable_formats(release: Release) -> dict[str, Unsuitable]:
    """Return the formats that are left out, since one SConstruct may serve boards of several kinds."""
    refusals = {}
    for name in _asked_for(release):
        try:
            load_format(name).check(release)
        except Unsuitable as refusal:
            refusals[name] = refusal
    return refusals


def _suitable(release: Release) -> list[str]:
    refusals = unsuitable_formats(release)
    names = [name for name in _asked_for(release) if name not in refusals]
    if not names:
        raise_all(list(refusals.values()))
    return names


def plan_outputs(release: Release) -> dict[Path, Built]:
    """Return all that one board's bundle is published as, apart from its folder."""
    files: dict[str, Built] = {}
    formats = list(map(load_format, _suitable(release)))
    for each in formats:
        files |= {} if each.JOINS_BOARDS else each.plan([release])
    return _signed(release, files | tar.plan_symbols(release)) if formats else {}


def join_boards(plans: Sequence[BundlePlan]) -> list[BundlePlan]:
    """Given one bundle's plans for each board, add the archives that hold several boards to the last."""
    joined = list(plans)
    formats = [_suitable(plan.release) for plan in plans]
    for name in dict.fromkeys(name for names in formats for name in names):
        if load_format(name).JOINS_BOARDS:
            members = [index for index, names in enumerate(formats) if name in names]
            releases = sorted((plans[index].release for index in members), key=lambda release: release.name)
            outputs = _signed(releases[0], load_format(name).plan(releases))
            checks = dict.fromkeys(check for index in members for check in joined[index].checks)
            last = joined[members[-1]]
            joined[members[-1]] = dataclasses.replace(
                last, outputs={**last.outputs, **outputs}, checks=tuple(checks)
            )
    return joined


def _signed(release: Release, files: Mapping[str, Built]) -> dict[Path, Built]:
    outputs = dict(files)
    if key := release.spec.sign:
        signing.check_key(key, release.spec.place)
        outputs |= {
            name + signing.SUFFIX: signing.plan_signature(name, file, key) for name, file in files.items()
        }
    return {release.out_dir / name: built for name, built in outputs.items()}
