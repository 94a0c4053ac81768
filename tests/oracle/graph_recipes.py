"""The operators of the random graphs. Each recipe appends some to a value, and returns a result."""

import numpy as np
from graph_builder import Builder, UnfitError, require
from onnx import TensorProto, helper

PLAIN = """Abs Atan Asinh Celu Cos Elu Erf Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg
Relu Relu Selu Sigmoid Sin Softplus Softsign Tanh Tanh ThresholdedRelu Floor Sign"""
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"


def positive(b, x):
    return b.node("Add", b.node("Mul", x, x), b.real(0.5))


def plain(b, x):
    return b.node(b.pick(PLAIN.split()), x)


def within_a_domain(b, x):
    if b.flag():
        return b.node(b.pick(["Log", "Sqrt", "Reciprocal"]), positive(b, x))
    small = b.node("Mul", b.node("Tanh", x), b.real(0.9))
    return b.node(b.pick(["Acos", "Asin", "Atanh", "Cosh", "Exp", "Sinh", "Tan"]), small)


def binary(b, x):
    op = b.pick(["Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "Pow", "PRelu", "Mean"])
    y = b.like(b.shape(x)) if op == "Mean" else b.broadcasting(x)
    if op == "Pow":
        return b.node(op, positive(b, x), b.pick([b.node("Tanh", y), b.real(b.between(-2, 3))]))
    if op == "Div":
        return b.node(op, x, positive(b, y))
    return b.node(op, *([x, y] if op == "PRelu" or b.flag() else [y, x]))


def select(b, x):
    if b.flag():
        return b.node("Clip", x, b.pick(["", b.real(-0.7)]), b.real(0.6))
    chosen = b.node(b.pick(["Less", "GreaterOrEqual"]), x, b.broadcasting(x))
    return b.node("Where", chosen, b.broadcasting(x), x)


def reduce(b, x):
    op = "Reduce" + b.pick(REDUCTIONS.split())
    axes = sorted({b.axis(x) % len(b.shape(x)) for _ in range(b.between(1, 2))})
    if op == "ReduceSum" or b.opset >= 18:
        return b.node(op, x, b.constant(axes), keepdims=b.flag())
    return b.node(op, x, axes=axes, keepdims=b.flag())


def along_an_axis(b, x):
    axis = b.axis(x)
    op = b.pick(["Softmax", "LogSoftmax", "CumSum", "TopK", "Flatten"])
    if op == "CumSum":
        return b.node(op, x, b.constant(axis), exclusive=b.flag(), reverse=b.flag())
    if op == "TopK":
        count = b.constant([b.between(1, b.shape(x)[axis])])
        return b.node(op, x, count, outputs=2, axis=axis, largest=b.flag())
    return b.node(op, x, axis=axis)


def rearrange(b, x):
    shape = b.shape(x)
    require(0 < len(shape) < 5)
    return b.pick(
        [
            lambda: b.node("Transpose", x, perm=b.random.permutation(len(shape)).tolist()),
            lambda: b.node("Transpose", x),
            lambda: b.with_rank(x, b.between(1, 4)),
            lambda: b.node("Unsqueeze", x, b.constant([b.axis(x)])),
            lambda: b.node("Tile", x, b.constant([b.between(1, 2) for _ in shape])),
            lambda: b.node("Expand", x, b.constant([2] + [3 if n == 1 else 1 for n in shape])),
            lambda: b.node("Trilu", x, b.constant(b.between(-2, 2)), upper=b.flag()),
        ]
    )()


def cut(b, x):
    axis = b.axis(x)
    size = b.shape(x)[axis]
    if b.flag():
        first = b.between(1, size)
        return b.node("Split", x, b.constant([first, size - first]), outputs=2, axis=axis)
    start, stop = (b.between(-size - 1, size + 1) for _ in range(2))
    return b.node("Slice", x, *(b.constant([n]) for n in [start, stop, axis, b.pick([1, 2, -1])]))


def extend(b, x):
    axis, shape = b.axis(x), b.shape(x)
    if b.flag():
        shape[axis] = b.pick([shape[axis], b.size()])
        return b.node("Concat", x, b.like(shape), *[x] * b.flag(), axis=axis)
    pads = b.constant([b.between(0, min(n - 1, 2)) for n in shape * 2])
    return b.node("Pad", x, pads, mode=b.pick(["constant", "reflect", "edge"]))


def index(b, x):
    axis, shape = b.axis(x), b.shape(x)
    size = shape[axis]
    op = b.pick(["Gather", "GatherElements", "ScatterElements"])
    shape[axis] = b.size()
    if op == "Gather":
        shape = [b.between(1, 3) for _ in range(b.between(0, 2))]
    indices = b.constant(b.random.integers(-size, size, shape))
    if op == "ScatterElements":
        require(b.opset >= 18)
        how = b.pick(["add", "mul", "max", "min"])
        return b.node(op, x, indices, b.like(shape), axis=axis, reduction=how)
    return b.node(op, x, indices, axis=axis)


def product(b, x):
    require(b.shape(x))
    *batch, depth = b.shape(x)
    width = b.size()
    if len(batch) == 1 and b.flag():
        turned = b.flag()
        weight = b.weight([width, depth] if turned else [depth, width], depth)
        bias = b.like(b.pick([[width], [1], [*batch, width]]))
        return b.node("Gemm", x, weight, bias, transB=turned, alpha=b.pick([1.0, 0.5]), beta=2.0)
    if batch and b.between(0, 3) == 0:
        return b.node("Einsum", x, b.like(b.shape(x)), equation="...ik,...jk->...ij")
    return b.node("MatMul", x, b.like(b.pick([[depth, width], [*batch[:-1], depth, width]])))


def attention(b, x):
    x = b.with_rank(x, b.between(3, 4))
    rank = len(b.shape(x))
    keys = b.node("Transpose", b.like(b.shape(x)), perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = b.node("Mul", b.node("MatMul", x, keys), b.real(0.3))
    if b.flag():
        scores = b.node("Add", scores, b.broadcasting(scores))
    return b.node("MatMul", b.node("Softmax", scores), b.like(b.shape(x)))


def windows(b, x):
    """The image, a window that fits it, and the attributes that go with that."""
    x = b.with_rank(x, b.pick([3, 4, 4, 4, 5]))
    image = b.shape(x)[2:]
    if min(image) >= 3 and b.flag():
        return x, [3] * len(image), {"pads": [b.flag()] * 2 * len(image)}
    window = [b.between(1, min(n, 3)) for n in image]
    pads = [b.between(0, n - 1) for n in window * 2]
    return x, window, {"pads": pads, "strides": [b.between(1, 2) for _ in image]}


def convolve(b, x):
    x, window, attributes = windows(b, x)
    channels = b.shape(x)[1]
    groups = b.pick([1, 1] + [n for n in range(1, channels + 1) if channels % n == 0])
    each = b.between(1, max(b.largest // groups, 1))
    bias = b.pick(["", b.weight([each * groups])])
    terms = channels // groups * np.prod(window)
    if b.between(0, 3) == 0:
        weight = b.weight([channels, each, *window], terms)
        return b.node("ConvTranspose", x, weight, bias, group=groups, **attributes)
    dilations = [b.pick([1, 1, 1, 2]) if n >= 5 else 1 for n in b.shape(x)[2:]]
    weight = b.weight([each * groups, channels // groups, *window], terms)
    return b.node("Conv", x, weight, bias, group=groups, dilations=dilations, **attributes)


def pool(b, x):
    x, window, attributes = windows(b, x)
    op = b.pick(["MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"])
    if op.startswith("Global"):
        return b.node(op, x)
    if op == "AveragePool":
        attributes["count_include_pad"] = b.flag()
    return b.node(op, x, kernel_shape=window, **attributes)


def resize(b, x):
    x = b.with_rank(x, 4)
    # ONNX Runtime finds its positions in float32, which is too coarse along a long axis.
    require(max(b.shape(x)[2:]) <= 64)
    sizes = b.constant(b.shape(x)[:2] + [b.between(2, 2 * n) for n in b.shape(x)[2:]])
    how = b.pick(["half_pixel", "align_corners", "asymmetric"])
    mode = b.pick(["linear", "cubic"])
    return b.node("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=how)


def normalise(b, x):
    op = b.pick(["Layer", "Batch", "Instance"]) + "Normalization"
    if op.startswith("Layer"):
        axis = b.axis(x)
        shape = b.shape(x)[axis:]
        return b.node(op, x, b.weight(shape), b.weight(shape), axis=axis, epsilon=0.01)
    x = b.with_rank(x, b.between(3, 4))
    shape = b.shape(x)[1:2]
    statistics = [b.real(b.normal(shape)), b.real(b.normal(shape) ** 2 + 0.5)]
    more = statistics if op.startswith("Batch") else []
    return b.node(op, x, b.weight(shape), b.weight(shape), *more, epsilon=0.01)


def recur(b, x):
    x = b.with_rank(x, 3)
    turns, _, width = b.shape(x)
    require(turns <= 40)
    op, gates = b.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, ways = b.pick([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    hidden = b.size()
    weights = [b.weight([ways, gates * hidden, n], n) for n in [width, hidden]]
    bias = b.weight([ways, 2 * gates * hidden])
    return b.node(op, x, *weights, bias, outputs=2, hidden_size=hidden, direction=direction)


def control(b, x):
    shape, other, tag = b.shape(x), b.broadcasting(x), len(b.types)

    def value(name, element=TensorProto.FLOAT, dims=shape):
        return helper.make_tensor_value_info(f"{name}{tag}", element, dims)

    def body(name, source, inputs=(), outputs=()):
        nodes = [
            helper.make_node(b.pick(["Add", "Mul"]), [source, other], [f"{name}_inner{tag}"]),
            helper.make_node(b.pick(["Sin", "Tanh"]), [f"{name}_inner{tag}"], [f"{name}{tag}"]),
        ]
        return helper.make_graph(nodes, name, inputs, [*outputs, value(name)])

    if b.flag():
        holds = b.node("Less", b.node("ReduceSum", x, keepdims=0), b.real(0.1))
        branches = {f"{name}_branch": body(name, x) for name in ["then", "else"]}
        return b.node("If", holds, shapes=[shape], **branches)
    going = value("going", TensorProto.BOOL, [])
    inputs = [value("turn", TensorProto.INT64, []), going, value("carry")]
    turn = body("next", f"carry{tag}", inputs, [going])
    turns = b.constant(b.between(1, 4))
    return b.node("Loop", turns, b.constant(True, bool), x, shapes=[shape], body=turn)


RECIPES = [plain, binary, product, rearrange] * 2 + [
    within_a_domain,
    select,
    reduce,
    along_an_axis,
    cut,
    extend,
    index,
    attention,
    convolve,
    pool,
    resize,
    normalise,
    recur,
    control,
]


def random_graph(seed):
    """A model, and its inputs."""
    b = Builder(seed)
    shape = [b.size() for _ in range(b.between(1, 4))]
    if len(shape) == 4:
        shape = [min(n, most) for n, most in zip(shape, [3, 40, 14, 14], strict=True)]
    results = [b.input(shape)]
    for _ in range(b.between(2, 12)):
        x = results[-1] if b.between(0, 3) else b.pick(results)
        try:
            results.append(b.pick(RECIPES)(b, x))
        except UnfitError:
            results.append(b.node("Sin", x))
    outputs = sorted({results[-1], b.pick(results[1:])} - set(b.inputs))
    return b.model(outputs or [b.node("Sin", results[-1])]), b.inputs
