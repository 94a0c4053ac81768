"""Calls a program from PyTorch, as one autograd node if a gradient may be asked for."""

from collections.abc import Sequence
from typing import Any

import torch

from gradcut import _core as gc

Tensors = tuple[torch.Tensor, ...]


def _borrowed(tensor: torch.Tensor) -> gc.Tensor:
    return gc.Tensor(tensor.detach().resolve_neg())


def _copied(results: gc.Results) -> Tensors:
    """Clones the outputs: backward may read them, and the caller may change its own in place."""
    return tuple(torch.from_dlpack(results[i]).clone() for i in range(len(results)))


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, function: gc.Function, count: int, *tensors: torch.Tensor) -> Tensors:
        """The tensors are `count` inputs and then the parameters, in the gradients' order."""
        results, ctx.tape = function.forward(*map(_borrowed, tensors[:count]))
        ctx.save_for_backward(*tensors[count:])
        ctx.set_materialize_grads(False)
        outputs = _copied(results)
        ctx.count = len(tensors)
        ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[misc]
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        # PyTorch raises here if the graph has been freed, or a weight has changed since forward.
        _ = ctx.saved_tensors
        # PyTorch has no public way to read retain_graph. Without this private one, the tape is
        # kept.
        keeps_graph = getattr(
            torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True
        )
        given = (None if seed is None else _borrowed(seed) for seed in seeds)
        found = ctx.tape.backward(*given, retain=keeps_graph())
        gradients = (found[i] for i in range(ctx.count))
        return None, None, *(None if g is None else torch.from_dlpack(g) for g in gradients)


class Runner:
    """Caches a Function for each choice of the inputs and parameters that need a gradient."""

    def __init__(self, program: gc.Program, options: dict[str, Any]) -> None:
        self._program = program
        self._options = options
        self._inputs = [value.name for value in program.inputs]
        self._parameters = [value.name for value in program.parameters]
        self.functions: dict[tuple[bool, ...], gc.Function] = {}
        self._bound: dict[tuple[bool, ...], dict[str, object]] = {}

    def __call__(self, inputs: Sequence[torch.Tensor], state: dict[str, torch.Tensor]) -> Tensors:
        tensors = [*inputs, *(state[name] for name in self._parameters)]
        needs = tuple(torch.is_grad_enabled() and x.requires_grad for x in tensors)
        function = self._function_for(needs)
        for name, tensor in state.items():
            place = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            if self._bound[needs].get(name) != place:
                function.set_state(name, _borrowed(tensor))
                self._bound[needs][name] = place
        if not any(needs):
            return _copied(function.run(*map(_borrowed, inputs)))
        outputs: Tensors = _Node.apply(function, len(inputs), *tensors)
        return outputs

    def _function_for(self, needs: tuple[bool, ...]) -> gc.Function:
        if needs not in self.functions:
            program = self._program.copy()
            for name, is_needed in zip(self._inputs + self._parameters, needs, strict=True):
                program.freeze(name, not is_needed)
            # With this seed, torch.manual_seed governs dropout, and no two Functions draw the same
            # numbers.
            seed = int(torch.randint(2**62, ()))
            self.functions[needs] = gc.Function(program, seed=seed, **self._options)
            self._bound[needs] = {}
        return self.functions[needs]
