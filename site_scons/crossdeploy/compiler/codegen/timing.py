"""What every target does to make a model time its own calls."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvm import relax

from crossdeploy.compiler.codegen.library import KernelCall, KernelLibrary
from crossdeploy.core.files import write_json

CLOCK = "crossdeploy.clock"  # the output that holds the times


def calls_of(body: relax.SeqExpr, library: KernelLibrary) -> dict[relax.Var, KernelCall]:
    return {
        binding.var: library.calls[binding.var]
        for block in body.blocks
        for binding in block.bindings
        if binding.var in library.calls
    }


def with_output(body: relax.SeqExpr, last: relax.Var) -> relax.Tuple:
    if not isinstance(body.body.ty, relax.TupleType):
        return relax.Tuple([body.body, last])
    return relax.Tuple([*(relax.TupleGetItem(body.body, n) for n in range(len(body.body.ty.fields))), last])


def write_timed(
    out: Path,
    facts: dict[str, Any],
    clock: Mapping[str, object],
    calls: Sequence[KernelCall],
    tilings: Mapping[str, list[str]],
) -> None:
    """Write the description, with `clock` as one more output, and calls.json."""
    facts["outputs"].append({**clock, "name": CLOCK, "position": len(facts["outputs"])})
    write_json(out / "objects" / "description.json", facts)
    write_json(out / "calls.json", {"calls": list(map(dataclasses.asdict, calls)), "tilings": tilings})
