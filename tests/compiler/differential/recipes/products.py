"""Matrix products, recurrent layers and Fourier transforms."""

from compiler.differential.drawing import is_float, type_code

_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bhqd,bhkd->bhqk", "ij,jk", "i,i", "i,j->ij", "ij->ji", "ji", "ij->"),
    *("ii->i", "ii", "bii->b", "...ij,...jk->...ik", "...i->...", "i...,i->...", "ij,jk,kl->il", "ij,ij->j"),
    *("a b, b c -> c a", "bA,Ac", "ijk,kjl->li", "...ij,jk", ",i->i"),
)


def matmul_shapes(d):
    left = d.shape(1)
    if d.chance(0.15):
        return left, left[-1:]
    batch = d.narrowed(left[:-2]) if d.chance(0.7) else (2, *(1,) * len(left[:-2]))
    return left, (*batch, left[-1], d.pick(1, 2, 5, 19))


def matmul(d):
    left, right = matmul_shapes(d)
    return [d.data(0, left, special=d.rare([float("nan"), float("inf")])), d.finite(1, right)]


def fused_matmul(d):
    shapes = []
    batch, depth = d.shape(0, 2, sizes=(1, 2, 3)), d.size()
    batch_first = bool(batch) and d.chance(0.3)
    for side, matrix in (("A", (d.size(), depth)), ("B", (depth, d.size()))):
        rows, columns = matrix[::-1] if d.maybe(f"trans{side}") else matrix
        moved = batch_first and d.maybe(f"transBatch{side}", 1)
        shapes.append((rows, *batch, columns) if moved else (*batch, rows, columns))
    d.special = False
    return shapes


def gemm_shapes(d):
    left = d.shape(2, 2)
    rows, depth = left[::-1] if d.maybe("transA") else left
    columns = d.pick(1, 2, 5, 19)
    return left, (columns, depth) if d.maybe("transB") else (depth, columns), (rows, columns)


def gemm(d):
    left, right, result = gemm_shapes(d)
    if not is_float(d.dtype()):
        d.set(alpha=d.pick(None, 2.0), beta=d.pick(None, 3.0))
    d.special = False
    return [left, right, d.narrowed(result) if d.graph.opset < 11 or d.chance(0.7) else None]


def fused_gemm(d):
    name = d.pick("Relu", "Tanh", "Sigmoid", "Softplus", "LeakyRelu", "Elu", "HardSigmoid", "Selu")
    wanted = {
        "LeakyRelu": ["alpha"],
        "Elu": ["alpha"],
        "HardSigmoid": ["alpha", "beta"],
        "Selu": ["alpha", "gamma"],
    }
    d.set(activation=name, **{f"activation_{key}": d.pick(0.2, 0.6) for key in wanted.get(name, ())})
    return gemm(d)


def grouped_matmul(d):
    (rows, depth), groups, columns = d.shape(2, 2, may_be_empty=False), d.size(), d.size()
    weights = (groups, columns, depth) if d.maybe("transB") else (groups, depth, columns)
    d.special = False
    return [(rows, depth), weights, d.indices(2, (rows, 2), groups, False), d.optional((groups, columns))]


def einsum(d):
    d.set(equation=(equation := d.pick(*_EQUATIONS)))
    terms = equation.partition("->")[0].replace(" ", "").replace("...", ".").split(",")
    sizes = {letter: (d.size(),) for letter in "".join(terms)} | {".": d.shape(0, 2, sizes=(1, 2, 3))}
    d.special = False
    return [tuple(size for letter in term for size in sizes[letter]) for term in terms]


def determinant(d):
    size = d.between(1, 5)
    return [d.finite(0, (*d.shape(0, 2, sizes=(1, 2, 3)), size, size), -1, 1)]


def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.schema.name]
    steps, batch, features, size = d.between(1, 3), d.pick(1, 2), d.size(), d.size()
    ways = 2 if d.maybe("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    batch_first = d.maybe("layout", 0, 0, 0, 1)
    d.set(hidden_size=size)
    if d.chance(0.3) and not batch_first:
        names = [
            d.pick("Tanh", "Sigmoid", "Relu", "HardSigmoid", "Softsign") for _ in range(functions * ways)
        ]
        count = names.count("HardSigmoid")
        d.set(
            activations=names, activation_alpha=[0.3] * count or None, activation_beta=[0.4] * count or None
        )
    if plain := batch_first or d.dtype().name in ("float64", "bfloat16"):
        d.set(
            clip=None, input_forget=None, activations=None
        )  # only ONNX Runtime has these, and it cannot run this
    state = d.finite(0, (batch, ways, size) if batch_first else (ways, batch, size), -1, 1)
    d.outputs = d.between(1, len(d.schema.outputs))
    return [
        d.finite(0, (batch, steps, features) if batch_first else (steps, batch, features), -1, 1),
        *(d.finite(0, (ways, gates * size, width), -1, 1) for width in (features, size)),
        d.optional(d.finite(0, (ways, 2 * gates * size), -1, 1)),
        None if plain else d.optional(d.finite(4, (batch,), 1, steps)),
        d.optional(state),
        d.optional(state),
        d.optional(d.finite(0, (ways, 3 * size), -1, 1)),
    ]


def fourier(d):
    shape = d.shape(2, 3, sizes=(2, 3, 4, 5, 8))
    axis = d.pick(1, -2, len(shape) - 1)
    inverse, onesided = d.maybe("inverse"), d.maybe("onesided")
    parts = (2 if inverse else 1) if onesided else d.pick(1, 2)
    return [d.finite(0, (*shape, parts)), d.optional(d.between(2, 9)), d.either("axis", d.optional(axis))]


def short_time_fourier(d):
    length, parts = d.between(2, 9), 1 if d.maybe("onesided", default=1) else d.pick(1, 2)
    window = d.optional(d.finite(0, (length,), 0, 1))
    signal = d.finite(0, (d.pick(1, 2), length + d.between(0, 20), parts))
    return [signal, d.between(1, 5), window, d.optional(length) if window else length]


def window_function(d):
    d.maybe("output_datatype", *map(type_code, ("float32", "float64", "float16")))
    return [d.between(2, 20)]


RECIPES = {
    "BlackmanWindow HammingWindow HannWindow": window_function,
    "DFT": fourier,
    "Det": determinant,
    "Einsum": einsum,
    "GRU LSTM RNN": recurrent,
    "Gemm": gemm,
    "GroupedMatMul": grouped_matmul,
    "MatMul ms.MatMulInteger16": matmul,
    "STFT": short_time_fourier,
    "ms.FusedGemm": fused_gemm,
    "ms.FusedMatMul": fused_matmul,
}
