"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import Call, rule, wide
from gradcut.torch._sizes import UnsupportedError

aten = torch.ops.aten
V = gc.Value


def channels_last(x: V) -> V:
    """Our kernels have the channels last, so these permutations cancel theirs."""
    return gc.permute(x, [0, *range(2, x.ndim), 1]) if x.ndim > 2 else x


def channels_first(x: V) -> V:
    return gc.permute(x, [0, x.ndim - 1, *range(1, x.ndim - 1)]) if x.ndim > 2 else x


def _convolved(x: V, weight: V, settings: list[Any]) -> list[V]:
    stride, padding, dilation, is_transposed, extra, groups = settings
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if is_transposed:
        return [gc.conv_transpose(x, weight, output_padding=extra, **options)]
    return [gc.conv(x, weight, **options)]


@rule(aten.convolution.default)
def _convolution(op: Call, x: V, weight: V, bias: V | None, *settings: Any) -> V:
    if not gc.is_float(op.dtype):
        raise UnsupportedError("it takes integers")
    (y,) = op.layer(_convolved, [x, weight], op.fixed(settings))
    return y if bias is None else channels_first(channels_last(y) + bias)


@rule(aten.convolution_backward.default)
def _convolution_backward(op: Call, seed: V, x: V, weight: V, _bias: Any, *rest: Any) -> list[Any]:
    gradients = op.pullback(_convolved, [x, weight], op.fixed(rest[:-1]), seeds=[seed])
    rows = channels_last(gc.cast(seed, wide(seed.dtype)))
    return [*gradients, gc.sum(rows, list(range(seed.ndim - 1)))]


def _batched(pool: Callable[..., Sequence[V]]) -> Callable[..., list[V]]:
    """Lets a pool take an image that has no batch dim, as PyTorch's do."""

    def apply(x: V, dims: int, *settings: Any) -> list[V]:
        if x.ndim == dims + 2:
            return list(pool(x, *settings))
        return [gc.squeeze(y, 0) for y in pool(gc.unsqueeze(x, 0), *settings)]

    return apply


@_batched
def _max_pooled(
    x: V, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Sequence[V]:
    return gc.max_pool_with_indices(
        x, window, stride=stride or None, padding=padding, dilation=dilation, ceil_mode=ceil_mode
    )


@_batched
def _averaged(
    x: V,
    window: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: Any,
) -> Sequence[V]:
    if divisor is not None and ceil_mode:
        raise UnsupportedError("it has a divisor of its own, and windows of several sizes")
    options = {"padding": padding, "ceil_mode": ceil_mode, "stride": stride or None}
    means = gc.avg_pool(x, window, count_padding=counts_padding or divisor is not None, **options)
    area = math.prod(window) if len(window) > 1 else window[0] ** (x.ndim - 2)
    return [means if divisor is None else means * (area / divisor)]


@_batched
def _adapted(x: V, sizes: list[int]) -> Sequence[V]:
    lengths = x.shape[2:]
    if math.prod(sizes) > 1 and all(
        type(n) is int and n % m == 0 for n, m in zip(lengths, sizes, strict=True)
    ):
        return [gc.avg_pool(x, [n // m for n, m in zip(lengths, sizes, strict=True)])]  # type: ignore[misc]
    return [gc.adaptive_avg_pool(x, sizes)]


def _settings(op: Call, given: Sequence[Any], defaults: Sequence[Any]) -> list[Any]:
    """A window and its options, the same for a forward op and its backward op."""
    window, *options = op.fixed(given)
    return [window, *options, *defaults[len(options) :]]


def _add_pools(dims: int) -> None:
    of_max: list[Any] = [[], [0] * dims, [1] * dims, False]
    of_mean: list[Any] = [[], [0] * dims, False, True, None]

    @rule(getattr(aten, f"max_pool{dims}d_with_indices").default)
    def max_pool(op: Call, x: V, *given: Any) -> Sequence[V]:
        return op.layer(_max_pooled, [x], dims, *_settings(op, given, of_max))

    @rule(getattr(aten, f"max_pool{dims}d_with_indices_backward").default)
    def max_pool_backward(op: Call, seed: V, x: V, *given: Any) -> V | None:
        return op.pullback(
            _max_pooled, [x], dims, *_settings(op, given[:-1], of_max), seeds=[seed]
        )[0]

    @rule(getattr(aten, f"avg_pool{dims}d").default)
    def avg_pool(op: Call, x: V, *given: Any) -> V:
        return op.layer(_averaged, [x], dims, *_settings(op, given, of_mean))[0]

    @rule(getattr(aten, f"avg_pool{dims}d_backward").default)
    def avg_pool_backward(op: Call, seed: V, x: V, *given: Any) -> V | None:
        return op.pullback(_averaged, [x], dims, *_settings(op, given, of_mean), seeds=[seed])[0]

    @rule(getattr(aten, f"_adaptive_avg_pool{dims}d").default)
    def adaptive(op: Call, x: V, sizes: list[Any]) -> V:
        return op.layer(_adapted, [x], dims, op.fixed(sizes))[0]

    @rule(getattr(aten, f"_adaptive_avg_pool{dims}d_backward").default)
    def adaptive_backward(op: Call, seed: V, x: V) -> V | None:
        sizes = op.fixed(op.argument(0).shape[-dims:])
        return op.pullback(_adapted, [x], dims, sizes, seeds=[seed])[0]


_add_pools(2)
_add_pools(3)
