"""Draws graphs with open sizes, in ONNX's text form. An input whose name starts with W is a weight."""

import numpy as np

_CHANNELS = (1, 3, 8, 20, 32, 40)


class Drawing:
    """A chain of layers, on an image as [n, channels, h, w] or on a sequence as [n, t, channels]."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.on_image, self.channels = seed % 2 == 0, self.pick(*_CHANNELS)
        shape = f"n, {self.channels}, h, w" if self.on_image else f"n, t, {self.channels}"
        self.inputs, self.nodes, self.x = [f"float[{shape}] x"], [], "x"

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def op(self, operator, *operands, **attributes):
        settings = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {operator}{f'<{settings}>' * bool(settings)}({', '.join(operands)})")
        return name

    def ints(self, *values):
        return self.op("Constant", value_ints=list(values))

    def weight(self, *shape):
        name = f"W{len(self.inputs)}"
        self.inputs.append(f"float{list(shape)} {name}")
        return name

    def new_channels(self):
        old, self.channels = self.channels, self.pick(*_CHANNELS)
        return old, self.channels

    def window(self):
        taps, stride = self.pick(1, 3, 3, 5), self.pick(1, 1, 2)
        return {"kernel_shape": [taps] * 2, "pads": [taps // 2] * 4, "strides": [stride] * 2}


def convolution(d):
    (old, new), window = d.new_channels(), d.window()
    return d.op("Conv", d.x, d.weight(new, old, *window["kernel_shape"]), d.weight(new), **window)


def depthwise(d):
    window = d.window()
    return d.op("Conv", d.x, d.weight(d.channels, 1, *window["kernel_shape"]), group=d.channels, **window)


def pool(d):
    return d.op(d.pick("MaxPool", "AveragePool"), d.x, **d.window())


def transposed_convolution(d):
    return d.op("ConvTranspose", d.x, d.weight(*d.new_channels(), 2, 2), strides=[d.pick(1, 2)] * 2)


def excitation(d):
    return d.op("Mul", d.x, d.op("Sigmoid", d.op("GlobalAveragePool", d.x)))


def dense(d):
    old, new = d.new_channels()
    return d.op("Add", d.op("MatMul", d.x, d.weight(old, new)), d.weight(new))


def attention(d):
    keys = d.op("MatMul", d.op("Tanh", d.x), d.weight(d.channels, d.channels))
    scores = d.op("MatMul", d.x, d.op("Transpose", keys, perm=[0, 2, 1]))
    return d.op("MatMul", d.op("Softmax", scores), d.x)


def centred(d):
    return d.op("Sub", d.x, d.op("Tanh", d.op("ReduceMean", d.x, d.ints(d.pick(1, 2)))))


def residual(d):
    return d.op("Add", d.x, d.op(d.pick("Relu", "Gelu", "Tanh", "Softmax"), d.x))


def _open_axis(d):
    return d.pick(2, 3) if d.on_image else 1


def doubled(d):
    return d.op("Concat", d.x, d.op("Neg", d.x), axis=_open_axis(d))


def sliced(d):
    start, end = d.pick((0, 7), (-5, 2**62), (0, 2**62))
    return d.op("Slice", d.x, d.ints(start), d.ints(end), d.ints(_open_axis(d)), d.ints(d.pick(1, 2, 3)))


def padded(d):
    mode = d.pick('"constant"', '"edge"')
    return d.op("Pad", d.x, d.ints(d.pick(0, 2), d.pick(1, 3)), "", d.ints(_open_axis(d)), mode=mode)


_ON_EITHER = (centred, residual, doubled, sliced, padded)
_ON_IMAGES = (convolution, convolution, depthwise, pool, transposed_convolution, excitation, *_ON_EITHER)
_ON_SEQUENCES = (dense, dense, attention, attention, *_ON_EITHER)


def draw(seed):
    d = Drawing(seed)
    for _ in range(d.pick(3, 4, 5)):
        d.x = d.pick(*(_ON_IMAGES if d.on_image else _ON_SEQUENCES))(d)
    return f"({', '.join(d.inputs)}) => (float[] {d.x}) {{ {' '.join(d.nodes)} }}"
