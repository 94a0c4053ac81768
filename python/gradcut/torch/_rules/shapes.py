"""Views, joins and padding."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from gradcut import _core as gc
from gradcut.torch._call import Call, Operand, rule
from gradcut.torch._rules.creation import converted
from gradcut.torch._sizes import Size

aten = torch.ops.aten
V = gc.Value
_END = 2**62


def _range(op: Call, start: Any, end: Any) -> tuple[Size, Size]:
    first, last = op.dim(0 if start is None else start), op.dim(_END if end is None else end)
    return first, min(last, _END) if isinstance(last, int) else last


def sliced(x: V, axis: int, start: Size, end: Size, step: int = 1) -> V:
    return gc.apply("slice", [x], axis=axis % x.ndim, range=(start, end), step=step)[0]


def _with_slice(x: V, part: V, axis: int, bounds: tuple[Size, Size], step: int) -> V:
    operands = [x, gc.cast(part, x.dtype)]
    return gc.apply("slice_update", operands, axis=axis % x.ndim, range=bounds, step=step)[0]


def _position(op: Call, index: Any, length: Size) -> tuple[Size, Size]:
    """The range of one index, which may count from the end."""
    start = op.dim(index) + (length if index < 0 else 0)
    return start, start + 1


@rule(aten.detach.default)
def _detach(op: Call, x: V) -> V:
    """Where the backward ops are translated too, they say already how gradients flow."""
    return x if op.has_backward else gc.stop_gradient(x)


@rule(aten.view.default, aten._unsafe_view.default, aten.view_copy.default)
@rule(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default)
def _reshape(op: Call, x: V, *_: Any) -> V:
    return op.fit(x)


@rule(aten.expand.default)
def _expand(op: Call, x: V, *_: Any, **__: Any) -> V:
    return op.fill(x)


@rule(aten.permute.default, aten.permute_copy.default)
def _permute(_op: Call, x: V, dims: list[int]) -> V:
    return gc.permute(x, list(dims)) if x.ndim > 1 else x


@rule(aten.t.default, aten.transpose.int)
def _transpose(_op: Call, x: V, first: int = 0, second: int = 1) -> V:
    return gc.transpose(x, first, second) if x.ndim > 1 else x


@rule(aten.flip.default)
def _flip(_op: Call, x: V, dims: list[int]) -> V:
    return gc.flip(x, list(dims)) if x.ndim and dims else x


@rule(aten.slice.Tensor)
def _slice(op: Call, x: V, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> V:
    if statically_known_true(op.fake.shape[dim] == op.argument(0).shape[dim]):
        return x
    if all(bound is None or op.sizes.has_dim(bound) for bound in (start, end)):
        return sliced(x, dim, *_range(op, start, end), op.fixed(step))
    # The start is a number of each call, so a new one needs no new plan.
    return gc.gather(x, _positions(op, x.shape[dim], start, op.shape[dim], step), dim)


def _positions(op: Call, length: Size, start: Any, count: Size, step: Any) -> V:
    first = op.value(0 if start is None else start, gc.i64)
    first = gc.where(first < 0, gc.maximum(first + length, 0), first)
    return first + gc.arange(count) * op.value(step, gc.i64)


@rule(aten.select.int)
def _select(op: Call, x: V, dim: int, index: Any) -> V:
    if not op.sizes.has_dim(index):
        return gc.gather(x, op.value(index, gc.i64), dim)
    return op.fit(sliced(x, dim, *_position(op, index, x.shape[dim])))


@rule(aten.slice_scatter.default)
def _slice_scatter(
    op: Call, x: V, part: V, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> V:
    return _with_slice(x, part, dim, _range(op, start, end), op.fixed(step))


@rule(aten.slice_backward.default)
def _slice_backward(op: Call, seed: V, _sizes: Any, dim: int, start: Any, end: Any, step: Any) -> V:
    if statically_known_true(op.fake.shape[dim] == op.argument(0).shape[dim]):
        return seed
    if op.sizes.has_dim(start) and op.sizes.has_dim(end):
        return _with_slice(op.fill(0), seed, dim, _range(op, start, end), op.fixed(step))
    places = _positions(op, op.shape[dim], start, seed.shape[dim], step)
    return gc.apply("index_add", [op.fill(0), places, seed], axis=dim % seed.ndim)[0]


@rule(aten.select_scatter.default)
def _select_scatter(op: Call, x: V, part: V, dim: int, index: Any) -> V:
    axis = dim % x.ndim
    part = gc.unsqueeze(gc.cast(part, x.dtype), axis)
    if op.sizes.has_dim(index):
        return _with_slice(x, part, axis, _position(op, index, x.shape[axis]), 1)
    places = gc.reshape(gc.arange(x.shape[axis]), [-1, *[1] * (x.ndim - axis - 1)])
    return gc.where(places == op.value(index, gc.i64) % x.shape[axis], part, x)


@rule(aten.select_backward.default)
def _select_backward(op: Call, seed: V, _sizes: Any, dim: int, index: Any) -> V:
    return _select_scatter(op, op.fill(0), seed, dim, index)


@rule(aten.split.Tensor, aten.split_with_sizes.default)
def _split(op: Call, x: V, _sizes: Any, dim: int = 0) -> list[V]:
    lengths = [op.dim(part.shape[dim]) for part in op.node.meta["val"]]
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [sliced(x, dim, start, end) for start, end in ends]


@rule(aten.unbind.int)
def _unbind(op: Call, x: V, dim: int = 0) -> list[V]:
    return [op.fit(sliced(x, dim, i, i + 1)) for i in range(len(op.node.meta["val"]))]


@rule(aten.cat.default)
def _cat(op: Call, parts: Sequence[V], dim: int = 0) -> V:
    # A tensor of the shape [0] may stand beside those of any rank.
    kept = [gc.cast(x, op.dtype) for x in parts if x.shape != (0,)]
    return gc.concat(kept, dim) if kept else op.fill(0)


@rule(aten.stack.default)
def _stack(op: Call, parts: Sequence[V], dim: int = 0) -> V:
    return gc.stack([gc.cast(x, op.dtype) for x in parts], dim)


@rule(aten.repeat.default)
def _repeat(op: Call, x: V, repeats: list[Any]) -> V:
    own = [*[1] * (len(repeats) - x.ndim), *x.shape]
    spread = [n for pair in zip(map(op.dim, repeats), own, strict=True) for n in pair]
    return op.fit(gc.broadcast(gc.reshape(x, [n for size in own for n in (1, size)]), spread))


@rule(aten.roll.default)
def _roll(op: Call, x: V, shifts: list[Any], dims: Sequence[int] = ()) -> V:
    if 0 in x.shape or x.ndim == 0:
        return x
    y = x if dims else gc.flatten(x)
    for shift, axis in zip(shifts, dims or [0], strict=True):
        shape = y.shape
        cut = -op.dim(shift) % shape[axis]
        y = gc.reshape(
            gc.concat([sliced(y, axis, cut, _END), sliced(y, axis, 0, cut)], axis), shape
        )
    return op.fit(y)


@rule(aten.tril.default)
def _tril(op: Call, x: V, diagonal: Any = 0) -> V:
    return gc.tril(x, op.value(diagonal, gc.i64))


@rule(aten.triu.default)
def _triu(op: Call, x: V, diagonal: Any = 0) -> V:
    return gc.triu(x, op.value(diagonal, gc.i64))


@rule(aten.constant_pad_nd.default)
def _pad(op: Call, x: V, pad: list[Any], value: Operand = 0) -> V:
    amounts = list(map(op.dim, pad))
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if before != 0 or after != 0:
            x = gc.pad(x, -1 - i, before, after, fill=converted(op, value))
    return x


def _padded_from_edges(x: V, amounts: list[Size], is_mirrored: bool) -> list[V]:
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        last = x.shape[-1 - i] - 1
        places = gc.arange(last + 1 + before + after) - before
        inside = last - abs(last - abs(places)) if is_mirrored else gc.clamp(places, 0, last)
        x = gc.gather(x, inside, -1 - i)
    return [x]


def _add_edge_padding(name: str, is_mirrored: bool) -> None:
    @rule(*(getattr(aten, f"{name}_pad{n}d").default for n in (1, 2, 3)))
    def forward(op: Call, x: V, pad: list[Any]) -> V:
        return op.layer(_padded_from_edges, [x], list(map(op.dim, pad)), is_mirrored)[0]

    @rule(*(getattr(aten, f"{name}_pad{n}d_backward").default for n in (1, 2, 3)))
    def backward(op: Call, seed: V, x: V, pad: list[Any]) -> V | None:
        amounts = list(map(op.dim, pad))
        return op.pullback(_padded_from_edges, [x], amounts, is_mirrored, seeds=[seed])[0]


_add_edge_padding("reflection", True)
_add_edge_padding("replication", False)


@rule(aten.unfold.default)
def _unfold(op: Call, x: V, dim: int, size: Any, step: Any) -> V:
    if x.ndim == 0:
        return op.fill(x)
    axis = dim % x.ndim
    starts = gc.unsqueeze(gc.arange(op.shape[axis]) * op.dim(step), 1)
    windows = gc.gather(x, starts + gc.arange(op.dim(size)), axis)
    return gc.permute(windows, [*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1])


def _diagonal_places(
    op: Call, fake: torch.Tensor, x: V, offset: int, dims: tuple[int, int]
) -> tuple[V, V, list[int]]:
    """x with two dims merged into its last, the diagonal's places in that, and the dims' order."""
    own = [dim % x.ndim for dim in dims]
    order = [*(axis for axis in range(x.ndim) if axis not in own), *own]
    columns = x.shape[own[1]]
    places = gc.arange(op.dim(fake.shape[-1])) * (columns + 1)
    return (
        gc.flatten(gc.permute(x, order), -2),
        places + (offset if offset >= 0 else -offset * columns),
        order,
    )


@rule(aten.diagonal.default)
def _diagonal(op: Call, x: V, offset: int = 0, dim1: int = 0, dim2: int = 1) -> V:
    flat, places, _ = _diagonal_places(op, op.fake, x, offset, (dim1, dim2))
    return gc.gather(flat, places, -1)


@rule(aten.diagonal_scatter.default)
def _diagonal_scatter(op: Call, x: V, part: V, offset: int = 0, dim1: int = 0, dim2: int = 1) -> V:
    flat, places, order = _diagonal_places(op, op.argument(1), x, offset, (dim1, dim2))
    filled = gc.scatter(flat, gc.broadcast(places, part.shape), gc.cast(part, x.dtype), -1)
    restored = gc.reshape(filled, [x.shape[axis] for axis in order])
    return gc.permute(restored, [order.index(axis) for axis in range(x.ndim)])
