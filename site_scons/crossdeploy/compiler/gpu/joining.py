"""Joins the modules of a model's parts and sizes into one, and names its functions."""

import re
from collections.abc import Collection, Mapping, Sequence

import tvm
from tvm import relax
from tvm.relax.expr_functor import PyExprMutator, mutator


def function_name(number: int) -> str:
    """Return what the `main` of this module is called once they are joined."""
    return f"main_{number}" if number else "main"


@mutator
class _Renamer(PyExprMutator):
    def __init__(self, names: Mapping[str, tvm.ir.GlobalVar]) -> None:
        super().__init__()
        self._names = names

    def visit_global_var_(self, var: tvm.ir.GlobalVar) -> tvm.ir.GlobalVar:
        return self._names.get(var.name_hint, var)


def joined(modules: Sequence[tvm.IRModule], shared: Collection[tvm.ir.GlobalVar]) -> tvm.IRModule:
    """The functions in `shared` are the same in every module. Others may differ, and have one name."""
    whole = modules[0].clone()
    for number, module in enumerate(modules):
        names = {}
        for var, function in module.functions_items():
            if var.name_hint == "main":
                continue
            if var not in shared and (number or not _is_identifier(var.name_hint)):
                if not number:
                    del whole[var]
                old, var = var.name_hint, tvm.ir.GlobalVar(_unused_name(whole, number, var.name_hint))
                names[old] = var
                function = function.without_attr("global_symbol")
                relax.expr._update_type(var, function.ty)
            whole[var] = function
        main = _Renamer(names).visit_expr(module["main"]) if names else module["main"]
        whole[function_name(number)] = main.with_attr("global_symbol", function_name(number))
    return whole


def _is_identifier(name: str) -> bool:
    """TVM names a kernel after the Python function that a converter wrote, which may be `<lambda>`."""
    return name.isascii() and name.isidentifier()


def _unused_name(module: tvm.IRModule, number: int, name: str) -> str:
    name = f"part{number}_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    while name in module:
        name += "_"
    return name
