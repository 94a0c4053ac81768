"""Traces a module for export: in each mode, with symbolic sizes, and with no effect on the module."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import symbolic_shapes
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from gradcut import _core as gc
from gradcut.torch._joint import Joint, trace_joint

Axes = set[tuple[str, int]]


def _path_name(path: Sequence[Any]) -> str:
    return ".".join(str(getattr(p, "key", getattr(p, "name", getattr(p, "idx", p)))) for p in path)


class _GradientWatch(TorchFunctionMode):  # type: ignore[misc]
    """Makes no_grad explicit as `detach`, and notes what else changes the flow of gradients."""

    def __init__(self) -> None:
        super().__init__()
        self._has_hooks = False
        self._detached: list[tuple[torch.Tensor, int]] = []

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self._has_hooks |= name == "register_hook"
        originals = {}

        def detached(x: torch.Tensor) -> torch.Tensor:
            if not x.requires_grad:
                return x
            alias = self._watched(x.detach())
            originals[id(alias)] = x
            return alias

        if not torch.is_grad_enabled() and name not in ("__get__", "__set__", "requires_grad_"):
            args, kwargs = pytree.tree_map_only(torch.Tensor, detached, (args, kwargs))
        result = func(*args, **(kwargs or {}))
        is_data = getattr(func, "__self__", None) is torch._C.TensorBase.data
        if (name == "detach" or (is_data and name == "__get__")) and args[0].requires_grad:
            self._watched(result)
        return originals.get(id(result), result)

    def _watched(self, alias: torch.Tensor) -> torch.Tensor:
        self._detached.append((alias, alias._version))
        return alias

    def is_standard(self, outputs: Sequence[torch.Tensor]) -> bool:
        """Whether the gradients follow from the forward ops alone."""
        if self._has_hooks or any(x._version != version for x, version in self._detached):
            return False
        nodes = [y.grad_fn for y in outputs if y.grad_fn is not None]
        seen = set(nodes)
        for node in nodes:
            is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
            if is_custom and not node._forward_cls.__module__.startswith("gradcut."):
                return False
            nodes += [x for x, _ in node.next_functions if x is not None and x not in seen]
            seen.update(x for x, _ in node.next_functions)
        return True


@contextlib.contextmanager
def _left_unchanged(module: torch.nn.Module) -> Iterator[None]:
    """Undoes changes to the modules' attributes, such as their modes and their cached tensors."""
    tables = [own for part in module.modules() for own in (vars(part), part._buffers)]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)


@dataclass
class Traced:
    joint: Joint
    output_names: list[str]
    #: Whether the gradients follow from the forward ops alone.
    is_standard: bool


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The module as a function from its weights and its inputs to a flat tuple."""

    def __init__(self, subject: "Subject", training: bool) -> None:
        super().__init__()
        self._subject = subject
        self._trains = training
        self.output_names: list[str] = []
        self.is_standard = True

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        subject, module = self._subject, self._subject.module
        weights = dict(zip(subject.weights, tensors, strict=False))
        inputs = iter(tensors[len(weights) :])
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(inputs).clone(), subject.arguments)
        own = {name: x.clone() if name in subject.buffers else x for name, x in weights.items()}
        watch = _GradientWatch()
        with _left_unchanged(module), watch:
            for name, parameter in module.named_parameters():
                for hook in (parameter._backward_hooks or {}).values():
                    own[name] = own[name].view_as(own[name])
                    own[name].register_hook(hook)
            # Parts of a module in training mode, such as frozen batch norms, may be in eval mode.
            if not (self._trains and module.training):
                module.train(self._trains)
            result = torch.func.functional_call(module, own, args, kwargs)
        # `own` now has the new tensor of each buffer that the module has assigned to.
        for name in subject.buffers:
            if own[name].shape != weights[name].shape:
                raise gc.Error(f"the module changes the shape of its buffer {name}")
            weights[name].copy_(own[name].detach())
        leaves = pytree.tree_leaves_with_path(result)
        outputs = {path: x for path, x in leaves if isinstance(x, torch.Tensor)}
        prefix = () if isinstance(result, dict) or hasattr(result, "_fields") else ("output",)
        self.output_names = [_path_name((*prefix, *path)) for path in outputs]
        self.is_standard = watch.is_standard(list(outputs.values()))
        return tuple(x.clone() for x in outputs.values())


class Subject:
    """A module with an example of its arguments."""

    def __init__(self, module: torch.nn.Module, example: Any) -> None:
        self.module = module
        is_named = isinstance(example, dict) or hasattr(example, "keys")
        args = () if is_named else example if isinstance(example, tuple) else (example,)
        self.arguments = args, dict(example) if is_named else {}
        self.buffers = dict(module.named_buffers())
        self.weights = dict(module.named_parameters()) | self.buffers
        parameters = inspect.signature(module.forward).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        names += [f"input{i}" for i in range(len(names), len(args))]
        named = dict(zip(names, args, strict=False)) | self.arguments[1]
        leaves = pytree.tree_leaves_with_path(named)
        self.inputs = {_path_name(path): x for path, x in leaves if isinstance(x, torch.Tensor)}

    def default_axes(self) -> Axes:
        """The batch, and the other dims of sequences. An image keeps its size."""
        shapes = {name: x.shape for name, x in self.inputs.items() if x.ndim}
        has_one_row = all(shape[0] == 1 for shape in shapes.values())
        return {
            (name, axis)
            for name, shape in shapes.items()
            for axis in range(len(shape) if len(shape) <= 3 else 1)
            if shape[axis] > 1 or (axis == 0 and has_one_row)
        }

    def trace(self, axes: Axes) -> tuple[list[Traced], Axes]:
        """Traces for training and for eval. It also returns the axes that Python has branched on."""
        environment = symbolic_shapes.ShapeEnv(duck_shape=False)
        mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)

        def fake(name: str, like: torch.Tensor, needs_gradient: bool) -> torch.Tensor:
            # PyTorch never takes a size of 1 for a symbol.
            sizes = [max(n, 2) if (name, i) in axes else n for i, n in enumerate(like.shape)]
            kinds = symbolic_shapes.DimDynamic
            context = symbolic_shapes.StatelessSymbolicContext(
                [kinds.DYNAMIC if (name, i) in axes else kinds.STATIC for i in range(like.ndim)]
            )
            real = torch.empty(sizes, dtype=like.dtype, device="cpu")
            real.requires_grad_(needs_gradient and like.is_floating_point())
            return mode.from_tensor(real, static_shapes=False, symbolic_context=context)

        fakes = [fake("", x, name not in self.buffers) for name, x in self.weights.items()]
        inputs = {name: fake(name, x, True) for name, x in self.inputs.items()}
        traces = []
        for training in (True, False):
            flat = _Flat(self, training)
            joint = trace_joint(flat, [*fakes, *inputs.values()])
            traces.append(Traced(joint, flat.output_names, flat.is_standard))
        # A symbol's range can be checked at each call. No other condition on it can.
        unproved = (
            environment.simplify(guard.expr)
            for guard in environment.guards
            if environment._maybe_evaluate_static(guard.expr, axioms=()) is None
        )
        bound = {symbol for condition in unproved for symbol in condition.free_symbols}
        return traces, {
            (name, axis) for name, axis in axes if symbolic_shapes.free_symbols(inputs[name].shape[axis]) & bound
        }
