"""A schedule for the operators that are left to TVM: a work-item for each element of each result."""

from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from crossdeploy.compiler.gpu.limits import MOST_GROUPS


def schedule(function: tirx.PrimFunc, threads: int) -> tirx.PrimFunc:
    if "tirx.is_host_func" in function.attrs:
        return function
    if not isinstance(function.body, s_tir.SBlockRealize):
        return _in_one_item(function)
    plan = s_tir.Schedule(function)
    for block in plan.get_child_blocks(plan.get_sblock(function.body.block.name_hint)):
        loops = plan.get_loops(block)
        if _has_threads(plan.get(loops[0] if loops else block)):
            continue
        kinds = [axis.iter_type for axis in plan.get(block).iter_vars]
        free = next((n for n, kind in enumerate(kinds) if kind != tirx.IterVar.DataPar), len(kinds))
        if free and len(kinds) == len(loops):
            _spread(plan, loops[:free], threads)
        else:
            # What TVM wrote as plain loops, or a reduction to one value: one work-item does it all.
            plan.bind(plan.add_unit_loop(loops[0] if loops else block), "threadIdx.x")
    return _in_one_item(plan.mod["main"])


def _in_one_item(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """A function that no work-item runs would be left to the CPU, which cannot read the GPU's buffers."""
    if _has_threads(function.body):
        return function
    item = tirx.Var("item", "int32")
    axis = tirx.IterVar(tvm.ir.Range(0, 1), item, tirx.IterVar.ThreadIndex, "threadIdx.x")
    return function.with_body(tirx.AttrStmt(axis, "thread_extent", tirx.IntImm("int32", 1), function.body))


def _spread(plan: s_tir.Schedule, loops: list[Any], threads: int) -> None:
    sizes = [plan.get(loop).extent for loop in loops]
    groups, items = plan.split(plan.fuse(*loops), [None, threads])
    if all(isinstance(n, tirx.IntImm) for n in sizes) and prod(map(int, sizes)) > MOST_GROUPS * threads:
        layers, groups = plan.split(groups, [None, MOST_GROUPS])
        plan.bind(layers, "blockIdx.y")
    plan.bind(groups, "blockIdx.x")
    plan.bind(items, "threadIdx.x")


def _has_threads(statement: tvm.ir.Node) -> bool:
    axes = []
    tvm_ffi.structural_walk(
        statement, lambda node: axes.append(node) if isinstance(node, tirx.IterVar) else None
    )
    return any(axis.thread_tag for axis in axes)
