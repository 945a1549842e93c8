"""Sums of products of signed bytes by weights of 4 or 8 bits, in the best instructions that a CPU has.

A vector of weights has four bytes for each column. A byte holds one signed weight, or two without sign.
"""

from tvm import tirx

from crossdeploy.compiler.cpu.kernels.code import Expr, TirWriter, convert, intrinsic, number, type_of, vector
from crossdeploy.compiler.cpu.machine import Machine

# The products of a byte by four bits that a 16-bit lane may take in, even two at a time.
LONGEST_RUN = 32


def is_direct(machine: Machine) -> bool:
    """Whether one instruction adds four products to a 32-bit lane. Others take half a byte at a time."""
    return machine.dot.group == 4


def middle_weight(machine: Machine, bits: int) -> int:
    """What the instructions see in place of the middle code."""
    return 0 if bits == 8 and machine.dot.activation == "int8" else 2 ** (bits - 1)


def registers_for_a_sum(machine: Machine, bits: int, block: int) -> int:
    if is_direct(machine):
        return 1
    return bits // 4 * (1 if machine.byte_pairs else 2) + (block > LONGEST_RUN)


def unpacked(code: TirWriter, packed: Expr, bits: int) -> list[list[Expr]]:
    """For each step of four activations, its weights: whole, or as their low and their high bits."""
    lanes = type_of(packed)[1]
    if bits == 8 and middle_weight(code.machine, bits):
        packed = packed ^ number(128, "uint8", lanes)
    packed = code.let(packed)
    if bits == 8 and is_direct(code.machine):
        return [[packed]]
    low, high = code.let(packed & number(15, "uint8", lanes)), code.let(packed >> number(4, "uint8", lanes))
    return [[low], [high]] if bits == 4 else [[low, high]]


class RunningSum:
    """Adds at most LONGEST_RUN products to each 32-bit lane of `total`."""

    def __init__(self, code: TirWriter, total: Expr) -> None:
        self._code, self._total = code, total
        self._narrow: list[Expr] = []  # 16-bit sums, for the low and the high bits of the weights

    def add(self, activations: Expr, weights: list[Expr]) -> None:
        """`activations` has the same four bytes in each 32-bit lane."""
        code, machine, count = self._code, self._code.machine, type_of(weights[0])[1]
        x = tirx.reinterpret(vector("int8", count), activations)
        if is_direct(machine):
            assert machine.dot.intrinsic
            signed = machine.dot.activation == "int8"
            whole = tirx.reinterpret(vector("int8", count), weights[0]) if signed else weights[0]
            self._total = code.let(intrinsic(machine.dot.intrinsic, self._total, whole, x))
            return
        if machine.byte_pairs:
            kind = vector("int16", count // 2)
            terms = [tirx.call_llvm_pure_intrin(kind, machine.byte_pairs, part, x) for part in weights]
        else:
            signed_parts = (tirx.reinterpret(vector("int8", count), part) for part in weights)
            terms = [tirx.Mul(convert(part, "int16"), convert(x, "int16")) for part in signed_parts]
        if self._narrow:
            terms = list(map(tirx.Add, self._narrow, terms))
        self._narrow = list(map(code.let, terms))

    def value(self) -> Expr:
        total = self._total
        for narrow, worth in zip(self._narrow, (1, 16), strict=False):
            total = tirx.Add(total, self._widened(narrow, worth))
        return total

    def _widened(self, narrow: Expr, worth: int) -> Expr:
        machine, count = self._code.machine, type_of(narrow)[1]
        if machine.byte_pairs:
            kind, factor = vector("int32", count // 2), number(worth, "int16", count)
            return tirx.call_llvm_pure_intrin(kind, machine.dot.intrinsic, narrow, factor)
        wide = convert(narrow, "int32")
        for length in (count, count // 2):
            wide = self._code.let(wide)
            wide = tirx.Add(*(tirx.Shuffle([wide], list(range(start, length, 2))) for start in (0, 1)))
        return tirx.Mul(wide, number(worth, "int32", count // 4))
