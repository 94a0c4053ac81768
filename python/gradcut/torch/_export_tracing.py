"""Traces a module for export: in each mode, with symbolic sizes, and without changing it."""

import collections
import contextlib
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import symbolic_shapes
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from gradcut import _core as gc
from gradcut.torch._joint import Joint, trace_joint
from gradcut.torch._sizes import UnsupportedError

Axes = set[tuple[str, int]]


def _path_name(path: Sequence[Any]) -> str:
    return ".".join(str(getattr(p, "key", getattr(p, "name", getattr(p, "idx", p)))) for p in path)


class _GradientWatch(TorchFunctionMode):  # type: ignore[misc]
    """Makes no_grad explicit as `detach`, and notes what else changes the flow of gradients."""

    def __init__(self) -> None:
        super().__init__()
        #: The traced tensor for each weight's id, for weights that lists and closures hold.
        self.stand_ins: dict[int, torch.Tensor] = {}
        self._has_hooks = False
        self._detached: list[tuple[torch.Tensor, int]] = []

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self._has_hooks |= name == "register_hook"
        is_data = getattr(func, "__self__", None) is torch._C.TensorBase.data
        if is_data and name == "__set__":
            raise UnsupportedError("it assigns to a tensor's `data`: use `data.copy_` instead")
        if any(id(x) in self.stand_ins for x in pytree.tree_leaves((args, kwargs))):
            args, kwargs = pytree.tree_map(lambda x: self.stand_ins.get(id(x), x), (args, kwargs))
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
    attributes = [vars(part) for part in module.modules()]
    kinds = dict, list, set, collections.OrderedDict, collections.defaultdict
    held = [x for own in attributes for x in own.values() if type(x) in kinds]
    before = [(table, table.copy()) for table in (*attributes, *held)]
    try:
        yield
    finally:
        for table, entries in before:
            table.clear()
            (table.extend if isinstance(table, list) else table.update)(entries)


def _unset_buffers(module: torch.nn.Module) -> set[str]:
    """The persistent buffers that are None. The others are caches, which any call may fill anew."""
    return {
        f"{path}.{name}".lstrip(".")
        for path, part in module.named_modules()
        for name, buffer in part._buffers.items()
        if buffer is None and name not in part._non_persistent_buffers_set
    }


def _length(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, torch.Tensor) and sized.ndim else len(sized)


@contextlib.contextmanager
def _with_symbolic_len(module: torch.nn.Module) -> Iterator[None]:
    """Python's own `len` must return an int, so it would fix the batch at the example's size."""
    spaces = (getattr(inspect.unwrap(part.forward), "__globals__", {}) for part in module.modules())
    own = {id(space): space for space in spaces if "len" not in space}.values()
    for space in own:
        space["len"] = _length
    try:
        yield
    finally:
        for space in own:
            del space["len"]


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
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda _: next(inputs).clone(), subject.arguments
        )
        own = {name: x.clone() if name in subject.buffers else x for name, x in weights.items()}
        watch = _GradientWatch()
        unset = _unset_buffers(module)
        with _left_unchanged(module), _with_symbolic_len(module), watch:
            for name, parameter in module.named_parameters():
                for hook in (parameter._backward_hooks or {}).values():
                    own[name] = own[name].view_as(own[name])
                    own[name].register_hook(hook)
            watch.stand_ins = {id(x): own[name] for name, x in subject.weights.items()}
            # Parts of a module in training mode, such as frozen batch norms, may be in eval mode.
            if not (self._trains and module.training):
                module.train(self._trains)
            result = torch.func.functional_call(module, own, args, kwargs)
            if made := unset - _unset_buffers(module):
                raise UnsupportedError(f"it creates its buffer {min(made)}: call it once first")
        # `own` now has the new tensor of each buffer that the module has assigned to.
        for name in subject.buffers:
            if own[name].shape != weights[name].shape or own[name].dtype != weights[name].dtype:
                raise gc.Error(f"the module changes the shape or the dtype of its buffer {name}")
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
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        names += [f"input{i}" for i in range(len(names), len(args))]
        named = dict(zip(names, args, strict=False)) | self.arguments[1]
        leaves = pytree.tree_leaves_with_path(named)
        self.inputs = {_path_name(path): x for path, x in leaves if isinstance(x, torch.Tensor)}

    def evaluate(self) -> list[torch.Tensor]:
        """The module's outputs for the example in eval mode, with nothing changed."""
        copies = pytree.tree_map_only(torch.Tensor, torch.clone, (self.weights, *self.arguments))
        with torch.no_grad(), _left_unchanged(self.module):
            result = torch.func.functional_call(self.module.eval(), *copies)
        return [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]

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

    def trace(self, axes: Axes, ties: bool) -> tuple[list[Traced], Axes, Axes]:
        """Traces for training and for eval. With `ties`, equal sizes of one axis are one symbol.

        It also returns the axes that can have only one size, and those that Python branched on.
        """
        environment = symbolic_shapes.ShapeEnv(duck_shape=False)
        symbols: dict[tuple[Any, int], torch.SymInt] = {}

        def size(name: str, axis: int, example: int) -> Any:
            if (name, axis) not in axes:
                return example
            key = (example if ties else name), axis
            if key not in symbols:
                # PyTorch never takes a size of 1 for a symbol.
                hint, source = max(example, 2), ConstantSource(f"size{len(symbols)}")
                symbol = environment.create_symbol(hint, source, symbolic_shapes.DimDynamic.DYNAMIC)
                symbols[key] = environment.create_symintnode(symbol, hint=hint, source=source)
            return symbols[key]

        def fake(name: str, like: torch.Tensor, needs_gradient: bool) -> torch.Tensor:
            sizes = [size(name, axis, n) for axis, n in enumerate(like.shape)]
            made = torch.empty(sizes, dtype=like.dtype, device="cpu")
            return made.requires_grad_(needs_gradient and like.is_floating_point())

        with FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True):
            fakes = [fake("", x, name not in self.buffers) for name, x in self.weights.items()]
            inputs = {name: fake(name, x, True) for name, x in self.inputs.items()}
        traces = []
        for training in (True, False):
            flat = _Flat(self, training)
            # Libraries ask `is_compiling` before they look at the elements of a tensor.
            with torch.compiler._compile_session_context():
                joint = trace_joint(flat, [*fakes, *inputs.values()])
            traces.append(Traced(joint, flat.output_names, flat.is_standard))
        # Each call can check a symbol's range, but no other condition on it.
        conditions = [environment.simplify(guard.expr) for guard in environment.guards]
        unproved = [
            x for x in conditions if environment._maybe_evaluate_static(x, axioms=()) is None
        ]
        branched = {symbol for condition in unproved for symbol in condition.free_symbols}
        own = {(x, i): symbolic_shapes.free_symbols(inputs[x].shape[i]) for x, i in axes}
        return traces, {x for x in axes if not own[x]}, {x for x in axes if own[x] & branched}
