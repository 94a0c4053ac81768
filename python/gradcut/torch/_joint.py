"""Has AOTAutograd trace a module into one functional graph of ATen ops, forward and backward."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._functorch import aot_autograd
from torch._functorch._aot_autograd import descriptors

from gradcut.torch import _rules
from gradcut.torch._layers import layers_kept_whole
from gradcut.torch._sizes import UnsupportedError

aten = torch.ops.aten

#: Beyond the core set, ops that PyTorch can express through those that we translate.
_MORE_DECOMPOSED = (
    aten.exponential,
    aten.grid_sampler_2d,
    aten.log_normal,
    aten.upsample_bicubic2d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
)


def _only_for_floats(formula: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Some formulas round differently from PyTorch's kernels, which shows in integers."""
    is_float = (kwargs.get("dtype") or torch.float32).is_floating_point
    return formula(*args, **kwargs) if is_float else NotImplemented


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    table = torch._decomp._core_aten_decompositions_post_autograd()
    table |= torch._decomp.get_decompositions(_MORE_DECOMPOSED)
    for op in [op for op in table if op.overloadpacket in (aten.linspace, aten.logspace)]:
        table[op] = functools.partial(_only_for_floats, table[op])
    # This formula is for inference alone: its second result is not the op's.
    del table[aten._scaled_dot_product_flash_attention_for_cpu.default]
    return {op: formula for op, formula in table.items() if op not in _rules.RULES}


@dataclass
class Joint:
    """Inputs are known by their places among the arguments."""

    module: fx.GraphModule
    inputs: list[fx.Node] = field(default_factory=list)
    #: The inputs that the graph changes in place.
    mutated: list[int] = field(default_factory=list)
    #: The new values of the mutated inputs, and then the outputs, of which some may be numbers.
    results: list[Any] = field(default_factory=list)
    #: The seed of each result that has one, by its place.
    seeds: dict[int, fx.Node] = field(default_factory=dict)
    gradients: dict[int, fx.Node] = field(default_factory=dict)

    def needed_for(self, roots: Iterable[Any]) -> list[fx.Node]:
        """The nodes that these depend on, in order."""
        needed = {root for root in roots if isinstance(root, fx.Node)}
        for node in reversed(self.module.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        return [node for node in self.module.graph.nodes if node in needed]


def blame(node: fx.Node) -> str:
    """The name of the node of Dynamo's graph that an ATen op comes from, if that is known."""
    return str(node.meta.get("custom", {}).get("gradcut", ""))


def _read(module: fx.GraphModule) -> Joint:
    if effects := module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.with_effects
    ):
        raise UnsupportedError({blame(x): f"{x.args[1]}: it has a side effect" for x in effects})
    joint = Joint(module)
    output = module.graph.output_node()
    places = {}
    for result, kind in zip(output.args[0], output.meta["desc"], strict=True):
        if isinstance(kind, descriptors.GradAOTOutput):
            if result is not None:
                joint.gradients[kind.grad_of.idx] = result
        elif isinstance(kind, descriptors.InputMutationAOTOutput | descriptors.PlainAOTOutput):
            places[kind] = len(joint.results)
            joint.results.append(result)
            if isinstance(kind, descriptors.InputMutationAOTOutput):
                joint.mutated.append(kind.mutated_input.idx)
        elif kind is not None:
            raise UnsupportedError({"": f"a graph that returns a {type(kind).__name__}"})
    for node in module.graph.find_nodes(op="placeholder"):
        kind = node.meta["desc"]
        if isinstance(kind, descriptors.PlainAOTInput):
            joint.inputs.append(node)
        elif isinstance(kind, descriptors.TangentAOTInput):
            joint.seeds[places[kind.output]] = node
        else:
            raise UnsupportedError({"": f"a graph that takes a {type(kind).__name__}"})
    return joint


def trace_joint(module: torch.nn.Module, fakes: Sequence[Any]) -> Joint:
    """The module has no weights of its own, and returns a flat tuple."""
    with (
        contextlib.ExitStack() as stack,
        layers_kept_whole(),
        torch._functorch.config.patch(backward_pass_autocast="off"),
    ):
        traced = aot_autograd.aot_export_joint_with_descriptors(
            stack,
            module,
            tuple(fakes),
            decompositions=_decompositions(),
            _disable_torch_fn_metadata_mode=True,
        )
    facts = traced._aot_state.fw_metadata
    if any(info.mutates_metadata for info in facts.input_info):
        raise UnsupportedError({"": "a graph that changes the shape or the storage of an input"})
    if facts.grad_enabled_mutation is not None:
        raise UnsupportedError({"": "a graph that ends in another grad mode than it began in"})
    return _read(traced.graph_module)
