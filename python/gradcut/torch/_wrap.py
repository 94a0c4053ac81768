"""A model that gradcut runs, as a module of PyTorch's."""

import contextlib
import functools
import itertools
import os
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gradcut import _core as gc
from gradcut.torch._backend import backend
from gradcut.torch._layers import layers_kept_whole
from gradcut.torch._node import Options, Runner

# Dynamo has a graph for each mode, grad mode and set of frozen weights, and two for each size.
_MOST_GRAPHS = 32
_numbers = itertools.count()


def wrap(
    model: "str | os.PathLike[str] | gc.Program | torch.nn.Module",
    *,
    threads: int = 0,
    memory_budget: int | None = None,
) -> torch.nn.Module:
    """A module that runs a model on gradcut: an ONNX or JSON file, a Program, or a module.

    A module of PyTorch's becomes the child `module`, and takes and returns what it did. A file or
    a Program takes its inputs by position or by name, and returns its output or a tuple of them. A
    Program shares its weights with the module. For the options of importing ONNX, pass what
    `gradcut.load` returns.
    """
    options = Options(threads, memory_budget)
    if isinstance(model, torch.nn.Module):
        return _WrappedModule(model, options)
    if isinstance(model, gc.Program):
        return _WrappedProgram(model, options)
    if not os.fspath(model).lower().endswith(".onnx"):
        return _WrappedProgram(gc.load(model), options)
    # The module begins in the mode that the file was exported in.
    program = gc.load(model)
    if _has_modes(program):
        return _WrappedProgram(program, options)
    del program
    program = gc.load(model, training=True)
    return _WrappedProgram(program, options).train(not _has_modes(program))


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The module inside what `wrap` or `torch.compile` has returned."""
    own = module.module if isinstance(module, _WrappedModule) else module
    return getattr(own, "_orig_mod", own)


def _has_modes(program: gc.Program) -> bool:
    return any(op.name == "by_mode" for op in program.ops)


class _WrappedProgram(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, program: gc.Program, options: Options) -> None:
        super().__init__()
        self._options = options
        self._input_names = [value.name for value in program.inputs]
        self._output_count = len(program.outputs)
        #: For each mode: the program with its weights as inputs, and the weights that it updates.
        self._programs = {mode: gc._without_state(program, mode) for mode in (False, True)}
        self._sources = [value.name for value in self._programs[True][0].inputs]
        self._runners: dict[tuple[bool, ...], Runner] = {}
        self._places: dict[str, tuple[torch.nn.Module, str]] = {}
        for value in program.parameters:
            tensor = torch.from_dlpack(program.state(value.name).to("cpu"))
            trains = tensor.is_floating_point() and not program.is_frozen(value.name)
            owner, leaf = self._place(value.name)
            owner.register_parameter(leaf, torch.nn.Parameter(tensor, trains))
        for value in program.buffers:
            owner, leaf = self._place(value.name)
            owner.register_buffer(leaf, torch.from_dlpack(program.state(value.name).to("cpu")))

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

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_runners": {}}

    @torch.compiler.disable  # type: ignore[misc]
    def forward(self, /, *inputs: torch.Tensor, **named: torch.Tensor) -> Any:
        rest = self._input_names[len(inputs) :]
        if len(inputs) > len(self._input_names) or set(named) != set(rest):
            raise TypeError(f"the model takes {', '.join(self._input_names)}")
        if torch.autograd.forward_ad._current_level >= 0:
            raise RuntimeError("a wrapped Program or file has no forward-mode derivatives")
        given = dict(zip(self._input_names, inputs, strict=False)) | named
        given |= {name: getattr(*place) for name, place in self._places.items()}
        updated = self._programs[self.training][1]
        # Backward may read the old elements of a weight that is updated.
        tensors = [
            given[x].clone() if x in updated else given[x].resolve_neg() for x in self._sources
        ]
        needs = (torch.is_grad_enabled() and x.requires_grad for x in tensors)
        results = self._runner_for((self.training, *needs))(tensors)
        for name, new in zip(updated, results[self._output_count :], strict=True):
            given[name].detach().copy_(new)
        return results[0] if self._output_count == 1 else tuple(results[: self._output_count])

    def _runner_for(self, key: tuple[bool, ...]) -> Runner:
        """There is one for each mode, and each choice of the tensors that need a gradient."""
        if key not in self._runners:
            program = self._programs[key[0]][0].copy()
            wanted = {name for name, needs in zip(self._sources, key[1:], strict=True) if needs}
            # A weight that no output depends on gets no gradient, rather than zeros.
            reached = {value.name for value in program.outputs}
            for op in reversed(program.ops):
                if op.name != "stop_gradient" and any(y.name in reached for y in op.outputs):
                    reached.update(x.name for x in op.inputs)
            for name in self._sources:
                program.freeze(name, name not in wanted & reached)
            joint = gc.append_backward(program) if wanted & reached else program
            self._runners[key] = Runner(joint, self._options)
        return self._runners[key]


def _call(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module(*args, **kwargs)


@contextlib.contextmanager
def _with_dynamic_batch(tensors: list[torch.Tensor]) -> Iterator[None]:
    """Dynamo remembers the marks of one call, so the user's tensors need not keep them."""
    before = [dict(vars(x)) for x in tensors]
    for x in tensors:
        vars(x).update({name: set(marks) for name, marks in vars(x).items() if type(marks) is set})
        torch._dynamo.maybe_mark_dynamic(x, 0)
    try:
        yield
    finally:
        for x, attributes in zip(tensors, before, strict=True):
            for name in [name for name in vars(x) if "dynamo" in name]:
                del vars(x)[name]
            vars(x).update({name: own for name, own in attributes.items() if "dynamo" in name})


class _WrappedModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: torch.nn.Module, options: Options) -> None:
        super().__init__()
        self.module = module
        self.training = module.training
        self._options = options
        self._has_recurrence = any(isinstance(x, torch.nn.RNNBase) for x in module.modules())
        self._is_batch_marked = False

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_is_batch_marked": False}
        state.pop("_compiled", None)
        return state

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        # Dynamo keeps what it has learnt about sizes by the name of the code.
        name = f"wrapped_module_{next(_numbers)}"
        compiled: Callable[..., Any] = torch.compile(
            types.FunctionType(_call.__code__.replace(co_name=name), globals()),
            backend=backend,
            options=vars(self._options),
            recompile_limit=_MOST_GRAPHS,
            isolate_recompiles=True,
        )
        return compiled

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.module(*args, **kwargs)
        if self._is_batch_marked and not self._has_recurrence:
            return self._compiled(self._modules["module"], args, kwargs)
        with contextlib.ExitStack() as stack:
            if self._has_recurrence:
                stack.enter_context(torch._dynamo.config.patch(allow_rnn=True))
                stack.enter_context(layers_kept_whole())
            if not self._is_batch_marked:
                leaves = pytree.tree_leaves((args, kwargs))
                batched = {
                    id(x): x for x in leaves if type(x) is torch.Tensor and x.ndim and len(x) > 1
                }
                stack.enter_context(_with_dynamic_batch(list(batched.values())))
                self._is_batch_marked = bool(batched)
            return self._compiled(self.module, args, kwargs)
