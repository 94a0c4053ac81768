"""Arithmetic, comparisons and activations."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import Call, Operand, rule, wide
from gradcut.torch._sizes import DTYPES

aten = torch.ops.aten
V = gc.Value


def _overloads(name: str) -> list[Any]:
    """The functional overloads of an op, for tensors and for numbers."""
    packet = getattr(aten, name)
    kinds = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    overloads = (getattr(packet, kind) for kind in kinds if kind in packet.overloads())
    return [op for op in overloads if torch._C._dispatch_has_kernel(op.name())]


def _add_formulas(formulas: dict[str, Callable[..., V]], own_gradient: bool = False) -> None:
    """Each formula gets all operands in the dtype in which the result is computed."""
    for name, formula in formulas.items():

        def apply(op: Call, *operands: Operand, formula: Callable[..., V] = formula) -> V:
            return formula(*map(op.value, operands))

        rule(*_overloads(name), own_gradient=own_gradient)(apply)


def _trunc(x: V) -> V:
    return gc.where(x < 0, gc.ceil(x), gc.floor(x))


def _fmod(a: V, b: V) -> V:
    size = abs(a) % abs(b)
    return gc.where(a < 0, -size, size)


def _asinh(x: V) -> V:
    size = abs(x)
    near = gc.log1p(size + size * size / (1 + gc.sqrt(1 + size * size)))
    return gc.sign(x) * gc.where(size > 1e8, gc.log(size) + math.log(2), near)


def _half_exp(x: V) -> V:
    """exp(x) / 2, which does not overflow sooner than that does."""
    root = gc.exp(x / 2)
    return root / 2 * root


def _signbit(x: V) -> V:
    if not gc.is_float(x.dtype):
        return x < 0
    return gc.bit_cast(gc.cast(x, wide(x.dtype)), gc.i64 if x.dtype is gc.f64 else gc.i32) < 0


def _atan2(y: V, x: V) -> V:
    # The quotient of two zeros or of two infinities is NaN.
    slope = gc.where(abs(x) == abs(y), gc.cast(y != 0, y.dtype), abs(y / x))
    angle = gc.where(_signbit(x), math.pi - gc.atan(slope), gc.atan(slope))
    return gc.where(_signbit(y), -angle, angle)


def _hypot(a: V, b: V) -> V:
    long, short = gc.maximum(abs(a), abs(b)), gc.minimum(abs(a), abs(b))
    ratio = gc.where(long == short, 1, short / long)
    is_infinite = (abs(a) == math.inf) | (abs(b) == math.inf)
    return gc.where(is_infinite, math.inf, long * gc.sqrt(1 + ratio * ratio))


def _clipped(x: V, low: Any, high: Any) -> V:
    """A clamp with no gradient on its limits."""
    return gc.where(x <= low, low, gc.where(x >= high, high, x))


_add_formulas(
    {
        "abs": abs,
        "neg": operator.neg,
        "relu": gc.relu,
        "sign": lambda x: gc.where(x != x, 0, gc.sign(x)),
        "floor": gc.floor,
        "ceil": gc.ceil,
        "round": gc.round,
        "trunc": _trunc,
        "exp": gc.exp,
        "exp2": lambda x: 2**x,
        "expm1": gc.expm1,
        "log": gc.log,
        "log2": lambda x: gc.log(x) / math.log(2),
        "log10": lambda x: gc.log(x) / math.log(10),
        "log1p": gc.log1p,
        "sqrt": gc.sqrt,
        "rsqrt": lambda x: 1 / gc.sqrt(x),
        "reciprocal": lambda x: 1 / x,
        "sin": gc.sin,
        "cos": gc.cos,
        "tan": lambda x: gc.sin(x) / gc.cos(x),
        "atan": gc.atan,
        "tanh": gc.tanh,
        "sigmoid": gc.sigmoid,
        "erf": gc.erf,
        "erfc": gc.erfc,
        "silu": gc.silu,
        "mish": gc.mish,
        "hardsigmoid": gc.hard_sigmoid,
        "hardswish": gc.hard_swish,
        "mul": operator.mul,
        "div": operator.truediv,
        "floor_divide": operator.floordiv,
        "remainder": operator.mod,
        "maximum": gc.maximum,
        "minimum": gc.minimum,
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "bitwise_left_shift": operator.lshift,
        "bitwise_right_shift": operator.rshift,
        "__lshift__": operator.lshift,
        "__rshift__": operator.rshift,
    }
)
_add_formulas(
    {
        "asin": lambda x: gc.atan(x / gc.sqrt((1 - x) * (1 + x))),
        "acos": lambda x: 2 * gc.atan(gc.sqrt((1 - x) / (1 + x))),
        "sinh": lambda x: gc.where(
            abs(x) < 1, (gc.expm1(x) - gc.expm1(-x)) / 2, _half_exp(x) - _half_exp(-x)
        ),
        "cosh": lambda x: _half_exp(x) + _half_exp(-x),
        "asinh": _asinh,
        "acosh": lambda x: 2 * _asinh(gc.sqrt((x - 1) / 2)),
        "atanh": lambda x: (gc.log1p(x) - gc.log1p(-x)) / 2,
        "atan2": _atan2,
        "hypot": _hypot,
        "copysign": lambda a, b: gc.where(_signbit(b), -abs(a), abs(a)),
        "fmod": _fmod,
        "fmax": lambda a, b: gc.where((a >= b) | (b != b), a, b),
        "fmin": lambda a, b: gc.where((a <= b) | (b != b), a, b),
    },
    own_gradient=True,
)


def _is(number: Operand, wanted: float) -> bool:
    return isinstance(number, int | float) and number == wanted


def _scaled(op: Call, x: Operand, factor: Operand) -> V:
    return op.value(x) if _is(factor, 1) else op.value(x) * op.value(factor)


@rule(aten.add.Tensor, aten.add.Scalar)
def _add(op: Call, a: Operand, b: Operand, alpha: Operand = 1) -> V:
    return op.value(a) + _scaled(op, b, alpha)


@rule(aten.sub.Tensor, aten.sub.Scalar)
def _sub(op: Call, a: Operand, b: Operand, alpha: Operand = 1) -> V:
    return op.value(a) - _scaled(op, b, alpha)


@rule(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(op: Call, a: Operand, b: Operand, alpha: Operand = 1) -> V:
    return op.value(b) - _scaled(op, a, alpha)


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _rounded_div(op: Call, a: Operand, b: Operand, rounding_mode: str | None) -> V:
    a, b = op.value(a), op.value(b)
    if rounding_mode == "trunc":
        return _trunc(a / b) if gc.is_float(a.dtype) else (a - _fmod(a, b)) // b
    return a // b if rounding_mode == "floor" else a / b  # type: ignore[no-any-return]


_POWERS: dict[float, Callable[[V], V]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: gc.sqrt,
    -0.5: lambda x: 1 / gc.sqrt(x),
    -1: lambda x: 1 / x,
}


@rule(aten.pow.Tensor_Scalar)
def _power(op: Call, x: V, exponent: Operand) -> V:
    if _is(exponent, 1):
        return x
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](op.value(x))
    return op.value(x) ** op.value(exponent)


@rule(aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _power_of_tensor(op: Call, base: Operand, exponent: Operand) -> V:
    base, exponent = op.value(base), op.value(exponent)
    if gc.is_float(op.dtype):
        return base**exponent  # type: ignore[no-any-return]
    # An integer to a negative power is truncated.
    return gc.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))


@rule(aten.round.decimals)
def _round(op: Call, x: V, decimals: int) -> V:
    return round(op.value(x), decimals)


@rule(aten.clamp.default, aten.clamp_min.default)
def _clamp(op: Call, x: V, min: Operand = None, max: Operand = None) -> V:
    """Unlike ours, PyTorch's has no gradient on its limits."""
    y = op.value(x)
    if min is not None:
        y = gc.where(y <= op.value(min), op.value(min), y)
    if max is not None:
        y = gc.where(y >= op.value(max), op.value(max), y)
    is_nan = any(isinstance(limit, float) and math.isnan(limit) for limit in (min, max))
    return y * math.nan if is_nan else y


@rule(aten.clamp_max.default)
def _clamp_max(op: Call, x: V, max: Operand) -> V:
    return _clamp(op, x, None, max)


@rule(aten.clamp.Tensor, own_gradient=True)
def _clamp_by_tensors(op: Call, x: V, min: V | None = None, max: V | None = None) -> V:
    y = op.value(x) if min is None else gc.maximum(op.value(x), op.value(min))
    return y if max is None else gc.minimum(y, op.value(max))


@rule(aten.where.self)
def _where(op: Call, condition: V, a: V, b: V) -> V:
    return gc.where(gc.cast(condition, gc.boolean), op.value(a, op.dtype), op.value(b, op.dtype))


@rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(op: Call, x: V, mask: V, number: Operand) -> V:
    return gc.where(mask, op.value(number, op.dtype), x)


@rule(aten.bitwise_not.default)
def _invert(_op: Call, x: V) -> V:
    return ~x


def _add_comparison(name: str, compare: Callable[[V, V], V]) -> None:
    def apply(op: Call, a: Operand, b: Operand) -> V:
        # A number is rounded to the tensor's dtype before it is compared.
        fakes = (op.argument(0), op.argument(1))
        examples = [x if isinstance(x, torch.Tensor) else _example_number(x) for x in fakes]
        dtype = DTYPES[torch.result_type(*examples)]
        return compare(*(gc.cast(op.value(x, dtype), wide(dtype)) for x in (a, b)))

    rule(getattr(aten, name).Tensor, getattr(aten, name).Scalar)(apply)


def _example_number(number: Any) -> float:
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(number), number)  # type: ignore[no-any-return]


def _add_logic(name: str, formula: Callable[..., V]) -> None:
    def apply(_op: Call, *operands: V) -> V:
        return formula(*(x if x.dtype is gc.boolean else x != 0 for x in operands))

    rule(getattr(aten, f"logical_{name}").default)(apply)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _add_comparison(_name, getattr(operator, _name))
_add_logic("not", operator.invert)
_add_logic("and", operator.and_)
_add_logic("or", operator.or_)
_add_logic("xor", operator.xor)


@rule(aten.isnan.default)
def _isnan(_op: Call, x: V) -> V:
    return x != x


@rule(aten.signbit.default)
def _is_negative(_op: Call, x: V) -> V:
    return _signbit(x)


@rule(aten.isinf.default)
def _isinf(op: Call, x: V) -> V:
    return abs(x) == math.inf if gc.is_float(x.dtype) else op.fill(False)


@rule(aten.gelu.default)
def _gelu(op: Call, x: V, approximate: str = "none") -> V:
    return gc.gelu(op.value(x), tanh=approximate == "tanh")


@rule(aten.gelu_backward.default)
def _gelu_backward(op: Call, seed: V, x: V, approximate: str = "none") -> V:
    if approximate == "none":
        return op.value(seed) * gc.apply("gelu_slope", [op.value(x)])[0]
    own = gc._as_variable(op.value(x))
    return gc.vjp([gc.gelu(own, tanh=True)], [own], [op.value(seed)])[0]


@rule(aten.threshold_backward.default)
def _threshold_backward(op: Call, seed: V, x: V, threshold: Operand) -> V:
    return gc.where(x <= op.value(threshold, x.dtype), 0, seed)


@rule(aten.hardtanh.default)
def _hardtanh(op: Call, x: V, min_val: Operand = -1, max_val: Operand = 1) -> V:
    return _clipped(op.value(x), op.value(min_val), op.value(max_val))


@rule(aten.leaky_relu.default)
def _leaky_relu(op: Call, x: V, negative_slope: Operand = 0.01) -> V:
    return gc.leaky_relu(op.value(x), op.value(negative_slope))


@rule(aten.elu.default)
def _elu(op: Call, x: V, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> V:
    y = op.value(x)
    below = _scaled(op, gc.expm1(_scaled(op, gc.where(y > 0, 0, y), input_scale)), alpha)
    return _scaled(op, gc.where(y > 0, y, below), scale)


@rule(aten.softplus.default)
def _softplus(op: Call, x: V, beta: Operand = 1, threshold: Operand = 20) -> V:
    scaled = _scaled(op, x, beta)
    return gc.where(scaled > op.value(threshold), op.value(x), gc.softplus(scaled) / op.value(beta))
