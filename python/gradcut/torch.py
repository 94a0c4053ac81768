"""A split function as one node of PyTorch's autograd.

Its forward runs our forward half, and autograd calls our backward half. The weights are PyTorch's
parameters, whose memory we borrow, so its losses and optimisers work around it.
"""

import os
from typing import Any

import torch

from gradcut import _core as gc
from gradcut._torch_export import Exported, export
from gradcut._torch_node import Runner

__all__ = ["wrap"]


def wrap(
    model: "str | os.PathLike[str] | gc.Program | torch.nn.Module",
    *,
    threads: int = 0,
    memory_budget: int | None = None,
) -> torch.nn.Module:
    """A module that takes the model's inputs, and returns its output or a tuple of them.

    A Program shares its weights with the module. For the options of importing ONNX, pass what
    `gradcut.load` returns. A module of PyTorch's becomes the child `module`, and is exported on the
    first call with each set of shapes.
    """
    options = {"threads": threads, "memory_budget": memory_budget}
    if isinstance(model, torch.nn.Module):
        return _WrappedModule(model, options)
    return _WrappedProgram(
        model.copy() if isinstance(model, gc.Program) else gc.load(model), options
    )


class _WrappedProgram(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, program: gc.Program, options: dict[str, Any]) -> None:
        super().__init__()
        self._places: dict[str, tuple[torch.nn.Module, str]] = {}
        self._input_names = [value.name for value in program.inputs]
        self._runners = {
            True: Runner(program, options),
            False: Runner(program.in_eval_mode(), options),
        }
        for value in program.parameters:
            tensor = torch.from_dlpack(program.state(value.name))
            trains = tensor.is_floating_point() and not program.is_frozen(value.name)
            owner, leaf = self._place(value.name)
            owner.register_parameter(leaf, torch.nn.Parameter(tensor, trains))
        for value in program.buffers:
            owner, leaf = self._place(value.name)
            owner.register_buffer(leaf, torch.from_dlpack(program.state(value.name)))

    def _place(self, name: str) -> tuple[torch.nn.Module, str]:
        """A dotted name becomes a path of modules. A part that is taken gets an underscore."""
        *path, leaf = (part or "_" for part in name.split("."))
        owner = self
        for part in path:
            while hasattr(owner, part) and part not in dict(owner.named_children()):
                part += "_"
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = getattr(owner, part)
        while hasattr(owner, leaf):
            leaf += "_"
        self._places[name] = owner, leaf
        return owner, leaf

    def forward(self, *inputs: torch.Tensor, **named: torch.Tensor) -> Any:
        rest = self._input_names[len(inputs) :]
        if len(inputs) > len(self._input_names) or set(named) != set(rest):
            raise TypeError(f"the model takes {', '.join(self._input_names)}")
        state = {name: getattr(*place) for name, place in self._places.items()}
        outputs = self._runners[self.training]([*inputs, *(named[name] for name in rest)], state)
        return outputs[0] if len(outputs) == 1 else outputs


class _WrappedModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: torch.nn.Module, options: dict[str, Any]) -> None:
        super().__init__()
        self.module = module
        self.training = module.training
        self._options = options
        self._exports: dict[object, Exported] = {}

    def forward(self, *inputs: torch.Tensor) -> Any:
        if not all(isinstance(x, torch.Tensor) for x in inputs):
            raise TypeError("a wrapped module takes tensors alone")
        modes = tuple(part.training for part in self.module.modules())
        key = modes, tuple((x.shape, x.dtype) for x in inputs)
        if key not in self._exports or self._exports[key].is_stale(self.module):
            self._exports[key] = export(self.module, inputs, self._options)
        return self._exports[key](self.module, inputs)
