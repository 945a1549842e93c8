"""Spells a kernel that TVM has lowered, for the operators that we have no kernel of our own for."""

from typing import Any

import numpy as np
import tvm
from tvm import tirx

from crossdeploy.compiler.gpu.kernels.code import SourceWriter, number
from crossdeploy.compiler.gpu.kernels.index import Untranslatable

_OPERATORS = {
    **{tirx.Add: "+", tirx.Sub: "-", tirx.Mul: "*", tirx.Div: "/", tirx.And: "&&", tirx.Or: "||"},
    **{tirx.EQ: "==", tirx.NE: "!=", tirx.LT: "<", tirx.LE: "<=", tirx.GT: ">", tirx.GE: ">="},
    **{tirx.BitwiseAnd: "&", tirx.BitwiseOr: "|", tirx.BitwiseXor: "^", tirx.LShift: "<<", tirx.RShift: ">>"},
}
# For floats, and the body of a function for integers.
_DIVISIONS = {
    tirx.Mod: ("f_fmod({0}, {1})", "return a - a / b * b;"),
    tirx.FloorDiv: ("floor({0} / {1})", "T q = a / b; return q * b != a && (a < 0) != (b < 0) ? q - 1 : q;"),
    tirx.FloorMod: (
        "({0} - {1} * floor({0} / {1}))",
        "T r = a - a / b * b; return r != 0 && (r < 0) != (b < 0) ? r + b : r;",
    ),
}
_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh ceil cos cosh exp exp2 fabs floor log log2 rsqrt sin sinh"
)
_FUNCTIONS = {
    **{name: name for name in f"{_SAME_NAME} sqrt tan trunc isnan isinf".split()},
    **{name: f"f_{name}" for name in ("erf", "fmod", "log10", "log1p", "pow", "sigmoid", "tanh")},
    **{"round": "rint", "nearbyint": "rint", "likely": ""},
}
_OPEN_TURNS = 64  # a guess, for a loop whose length the data decides
_MOST_PRIVATE = 16384  # elements in one work-item's own array


def _dtype(value: Any) -> str:
    return str(value.ty.dtype)


def emit(code: SourceWriter, function: tirx.PrimFunc) -> None:
    _LoopSpeller(code, function).statement(function.body)
    if code.shared_bytes > code.gpu.local_memory or np.prod(code.threads) > code.gpu.work_group_size:
        raise Untranslatable("it needs more local_memory or work_group_size than the board file promises")


class _LoopSpeller:
    def __init__(self, code: SourceWriter, function: tirx.PrimFunc) -> None:
        self.code = code
        self.values: dict[tirx.Var, str] = {}
        self.memory: dict[tirx.Var, int | str] = {}  # a parameter's slot, or an array's name
        for slot, parameter in enumerate(function.params):
            if isinstance(parameter.ty, tvm.ir.PointerType):
                code.parameters.append((str(parameter.ty.element_type.dtype), True))
                self.memory[parameter] = slot
            else:
                code.parameters.append((_dtype(parameter), False))
                self.values[parameter] = code.scalar(slot)

    def statement(self, node: Any) -> None:
        code = self.code
        match node:
            case tirx.SeqStmt():
                for each in node.seq:
                    self.statement(each)
            case tirx.AttrStmt():
                if node.attr_key == "thread_extent":
                    self._bind_thread(node.node, node.value)
                self.statement(node.body)
            case tirx.DeclBuffer():
                self.memory[node.buffer] = self._memory_of(node.data)
            case tirx.AllocBuffer():
                self._allocate(node.buffer)
            case tirx.Bind():
                self.values[node.var] = code.let(self._type(node.var), self._as(node.var, node.value))
            case tirx.BufferStore():
                place, index = self._element(node.buffer, node.indices)
                if isinstance(place, int):
                    code.store(place, index, self._as(node.buffer, node.value))
                else:
                    code.line(f"{place}[{index}] = {self._as(node.buffer, node.value)};")
            case tirx.For():
                var, kind = node.loop_var, self._type(node.loop_var)
                name = self.values[var] = code.let(kind, self._as(var, node.min))
                end = code.let(kind, f"{name} + {self._as(var, node.extent)}")
                step = "1" if node.step is None else self._as(var, node.step)
                turns = int(node.extent) if isinstance(node.extent, tirx.IntImm) else _OPEN_TURNS
                self._block(f"for (; {name} < {end}; {name} += {step})", node.body, turns)
            case tirx.While():
                self._block(f"while ({self._truth(node.condition)})", node.body)
            case tirx.IfThenElse():
                self._block(f"if ({self._truth(node.condition)})", node.then_case)
                if node.else_case is not None:
                    self._block("else", node.else_case)
            case tirx.Break() | tirx.Continue():
                code.line(f"{type(node).__name__.lower()};")
            case tirx.Evaluate() if isinstance(node.value, tvm.ir.Call):
                if node.value.op.name != "tirx.tvm_storage_sync":
                    raise Untranslatable(f"it calls {node.value.op.name}")
                code.barrier()
            case tirx.Evaluate():
                pass
            case _:
                raise Untranslatable(f"it has a statement of the kind {type(node).__name__}")

    def _block(self, heading: str, body: Any, turns: int = 1) -> None:
        with self.code.block(heading, turns):
            self.statement(body)

    def _bind_thread(self, axis: tirx.IterVar, size: Any) -> None:
        level, _, letter = axis.thread_tag.partition(".")
        if level == "threadIdx":
            if not isinstance(size, tirx.IntImm):
                raise Untranslatable("the size of its work-groups depends on the data")
            self.code.threads["xyz".index(letter)] = int(size)
        position = self.code.position(level == "blockIdx", "xyz".index(letter))
        self.values[axis.var] = self.code.cast(self._type(axis.var), position)

    def _allocate(self, buffer: Any) -> None:
        if not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
            raise Untranslatable("it needs scratch memory whose size depends on the data")
        count = int(np.prod([int(size) for size in buffer.shape]))
        if buffer.ty.storage_scope == "shared":
            self.memory[buffer] = self.code.shared(self._type(buffer), count)
            return
        if count > _MOST_PRIVATE:
            raise Untranslatable(f"one work-item would need {count} elements of scratch memory")
        self.memory[buffer] = name = self.code.fresh()
        self.code.line(f"{self._type(buffer)} {name}[{max(count, 1)}];")

    def _memory_of(self, data: Any) -> int | str:
        while isinstance(data, tvm.ir.Call) and len(data.args) == 1:
            data = data.args[0]
        if data not in self.memory:
            raise Untranslatable("it computes with addresses")
        return self.memory[data]

    def _element(self, buffer: Any, indices: Any) -> tuple[int | str, str]:
        place = self._memory_of(buffer)
        if isinstance(place, int) and self._type(buffer) != self.code.value_type(self.code.dtype(place)):
            # TVM declares a pointer to truth values as one to bytes, or the other way round.
            self.code.parameters[place] = (_dtype(buffer), True)
        (index,) = indices
        return place, self._converted(self.expression(index), self._type(index), "int")

    def _type(self, value: Any) -> str:
        return self.code.value_type(_dtype(value))

    def _converted(self, text: str, source: str, kind: str) -> str:
        return text if source == kind else self.code.cast(kind, text)

    def _as(self, model: Any, value: Any) -> str:
        return self._converted(self.expression(value), self._type(value), self._type(model))

    def _truth(self, value: Any) -> str:
        return self._converted(self.expression(value), self._type(value), "bool")

    def _wrapped(self, text: str, dtype: str) -> str:
        """Narrow integers are computed in 32 bits."""
        if dtype in ("uint8", "uint16"):
            return f"({text} & {np.iinfo(dtype).max})"
        if dtype in ("int8", "int16"):
            half = -np.iinfo(dtype).min
            return f"((({text} + {half}) & {2 * half - 1}) - {half})"
        return text

    def _integer(self, value: int, dtype: str) -> str:
        kind = self.code.value_type(dtype)
        if kind == "bool":
            return "true" if value else "false"
        limits = np.iinfo({"int": "int32", "uint": "uint32"}.get(kind, dtype))
        value = min(max(value, limits.min), limits.max)
        suffix = "u" * (limits.min == 0) + "l" * (limits.bits == 64)
        return f"({value + 1}{suffix} - 1)" if value == limits.min < 0 else f"({value}{suffix})"

    def expression(self, node: Any) -> str:
        match node:
            case tirx.IntImm():
                return self._integer(int(node.value), _dtype(node))
            case tirx.FloatImm():
                self._type(node)
                return number(node.value)
            case tirx.Var():
                return self.values[node]
            case tvm.ir.TensorLoad():
                place, index = self._element(node.source, node.indices)
                stored = self.code.load(place, index) if isinstance(place, int) else f"{place}[{index}]"
                return self._converted(stored, self._type(node.source), self._type(node))
            case tirx.Cast():
                value = self._wrapped(self._as(node, node.value), _dtype(node))
                return f"TO_HALF({value})" if _dtype(node) == "float16" else value
            case tirx.Not() | tirx.BitwiseNot():
                sign = "!" if _dtype(node) == "bool" else "~"
                return self._wrapped(f"({sign}{self._as(node, node.a)})", _dtype(node))
            case tirx.Select():
                return self._choice(node, node.condition, node.true_value, node.false_value)
            case tirx.Let():
                self.values[node.var] = self._as(node.var, node.value)
                return self.expression(node.body)
            case tvm.ir.Call():
                return self._call(node)
        if type(node) in (*_OPERATORS, *_DIVISIONS, tirx.Min, tirx.Max):
            return self._binary(node)
        raise Untranslatable(f"it has an expression of the kind {type(node).__name__}")

    def _choice(self, node: Any, condition: Any, yes: Any, no: Any) -> str:
        return f"({self._truth(condition)} ? {self._as(node, yes)} : {self._as(node, no)})"

    def _binary(self, node: Any) -> str:
        operation, kind = type(node), self._type(node.a)
        a, b = self.expression(node.a), self._as(node.a, node.b)
        if kind == "bool" and operation not in (tirx.And, tirx.Or, tirx.EQ, tirx.NE):
            a, b, kind = self.code.cast("int", a), self.code.cast("int", b), "int"
        if operation in _OPERATORS:
            text = f"({a} {_OPERATORS[operation]} {b})"
        elif operation in _DIVISIONS:
            for_floats, body = _DIVISIONS[operation]
            name = f"{operation.__name__.lower()}_{kind}"
            text = for_floats.format(a, b) if kind == "float" else f"{name}({a}, {b})"
            if kind != "float":
                self.code.helpers[name] = f"T {name}(T a, T b) {{ {body} }}".replace("T ", f"{kind} ")
        else:
            name = operation.__name__.lower()
            text = f"f_{name}imum({a}, {b})" if kind == "float" else f"{name}({a}, {b})"
        return self.code.cast("bool", text) if _dtype(node) == "bool" else self._wrapped(text, _dtype(node))

    def _call(self, node: Any) -> str:
        name, args = str(getattr(node.op, "name", "a function")).rpartition(".")[2], list(node.args)
        if name == "if_then_else":
            return self._choice(node, *args)
        if name == "large_uint_imm":
            return self._integer(int(args[0]) | int(args[1]) << 32, _dtype(node))
        if name == "reinterpret" and {_dtype(node), _dtype(args[0])} <= {"float32", "int32", "uint32"}:
            value = self.expression(args[0])
            bits = f"BITS_OF({value})" if self._type(args[0]) == "float" else self.code.cast("uint", value)
            return (
                f"FLOAT_OF({bits})" if self._type(node) == "float" else self.code.cast(self._type(node), bits)
            )
        if name not in _FUNCTIONS:
            raise Untranslatable(f"it calls {name}")
        return self.code.cast(
            self._type(node), f"{_FUNCTIONS[name]}({', '.join(map(self.expression, args))})"
        )
