"""Runs a model on a user's photo or array, and says what came out."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError, suggest
from crossdeploy.core.files import read_json, replacing
from crossdeploy.core.locations import shown
from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.runner import Run, run_model
from crossdeploy.device.transport import Transport
from crossdeploy.model.accuracy.arrays import save_arrays
from crossdeploy.model.accuracy.input_shapes import sizes_in
from crossdeploy.model.accuracy.preprocess import load_input
from crossdeploy.model.accuracy.steps import split_steps
from crossdeploy.workflows.build.plan import BundlePlan
from crossdeploy.workflows.device.deploy import trial_copy
from crossdeploy.workflows.model.plan import ModelPlan

if TYPE_CHECKING:
    import numpy as np

TOP_CLASSES = 5


def run_bundle(plan: BundlePlan, device: Transport | RunningServer, inputs: str, outputs: Path) -> None:
    """Run each model, and save its outputs as <outputs>/<model>/0.npy, ... No input means the sample."""
    with tempfile.TemporaryDirectory(prefix="crossdeploy-") as scratch:
        # Every mistake in the inputs comes before the wait for the device.
        runs = [_prepared(model, inputs, Path(scratch, model.model.name)) for model in plan.models]
        bundle = trial_copy(plan, device)
        for model, run in zip(plan.models, runs, strict=True):
            assert run.outputs
            terminal.announce("run", f"{run.model} on {device.name}")
            with terminal.Progress(f"run {run.model}"):
                run_model(device, bundle, run)
            for file in run.outputs.iterdir():
                with replacing(outputs / run.model / file.name) as fresh:
                    shutil.copyfile(file, fresh)
            _show(plan, model, outputs / run.model)


def _description(model: ModelPlan) -> Any:
    return read_json(model.objects.path / "description.json")


def _prepared(model: ModelPlan, inputs: str, folder: Path) -> Run:
    (folder / "outputs").mkdir(parents=True)
    return Run(model=model.model.name, inputs=input_files(model, inputs, folder), outputs=folder / "outputs")


def input_files(model: ModelPlan, inputs: str, folder: Path) -> list[Path]:
    """Write what `input=` names into the folder, as the model takes it. No files stand for the sample."""
    described, arrays = _description(model)["inputs"], []
    names, words = [item["name"] for item in described], inputs.split(",")
    # A model with state takes its inputs once for each step.
    in_steps = (
        model.model.signature.state and names and not (len(words) % len(names) or os.path.isfile(inputs))
    )
    for text in map(",".join, split_steps(words, len(names))) if in_steps else [inputs]:
        files = assign_inputs(text, names, model.model.name)
        step = [load_input(file, item) for file, item in zip(files, described, strict=False)]
        sizes_in(described[: len(step)], [array.shape for array in step], None)
        arrays += step
    return save_arrays(folder, arrays)


def assign_inputs(text: str, names: Sequence[str], model: str) -> list[Path]:
    """Read `[NAME=]FILE,...` into a file for each input: the named ones first, then the others in order."""
    if not text:
        return []
    named: dict[str, str] = {}
    unnamed = []
    for word in [text] if len(names) == 1 else text.split(","):
        # Names and files may both hold "=", so the longest name wins.
        if name := max((name for name in names if word.startswith(f"{name}=")), key=len, default=""):
            if name in named:
                raise UserError(f"input '{name}' is given twice", "remove one")
            named[name] = word[len(name) + 1 :]
        elif "=" in word and not Path(word).exists():
            unknown = word.partition("=")[0]
            raise UserError(f"{model} has no input '{unknown}'", suggest(unknown, names))
        else:
            unnamed.append(word)
    if len(named) + len(unnamed) != len(names):
        cause = f"{model} takes {len(names)} inputs, and input= gives {len(named) + len(unnamed)}"
        raise UserError(cause, "write input=" + ",".join(f"{name}=FILE" for name in names))
    return [Path(named[name] if name in named else unnamed.pop(0)).expanduser() for name in names]


def _show(plan: BundlePlan, model: ModelPlan, folder: Path) -> None:
    import numpy as np

    description = _description(model)
    labels_file = plan.folder / "models" / f"{model.model.name}.labels.txt"
    labels = labels_file.read_text(errors="replace").splitlines() if labels_file.exists() else []
    if description.get("notice"):
        terminal.warn(f"{model.model.name}: {description['notice']}")
    for position, output in enumerate(description["outputs"]):
        file = folder / f"{position}.npy"
        values = np.load(file)
        terminal.say(f"\n{output['name']}: {values.dtype} {list(values.shape)}, saved in {shown(file)}")
        if labels and values.size == len(labels) == max(values.shape, default=0):
            terminal.say(terminal.table(top_classes(values, labels)))


def top_classes(scores: np.ndarray, labels: Sequence[str]) -> list[tuple[str, ...]]:
    """Return rows of share, label and class number. Scores that are not probabilities go through softmax."""
    import numpy as np

    shares = scores.astype(np.float64).ravel()
    if not (shares.min() >= 0 and abs(shares.sum() - 1) < 0.01):
        shares = np.exp(shares - shares.max())
        shares /= shares.sum()
    best = np.argsort(-shares, kind="stable")[:TOP_CLASSES]
    return [(f"{shares[index]:6.1%}", labels[index], f"(class {index})") for index in best]
