"""The back end: it makes programs of all that it can, and leaves the rest of a graph to PyTorch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree

from gradcut.torch import _report
from gradcut.torch._aliases import changes_layout_in_place, separate_views
from gradcut.torch._graphs import example, extract, inputs_of, is_subgraph, name_of, tensors_of
from gradcut.torch._lowering import Lowered
from gradcut.torch._node import Options
from gradcut.torch._sizes import DTYPES, UnsupportedError

Compiled = Callable[..., Sequence[Any]]

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, FakeTensor)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_MODE_SWITCHES = (torch._C._set_grad_enabled, torch.amp._enter_autocast, torch.amp._exit_autocast)
_MOST_DIMS = 12


def _objection(value: Any) -> str | None:
    """Why a program cannot take or make such a value."""
    if isinstance(value, torch.Tensor):
        if type(value) not in _PLAIN_TYPES:
            return f"a tensor is a {type(value).__name__}"
        if value.device.type != "cpu":
            return f"a tensor is on {value.device.type}"
        if value.dtype not in DTYPES:
            return f"a tensor is {value.dtype}"
        if value.layout != torch.strided or value.is_nested or value.is_neg():
            return "a tensor is sparse, nested or lazily negated"
        if value.ndim > _MOST_DIMS:
            return f"a tensor has more than {_MOST_DIMS} dims"
    is_sized = isinstance(value, (torch.Tensor, *_NUMBERS))
    return (
        "a size or a number depends on data"
        if is_sized and has_free_unbacked_symbols(value)
        else None
    )


def _refusals(module: fx.GraphModule, given: Sequence[Any]) -> dict[str, str]:
    """The nodes that must run in PyTorch because of the values that they take or give."""
    objections: dict[fx.Node, str | None] = {}
    for node, real in zip(inputs_of(module), given, strict=True):
        is_passable = isinstance(example(node), (torch.Tensor, *_NUMBERS))
        objections[node] = _objection(real) if is_passable else "an operand is not a tensor"
    refused = {}
    for node in module.graph.nodes:
        if node.op in ("placeholder", "output") or is_subgraph(node):
            continue
        own = map(_objection, pytree.tree_leaves(example(node)))
        objections[node] = next(filter(None, own), None)
        reasons = [objections.get(x) for x in (node, *node.all_input_nodes)]
        if reason := next(filter(None, reasons), None):
            refused[node.name] = f"{name_of(node)}: {reason}"
        elif node.op == "get_attr":
            refused[node.name] = ""
    return refused


def _has_other_modes(module: fx.GraphModule) -> bool:
    """Whether a node switches a mode, such as vmap's, that a piece of the graph would not see."""
    return any(
        node.op == "call_function"
        and not node.all_input_nodes
        and not tensors_of(node)
        and node.target not in _MODE_SWITCHES
        for node in module.graph.nodes
    )


def _in_pieces(module: fx.GraphModule, refused: set[str], options: Options) -> Compiled:
    """Compiles each run of nodes between the refused ones."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    switched: dict[fx.Node, Any] = {}

    def is_eager(node: fx.Node) -> bool:
        # A tuple cannot pass from PyTorch into a program, but its items can.
        takes_apart = any(
            x.name in refused and isinstance(example(x), list | tuple) for x in node.all_input_nodes
        )
        is_edge = node.op in ("placeholder", "output")
        return is_edge or node.name in refused or takes_apart or node.target in _MODE_SWITCHES

    def copy_of(node: fx.Node) -> fx.Node:
        return graph.node_copy(node) if is_subgraph(node) else copies[node]

    def add_piece(nodes: list[fx.Node]) -> None:
        own = set(nodes)
        operands = (x for node in nodes for x in node.all_input_nodes)
        inputs = list(dict.fromkeys(x for x in operands if x not in own and not is_subgraph(x)))
        outputs = [node for node in nodes if not own.issuperset(node.users)]
        piece = extract(module, inputs, nodes, outputs)
        compiled = compile_graph(piece, list(map(example, inputs)), options)
        call = graph.call_function(_as_target(compiled), tuple(copies[x] for x in inputs))
        for i, node in enumerate(outputs):
            copies[node] = graph.call_method("__getitem__", (call, i))

    body = [node for node in module.graph.nodes if not is_subgraph(node)]
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        for eager, nodes in itertools.groupby(body, is_eager):
            if not eager:
                add_piece(list(nodes))
                continue
            for node in nodes:
                copies[node] = graph.node_copy(node, copy_of)
                # The next piece is traced in the grad mode and the autocast that it will run in.
                if node.target in _MODE_SWITCHES:
                    switched[node] = node.target(*fx.map_arg(node.args, switched.__getitem__))
    compiled: Compiled = fx.GraphModule(module, graph).forward
    return compiled


def _as_target(compiled: Compiled) -> Compiled:
    """A plain function, since fx and Dynamo find what they call by its name."""

    def piece(*args: Any) -> Sequence[Any]:
        return compiled(*args)

    return piece


def _whole(module: fx.GraphModule, given: Sequence[Any], options: Options) -> Compiled:
    if refused := _refusals(module, given):
        raise UnsupportedError(refused)
    core, views = separate_views(module)
    if views is not None and (changed := list(filter(changes_layout_in_place, module.graph.nodes))):
        raise UnsupportedError(
            {x.name: f"{name_of(x)}: it changes a view in place" for x in changed}
        )
    lowered = Lowered(core, given, options)
    if views is None:
        return lowered
    return lambda *args: views.forward(*args, *lowered(*args))


def compile_graph(module: fx.GraphModule, given: Sequence[Any], options: Options) -> Compiled:
    """`given` has the graph's inputs, real or fake."""
    try:
        return _whole(module, given, options)
    except UnsupportedError as refusal:
        reasons = refusal.reasons
    for reason in filter(None, reasons.values()):
        _report.note_fallback(reason)
    names = {node.name for node in module.graph.nodes if node.op not in ("placeholder", "output")}
    if not names.issuperset(reasons) or _has_other_modes(module):
        eager: Compiled = module.forward
        return eager
    return _in_pieces(module, set(reasons), options)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    **_: Any,
) -> Compiled:
    """The back end that `torch.compile(model, backend="gradcut")` calls for each graph.

    Its `options` are `threads` and `memory_budget`, as for a Function.
    """
    # By default Dynamo would go on using this graph after a hook is added to one of its modules.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    return _as_target(compile_graph(module, example_inputs, Options(**(options or {}))))
