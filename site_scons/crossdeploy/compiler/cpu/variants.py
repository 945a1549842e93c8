"""Compiles one module for a CPU and its variants, over one copy of the weights.

Each variant has bytecode of its own, which calls an earlier variant's kernel wherever it would have made the
same one. A variant that would repeat another altogether adds nothing to the file.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import tvm
import tvm_ffi
from tvm import relax, tirx

from crossdeploy.compiler.codegen.data_object import export_code, write_objects
from crossdeploy.compiler.codegen.llvm import cpu_features, llvm_target
from crossdeploy.compiler.codegen.weights_file import WeightsFile
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.cpu.machine import Machine, SharedLayout, describe
from crossdeploy.compiler.frontend.loading import StageHook
from crossdeploy.compiler.tuning.records import Picks, Scope
from crossdeploy.config.architectures import Cpu
from crossdeploy.config.cpu_features import needed_features

_WEIGHT_TYPES = ("float32", "float16", "int8")


@dataclass(kw_only=True)
class CpuVariant:
    cpu: Cpu
    target: tvm.target.Target
    machine: Machine
    picks: Picks
    module: int = 0  # the place in the list of the variant whose bytecode it runs
    # What it has compiled: each kernel under its name, and the functions that call them.
    kernels: dict["_Code", str] = field(default_factory=dict)
    calls: "_Code | None" = None

    @property
    def facts(self) -> dict[str, object]:
        return {"name": str(self.target.attrs["mcpu"]), "features": cpu_features(self.target)}

    def work_on(self, types: Sequence[str]) -> object:
        """Two variants with the same answer make the same kernels of these types of tensor."""
        return self.machine.as_seen_by(types), self.picks.wanted


@dataclass(frozen=True, eq=False)
class _Code:
    """Equal where LLVM would be given the same code, and would have the same instructions for it."""

    code: tvm.IRModule | tirx.PrimFunc
    instructions: object = None

    def __hash__(self) -> int:
        return int(tvm_ffi.structural_hash(self.code))

    def __eq__(self, other: object) -> bool:
        assert isinstance(other, _Code)
        return self.instructions == other.instructions and tvm_ffi.structural_equal(self.code, other.code)


def variants_of(cpu: Cpu, tuning: Path | None, precision: str) -> list[CpuVariant]:
    """Return the CPU itself, and then its variants."""
    variants = []
    for each in (cpu, *cpu.variants):
        target = llvm_target(each)
        picks = Picks.recorded(tuning, Scope(str(target.attrs["mcpu"]), precision))
        machine = replace(describe(target), first_methods=picks.first_methods)
        variants.append(CpuVariant(cpu=each, target=target, machine=machine, picks=picks))
    if lanes := _shared_lanes(variants):
        shared = SharedLayout(lanes, max(each.machine.dot.group for each in variants))
        for variant in variants:
            variant.machine = replace(variant.machine, shared=shared)
    return variants


def _shared_lanes(variants: Sequence[CpuVariant]) -> Mapping[str, int]:
    def lanes(machine: Machine, dtype: str) -> int:
        return machine.lanes("float16" if dtype == "float16" and machine.half_arithmetic else "int32", 64)

    return {
        dtype: max(lanes(each.machine, dtype) for each in variants)
        for dtype in _WEIGHT_TYPES
        if any(each.work_on([dtype]) != variants[0].work_on([dtype]) for each in variants)
    }


def compile_variants(
    module: tvm.IRModule, variants: Sequence[CpuVariant], weights: WeightsFile, out: Path, on_stage: StageHook
) -> None:
    """Write the objects of the model's library, and set each variant's `module`."""

    def generate(lowered: tvm.IRModule, target: tvm.target.Target, number: int) -> bytes:
        return export_code(pipeline.generate(lowered, target), out / str(number))

    types = _tensor_types(module) if len(variants) > 1 else []
    # LLVM works on one variant, without Python's lock, while the next is lowered here.
    with ThreadPoolExecutor(len(variants)) as pool:
        bytecode = {}
        for number, variant in enumerate(variants):
            # Wherever this variant runs, so can these.
            needed = needed_features(variant.cpu)
            lenders = [x for x in variants[:number] if x is variants[0] or needed_features(x.cpu) <= needed]
            twin = next((x for x in lenders if x.work_on(types) == variant.work_on(types)), None)
            if not twin:
                lowered = pipeline.lower(
                    module,
                    variant.target,
                    _named(on_stage, variant.cpu.name) if number else on_stage,
                    machine=variant.machine,
                    choose=variant.picks,
                    weights=weights,
                )
                if len(variants) > 1:
                    lowered = _borrowing(lowered, variant, lenders, f"_{number}" if number else "")
                twin = next((x for x in lenders if x.calls and x.calls == variant.calls), None)
            variant.module = twin.module if twin else number
            if not twin:
                bytecode[number] = pool.submit(generate, lowered, variant.target, number)
        write_objects({number: job.result() for number, job in bytecode.items()}, weights, out)


def report_tuning(variants: Sequence[CpuVariant]) -> list[Path]:
    """As `Picks.report`. Records for one of the CPUs are enough."""
    tuned = [each.picks for each in variants if each.picks.found]
    reporting = [picks for picks in tuned if picks.offered] or tuned[:1] or [variants[0].picks]
    return [file for picks in reporting for file in picks.report()]


def _named(on_stage: StageHook, cpu: str) -> StageHook:
    return lambda stage, module: on_stage(f"{stage}-{cpu}", module)


def _tensor_types(module: tvm.IRModule) -> list[str]:
    """Return those of the weights' types that the module has any tensor like."""
    found = set()

    def note(value: relax.Expr) -> None:
        if isinstance(value, relax.Var | tvm.ir.GenericConst) and isinstance(value.ty, relax.TensorType):
            found.add(str(value.ty.dtype).removeprefix("u"))

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, note)
    return [dtype for dtype in _WEIGHT_TYPES if dtype in found]


def _borrowing(
    module: tvm.IRModule, variant: CpuVariant, lenders: Sequence[CpuVariant], suffix: str
) -> tvm.IRModule:
    """Keep only the kernels that no lender has, under names that end in `suffix`."""
    module, own = module.clone(), {}
    known = {code: name for lender in lenders for code, name in lender.kernels.items()}
    for var, function in module.functions_items():
        if not isinstance(function, tirx.PrimFunc):
            continue
        # The use of integer instructions shows in the code itself, but that of half precision does not.
        halves = any("float16" in str(parameter.ty) for parameter in function.params)
        instructions = variant.machine.as_seen_by(["float16"] * halves)
        code = _Code(function.without_attr("global_symbol"), instructions)
        if code not in known:
            name = known[code] = variant.kernels[code] = var.name_hint + suffix
            own[f"own_{name}"] = function.with_attr("global_symbol", name)
        module[var] = relax.ExternFunc(known[code])
    variant.calls = _Code(module.clone())
    module.update(tvm.IRModule(own))
    return module
