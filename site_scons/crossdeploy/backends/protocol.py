"""What a back end is: what it takes, what it wants left whole, and how it is compiled and simulated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from crossdeploy.config.board import Board
from crossdeploy.config.request import Request
from crossdeploy.core.steps import Built, Step
from crossdeploy.model.job import Job
from crossdeploy.model.precision.plan import Reduced, plan_precision
from crossdeploy.native.runtime import Runtime
from crossdeploy.native.toolchains import BoardTools
from crossdeploy.provision.store import Store


@dataclass(frozen=True, kw_only=True)
class Site:
    """The bundle that a back end may add to."""

    board: Board
    tools: BoardTools
    runtime: Runtime
    request: Request
    store: Store


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What a back end adds to a bundle, whatever its models are."""

    libraries: tuple[Built, ...] = ()  # ours: shipped in lib/, and on each model's link line (as needed)
    prebuilt: tuple[Path, ...] = ()  # a vendor's: shipped in lib/ with all that they need
    verbatim: tuple[Path, ...] = ()  # likewise, but neither stripped nor patched, and with nothing left out
    copies: tuple[tuple[object, str], ...] = ()  # (file or folder, its name in the bundle)
    facts: Mapping[str, object] = field(default_factory=dict)  # more keys for the manifest


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """What may pass between an accelerator and the CPU."""

    input_types: tuple[str, ...] = ()  # empty for any
    output_types: tuple[str, ...] = ()
    open_outputs: bool = False  # whose sizes the data decides
    reduces_precision: bool = False  # in every layer, so that post-processing is better left to the CPU


class Shell(Protocol):
    """A real board, as much of a transport as a back end needs."""

    name: str

    def shell(self, script: str) -> str: ...


@dataclass(frozen=True)
class Observation:
    """One line of `scons doctor`."""

    level: Literal["ok", "absent", "problem"]  # absent: only this back end needs it
    text: str
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """What a simulator answered while the model was compiled."""

    name: str  # for people
    answers: Built  # a folder: the outputs for "sample", and for each held-out sample by its number


@dataclass(frozen=True, kw_only=True)
class Compiled:
    objects: Built  # a folder: the *.o files to link, and description.json
    shipped: Built | None = None  # a folder, whose content goes into the bundle's models/
    checks: tuple[Step, ...] = ()  # must pass before the model is judged


class Backend(ABC):
    """It is loaded for every build, so it imports nothing heavy: its work is in the steps that it plans."""

    name: str

    # What it takes.
    precisions: tuple[str, ...]  # the first is the default
    left_whole: frozenset[str] = frozenset()  # ONNX operators that must reach it with no rewrite
    takes_open_dimensions = False  # ranges of sizes, in one compilation

    # How its code can be run.
    emulable = True  # under QEMU
    needs_driver = False  # if so, a failure to run on this machine is no fault of the model's
    hardware = ""  # for people: a part that only the board itself has, where a shell reaches it
    stand_in = ""  # for people: what a build of the graph for this machine's CPU is to it; empty if no check

    reproducible = True
    timed_step = ""  # the function that compiles a model with a timer on each kernel, if it can

    @abstractmethod
    def survey(self, job: Job) -> Built:
        """Plan a JSON list of `operators.Verdict`: whether it takes each node of the prepared graph."""

    def boundary(self) -> Boundary | None:
        """An accelerator that has one shares a model with the CPU, and takes lists of sizes."""
        return None

    def support_text(self) -> str:
        """Return what `inspect` says of an operator that it takes."""
        return f"runs on {self.name}"

    def reduce(self, job: Job, checked: Step) -> Reduced:
        """Plan the ONNX file at the job's precision."""
        return plan_precision(job, checked)

    @abstractmethod
    def compile(self, job: Job, graph: Built, checked: Built) -> Compiled:
        """Plan the board's files from that ONNX file."""

    def simulate(self, compiled: Compiled) -> Simulation | None:
        """Plan a simulator's answers. They are checked in place of the board's code."""
        return None

    def as_needed(self, board: Board) -> Board:
        """Return the board with all that it is sure to have if it has this accelerator."""
        return board

    def parts(self, site: Site) -> Parts:
        """Plan what it adds to a bundle."""
        return Parts()

    def examine(self, board: Board, device: Shell) -> Iterable[Observation]:
        """Look at a real board for what it needs there."""
        return ()
