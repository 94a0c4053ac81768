"""Keeps attention and recurrent layers whole while PyTorch traces.

PyTorch would take them apart: attention into steps that our fused kernel does not match, and a
recurrence into a copy of its cell for each position. Here each becomes one op instead.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# These ops are only ever traced, so they have no kernels. The last result of `layer` is an empty
# token, through which `layer_backward` finds it.
_library = torch.library.Library("gradcut", "DEF")
_library.define(
    "layer(str kind, Tensor?[] operands, bool flag, float scale, float kept) -> Tensor[]"
)
_library.define(
    "layer_backward(Tensor token, Tensor?[] seeds, Tensor[] wanted, int[] places) -> Tensor[]"
)
layer = torch.ops.gradcut.layer.default
layer_backward = torch.ops.gradcut.layer_backward.default


def _attention_result(operands: Sequence[Any], is_causal: bool, kept: float) -> Tensor:
    """An empty tensor with the strides that PyTorch's own kernel would give."""
    query, key, value, mask, _ = operands
    with _replacing(False):
        like = aten.scaled_dot_product_attention.default.decompose(
            query,
            key,
            value,
            mask,
            1 - kept,
            is_causal,
            enable_gqa=key.shape[-3] != query.shape[-3],
        )
    return like.new_empty_strided(like.shape, like.stride())


@torch.library.register_fake(layer, lib=_library)  # type: ignore[misc]
def _layer_shapes(
    kind: str, operands: list[Any], flag: bool, _: float, kept: float
) -> list[Tensor]:
    first = operands[0]
    if kind == "attention":
        return [_attention_result(operands, flag, kept), first.new_empty(0)]
    states = [state for state in operands[1:3] if state is not None]
    outputs = first.new_empty(first.shape[0], *states[0].shape)
    return [outputs, *(x.new_empty(x.shape) for x in states), first.new_empty(0)]


@torch.library.register_fake(layer_backward, lib=_library)  # type: ignore[misc]
def _gradient_shapes(
    _token: Tensor, _seeds: Any, wanted: list[Tensor], _places: Any
) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in wanted]


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, settings: tuple[str, bool, float, float], *operands: Any) -> Any:
        *results, ctx.token = layer(settings[0], operands, *settings[1:])
        ctx.operands = [None if x is None else x.detach() for x in operands]
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("a fused layer cannot be differentiated twice within a graph")
        places = [i for i, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]
        found = layer_backward(ctx.token, seeds, [ctx.operands[i] for i in places], places)
        gradients = dict(zip(places, found, strict=True))
        return None, *map(gradients.get, range(len(ctx.operands)))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    learns_mask = attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled()
    if (
        learns_mask
        or min(x.ndim for x in (query, key, value)) < 3
        or 0 in (*query.shape, *key.shape)
    ):
        return NotImplemented
    if key.shape[:-2] != value.shape[:-2] or dropout_p == 1:
        return NotImplemented
    if query.shape[:-2] != key.shape[:-2] and not (
        enable_gqa and query.shape[:-3] == key.shape[:-3]
    ):
        return NotImplemented
    keep = None
    if dropout_p > 0:
        drawn = torch.rand(*query.shape[:-1], key.shape[-2], dtype=torch.float32, device="cpu")
        keep = drawn >= dropout_p
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    settings = "attention", is_causal, float(scale), 1.0 - dropout_p
    return _Layer.apply(settings, query, key, value, attn_mask, keep)[0]


def _recurrent(
    kind: str,
    x: Tensor,
    first: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    initial = [first] if isinstance(first, Tensor) else list(first)
    if torch.is_autocast_enabled("cpu") or any(w.dtype != x.dtype for w in (*params, *initial)):
        return NotImplemented
    directions = 2 if bidirectional else 1
    each = len(params) // (num_layers * directions)
    x = x.transpose(0, 1) if batch_first else x
    last = []
    for depth in range(num_layers):
        outputs = []
        for place in range(depth * directions, (depth + 1) * directions):
            own = list(params[place * each : (place + 1) * each])
            biases = own[2:4] if has_biases else [None, None]
            projection = own[-1] if each % 2 else None
            h, c = (*(state[place] for state in initial), None)[:2]
            settings = kind, place % directions == 1, 1.0, 1.0
            output, *states = _Layer.apply(settings, x, h, c, *own[:2], *biases, projection)
            outputs.append(output)
            last.append(states)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
        if train and dropout > 0 and depth + 1 < num_layers:
            x = torch.dropout(x, dropout, True)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    **{
        getattr(aten, kind).input: functools.partial(_recurrent, kind)
        for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
}

_thread = threading.local()
_lock = threading.Lock()
_users = 0
_originals: dict[Any, Callable[..., Any] | None] = {}


@contextlib.contextmanager
def _replacing(replaces: bool) -> Iterator[None]:
    before = getattr(_thread, "replaces", False)
    _thread.replaces = replaces
    try:
        yield
    finally:
        _thread.replaces = before


def _kernel(op: Any, original: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    # Within vmap or grad, and on other threads, PyTorch's own formula applies.
    is_ours = (
        getattr(_thread, "replaces", False) and not torch._C._are_functorch_transforms_active()
    )
    if is_ours and args[0].is_cpu:
        made = _REPLACEMENTS[op](*args, **kwargs)
        if made is not NotImplemented:
            return made
    return original(*args, **kwargs) if original else op._op_dk(_COMPOSITE, *args, **kwargs)


def _install(op: Any, kernel: Callable[..., Any] | None) -> None:
    op.py_kernels.pop(_COMPOSITE, None)
    if kernel is not None:
        op.py_kernels[_COMPOSITE] = kernel
    op._dispatch_cache.clear()


@contextlib.contextmanager
def layers_kept_whole() -> Iterator[None]:
    """Replaces the formulas that PyTorch's Python dispatcher uses, as its own exporter does."""
    global _users
    with _lock:
        _users += 1
        for op in _REPLACEMENTS if _users == 1 else ():
            _originals[op] = op.py_kernels.get(_COMPOSITE)
            _install(op, functools.partial(_kernel, op, _originals[op]))
    try:
        with _replacing(True):
            yield
    finally:
        with _lock:
            _users -= 1
            for op in _REPLACEMENTS if _users == 0 else ():
                _install(op, _originals[op])
