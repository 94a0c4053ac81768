"""Reading and writing through tensors of indices."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from gradcut import _core as gc
from gradcut.torch._call import Call, Operand, rule
from gradcut.torch._rules.creation import converted
from gradcut.torch._sizes import Size, UnsupportedError

aten = torch.ops.aten
V = gc.Value


def _from_start(indices: V, length: Size) -> V:
    """Most of PyTorch's ops refuse a negative index, so this moves one out of range."""
    own = gc.cast(indices, gc.i64)
    return gc.where(own < 0, own - length, own)


def _at_least_1d(x: V) -> V:
    return x if x.ndim else gc.reshape(x, [1])


def _index_add(x: V, indices: V, updates: V, axis: int) -> V:
    return gc.apply("index_add", [x, indices, gc.cast(updates, x.dtype)], axis=axis % x.ndim)[0]


@rule(aten.embedding.default)
def _embedding(
    op: Call, table: V, indices: V, padding_idx: Any = -1, scale_grad_by_freq: bool = False, *_: Any
) -> V:
    rows = gc.gather(table, _from_start(indices, table.shape[0]), 0)
    if op.has_backward or op.fixed(padding_idx) < 0:
        return rows
    return gc.where(
        gc.unsqueeze(indices == op.fixed(padding_idx), -1), gc.stop_gradient(rows), rows
    )


@rule(aten.embedding_dense_backward.default)
def _embedding_backward(
    op: Call, seed: V, indices: V, rows: Any, padding_idx: Any, scale_grad_by_freq: bool
) -> V:
    own = op.value(seed)
    if scale_grad_by_freq:
        ones = gc.cast(gc.ones_like(indices), own.dtype)
        counts = _index_add(gc.filled([op.dim(rows)], op.value(0), own.dtype), indices, ones, 0)
        own = own / gc.unsqueeze(gc.gather(counts, indices, 0), -1)
    if op.fixed(padding_idx) >= 0:
        own = gc.where(gc.unsqueeze(indices == op.fixed(padding_idx), -1), 0, own)
    return _index_add(gc.broadcast(op.value(0), op.shape), indices, own, 0)


@rule(aten.index_select.default)
def _index_select(op: Call, x: V, dim: int, indices: V) -> V:
    x = _at_least_1d(x)
    return op.fit(gc.gather(x, _from_start(_at_least_1d(indices), x.shape[dim]), dim))


@rule(aten.take.default)
def _take(_op: Call, x: V, indices: V) -> V:
    return gc.gather(gc.flatten(x), indices, 0)


@rule(aten.put.default)
def _put(op: Call, x: V, indices: V, source: V, accumulate: bool = False) -> V:
    combine = gc.Combine.add if accumulate else gc.Combine.replace
    table, updates = (gc.flatten(op.value(own)) for own in (x, source))
    return op.fit(gc.scatter(table, gc.flatten(indices), updates, 0, combine))


@rule(aten.index_add.default)
def _add_at(op: Call, x: V, dim: int, indices: V, source: V, alpha: Operand = 1) -> V:
    x = _at_least_1d(op.value(x))
    places = _from_start(_at_least_1d(indices), x.shape[dim])
    return op.fit(_index_add(x, places, _at_least_1d(op.value(source) * op.value(alpha)), dim))


@rule(aten.gather.default)
def _gather(op: Call, x: V, dim: int, indices: V, sparse_grad: bool = False) -> V:
    if 0 in indices.shape:
        return op.fill(0)
    x = _at_least_1d(x)
    return op.fit(gc.take_along_axis(x, _from_start(_at_least_1d(indices), x.shape[dim]), dim))


def _scattered(op: Call, x: V, dim: int, indices: V, source: Operand, combine: gc.Combine) -> V:
    if 0 in indices.shape:
        return x
    x, indices = _at_least_1d(x), _at_least_1d(indices)
    updates = converted(op, source)
    # The source may be larger than the indices.
    if updates.ndim and updates.shape != indices.shape:
        updates = updates[tuple(slice(n) for n in indices.shape)]
    places = _from_start(indices, x.shape[dim])
    return op.fit(gc.scatter(op.value(x), places, op.value(updates), dim, combine))


@rule(aten.scatter.src, aten.scatter.value)
def _scatter(op: Call, x: V, dim: int, indices: V, source: Operand) -> V:
    return _scattered(op, x, dim, indices, source, gc.Combine.replace)


@rule(aten.scatter_add.default)
def _scatter_add(op: Call, x: V, dim: int, indices: V, source: V) -> V:
    return _scattered(op, x, dim, indices, source, gc.Combine.add)


@rule(aten.scatter_reduce.two, own_gradient=True)
def _scatter_reduce(
    op: Call, x: V, dim: int, indices: V, source: V, reduce: str, include_self: bool = True
) -> V:
    combine = {"prod": gc.Combine.multiply, "amax": gc.Combine.max, "amin": gc.Combine.min}
    if not include_self:
        # Any one of an element's updates is a neutral start for their maximum or minimum.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source)
        x = _scattered(op, x, dim, indices, start, gc.Combine.replace)
    y = _scattered(op, x, dim, indices, source, combine.get(reduce, gc.Combine.add))
    if reduce != "mean":
        return y
    counts = gc.maximum(
        _scattered(op, op.fill(int(include_self)), dim, indices, 1, gc.Combine.add), 1
    )
    return y / counts if gc.is_float(op.dtype) else y // counts


class _Picks:
    """Advanced indexing, as one index into the indexed dims, merged and moved to the front."""

    def __init__(self, x: V, indices: Sequence[V | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if not given or any(index.dtype in (gc.boolean, gc.u8) for index in given.values()):
            raise UnsupportedError("the shape of what a mask picks depends on data")
        self._shape = x.shape
        self._order = [*given, *(axis for axis in range(x.ndim) if axis not in given)]
        self.table = gc.flatten(gc.permute(x, self._order), 0, len(given) - 1)
        self.places = gc.cast(0, gc.i64)
        for axis, index in given.items():
            # This gather checks the range in each dim, and counts a negative index from the end.
            own = gc.gather(gc.arange(x.shape[axis]), index, 0) if len(given) > 1 else index
            self.places = self.places * x.shape[axis] + own
        # The dims of indices that are side by side stay in their place.
        first, rank = min(given), self.places.ndim
        lead = first if max(given) - first + 1 == len(given) else 0
        last = rank + x.ndim - len(given)
        self.to_result = [*range(rank, rank + lead), *range(rank), *range(rank + lead, last)]

    def restored(self, table: V) -> V:
        whole = gc.reshape(table, [self._shape[axis] for axis in self._order])
        return gc.permute(whole, [self._order.index(axis) for axis in range(whole.ndim)])


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(_op: Call, x: V, indices: Sequence[V | None]) -> V:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype not in (gc.boolean, gc.u8):
        return gc.gather(x, given[0][1], given[0][0])
    picks = _Picks(x, indices)
    return gc.permute(gc.gather(picks.table, picks.places, 0), picks.to_result)


def _put_by_mask(op: Call, x: V, mask: V, values: V, accumulate: bool) -> V:
    if any(n != 1 for n in values.shape):
        raise UnsupportedError("the number of values that a mask takes depends on data")
    number = op.value(gc.reshape(values, []))
    where = gc.reshape(mask, [*mask.shape, *[1] * (x.ndim - mask.ndim)])
    return gc.where(where, op.value(x) + number if accumulate else number, op.value(x))


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(
    op: Call, x: V, indices: Sequence[V | None], values: V, accumulate: bool = False
) -> V:
    if len(indices) == 1 and indices[0] is not None and indices[0].dtype is gc.boolean:
        return _put_by_mask(op, x, indices[0], values, accumulate)
    picks = _Picks(op.value(x), indices)
    shape = [*picks.places.shape, *picks.table.shape[1:]]
    # The values may have more dims than what they fill, if the first ones are 1.
    values = gc.reshape(op.value(values), values.shape[max(values.ndim - len(shape), 0) :])
    updates = gc.broadcast(values, [shape[axis] for axis in picks.to_result])
    updates = gc.permute(updates, [picks.to_result.index(axis) for axis in range(len(shape))])
    if accumulate:
        return picks.restored(_index_add(picks.table, picks.places, updates, 0))
    count = functools.reduce(operator.mul, picks.places.shape, 1)
    rows = [count, *picks.table.shape[1:]]
    places = gc.broadcast(gc.reshape(picks.places, [count, *[1] * (len(rows) - 1)]), rows)
    return picks.restored(gc.scatter(picks.table, places, gc.reshape(updates, rows), 0))
