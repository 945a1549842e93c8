"""OpenCL C 1.2."""

from collections.abc import Sequence

from crossdeploy.compiler.gpu.kernels import functions
from crossdeploy.compiler.gpu.kernels.code import SourceWriter

_PRELUDE = """\
typedef float4 vec4;
#define FLOAT_OF as_float
#define BITS_OF as_uint
#define QUOTIENT(a, n) ((int)((uint)(a) / (n)))
#define REMAINDER(a, n) ((int)((uint)(a) % (n)))
float TO_HALF(float x) { ushort h; vstore_half_rte(x, 0, (half*)&h); return vload_half(0, (half*)&h); }"""
# A driver may allow a kernel smaller work-groups than the device's. The runtime then builds the program
# again with ANY_GROUP, in which the kernels whose work-items share nothing take groups of any size.
_GROUPS = """\
#ifdef ANY_GROUP
#define GROUP_OF(n)
#define GROUP_ID(n) (get_global_id(0) / n)
#define LOCAL_ID(n) (get_global_id(0) % n)
#else
#define GROUP_OF(n) __attribute__((reqd_work_group_size(n, 1, 1)))
#define GROUP_ID(n) get_group_id(0)
#define LOCAL_ID(n) get_local_id(0)
#endif"""
# The runtime looks for the word "require", to say in plain words that a GPU lacks this.
_HALVES = """\
// cl_khr_fp16 : require
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half4 hvec4;"""
_STORED = {
    **{"float32": "float", "float16": "half", "bool": "uchar", "int8": "char", "uint8": "uchar"},
    **{"int16": "short", "uint16": "ushort", "int32": "int", "uint32": "uint"},
    **{"int64": "long", "uint64": "ulong"},
}


def program(kernels: Sequence[SourceWriter]) -> str:
    """One program for all of a model, which a driver compiles far sooner than many small ones."""
    helpers = {name: text for kernel in kernels for name, text in kernel.helpers.items()}
    body = "\n".join([*helpers.values(), *(kernel.text() for kernel in kernels)])
    return "\n".join([*[_HALVES] * ("hvec4" in body), _PRELUDE, _GROUPS, *functions.definitions(body), body])


class OpenCl(SourceWriter):
    def text(self) -> str:
        def declare(slot: int, dtype: str, is_buffer: bool) -> str:
            self.value_type(dtype)
            if not is_buffer:
                return f"{_STORED[dtype]} p{slot}"
            return f"global {'const ' * (slot not in self._written)}{_STORED[dtype]}* restrict p{slot}"

        parameters = ", ".join(declare(slot, *kind) for slot, kind in enumerate(self.parameters))
        size = ", ".join(map(str, self.threads))
        body, group = self._body(), f"__attribute__((reqd_work_group_size({size})))"
        if not (self._shared or "barrier(" in body) and self.threads[1:] == [1, 1]:
            group = f"GROUP_OF({self.threads[0]})"
            for level in ("group", "local"):
                body = body.replace(f"get_{level}_id(0)", f"{level.upper()}_ID({self.threads[0]})")
        heading = f"kernel {group}\nvoid {self.name}({parameters}) {{"
        return "\n".join([heading, *(f"  local {array}" for array in self._shared), body, "}\n"])

    def long_type(self, signed: bool) -> str:
        return "long" if signed else "ulong"

    def cast(self, kind: str, *values: object) -> str:
        return f"(({kind})({', '.join(map(str, values))}))"

    def convert_vector(self, kind: str, value: str) -> str:
        return f"convert_{'float4' if kind == 'vec4' else 'half4'}({value})"

    def position(self, of_group: bool, axis: int) -> str:
        return f"(int)get_{'group' if of_group else 'local'}_id({axis})"

    def barrier(self) -> None:
        self.line("barrier(CLK_LOCAL_MEM_FENCE);")

    def scalar(self, slot: int) -> str:
        return self.cast(self.value_type(self.dtype(slot)), f"p{slot}")

    def load(self, slot: int, index: str) -> str:
        if self.dtype(slot) == "float16":
            return f"vload_half({index}, p{slot})"
        return self.cast(self.value_type(self.dtype(slot)), f"p{slot}[{index}]")

    def store(self, slot: int, index: str, value: str) -> None:
        self._written.add(slot)
        half = self.dtype(slot) == "float16"
        self.line(f"vstore_half_rte({value}, {index}, p{slot});" if half else f"p{slot}[{index}] = {value};")

    def load_vector(self, slot: int, index: str, kind: str = "vec4") -> str:
        stored = _STORED[self.dtype(slot)]
        if stored == "half" and kind == "vec4":
            return f"vloada_half4({index}, p{slot})"
        value = f"((global const {stored}4*)p{slot})[{index}]"
        return value if stored in ("float", "half") else self.convert_vector(kind, value)

    def store_vector(self, slot: int, index: str, value: str) -> None:
        self._written.add(slot)
        stored = _STORED[self.dtype(slot)]
        if stored == "half":
            self.line(f"vstorea_half4_rte({value}, {index}, p{slot});")
        else:
            self.line(f"((global {stored}4*)p{slot})[{index}] = convert_{stored}4({value});")
