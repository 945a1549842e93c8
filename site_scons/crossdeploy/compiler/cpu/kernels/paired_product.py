"""Many rows of 16-bit activations by weights in blocks, for a CPU whose best product is of 16-bit pairs.

It halves the multiplications, as x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) - x₀x₁ - w₀w₁. The last two terms are
summed once for a row, and once for a column. Sums wrap around, and are exact at a block's end.

A row has the room of two digits of `BlockCodes`. Each block has its codes, and then its scale and sums.
"""

from collections.abc import Sequence

from tvm import tirx

from crossdeploy.compiler.cpu.kernels import maths
from crossdeploy.compiler.cpu.kernels.block_weights import PANEL, BlockLayout
from crossdeploy.compiler.cpu.kernels.code import (
    Condition,
    Expr,
    TirWriter,
    convert,
    number,
    splat,
    tile_start,
    type_of,
    vector,
)
from crossdeploy.compiler.cpu.kernels.formula import write_tile
from crossdeploy.compiler.cpu.kernels.product import chunk_span
from crossdeploy.compiler.ir.formula import Formula
from crossdeploy.compiler.ir.nodes import BlockCodes
from crossdeploy.core.sizes import Size, ceil_divide, greatest

# After a block's codes come its scale, what its integer sums start from, and its sum.
SCALE, EXCESS, SUM = range(3)
CHUNK_BYTES = 384 << 10  # of codes, kept in the second-level cache while panels pass by
LARGEST_CODE = 2**15 - 1 - 128  # with room to add a weight
_LONGEST_BLOCK = 512  # whose sum fits in 32 bits
_FEWEST_ROWS = 8  # that pay for widening the weights


def takes(code: TirWriter, rows: Size, block: int, digits: int) -> Condition:
    suits = code.machine.dot.group == 2 and digits == 2 and block <= _LONGEST_BLOCK
    return suits and code.below(_FEWEST_ROWS - 1, rows)


def packed_codes(codes: Expr, bits: int) -> Expr:
    """Each word gets the codes that meet the same bits of the two halves of a word of weights."""
    lanes, half = type_of(codes)[1], 16 // bits
    order = [n - n % (2 * half) + n % 2 * half + n % (2 * half) // 2 for n in range(lanes)]
    return tirx.reinterpret(vector("int32", lanes // 2), tirx.Shuffle([convert(codes, "int16")], order))


def corrections(codes: Expr) -> Expr:
    """The terms -x₀x₁."""
    lanes = type_of(codes)[1]
    even, odd = (tirx.Shuffle([codes], list(range(start, lanes, 2))) for start in (0, 1))
    return _wrapping(tirx.Mul(-even, odd))


def emit(code: TirWriter, rows: Size, layout: BlockLayout, formula: Formula) -> None:
    lanes = code.machine.lanes("int32", PANEL)
    vectors = min(PANEL // lanes, 2)
    height = min((code.machine.registers - 4) // vectors - 2, _FEWEST_ROWS)
    tiles, tile_bytes = ceil_divide(rows, height), height * layout.blocks * _words(layout) * 4
    chunks = code.index(ceil_divide(tiles, max(CHUNK_BYTES // tile_bytes, 1)))
    cycles = greatest(rows) * layout.rows * layout.blocks * layout.block / lanes
    with code.tasks(chunks, layout.panels, cycles=cycles) as (chunk, panel):
        widened = code.scratch("int32", layout.blocks * _steps(layout) * vectors * lanes)
        first, own = chunk_span(code, chunk, chunks, tiles)
        with code.loop(PANEL // lanes // vectors) as part:
            places = [code.index((part * vectors + n) * lanes) for n in range(vectors)]
            _widen(code, layout, widened, panel, places)
            with code.loop(own) as index:
                row = code.index(tile_start(first + index, height, rows))
                sums = _tile(code, layout, widened, row, height, panel, places)
                columns = [code.index(layout.first_row(panel) + place) for place in places]
                write_tile(code, formula, sums, height, row, columns)


def _words(layout: BlockLayout) -> int:
    """Of one block of a row's codes."""
    return 2 * BlockCodes.words(layout.block)


def _steps(layout: BlockLayout) -> int:
    """Of one block of widened weights: a word for each two, and then the sum of neighbours' products."""
    return layout.block // 2 + 1


def _wrapping(value: Expr) -> Expr:
    """LLVM takes it that a signed sum never overflows."""
    return tirx.reinterpret(vector("uint32", type_of(value)[1]), value)


def _halves(words: Expr) -> Expr:
    return tirx.reinterpret(vector("int16", 2 * type_of(words)[1]), words)


def _dot(code: TirWriter, left: Expr, right: Expr) -> Expr:
    kind = vector("int32", type_of(left)[1] // 2)
    return _wrapping(tirx.call_llvm_pure_intrin(kind, code.machine.dot.intrinsic, left, right))


def _widen(code: TirWriter, layout: BlockLayout, widened: Expr, panel: Size, places: Sequence[Size]) -> None:
    """Write these columns of a panel as [block, step, column], less the middle code."""
    lanes, fields = code.machine.lanes("int32", PANEL), 16 // layout.bits

    def short(value: int) -> Expr:
        return number(value, "int16", 2 * lanes)

    def field(packed: Expr, n: int) -> Expr:
        if layout.bits == 4:
            return (packed >> short(4 * n) & short(15)) - short(8)
        return packed << short(8 - 8 * n) >> short(8)

    with code.loop(layout.blocks) as block:
        for column, place in enumerate(places):

            def store(step: Size, value: Expr, column: int = column) -> None:
                start = ((block * _steps(layout) + step) * len(places) + column) * lanes
                code.store(widened, start, tirx.reinterpret(vector("int32", lanes), value))

            products = code.register(number(0, "uint32", lanes))
            with code.loop(layout.words) as word:
                start = (((panel * layout.blocks + block) * layout.words + word) * PANEL + place) * 4
                packed = code.load(code.buffers[1], start, 4 * lanes)
                packed = code.let(tirx.reinterpret(vector("int16", 2 * lanes), packed))
                for n in range(0, fields, 2):
                    first, second = code.let(field(packed, n)), code.let(field(packed, n + 1))
                    store(word * fields + n, first)
                    store(word * fields + n + 1, second)
                    products.set(tirx.Add(products.value, _dot(code, first, second)))
            store(_steps(layout) - 1, products.value)


def _tile(
    code: TirWriter,
    layout: BlockLayout,
    widened: Expr,
    row: Size,
    height: int,
    panel: Size,
    places: Sequence[Size],
) -> list[list[Expr]]:
    lanes, after = code.machine.lanes("int32", PANEL), layout.block // 2
    totals = [[code.register(number(0, "float32", lanes)) for _ in places] for _ in range(height)]
    with code.loop(layout.blocks) as block:
        first = code.index((row * layout.blocks + block) * _words(layout))

        def codes(line: int, word: Size) -> Expr:
            return splat(
                code.load(code.buffers[0], first + line * layout.blocks * _words(layout) + word), lanes
            )

        def weights(column: int, step: Size) -> Expr:
            return code.load(widened, ((block * _steps(layout) + step) * len(places) + column) * lanes, lanes)

        sums = [
            [
                code.register(
                    tirx.Sub(_wrapping(codes(line, after + EXCESS)), _wrapping(weights(column, after)))
                )
                for column in range(len(places))
            ]
            for line in range(height)
        ]
        with code.loop(after // 2) as turn:
            w = [[code.let(_halves(weights(n, 2 * turn + k))) for k in (0, 1)] for n in range(len(places))]
            for line, registers in enumerate(sums):
                x0, x1 = (code.let(_halves(codes(line, 2 * turn + k))) for k in (0, 1))
                for total, (w0, w1) in zip(registers, w, strict=True):
                    total.set(tirx.Add(total.value, _dot(code, tirx.Add(x0, w1), tirx.Add(x1, w0))))
        real = vector("float32", lanes)
        for column, place in enumerate(places):
            start = code.index((panel * layout.blocks + block) * PANEL + place)
            scales = code.let(layout.scales(code, start, lanes))
            zeros = code.let(-layout.zeros(code, start, lanes)) if layout.has_zeros else None
            for line in range(height):
                whole = tirx.reinterpret(vector("int32", lanes), sums[line][column].value)
                value = tirx.Mul(
                    convert(whole, "float32"), tirx.reinterpret(real, codes(line, after + SCALE))
                )
                if zeros is not None:
                    value = maths.multiply_add(zeros, tirx.reinterpret(real, codes(line, after + SUM)), value)
                total = totals[line][column]
                total.set(maths.multiply_add(value, scales, total.value))
    return [[total.value for total in each] for each in totals]
