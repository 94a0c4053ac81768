"""Random ops. They have PyTorch's distributions, but not its numbers."""

import math
from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import Call, Operand, rule
from gradcut.torch._sizes import UnsupportedError

aten = torch.ops.aten
V = gc.Value
_BITS = 24


def _uniform(op: Call, dtype: gc.DType, generator: Any = None) -> V:
    """Numbers from [0, 1) in the result's shape, as float32 or as float64."""
    if generator is not None:
        raise UnsupportedError("it has a generator of its own")
    first = op.uniform(op.shape)
    if dtype is not gc.f64:
        return first
    return gc.cast(first, dtype) + gc.cast(op.uniform(op.shape), dtype) * 2.0**-_BITS


def _normal(op: Call, generator: Any = None) -> V:
    """The Box-Muller transform."""
    radius = gc.sqrt(-2 * gc.log1p(-_uniform(op, op.dtype, generator)))
    return radius * gc.cos(2 * math.pi * _uniform(op, op.dtype))


@rule(aten.rand.default, aten.rand_like.default)
def _rand(op: Call, *_: Any, generator: Any = None, **__: Any) -> V:
    drawn = _uniform(op, op.dtype, generator)
    if op.dtype is drawn.dtype:
        return drawn
    # Rounding to a narrow float could give 1.
    steps = 2 / float(torch.finfo(op.fake.dtype).eps)
    return gc.floor(drawn * steps) / steps


@rule(aten.uniform.default)
def _between(op: Call, x: V, low: Operand = 0, high: Operand = 1, generator: Any = None) -> V:
    return op.value(low) + _rand(op, generator=generator) * (op.value(high) - op.value(low))


@rule(aten.randn.default, aten.randn_like.default)
def _randn(op: Call, *_: Any, **__: Any) -> V:
    return _normal(op)


@rule(aten.normal_functional.default)
def _normal_in_place(
    op: Call, x: V, mean: Operand = 0, std: Operand = 1, generator: Any = None
) -> V:
    return op.value(mean) + _normal(op, generator) * op.value(std)


@rule(
    aten.normal.Tensor_Tensor, aten.normal.Tensor_float, aten.normal.float_Tensor, own_gradient=True
)
def _normal_around(op: Call, mean: Operand, std: Operand = 1, generator: Any = None) -> V:
    return op.value(mean) + _normal(op, generator) * op.value(std)


@rule(aten.bernoulli.p, aten.bernoulli.Tensor, aten.bernoulli.default)
def _bernoulli(op: Call, x: V, p: Operand = None, generator: Any = None) -> V:
    chance = x if op.node.target is aten.bernoulli.default else 0.5 if p is None else p
    return _uniform(op, gc.f32, generator) < op.value(chance, gc.f32)


@rule(aten.randint.low, aten.randint.default)
def _randint(op: Call, *given: Any, **_: Any) -> V:
    low, high = op.fixed([0, *given[:-1]][-2:])
    if high - low > 2**_BITS:
        raise UnsupportedError(f"it draws from more than 2^{_BITS} numbers")
    return gc.cast(_uniform(op, gc.f64) * (high - low), gc.i64) + low  # type: ignore[no-any-return]


@rule(aten.native_dropout.default)
def _dropout(op: Call, x: V, p: Any, train: bool | None) -> list[V]:
    chance = op.fixed(p) if train is not False else 0
    if chance == 0:
        return [x, gc.broadcast(op.value(True, gc.boolean), op.shape)]
    keep = op.uniform(op.shape) >= chance
    return [op.value(x) * gc.where(keep, op.value(0 if chance == 1 else 1 / (1 - chance)), 0), keep]


@rule(aten.native_dropout_backward.default)
def _dropout_backward(op: Call, seed: V, keep: V, scale: Operand) -> V:
    return op.value(seed) * gc.where(keep, op.value(scale), 0)
