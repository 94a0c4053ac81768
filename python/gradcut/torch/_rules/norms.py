"""Batch, layer and group normalisation."""

from collections.abc import Sequence
from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import Call, rule, wide
from gradcut.torch._rules.windows import channels_first, channels_last

aten = torch.ops.aten
V = gc.Value


def _widened(x: V, like: V | None = None) -> V:
    return gc.cast(x, wide((x if like is None else like).dtype))


def _affine(y: V, weight: V | None, bias: V | None) -> V:
    y = y if weight is None else y * _widened(weight, y)
    return y if bias is None else y + _widened(bias, y)


def _statistics(op: Call, rows: V, epsilon: float) -> list[V]:
    """The mean and the reciprocal deviation of each row. Our backward ops read neither."""
    both = gc.mean(rows, -1), 1 / gc.sqrt(gc.variance(rows, -1, correction=0) + epsilon)
    shape = op.sizes.shape(op.node.meta["val"][1])
    return [gc.reshape(x, shape) for x in both]


def _layer_normalised(x: V, weight: V | None, bias: V | None, dims: int, epsilon: float) -> list[V]:
    return [_affine(gc.layer_norm(_widened(x), epsilon=epsilon, dims=dims), weight, bias)]


@rule(aten.native_layer_norm.default)
def _layer_norm(op: Call, x: V, shape: list[Any], weight: Any, bias: Any, eps: Any) -> list[V]:
    (y,) = op.layer(_layer_normalised, [x, weight, bias], len(shape), op.fixed(eps))
    return [
        y,
        *_statistics(op, gc.stop_gradient(gc.flatten(_widened(x), -len(shape))), op.fixed(eps)),
    ]


@rule(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    op: Call,
    seed: V,
    x: V,
    shape: list[Any],
    _mean: V,
    _scale: V,
    weight: Any,
    bias: Any,
    _wanted: Any,
) -> list[V | None]:
    epsilon = op.fixed(op.forward_op(4).args[4])
    return op.pullback(_layer_normalised, [x, weight, bias], len(shape), epsilon, seeds=[seed])


def _group_normalised(x: V, weight: V | None, groups: int, epsilon: float) -> list[V]:
    own = _widened(x)
    return [
        gc.group_norm(
            own, groups, None if weight is None else _widened(weight, own), epsilon=epsilon
        )
    ]


def _over_all_but_channels(seed: V) -> V:
    return gc.sum(channels_last(_widened(seed)), list(range(seed.ndim - 1)))


@rule(aten.native_group_norm.default)
def _group_norm(op: Call, x: V, weight: Any, bias: Any, *rest: Any) -> list[V]:
    groups, epsilon = op.fixed(rest[-2:])
    (y,) = op.layer(_group_normalised, [x, weight], groups, epsilon)
    if bias is not None:
        y = y + gc.reshape(_widened(bias, y), [bias.shape[0], *[1] * (y.ndim - 2)])
    rows = gc.flatten(gc.unflatten(_widened(x), 1, [groups, -1]), 2)
    return [y, *_statistics(op, rows, epsilon)]


@rule(aten.native_group_norm_backward.default)
def _group_norm_backward(
    op: Call, seed: V, x: V, _mean: V, _scale: V, weight: Any, *_: Any
) -> list[Any]:
    settings = op.fixed(op.forward_op(3).args[-2:])
    return [
        *op.pullback(_group_normalised, [x, weight], *settings, seeds=[seed]),
        _over_all_but_channels(seed),
    ]


def _batch_normalised(
    x: V, weight: V | None, mean: V | None, variance: V | None, epsilon: float
) -> list[V]:
    """Without a mean and a variance it takes the batch's. The result has its channels last."""
    rows = channels_last(_widened(x))
    if mean is None or variance is None:
        mean, variance = gc.apply("moments", [rows])
    deviation = gc.sqrt(_widened(variance, rows) + epsilon)
    factor = (1 if weight is None else _widened(weight, rows)) / deviation
    return [(rows - _widened(mean, rows)) * factor, mean, variance]


def _batch_norm(
    op: Call, x: V, weight: Any, bias: Any, stored: Sequence[Any], epsilon: Any
) -> list[Any]:
    """The result, the mean, the reciprocal deviation and the variance."""
    y, *moments = op.layer(_batch_normalised, [x, weight, *stored], op.fixed(epsilon))
    mean, variance = map(gc.stop_gradient, moments)
    y = channels_first(_affine(y, None, bias))
    if stored[0] is not None:
        return [y, *[gc.filled([0], 0)] * 3]
    return [y, mean, 1 / gc.sqrt(variance + op.fixed(epsilon)), variance]


@rule(aten._native_batch_norm_legit_no_training.default)
def _in_eval(
    op: Call, x: V, weight: Any, bias: Any, mean: V, variance: V, _: Any, eps: Any
) -> list[Any]:
    return _batch_norm(op, x, weight, bias, [mean, variance], eps)


@rule(aten._native_batch_norm_legit.no_stats)
def _untracked(
    op: Call, x: V, weight: Any, bias: Any, _training: bool, _: Any, eps: Any
) -> list[Any]:
    return _batch_norm(op, x, weight, bias, [None, None], eps)


@rule(aten._native_batch_norm_legit_functional.default)
def _tracked(
    op: Call,
    x: V,
    weight: Any,
    bias: Any,
    mean: V,
    variance: V,
    training: bool,
    momentum: Any,
    eps: Any,
) -> list[Any]:
    if not training:
        return [*_in_eval(op, x, weight, bias, mean, variance, momentum, eps)[:3], mean, variance]
    *results, observed = _batch_norm(op, x, weight, bias, [None, None], eps)
    count = gc.cast(gc.size(x, [0, *range(2, x.ndim)]), observed.dtype)
    share = op.value(momentum, observed.dtype)
    moved = [
        _widened(old, new) * (1 - share) + new * share
        for old, new in ((mean, results[1]), (variance, observed * count / (count - 1)))
    ]
    return [*results, *moved]


@rule(aten.native_batch_norm_backward.default)
def _batch_norm_backward(op: Call, seed: V, x: V, weight: Any, *rest: Any) -> list[Any]:
    mean, variance, _, _, training, epsilon, _ = rest
    operands = [x, weight, *([None, None] if training else [mean, variance])]
    found = op.pullback(_batch_normalised, operands, op.fixed(epsilon), seeds=[channels_last(seed)])
    return [*found[:2], _over_all_but_channels(seed)]
