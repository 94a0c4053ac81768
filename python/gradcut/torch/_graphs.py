"""Reading and cutting the graphs that Dynamo makes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree


def example(node: fx.Node) -> Any:
    """The fake tensor, symbolic number or other object that Dynamo computed for a node."""
    return node.meta.get("example_value")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(example(node)) if isinstance(x, torch.Tensor)]


def inputs_of(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def outputs_of(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.output_node().args[0])


def name_of(node: fx.Node) -> str:
    """What the node calls, as the user would write it."""
    return str(getattr(node.target, "__name__", node.target))


def is_subgraph(node: fx.Node) -> bool:
    """Whether the node is the body of a higher-order op, such as a checkpoint."""
    return bool(node.op == "get_attr" and not tensors_of(node))


def extract(
    module: fx.GraphModule,
    inputs: Iterable[fx.Node],
    nodes: Iterable[fx.Node],
    outputs: Sequence[fx.Node],
) -> fx.GraphModule:
    """A module that runs copies of some nodes of another."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in inputs:
        copies[node] = graph.placeholder(f"in_{len(copies)}")
        copies[node].meta["example_value"] = example(node)

    def copy_of(node: fx.Node) -> fx.Node:
        if is_subgraph(node) and node not in copies:
            copies[node] = graph.node_copy(node)
        return copies[node]

    for node in nodes:
        if not is_subgraph(node):
            copies[node] = graph.node_copy(node, copy_of)
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(module, graph)
