"""From a module of PyTorch's to a program that borrows its weights, by way of ONNX."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _pytree as pytree

from gradcut import _core as gc
from gradcut._torch_node import Runner, Tensors


def _state_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return {**dict(parameters), **dict(module.named_buffers(remove_duplicate=False))}


def _version_of(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor._version


@dataclass
class Exported:
    runner: Runner
    shared: list[str]
    """The state that the program borrows."""
    extra: dict[str, torch.Tensor]
    baked: dict[str, tuple[int, int]]
    """The version of each buffer that has become a constant."""
    norms: list[_BatchNorm]
    nesting: Any

    def is_stale(self, module: torch.nn.Module) -> bool:
        return any(_version_of(module.get_buffer(name)) != old for name, old in self.baked.items())

    def __call__(self, module: torch.nn.Module, inputs: Tensors) -> Any:
        state = _state_of(module)
        outputs = self.runner(inputs, {name: state[name] for name in self.shared} | self.extra)
        for norm in self.norms:
            norm.num_batches_tracked += 1
        return pytree.tree_unflatten(outputs, self.nesting)


def _training_norms(module: torch.nn.Module) -> list[_BatchNorm]:
    norms = [
        part
        for part in module.modules()
        if isinstance(part, _BatchNorm) and part.track_running_stats
    ]
    training = [norm for norm in norms if norm.training]
    if training and (len(training) < len(norms) or any(norm.momentum is None for norm in norms)):
        raise gc.Error("the batch norms must all be in one mode, and have a momentum")
    return training


def export(module: torch.nn.Module, inputs: Tensors, options: dict[str, Any]) -> Exported:
    # The exporter drops a batch norm's update of its statistics, so batch norms are exported in
    # eval mode and imported in training mode.
    norms = _training_norms(module)
    try:
        for norm in norms:
            norm.eval()
        traced = torch.export.export(module, tuple(x.detach().clone() for x in inputs))
    finally:
        for norm in norms:
            norm.train()
    signature = traced.run_decompositions({}).graph_signature
    if changed := [
        *signature.buffers_to_mutate.values(),
        *signature.user_inputs_to_mutate.values(),
    ]:
        raise gc.Error(f"the module changes {changed[0]} in place, which ONNX cannot express")

    # The exporter's optimiser is off: it would fold weights that must keep their names.
    converted = torch.onnx.export(traced, dynamo=True, optimize=False, verbose=False)
    graph = converted.model.graph
    weights = [
        name
        for name, _ in module.named_parameters(remove_duplicate=False)
        if name in graph.initializers
    ]
    examples = {value.name: x.detach() for value, x in zip(graph.inputs, inputs, strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.onnx")
        converted.save(path)
        program = gc.load(path, train=weights, examples=examples, training=bool(norms), untie=False)

    state = _state_of(module)
    own = [value.name for value in [*program.parameters, *program.buffers]]
    shared = [name for name in own if name in state]
    # The importer may take one of the exporter's constants for a weight.
    extra = {name: torch.from_dlpack(program.state(name)) for name in own if name not in state}
    baked = {
        name: _version_of(buffer)
        for name, buffer in module.named_buffers()
        if name not in shared and not name.endswith("num_batches_tracked")
    }
    return Exported(
        Runner(program, options), shared, extra, baked, norms, traced.call_spec.out_spec
    )
