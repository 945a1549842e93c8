"""Runs a staged bundle's model on this machine, natively or emulated. It never reaches out to a board."""

from __future__ import annotations

import re
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from crossdeploy.config.architectures import native_flags, this_machine
from crossdeploy.config.board import Board
from crossdeploy.config.cpu_features import needed_features, reported_features
from crossdeploy.core import process
from crossdeploy.core.descriptions import compiled_variants
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import read_json
from crossdeploy.device.local import Local
from crossdeploy.device.qemu import Qemu
from crossdeploy.device.runner import Run, run_model
from crossdeploy.device.transport import ProgramFailed
from crossdeploy.model.accuracy.arrays import load_arrays, save_arrays
from crossdeploy.provision.store import Store

if TYPE_CHECKING:
    import numpy as np

# The most multiply-adds to emulate. It is not a time, so that every machine makes the same choice.
_MOST_EMULATED = 2.5e9
_COST_OF_AN_ELEMENT = 20
# The audit judges whether a bundle loads on its board. This machine may lack what the board has.
_LOADER_REFUSES = re.compile(r"[^\s:]+: cannot open shared object file|version `[^']+' not found")
_Result = TypeVar("_Result")
_FIX = "run 'scons verify', with device= for the board"


@dataclass(frozen=True, kw_only=True)
class Staged:
    """One model in a staged bundle."""

    name: str
    board: Board
    needs_driver: bool
    emulable: bool
    facts: Path
    description: Path
    parts: Mapping[str, Path]  # what a run reads of the bundle, so that a change to the rest costs no run
    store: Store


class NotOnAnyMachine(Unavailable):
    """The reason lies in the bundle, and not in what this machine happens to have."""


class BoardCode:
    """Opening or running it raises `Unavailable`, with the reason, if this machine cannot do so."""

    def __init__(self, staged: Staged, variant: str = "") -> None:
        """It runs the code for the board's own `cpu`, unless it is given one of its variants."""
        self._variants = [] if variant else compiled_variants(read_json(staged.description))
        self._cpu_variant = variant or (staged.board.cpu.name if self._variants else "")
        staged = replace(staged, board=as_variant(staged.board, variant)) if variant else staged
        self._staged, self._bundle = staged, staged.parts["lib"].parent
        waived = (waiver.file for waiver in staged.board.waivers if waiver.check == "undefined-symbol")
        if any(fnmatchcase(f"models/{staged.name}.so", files) for files in waived):
            raise NotOnAnyMachine("the board file waives symbols that only the board has", _FIX)
        self._device = Local(staged.store) if runs_natively(staged.board) else _emulator(staged)
        self.where = self._device.name

    def for_each_variant(self, work: Callable[[BoardCode], _Result]) -> tuple[dict[str, _Result], str]:
        """Return the result for each variant that can run here, and a clause that says which those are."""
        results, not_run = {}, {}
        for name in self._variants:
            try:
                results[name] = work(BoardCode(self._staged, name))
            except Unavailable as error:
                not_run[name] = reason(error)
            except ProgramFailed as error:
                raise ProgramFailed(f"in the variant for {name}, {error.cause}", error.fix) from None
        return results, f"; {variants_text(list(results), not_run)}" if self._variants else ""

    def affords(self, work: Mapping[str, Any]) -> bool:
        """Say whether a run of so many `multiply_adds` and `elements` is quick enough for a check."""
        return not self._device.emulated or emulated_work(work) <= _MOST_EMULATED

    def write_outputs(self, inputs: Sequence[Path], outputs: Path) -> None:
        try:
            run = Run(model=self._staged.name, inputs=inputs, outputs=outputs, cpu_variant=self._cpu_variant)
            run_model(self._device, str(self._bundle), run)
        except ProgramFailed as error:
            if refusal := _LOADER_REFUSES.search(error.cause):
                raise Unavailable(f"on {self.where}, {refusal[0]}", _FIX) from None
            # We track the instructions that matter to kernels, and LLVM may use a few others.
            other_cpu = not self._device.emulated and self._staged.board.cpu.name != "native"
            if other_cpu and process.ending(-signal.SIGILL) in error.cause:
                raise Unavailable("this machine lacks one of its instructions", _FIX) from None
            # This machine's accelerator, if it has one, may be too small for the model or lack a feature.
            if self._staged.needs_driver and (self._device.emulated or "was killed" not in error.cause):
                raise Unavailable(error.cause, _FIX) from None
            raise

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
            self.write_outputs(save_arrays(Path(scratch, "in"), inputs), Path(scratch))
            return load_arrays(Path(scratch))


def as_variant(board: Board, name: str) -> Board:
    return replace(board, cpu=board.cpu.variant(name))


def variants_text(run: Sequence[str], not_run: Mapping[str, str]) -> str:
    """Say which CPU variants were run, and why the others were not."""
    parts = [f"also run: the code for {' and '.join(run)}"] if run else []
    return "; ".join([*parts, *(f"not run: the code for {name} ({why})" for name, why in not_run.items())])


def runs_natively(board: Board) -> bool:
    if board.cpu.name == "native":
        return True
    if board.arch.name != this_machine() or board.libc.kind == "bionic":
        return False
    return needed_features(board.cpu) <= reported_features(board.arch.name, native_flags())


def emulated_work(counts: Mapping[str, Any]) -> float:
    return float(counts["multiply_adds"] + _COST_OF_AN_ELEMENT * counts["elements"])


def _emulator(staged: Staged) -> Qemu:
    facts = read_json(staged.facts)
    if not staged.emulable:
        raise NotOnAnyMachine("an emulator cannot run this back end's code", _FIX)
    if staged.board.libc.kind == "bionic":
        raise NotOnAnyMachine("it needs Android's own libraries", _FIX)
    if emulated_work(facts.get("sample_work", facts)) > _MOST_EMULATED:
        raise NotOnAnyMachine("it would take too long to emulate", _FIX)
    try:
        return Qemu(staged.board, staged.store)
    except UserError as error:  # the bundle itself needs none of what is fetched for it
        raise Unavailable(error.cause, error.fix) from None


def watched_after(error: Unavailable, model_file: Path) -> list[Path]:
    """A step that watches a file is not cached, so a machine that can run more does not get this result."""
    return [] if isinstance(error, NotOnAnyMachine) else [model_file]


def reason(error: Unavailable) -> str:
    """Return the cause on one line, less any list of the places that were tried."""
    return " ".join(error.cause.partition(". Tried:")[0].split())
