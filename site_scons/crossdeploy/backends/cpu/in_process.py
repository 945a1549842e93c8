"""A graph compiled for this machine's CPU and run in this process, with no toolchain."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from crossdeploy.backends.cpu.compiler import compiling
from crossdeploy.backends.cpu.stepping import Stepper
from crossdeploy.compiler.codegen.llvm import this_machine_target
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.frontend.loading import stage_writer, to_relax
from crossdeploy.compiler.frontend.random_numbers import takes_seed
from crossdeploy.compiler.frontend.state import described_state, input_count
from crossdeploy.config.model import Function
from crossdeploy.core.errors import UserError
from crossdeploy.model.accuracy.steps import split_steps
from crossdeploy.model.onnx.runtime import reason


def compile_here(
    name: str, model: Path, converters: Mapping[str, Function], passes: Sequence[Function]
) -> tuple[Callable[[Sequence[np.ndarray]], list[np.ndarray]], list[dict[str, Any]]]:
    """Return a function from inputs to outputs, and the description of those."""
    module, outputs = to_relax(model, converters, passes, stage_writer(None))
    with compiling(name):
        executable = pipeline.build(module, this_machine_target())
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    first_run = [tvm.runtime.tensor(np.zeros(2, np.uint64))] * takes_seed(module)
    state, count = described_state(module), input_count(module)

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        stepper = Stepper(state)
        try:
            for step in split_steps(inputs, count):
                result = main(*stepper.arguments(step), *first_run)
                results = [result] if isinstance(result, tvm.runtime.Tensor) else list(result)
                stepper.keep(results)
        except Exception as error:
            cause = f"{name}, built for this machine, fails on a sample: {reason(error)}"
            raise UserError(cause, "if the sample is valid for the model, please report this") from None
        return [item.numpy() for item in results[stepper.result_count :]]

    return run, outputs
