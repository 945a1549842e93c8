"""A schedule for the operators that are left to TVM: share their outer loops among the threads.

LLVM vectorises the inner ones where it can.
"""

from math import prod

import tvm
from tvm import s_tir, tirx

_WORTH_THREADS = 1 << 14  # iterations
_ENOUGH_TASKS = 64
_OPEN_EXTENT = 16  # a guess, for a loop whose length is known only at run time


def schedule(function: tirx.PrimFunc) -> tirx.PrimFunc:
    if not isinstance(function.body, s_tir.SBlockRealize):
        return function
    plan = s_tir.Schedule(function)
    for block in plan.get_child_blocks(plan.get_sblock(function.body.block.name_hint)):
        loops = plan.get_loops(block)
        extents = [plan.get(loop).extent for loop in loops]
        kinds = [axis.iter_type for axis in plan.get(block).iter_vars]
        if len(kinds) != len(loops):
            continue
        sizes = [int(extent) if isinstance(extent, tirx.IntImm) else _OPEN_EXTENT for extent in extents]
        outer = 0
        while (
            outer < len(loops) - 1
            and kinds[outer] == tirx.IterVar.DataPar
            and prod(sizes[:outer]) < _ENOUGH_TASKS
        ):
            outer += 1
        if prod(sizes) >= _WORTH_THREADS and prod(sizes[:outer]) > 1:
            try:
                plan.parallel(plan.fuse(*loops[:outer]))
            except (s_tir.ScheduleError, tvm.error.InternalError):
                continue  # TVM could not prove the iterations independent
    return plan.mod["main"]
