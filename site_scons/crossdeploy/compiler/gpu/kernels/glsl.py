"""GLSL for Vulkan 1.1.

Many phones lack the features for 8, 16 and 64-bit buffers, so every buffer is seen as 32-bit words. One
narrow element is stored with atomics, as its neighbours in the word may belong to other work-items.
A buffer is declared as one type only, since some of Qualcomm's drivers get two views of a binding wrong.
"""

import numpy as np

from crossdeploy.compiler.gpu.kernels import functions
from crossdeploy.compiler.gpu.kernels.code import SourceWriter
from crossdeploy.compiler.gpu.limits import Gpu

_PRELUDE = """\
#define hvec4 f16vec4
#define FLOAT_OF uintBitsToFloat
#define BITS_OF floatBitsToUint
#define QUOTIENT(a, n) int(uint(a) / (n))
#define REMAINDER(a, n) int(uint(a) % (n))
#define TO_HALF(v) unpackHalf2x16(packHalf2x16(vec2(v, 0))).x
#define fabs abs
#define rint roundEven
#define rsqrt inversesqrt
#define atan2 atan"""
_EXTENSIONS = {"hvec4": "float16", "int64_t": "int64"}
_HELPERS = {
    # What does not fit in 32 bits becomes the nearest that does.
    "narrow_int": "int narrow_int(ivec2 v) { return v.y == v.x >> 31 ? v.x : 0x7fffffff ^ (v.y >> 31); }",
    "narrow_uint": "uint narrow_uint(uvec2 v) { return v.y == 0u ? v.x : 0xffffffffu; }",
    "float16_vec4": "vec4 float16_vec4(uvec2 v) { return vec4(unpackHalf2x16(v.x), unpackHalf2x16(v.y)); }",
    "float16_hvec4": (
        "hvec4 float16_hvec4(uvec2 v) { return hvec4(unpackFloat2x16(v.x), unpackFloat2x16(v.y)); }"
    ),
    "int8_vec4": "vec4 int8_vec4(uint v) { return vec4(ivec4(uvec4(v) << uvec4(24, 16, 8, 0)) >> 24); }",
    "uint8_vec4": "vec4 uint8_vec4(uint v) { return vec4(uvec4(v) >> uvec4(0, 8, 16, 24) & 255u); }",
}
_VECTOR_WORDS = {"float32": "vec4", "float16": "uvec2", "int8": "uint", "uint8": "uint"}


def _bits(dtype: str) -> int:
    return np.dtype(dtype).itemsize * 8


class Glsl(SourceWriter):
    def __init__(self, gpu: Gpu, name: str) -> None:
        super().__init__(gpu, name)
        self._elements: dict[int, str] = {}  # for a slot, the type of the words that are reached singly
        self._vectors: dict[int, str] = {}  # and of those that hold four elements
        self._atomic: set[int] = set()

    def text(self) -> str:
        size = ", ".join(f"local_size_{axis} = {n}" for axis, n in zip("xyz", self.threads, strict=True))
        buffers = [slot for slot, (_, is_buffer) in enumerate(self.parameters) if is_buffer]
        lines = [f"layout({size}) in;"]
        for slot, kind in (self._vectors | self._elements).items():
            use = "coherent " if slot in self._atomic else "" if slot in self._written else "readonly "
            layout = f"layout(std430, binding = {buffers.index(slot)})"
            lines.append(f"{layout} {use}buffer P{slot} {{ {kind} p{slot}[]; }};")
        lines += map(self._vector_access, self._vectors)
        if scalars := [f"uvec2 p{slot};" for slot in range(len(self.parameters)) if slot not in buffers]:
            lines.append(f"layout(push_constant) uniform Scalars {{ {' '.join(scalars)} }};")
        lines += [f"shared {array}" for array in self._shared]
        body = "\n".join([*self.helpers.values(), "void main() {", self._body(), "}\n"])
        extensions = [
            f"#extension GL_EXT_shader_explicit_arithmetic_types_{name} : require"
            for word, name in _EXTENSIONS.items()
            if word in body
        ]
        return "\n".join(["#version 450", *extensions, _PRELUDE, *lines, *functions.definitions(body), body])

    def long_type(self, signed: bool) -> str:
        return ("int" if signed else "uint") + "64_t" * self.gpu.int64

    def cast(self, kind: str, *values: object) -> str:
        return f"{kind}({', '.join(map(str, values))})"

    def convert_vector(self, kind: str, value: str) -> str:
        return self.cast(kind, value)

    def position(self, of_group: bool, axis: int) -> str:
        return f"int(gl_{'WorkGroup' if of_group else 'LocalInvocation'}ID.{'xyz'[axis]})"

    def barrier(self) -> None:
        self.line("memoryBarrierShared(); barrier();")

    def scalar(self, slot: int) -> str:
        dtype = self.dtype(slot)
        if _bits(dtype) == 64:
            return self._long(dtype, f"p{slot}")
        return self.cast("FLOAT_OF" if dtype == "float32" else self.value_type(dtype), f"p{slot}.x")

    def load(self, slot: int, index: str) -> str:
        dtype = self.dtype(slot)
        kind, bits = self.value_type(dtype), _bits(dtype)
        if bits == 64:
            return self._long(dtype, f"{self._view(slot, 'uvec2')}[{index}]")
        if bits == 32:
            return f"{self._view(slot, kind)}[{index}]"
        if dtype == "float16":
            value = f"unpackHalf2x16({self._view(slot, 'uint')}[i >> 1] >> (i & 1) * 16).x"
        else:
            word = f"{self._view(slot, 'uint')}[QUOTIENT(i, {32 // bits}u)]"
            word = f"int({word})" if dtype.startswith("int") else word
            value = f"{kind}(bitfieldExtract({word}, i * {bits} & 31, {bits}))"
        self.helpers[f"load{slot}"] = f"{kind} load{slot}(int i) {{ return {value}; }}"
        return f"load{slot}({index})"

    def store(self, slot: int, index: str, value: str) -> None:
        self._written.add(slot)
        dtype = self.dtype(slot)
        kind, bits = self.value_type(dtype), _bits(dtype)
        if bits == 32:
            self.line(f"{self._view(slot, kind)}[{index}] = {value};")
            return
        if bits == 64:
            high = "v >> 32" if self.gpu.int64 else "v >> 31" if dtype == "int64" else "0"
            body = f"{self._view(slot, 'uvec2')}[i] = uvec2(uint(v), uint({high}));"
        else:
            self._atomic.add(slot)
            word, mask = f"{self._view(slot, 'uint')}[QUOTIENT(i, {32 // bits}u)]", f"{2**bits - 1}u"
            code = "packHalf2x16(vec2(v, 0))" if dtype == "float16" else f"(uint(v) & {mask})"
            body = (
                f"int s = i * {bits} & 31; atomicAnd({word}, ~({mask} << s)); atomicOr({word}, {code} << s);"
            )
        self.helpers[f"store{slot}"] = f"void store{slot}(int i, {kind} v) {{ {body} }}"
        self.line(f"store{slot}({index}, {value});")

    def load_vector(self, slot: int, index: str, kind: str = "vec4") -> str:
        dtype = self.dtype(slot)
        words = f"READ{slot}({index})"
        self._vectors[slot] = _VECTOR_WORDS[dtype]
        return words if dtype == "float32" else self._call(f"{dtype}_{kind}", words)

    def store_vector(self, slot: int, index: str, value: str) -> None:
        self._written.add(slot)
        dtype = self.dtype(slot)
        if dtype == "float16":
            value = self.let("vec4", value)
            value = f"uvec2(packHalf2x16({value}.xy), packHalf2x16({value}.zw))"
        elif dtype != "float32":
            parts = self.let("uvec4", f"(uvec4(ivec4({value})) & 255u) << uvec4(0, 8, 16, 24)")
            value = f"{parts}.x | {parts}.y | {parts}.z | {parts}.w"
        self._vectors[slot] = _VECTOR_WORDS[dtype]
        self.line(f"WRITE{slot}({index}, ({value}));")

    def _view(self, slot: int, kind: str) -> str:
        self._elements[slot] = kind
        return f"p{slot}"

    def _vector_access(self, slot: int) -> str:
        kind = self._vectors[slot]
        if self._elements.get(slot, kind) == kind:
            return f"#define READ{slot}(i) p{slot}[i]\n#define WRITE{slot}(i, v) p{slot}[i] = v"
        words = [f"p{slot}[i * {kind[-1]} + {n}]" for n in range(int(kind[-1]))]
        stores = " ".join(f"{word} = v[{n}];" for n, word in enumerate(words))
        write = f"\nvoid WRITE{slot}(int i, {kind} v) {{ {stores} }}" if slot in self._written else ""
        return f"{kind} READ{slot}(int i) {{ return {kind}({', '.join(words)}); }}{write}"

    def _call(self, helper: str, value: str) -> str:
        self.helpers[helper] = _HELPERS[helper]
        return f"{helper}({value})"

    def _long(self, dtype: str, words: str) -> str:
        kind = self.value_type(dtype)
        if self.gpu.int64:
            return f"{kind}(packUint2x32({words}))"
        return self._call(f"narrow_{kind}", f"ivec2({words})" if kind == "int" else words)
