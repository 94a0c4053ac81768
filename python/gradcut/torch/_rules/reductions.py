"""Reductions, ordering, softmax and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import Call, Operand, rule, wide

aten = torch.ops.aten
V = gc.Value
Dims = int | Sequence[int] | None


def _axes(x: V, dims: Dims) -> list[int] | None:
    """None stands for all axes, as no dims do in PyTorch. A scalar may be reduced along dim 0."""
    own = [dims] if isinstance(dims, int) else list(dims or [])
    return own if own and x.ndim else None


def _add_reduction(reduce: Callable[..., V], *ops: Any) -> None:
    def apply(op: Call, x: V, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> V:
        own = op.value(op.value(x, op.dtype))
        return op.fit(reduce(own, _axes(x, dim)))

    rule(*ops)(apply)


_add_reduction(gc.sum, aten.sum.default, aten.sum.dim_IntList)
_add_reduction(gc.mean, aten.mean.default, aten.mean.dim)
_add_reduction(gc.prod, aten.prod.default, aten.prod.dim_int)
_add_reduction(gc.max, aten.amax.default, aten.max.default)
_add_reduction(gc.min, aten.amin.default, aten.min.default)


@rule(aten.any.default, aten.any.dim, aten.any.dims)
def _any(op: Call, x: V, dim: Dims = None, keepdim: bool = False) -> V:
    if dim is not None and not isinstance(dim, int) and not dim:
        return x != 0
    return op.fit(gc.sum(x != 0, _axes(x, dim)) > 0)


def _variance(x: V, dim: Dims, correction: Any) -> V:
    centred = x - gc.mean(x, _axes(x, dim), True)
    count = gc.cast(gc.size(x, _axes(x, dim)), x.dtype)
    return gc.sum(centred * centred, _axes(x, dim)) / gc.maximum(count - correction, 0)


@rule(aten.var.correction)
def _var(op: Call, x: V, dim: Dims = None, correction: Operand = None, keepdim: bool = False) -> V:
    return op.fit(_variance(op.value(x), dim, op.value(1 if correction is None else correction)))


@rule(aten.var_mean.correction)
def _var_mean(op: Call, x: V, dim: Dims = None, **options: Any) -> list[V]:
    return [_var(op, x, dim, **options), op.fit(gc.mean(op.value(x), _axes(x, dim)))]


@rule(aten.linalg_vector_norm.default)
def _norm(
    op: Call, x: V, ord: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> V:
    own, axes, power = op.value(x), _axes(x, dim), op.fixed(ord)
    if power == 2:
        return op.fit(gc.norm(own, axes))
    if power in (0, 1):
        return op.fit(gc.sum(abs(own) if power else own != 0, axes))
    if math.isinf(power):
        return op.fit((gc.max if power > 0 else gc.min)(abs(own), axes))
    return op.fit(gc.sum(abs(own) ** power, axes) ** (1 / power))


def _along(x: V, dim: int | None) -> tuple[V, int]:
    return (gc.flatten(x), 0) if dim is None or x.ndim == 0 else (x, dim)


def _add_extreme(find: Callable[..., V], only_index: Any, with_value: Any) -> None:
    @rule(only_index)
    def index(op: Call, x: V, dim: int | None = None, keepdim: bool = False) -> V:
        return op.fit(find(*_along(gc.cast(x, wide(x.dtype)), dim)))

    @rule(with_value)
    def both(op: Call, x: V, dim: int, keepdim: bool = False) -> list[V]:
        own, axis = _along(op.value(x), dim)
        places = find(own, axis, keepdims=True)
        return [op.fit(gc.take_along_axis(own, places, axis)), op.fit(places)]


_add_extreme(gc.argmax, aten.argmax.default, aten.max.dim)
_add_extreme(gc.argmin, aten.argmin.default, aten.min.dim)


@rule(aten.cumsum.default)
def _cumsum(op: Call, x: V, dim: int, dtype: Any = None) -> V:
    return op.fit(gc.cumsum(*_along(op.value(op.value(x, op.dtype)), dim)))


@rule(aten.cumprod.default)
def _cumprod(op: Call, x: V, dim: int, dtype: Any = None) -> V:
    own, axis = _along(op.value(op.value(x, op.dtype)), dim)
    rows = gc.transpose(own, 0, axis)
    ones = gc.broadcast(op.value(1), rows.shape[1:])
    _, (products,) = gc.scan([ones], [rows], lambda done, row: ([done[0] * row[0]],) * 2)
    return op.fit(gc.transpose(products, 0, axis))


@rule(aten.topk.default)
def _topk(
    op: Call, x: V, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[V]:
    own, axis = _along(op.value(x), dim)
    return list(map(op.fit, gc.top_k(own, op.dim(k), axis, largest)))


@rule(aten.sort.default, aten.sort.stable)
def _sort(op: Call, x: V, dim: int = -1, descending: bool = False, stable: Any = None) -> list[V]:
    own, axis = _along(op.value(x), dim)
    return list(map(op.fit, gc.top_k(own, own.shape[axis], axis, descending)))


def _add_softmax(normalise: Callable[[V, int], V], target: Any) -> None:
    @rule(target)
    def apply(op: Call, x: V, dim: int, half_to_float: bool) -> V:
        if 0 in x.shape:
            return x
        own, axis = _along(op.value(x), dim)
        # Ours gives zeros for a row that is all minus infinity, and PyTorch's NaN.
        is_hidden = gc.max(gc.stop_gradient(own), axis, True) == -math.inf
        return op.fit(normalise(own, axis) + gc.where(is_hidden, op.value(math.nan), op.value(0)))


_add_softmax(gc.softmax, aten._softmax.default)
_add_softmax(gc.log_softmax, aten._log_softmax.default)


@rule(aten._safe_softmax.default)
def _safe_softmax(op: Call, x: V, dim: int, dtype: Any = None) -> V:
    return op.fit(gc.softmax(*_along(op.value(x), dim)))


@rule(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(_op: Call, a: V, b: V) -> V:
    return a @ b


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_product(op: Call, bias: V, a: V, b: V, beta: Operand = 1, alpha: Operand = 1) -> V:
    alpha, beta = op.fixed([alpha, beta])
    product = op.value(a @ b) if alpha == 1 else op.value(a @ b) * op.value(alpha)
    if beta == 0:
        return product
    return product + (op.value(bias) if beta == 1 else op.value(bias) * op.value(beta))
