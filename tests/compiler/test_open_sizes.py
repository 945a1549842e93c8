"""One compiled model, run at many sizes in turn, gives ONNX Runtime's answers at each."""

import numpy as np
import onnx
import onnx.parser
import pytest
import tvm
from tvm import relax, tirx, topi

from compiler import harness, open_graphs
from crossdeploy.compiler.cpu import pipeline
from crossdeploy.compiler.frontend.coverage import coverage_of
from crossdeploy.compiler.frontend.importer import import_model
from crossdeploy.compiler.frontend.size_parameters import order_size_parameters
from crossdeploy.config.dimensions import read_dimension
from crossdeploy.config.model import Signature
from crossdeploy.model.onnx.signature import apply_signature
from crossdeploy.model.onnx.simplify import simplify

DIMS = {
    "n": {"max": 4},
    "t": {"max": 300, "typical": 40},
    "h": {"max": 70, "typical": 24},
    "w": {"max": 70, "typical": 24},
}
DIMS |= {"p": {"min": 0, "max": 50}, "g": {"max": 128, "step": 8, "typical": 32}}


class Compiled:
    def __init__(self, text, seed=0):
        """Each input whose name starts with W becomes a random weight."""
        self.random = np.random.default_rng(seed)
        self.model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}')
        graph = self.model.graph
        for item in [item for item in graph.input if item.name.startswith("W")]:
            array = self._array(item, {})
            graph.initializer.append(
                onnx.numpy_helper.from_array(array / np.float32(array[0].size) ** 0.5, item.name)
            )
            graph.input.remove(item)
        names = {dim.dim_param for item in graph.input for dim in item.type.tensor_type.shape.dim} - {""}
        self.dims = {name: read_dimension(DIMS[name]) for name in sorted(names)}
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        apply_signature(model, Signature(dims=self.dims, file=None))
        self.prepared = simplify(model, None)
        module, refused = import_model(self.prepared, {})
        assert not refused
        self.stages = {}
        self.executable = pipeline.build(module, harness.target(), on_stage=self.stages.__setitem__)
        self.main = relax.VirtualMachine(self.executable, tvm.cpu())["main"]

    def _array(self, item, sizes):
        tensor = item.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return np.asarray(
            self.random.normal(size=shape) if dtype.kind == "f" else self.random.integers(0, 5, shape), dtype
        )

    def feed(self, **sizes):
        return {item.name: self._array(item, sizes) for item in self.model.graph.input}

    def run(self, feed):
        result = self.main(*map(tvm.runtime.tensor, feed.values()))
        return [output.numpy() for output in ([result] if isinstance(result, tvm.runtime.Tensor) else result)]

    def sizes(self):
        spans = {name: range(d.least, d.greatest + 1, d.step) for name, d in self.dims.items()}
        for place in (0, 1, 2, -1):
            yield {name: span[place] for name, span in spans.items()}
        for _ in range(10):
            yield {
                name: int(self.random.choice(span[: self.random.choice([9, 20, 999])]))
                for name, span in spans.items()
            }

    def check(self):
        for index, sizes in enumerate(self.sizes()):
            feed = self.feed(**sizes)
            expected = harness.reference(self.model, feed)
            # The prepared file must mean the same, since calibration runs it.
            for outputs in (
                self.run(feed),
                *([harness.reference(self.prepared, feed)] if index == 5 else []),
            ):
                for ours, theirs in zip(outputs, expected, strict=True):
                    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), sizes
                    scale = (
                        np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
                    )
                    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * scale, err_msg=str(sizes))


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


FAST = {
    "dense": """(float[n, t, 24] x, float[24, 70] W, float[70] Wb) => (float[] y) {
        m = MatMul(x, W) a = Add(m, Wb) g = Gelu(a) y = LayerNormalization(g, Wb, Wb) }""",
    "attention": f"""(float[n, t, 64] x, float[n, 1, 1, t] mask, float[64, 64] W) => (float[] y) {{
        {ints("s", 0, 0, 4, 16)} {ints("back", 0, -1, 64)} m = MatMul(x, W) a = Reshape(x, s)
        b = Reshape(m, s)
        q = Transpose<perm = [0, 2, 1, 3]>(a) k = Transpose<perm = [0, 2, 3, 1]>(b)
        v = Transpose<perm = [0, 2, 1, 3]>(b)
        r = MatMul(q, k) e = Add(r, mask) p = Softmax(e) o = MatMul(p, v)
        u = Transpose<perm = [0, 2, 1, 3]>(o)
        y = Reshape(u, back) }}""",
    "cache": """(float[2, p, 16] past, float[2, t, 16] x) => (float[] y, float[] all) {
        all = Concat<axis = 1>(past, x) k = Transpose<perm = [0, 2, 1]>(all) r = MatMul(x, k) s = Softmax(r)
        y = MatMul(s, all) }""",
    "convolutions": """(float[n, 3, h, w] x, float[32, 3, 3, 3] W, float[32, 32, 3, 3] W2,
        float[32, 1, 5, 5] W3)
        => (float[] y, float[] z) {
        a = Conv<pads = [1, 1, 1, 1]>(x, W) b = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(b, W2) d = Add(c, b)
        y = Conv<pads = [2, 2, 2, 2], strides = [2, 2], group = 32>(d, W3) z = GlobalAveragePool(y) }""",
    "pools": """(float[1, 12, h, w] x) => (float[] a, float[] b, float[] c, float[] d) {
        a = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)
        b = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)
        c = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER">(x)
        d = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x) }""",
    "pyramid": """(float[1, 8, g, g] x, float[8, 8, 3, 3] W, float[16, 5, 2, 2] W2) => (float[] y) {
        s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()
        a = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, W) u = Resize(a, , s) b = Add(u, x)
        c = Concat<axis = 1>(b, x) y = ConvTranspose<strides = [2, 2]>(c, W2) }""",
    "sound": """(float[1, 16, t] x, float[16, 8, 8] W, float[1, 8, 3] W2) => (float[] y) {
        a = ConvTranspose<strides = [4], pads = [2, 2]>(x, W) b = LeakyRelu(a)
        y = Conv<dilations = [3], pads = [3, 3]>(b, W2) }""",
    "reductions": f"""(float[n, p, t] x) => (float[] a, float[] b, float[] c, float[] d) {{
        {ints("one", 1)} {ints("two", 2)} a = ReduceSum(x, one) b = ReduceMean(x, two)
        c = Softmax<axis = 1>(x)
        d = Transpose<perm = [2, 0, 1]>(x) }}""",
    "slices": f"""(float[t, 6] x) => (float[] a, float[] b, float[] c) {{
        {ints("one", 1)} {ints("end", 2**63 - 1)} {ints("zero", 0)} {ints("last", -3)} {ints("two", 2)}
        {ints("times", 2, 3)}
        a = Slice(x, one, end, zero, two) b = Slice(x, last, end, zero) c = Tile(x, times) }}""",
}
OTHERS = {
    "a branch": """(float[t, 4] x, float[4, 4] W) => (float[] y) <float zero = {0}> {
        total = ReduceSum<keepdims = 0>(x) positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[] m) { m = MatMul(x, W) },
            else_branch = b () => (float[] n) { n = Neg(x) }> }""",
    "padding that changes": """(float[1, 4, h, w] x) => (float[] y) {
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], auto_pad = "SAME_UPPER">(x) }""",
    "shape arithmetic": f"""(float[n, t] x) => (float[] y, int64[] s, float[] m) {{
        i = Constant<value_int = 1>() z = Constant<value_int = 0>() s = Shape(x) t = Gather(s, i)
        r = Range(z, t, i)
        f = Cast<to = 1>(r) l = Cast<to = 1>(t) q = Sqrt(l) a = Add(x, f) y = Div(a, q)
        {ints("front", 0)} u = Unsqueeze(t, front) both = Concat<axis = 0>(u, u)
        o = ConstantOfShape<value = float[1] {{1}}>(both) m = Trilu(o) }}""",
    "either may be one": """(float[n, 3] a, float[n, 3] b) => (float[] y) {
        i = Constant<value_ints = [0]>() j = Constant<value_ints = [1]>() k = Constant<value_ints = [9]>()
        c = Slice(b, i, k, i, k) y = Add(a, c) }""",
    "pads": f"""(float[2, t] x) => (float[] a, float[] b, float[] c) {{
        {ints("p", 0, 3, 0, 2)} {ints("five", 5)} {ints("zeros", 0, 0, 0)} a = Pad<mode = "edge">(x, p)
        b = Pad<mode = "wrap">(x, p)
        s = Shape<start = 1>(x) more = Sub(five, s) q = Concat<axis = 0>(zeros, more) c = Pad(x, q) }}""",
    "pads from the data": """(float[n, 7, 8] x, int64[6] p) => (float[] a, float[] b, float[] c) {
        m = Constant<value_ints = [0, 1, 1, 0, 1, 1]>() q = Mul(p, m) r = Sub(q, m)
        a = Pad<mode = "reflect">(x, r) b = Pad<mode = "edge">(x, r) c = Pad(x, r) }""",
    "resizes": f"""(float[1, 2, h, w] x) => (float[] a, float[] b, float[] c) {{
        {ints("to", 1, 2, 9, 11)} s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()
        k = Constant<value_floats = [1.0, 1.0, 1.3, 1.5]>() a = Resize<mode = "linear">(x, , s)
        b = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , to)
        c = Resize<mode = "linear">(x, , k) }}""",
    "masked assignment": """(float[n, t] x) => (float[] y) {
        z = Constant<value_float = 0.0>() m = Greater(x, z) a = NonZero(m) i = Transpose(a)
        picked = GatherND(x, i)
        e = Exp(picked) b = NonZero(m) j = Transpose(b) y = ScatterND(x, j, e) }""",
    "a length from the data": f"""(int64[t] counts, float[4, 1, 3] W) => (float[] y) {{
        i = Constant<value_int = 1>() z = Constant<value_int = 0>() {ints("s", 1, 1, -1)}
        total = ReduceSum<keepdims = 0>(counts)
        more = Add(total, i) r = Range(z, more, i) f = Cast<to = 1>(r) u = Reshape(f, s)
        y = Conv<pads = [1, 1]>(u, W) }}""",
    "the best of those that pass": f"""(float[t] x) => (float[] y, float[] back) {{
        z = Constant<value_float = 0.3>() {ints("most", 5)} {ints("none", 0)} {ints("last", -1)}
        {ints("first", -(2**63))}
        m = Greater(x, z) kept = Compress(x, m) found = Shape(kept) k = Min(found, most)
        v, where = TopK(kept, k)
        room = Sub(most, k) p = Concat<axis = 0>(none, room) y = Pad(v, p)
        back = Slice(x, last, first, none, last) }}""",
    "ends from the data": f"""(float[t, 3] x, int64[2] ends) => (float[] y) {{
        {ints("two", 2)} e = Sub(ends, two) a, b = Split<num_outputs = 2>(e) y = Slice(x, a, b) }}""",
}


@pytest.mark.parametrize("name", FAST)
def test_our_kernels_take_open_sizes(name):
    compiled = Compiled(FAST[name])
    compiled.check()
    assert not coverage_of(import_model(compiled.prepared, {})[0]).reasons


@pytest.mark.parametrize("name", OTHERS)
def test_sizes_flow_through_other_operators(name):
    Compiled(OTHERS[name]).check()


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 24))]
)
def test_drawn_graphs(seed):
    Compiled(open_graphs.draw(seed), seed).check()


def test_short_last_tiles_and_many_rows():
    """Each remainder of rows has its tile, with the depth in one block and in several."""
    compiled = Compiled(
        "(float[t, 48] x, float[48, 768] W, float[768, 64] W2) => (float[] y) {"
        "a = MatMul(x, W) b = Relu(a) y = MatMul(b, W2) }"
    )
    for length in (*range(1, 20), 64, 65, 300):
        feed = compiled.feed(t=length)
        harness.assert_close(compiled.run(feed), harness.reference(compiled.model, feed))


def detector(classes):
    """Post-processing: for each class, the best of the boxes that pass; and then all of those, joined."""
    nodes = " ".join(
        f"""c{n} = Constant<value_int = {n}>() s{n} = Gather<axis = 1>(x, c{n}) m{n} = Greater(s{n}, z)
        f{n} = NonZero(m{n}) i{n} = Transpose(f{n}) k{n} = GatherND(x, i{n}) e{n} = Exp(k{n})
        l{n} = Shape<end = 1>(e{n}) t{n} = Min(l{n}, most) v{n}, w{n} = TopK<axis = 0>(e{n}, t{n})"""
        for n in range(classes)
    )
    values, places = (", ".join(f"{letter}{n}" for n in range(classes)) for letter in "vw")
    return f"""(float[t, 16] x) => (float[] y) {{ z = Constant<value_float = 0.3>() {ints("most", 3)} {nodes}
        a = Concat<axis = 0>({values}) b = Concat<axis = 0>({places}) c = Cast<to = 1>(b) y = Add(a, c) }}"""


def test_classes_share_their_kernels_and_guards():
    few, many = Compiled(detector(10)), Compiled(detector(15))
    many.check()
    # The last join has three parts in place of two.
    assert len(many.stages["scheduled"].functions) <= len(few.stages["scheduled"].functions) + 2


def test_a_generic_kernel_takes_its_sizes_in_one_order():
    """TVM's own order changes from one build to the next."""
    order_size_parameters()
    for _ in range(20):
        sizes = [tirx.Var(name, "int64") for name in "dbca"]
        builder = relax.BlockBuilder()
        x = relax.Var("x", relax.TensorType([size + 1 for size in sizes], "float32"))
        call = builder.call_te(topi.exp, x)
        assert [size.name for size in call.args[1].fields[1:]] == list("dbca")


def test_sizes_that_do_not_fit_are_errors():
    compiled = Compiled("(float[t, 2] a, float[h, 3] b) => (float[] y) { y = Concat<axis = 1>(a, b) }")
    with pytest.raises(ValueError, match="must be equal"):
        compiled.run(compiled.feed(t=4, h=5))
    with pytest.raises(ValueError, match="71 must be no more than 70"):
        compiled.run(compiled.feed(t=71, h=71))
    assert compiled.run(compiled.feed(t=5, h=5))[0].shape == (5, 5)


def test_an_absurd_size_from_the_data_is_refused():
    compiled = Compiled("(int64[3] shape) => (float[] y) { y = ConstantOfShape(shape) }")
    for shape in ([1, 2**40, 1], [2**20] * 3):
        with pytest.raises(MemoryError, match="the data asks for a size"):
            compiled.run({"shape": np.array(shape)})
    assert compiled.run({"shape": np.array([2, 0, 3])})[0].shape == (2, 0, 3)
