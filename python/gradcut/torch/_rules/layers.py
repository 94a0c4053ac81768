"""Attention and recurrence, which `_layers.py` has kept whole."""

import math
from collections.abc import Sequence
from typing import Any

from gradcut import _core as gc
from gradcut.torch._call import Call, Layer, Operands, rule, wide
from gradcut.torch._layers import layer, layer_backward

V = gc.Value


def _with_heads_of(x: V, query: V) -> V:
    """Repeats each head of the keys or the values for its group of queries."""
    own, wanted = x.shape[-3], query.shape[-3]
    if own == wanted:
        return x
    grouped = [*x.shape[:-2], wanted // own, *x.shape[-2:]]
    return gc.flatten(gc.broadcast(gc.unsqueeze(x, -3), grouped), -4, -3)


def _attention(
    query: V,
    key: V,
    value: V,
    mask: V | None,
    keep: V | None,
    _kind: str,
    is_causal: bool,
    scale: float,
    kept: float,
) -> list[V]:
    """In the form that the pass `attention` fuses."""
    query, key, value = (gc.cast(x, wide(x.dtype)) for x in (query, key, value))
    scores = query @ _with_heads_of(key, query).mT * scale
    if is_causal:
        is_seen = gc.arange_like(key, -2) <= gc.unsqueeze(gc.arange_like(query, -2), 1)
        scores = gc.where(is_seen, scores, -math.inf)
    if mask is not None and mask.dtype is gc.boolean:
        scores = gc.where(mask, scores, -math.inf)
    elif mask is not None:
        scores = scores + gc.stop_gradient(gc.cast(mask, scores.dtype))
    weights = gc.softmax(scores)
    if keep is not None:
        weights = gc.where(keep, weights * (1 / kept), 0)
    return [weights @ _with_heads_of(value, query)]


def _next_states(kind: str, from_input: V, from_state: V, states: Sequence[V]) -> list[V]:
    if kind == "lstm":
        write, forget, fresh, show = gc.chunk(from_input + from_state, 4, -1)
        cell = gc.sigmoid(forget) * states[1] + gc.sigmoid(write) * gc.tanh(fresh)
        return [gc.sigmoid(show) * gc.tanh(cell), cell]
    if kind == "gru":
        x, h = gc.chunk(from_input, 3, -1), gc.chunk(from_state, 3, -1)
        fresh = gc.tanh(x[2] + gc.sigmoid(x[0] + h[0]) * h[2])
        return [fresh + gc.sigmoid(x[1] + h[1]) * (states[0] - fresh)]
    return [(gc.tanh if kind == "rnn_tanh" else gc.relu)(from_input + from_state)]


def _recurrence(*given: Any) -> list[V]:
    """One layer in one direction. The inputs of all positions are projected at once."""
    *operands, kind, is_reversed, _, _ = given
    x, h, c, of_input, of_state, input_bias, state_bias, projection = (
        None if v is None else gc.cast(v, wide(v.dtype)) for v in operands
    )
    assert x is not None and of_input is not None and of_state is not None

    def step(states: Sequence[V], items: Sequence[V]) -> tuple[list[V], list[V]]:
        following = _next_states(kind, items[0], gc.linear(states[0], of_state, state_bias), states)
        if projection is not None:
            following[0] = gc.linear(following[0], projection)
        return following, following[:1]

    initial = [state for state in (h, c) if state is not None]
    last, outputs = gc.scan(initial, [gc.linear(x, of_input, input_bias)], step, is_reversed)
    return [*outputs, *last]


def _function_for(kind: str) -> Layer:
    return _attention if kind == "attention" else _recurrence


@rule(layer)
def _layer(op: Call, kind: str, operands: Operands, *settings: Any) -> list[Any]:
    token = operands, (kind, *settings)
    return [*op.layer(_function_for(kind), operands, kind, *settings), token]


@rule(layer_backward)
def _layer_backward(
    op: Call, token: Any, seeds: Operands, _like: Any, places: list[int]
) -> list[V | None]:
    operands, settings = token
    found = op.pullback(_function_for(settings[0]), operands, *settings, seeds=seeds)
    return [found[place] for place in places]
