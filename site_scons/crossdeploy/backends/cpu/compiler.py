"""The step that compiles a model for one CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossdeploy.compiler.codegen.data_object import MOST_IN_A_LIBRARY
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu.variants import compile_variants, report_tuning, variants_of
from crossdeploy.compiler.frontend.loading import stage_writer, to_relax
from crossdeploy.compiler.frontend.random_numbers import takes_seed
from crossdeploy.compiler.frontend.state import described_state
from crossdeploy.config.architectures import ARCHITECTURES, Cpu
from crossdeploy.config.model import Function
from crossdeploy.core import terminal
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json, write_json
from crossdeploy.core.locations import shown
from crossdeploy.model.onnx.reading import refuse_more_weights
from crossdeploy.model.onnx.values import Unsupported
from crossdeploy.model.user_code import local_imports


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    """Turn a failure within TVM into an error that names the model."""
    try:
        yield
    except (OSError, UserError):
        raise  # the weights are written meanwhile, and the disk may be full
    except Exception as error:
        if terminal.verbose:
            raise
        fix = "cut the graph with 'outputs' to find the operator, and please report it; verbose=1 shows more"
        detail = f": {error}" if isinstance(error, Unsupported) else ""
        raise UserError(f"TVM cannot compile the model{detail}", fix, f"model {name}") from None


def compile_model(
    out: Path,
    *,
    model: Path,
    inputs: Path,
    facts: Mapping[str, object],
    cpu: Cpu,
    converters: Mapping[str, Function],
    passes: Sequence[Function],
    dump_ir: str,
    tuning: Path | None = None,
) -> list[Path]:
    """`dump_ir` is empty, or the name that the step's folder will have."""
    if ARCHITECTURES[cpu.arch].bits == 32:
        fix = "use a lower precision, or a 64-bit board"
        refuse_more_weights(model, MOST_IN_A_LIBRARY, "a 32-bit board", fix)
    on_stage = stage_writer(out / "ir" if dump_ir else None)
    module, outputs = to_relax(model, converters, passes, on_stage)
    facts = {**facts, "random": True} if takes_seed(module) else facts
    facts = {**facts, "state": state} if (state := described_state(module)) else facts
    variants = variants_of(cpu, tuning, str(facts["precision"]))
    objects, shipped = out / "objects", out / "shipped"
    objects.mkdir()
    shipped.mkdir()
    with compiling(str(facts["name"])):
        compile_variants(
            module, variants, WeightsFile(shipped / f"{facts['name']}.weights"), objects, on_stage
        )
    facts = {**facts, "cpu": variants[0].facts, "inputs": read_json(inputs), "outputs": outputs}
    if cpu.variants:
        facts["cpu_variants"] = [each.facts | {"module": each.module} for each in variants[1:]]
    write_json(objects / "description.json", facts)
    if facts["precision"] == "fp16" and not any(each.machine.half_arithmetic for each in variants):
        gain = "the weights take half the space, and it computes in fp32, at about the same speed"
        terminal.announce("note", f"{variants[0].facts['name']} has no fp16 arithmetic that we use: {gain}")
    if dump_ir:
        terminal.announce("keep", f"the IR of each stage in {shown(out.parent / dump_ir / 'ir')}")
    return local_imports() + report_tuning(variants)
