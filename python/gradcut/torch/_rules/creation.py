"""Ops that make tensors from numbers, copy them, or convert them."""

from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import MISSING, Call, Operand, rule

aten = torch.ops.aten


def converted(op: Call, x: Operand) -> gc.Value:
    """An operand in the result's dtype. A float goes through int64, to wrap as in PyTorch."""
    value = x if isinstance(x, gc.Value) else op.sizes.value(x)
    if value.dtype is op.dtype:
        return value
    if op.dtype is gc.boolean:
        return value != 0
    if gc.is_float(value.dtype) and not gc.is_float(op.dtype):
        value = gc.cast(value, gc.i64)
    return gc.cast(value, op.dtype)


@rule(aten.alias.default, aten.clone.default, aten.lift_fresh_copy.default, aten._to_copy.default)
def _copy(op: Call, x: gc.Value, **_: Any) -> gc.Value:
    return converted(op, x)


@rule(aten.copy.default, aten.fill.Scalar, aten.fill.Tensor, aten.full_like.default)
@rule(aten.full.default)
def _overwritten(op: Call, _old: Any, new: Operand, *_: Any, **__: Any) -> gc.Value:
    return op.fill(converted(op, new))


@rule(aten.new_full.default)
def _new_full(op: Call, _like: gc.Value, _size: Any, number: Operand, **_: Any) -> gc.Value:
    return op.fill(converted(op, number))


@rule(aten.scalar_tensor.default)
def _scalar(op: Call, number: Operand, **_: Any) -> gc.Value:
    return converted(op, number)


@rule(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
@rule(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
@rule(aten.empty_strided.default, aten.new_empty_strided.default, aten.empty_permuted.default)
@rule(aten._efficientzerotensor.default)
def _zeros(op: Call, *_: Any, **__: Any) -> gc.Value:
    return op.fill(0)


@rule(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def _ones(op: Call, *_: Any, **__: Any) -> gc.Value:
    return op.fill(1)


@rule(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(op: Call, start: Operand, end: Operand = None, step: Operand = 1, **_: Any) -> gc.Value:
    positions = gc.arange(op.shape[0])
    if end is None:
        return positions
    dtype = gc.f64 if gc.is_float(op.dtype) else gc.i64
    return op.value(start, dtype) + gc.cast(positions, dtype) * op.value(step, dtype)


@rule(aten.view.dtype)
def _reinterpreted(op: Call, x: gc.Value, _dtype: Any) -> gc.Value:
    return gc.bit_cast(x, op.dtype)


@rule(aten._local_scalar_dense.default)
def _item(op: Call, x: gc.Value) -> Any:
    """Dynamo passes a Python float that has varied as a tensor, and reads it back with this op."""
    if isinstance(op.fake, torch.SymInt | torch.SymFloat | torch.SymBool):
        op.sizes.bind_value(op.fake, gc.cast(gc.reshape(x, []), op.sizes.dtype_of(op.fake)))
    return op.fake


@rule(aten._assert_tensor_metadata.default)
def _checked_while_tracing(_op: Call, *_: Any, **__: Any) -> Any:
    return MISSING
