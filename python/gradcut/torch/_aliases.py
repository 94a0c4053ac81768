"""Outputs that share memory with an input or with each other, or that are parts of a larger tensor.

A program returns tensors of their own. So it returns the base of such outputs, and PyTorch takes
the views again. A later write to one of them is then seen through the others, as in eager mode.
"""

from collections import Counter
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.multiprocessing.reductions import StorageWeakRef

from gradcut.torch._graphs import example, extract, inputs_of, name_of, outputs_of, tensors_of
from gradcut.torch._sizes import UnsupportedError


def _storages(node: fx.Node) -> set[StorageWeakRef]:
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    return {StorageWeakRef(x.untyped_storage()) for x in tensors_of(node) if not wrapped(x)}


def _source(node: fx.Node) -> fx.Node | None:
    """The operand whose memory a node's result shares."""
    own = _storages(node)
    return next((x for x in node.all_input_nodes if own & _storages(x)), None)


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements neither overlap nor have gaps, in some order of its dims."""
    dims = zip(*(map(optimization_hint, x) for x in (tensor.stride(), tensor.shape)), strict=True)
    filled = 1
    for stride, size in sorted(dims):
        if size > 1 and stride != filled:
            return False
        filled *= size
    return True


def changes_layout_in_place(node: fx.Node) -> bool:
    """Whether the node is an op such as `squeeze_`, `set_` or `detach_`."""
    packet: Any = getattr(torch.ops.aten, name_of(node), None)
    overloads = (
        packet.overloads() if node.op != "placeholder" and hasattr(packet, "overloads") else []
    )
    return any(torch.Tag.inplace_view in getattr(packet, name).tags for name in overloads)


def separate_views(module: fx.GraphModule) -> tuple[fx.GraphModule, fx.GraphModule | None]:
    """Splits a graph into one whose outputs share no memory, and one that only takes views.

    The second takes the inputs and then the outputs of the first. It is None if it would only
    return those outputs.
    """
    inputs, outputs = inputs_of(module), outputs_of(module)
    sharers = Counter(storage for node in (*inputs, *outputs) for storage in _storages(node))
    views: set[fx.Node] = set()
    same_as: dict[fx.Node, fx.Node] = {}
    for node in outputs:
        is_alone = all(sharers[storage] == 1 for storage in _storages(node))
        if is_alone and all(map(_is_dense, tensors_of(node))):
            continue
        while (source := _source(node)) is not None:
            # An op that works in place returns its operand, and must not run twice.
            if example(node) is example(source):
                same_as[node] = source
            elif isinstance(node.target, torch._ops.HigherOrderOperator):
                raise UnsupportedError(
                    {node.name: f"{name_of(node)}: it returns a view of its input"}
                )
            views.add(node)
            node = source
    is_plain = not views and len(set(outputs)) == len(outputs) and not set(outputs) & set(inputs)
    if is_plain:
        return module, None
    return _split(module, views, same_as)


def _split(
    module: fx.GraphModule, views: set[fx.Node], same_as: dict[fx.Node, fx.Node]
) -> tuple[fx.GraphModule, fx.GraphModule]:
    inputs, outputs = inputs_of(module), outputs_of(module)
    body = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
    read = [
        x for node in views for x in ([same_as[node]] if node in same_as else node.all_input_nodes)
    ]
    needed = {*outputs, *read} - views
    bases = [node for node in body if node in needed]

    graph = fx.Graph()
    copies = {node: graph.placeholder(f"in_{i}") for i, node in enumerate((*inputs, *bases))}
    for node in body:
        if node in same_as:
            copies[node] = copies[same_as[node]]
        elif node in views:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            # The view may have been taken under no_grad.
            if isinstance(example(node), torch.Tensor) and not example(node).requires_grad:
                copies[node] = graph.call_method("detach", (copies[node],))
    graph.output(tuple(copies[node] for node in outputs))
    return extract(module, inputs, body, bases), fx.GraphModule({}, graph)
