"""Each kind of kernel on large tensors, whose indices pass 2**31 along the way."""

from compiler import cases

SIZES = {
    "720p": (1, 3, 720, 1280),
    "1080p": (1, 3, 1080, 1920),
    "4k": (1, 3, 2160, 3840),
    "batch 32": (32, 3, 224, 224),
    "a million samples": (1, 1, 1_000_003),
}


def _convolution(g, x, channels, filters, space, **attributes):
    weights = g.weight(
        filters, channels // attributes.get("group", 1), *[3] * space, depth=channels * 3**space
    )
    return g.op("Conv", x, weights, pads=[1] * 2 * space, **attributes)


def convolutions(g, x, shape, channels):
    """With 32 channels or more, the one in the middle takes Winograd's method."""
    space = len(shape) - 2
    y = g.op("Relu", _convolution(g, x, shape[1], channels, space))
    y = _convolution(
        g, _convolution(g, y, channels, channels, space), channels, channels, space, group=channels
    )
    return [_convolution(g, y, channels, shape[1], space), _convolution(g, x, shape[1], shape[1], space)]


def pools(g, x, shape, channels):
    window = {"kernel_shape": [3] * (len(shape) - 2), "pads": [1] * 2 * (len(shape) - 2)}
    return [g.op("MaxPool", x, strides=[2] * (len(shape) - 2), **window), g.op("AveragePool", x, **window)]


def products(g, x, shape, channels):
    rows = g.op("Reshape", x, g.integers(-1, shape[1]))
    return [g.op("MatMul", g.op("MatMul", rows, g.weight(shape[1], channels)), g.weight(channels, 2))]


def reductions(g, x, shape, channels):
    positive = g.op("Abs", _convolution(g, x, shape[1], 8, len(shape) - 2))
    return [
        g.op("GlobalAveragePool", positive),
        g.op("ReduceMean", g.op("Abs", x)),
        g.op("ReduceMax", x, g.integers(1)),
        g.op("Softmax", x),
    ]


def elementwise(g, x, shape, channels):
    y = g.op("Mul", g.op("Tanh", x), g.weight(shape[1], *[1] * (len(shape) - 2)))
    return [g.op("Transpose", y, perm=[0, *range(2, len(shape)), 1])]


KINDS = [convolutions, pools, products, reductions, elementwise]


def graph(kinds, size, channels=32):
    """Return a model, and its inputs."""
    g, shape = cases.Graph(0), SIZES[size]
    x = g.input(*shape)
    return g.model(*(y for kind in kinds for y in kind(g, x, shape, channels))), g.feed()
