"""Ops that pick elements by their place in memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

from gradcut import _core as gc
from gradcut.torch._call import Call, rule
from gradcut.torch._sizes import UnsupportedError

aten = torch.ops.aten
V = gc.Value


def _dense_order(sizes: Sequence[Any], strides: Sequence[Any]) -> list[int] | None:
    """The dims from the outermost in memory, if the elements fill it with no gap or overlap."""
    order = sorted(range(len(sizes)), key=lambda axis: -optimization_hint(strides[axis]))
    count = 1
    for axis in reversed(order):
        if not statically_known_true(sizes[axis] == 1) and not statically_known_true(
            strides[axis] == count
        ):
            return None
        count = count * sizes[axis]
    return order


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class _Window:
    """The elements of an op's first operand that sizes, strides and an offset pick."""

    def __init__(self, op: Call, sizes: Sequence[Any], strides: Sequence[Any], offset: Any) -> None:
        own, base = op.argument(0), op.node.args[0]
        while getattr(base.target, "is_view", False):
            base = base.args[0]
        order = _dense_order(own.shape, own.stride())
        start = 0 if offset is None else offset - own.storage_offset()
        last = start + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))
        is_inside = statically_known_true(start >= 0) and statically_known_true(last < own.numel())
        # Nothing guards where an input begins in its memory.
        if order is None or not is_inside or (offset is not None and base.op == "placeholder"):
            raise UnsupportedError("it may read memory beyond its operand")
        self.own_order = order
        self.shape = list(map(op.dim, sizes))
        is_all = statically_known_true(start == 0) and statically_known_true(
            last == own.numel() - 1
        )
        #: Set if the window has each element once, so that it is only another shape.
        self.order = _dense_order(sizes, strides) if is_all else None
        self.places = op.value(start, gc.i64)
        for n, step in zip(self.shape, strides, strict=True) if self.order is None else ():
            self.places = gc.unsqueeze(self.places, -1) + gc.arange(n) * op.value(step, gc.i64)


@rule(aten.as_strided.default)
def _as_strided(
    op: Call, x: V, size: list[Any], stride: list[Any], storage_offset: Any = None
) -> V:
    window = _Window(op, size, stride, storage_offset)
    memory = gc.permute(x, window.own_order)
    if window.order is None:
        return gc.gather(gc.flatten(memory), window.places, 0)
    return gc.permute(
        gc.reshape(memory, [window.shape[i] for i in window.order]), _inverse(window.order)
    )


@rule(aten.as_strided_scatter.default, own_gradient=True)
def _as_strided_scatter(
    op: Call, x: V, part: V, size: list[Any], stride: list[Any], storage_offset: Any = None
) -> V:
    window = _Window(op, size, stride, storage_offset)
    memory, part = gc.permute(x, window.own_order), gc.cast(part, x.dtype)
    if window.order is None:
        filled = gc.scatter(gc.flatten(memory), gc.flatten(window.places), gc.flatten(part), 0)
    else:
        filled = gc.permute(part, window.order)
    return gc.permute(gc.reshape(filled, memory.shape), _inverse(window.own_order))
