"""Calls a program from PyTorch, as one node of autograd if it has gradients."""

import ctypes
import functools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from gradcut import _core as gc

Tensors = Sequence[torch.Tensor]
#: Computes the program's outputs with PyTorch's own ops.
Eager = Callable[[Tensors], Tensors]
#: For each dim of a tensor, the dim of the program's value that it is. Empty if they are the same.
Order = list[int]

_from_capsule = torch._C._from_dlpack


def _share_threads() -> None:
    """Has our calls run on PyTorch's OpenMP threads, which would otherwise compete with ours."""
    library = ctypes.CDLL(torch._C.__file__)
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads"
    entries = (ctypes.cast(getattr(library, name), ctypes.c_void_p) for name in names)
    gc._share_threads(*(entry.value or 0 for entry in entries))


if torch.backends.openmp.is_available():
    _share_threads()


@dataclass(frozen=True)
class Options:
    #: 0 takes as many threads as PyTorch has.
    threads: int = 0
    memory_budget: int | None = None


class Runner:
    """Runs a program that has no state. With a joint program, its outputs can be differentiated."""

    def __init__(
        self,
        program: gc.Program,
        options: Options,
        orders: tuple[list[Order], list[Order]] | None = None,
        feeds: Mapping[int, int] | None = None,
    ) -> None:
        """For each output that others are computed from, `feeds` has a mask of those."""
        self._program = program
        self.feeds = feeds or {}
        inputs = {value.name for value in program.inputs}
        self.takes_seed = [f"{value.name}.seed" in inputs for value in program.outputs]
        self._is_joint = any(self.takes_seed)
        self._draws = any(op.name == "random_key" for op in program.ops)
        if orders is None:
            orders = [[] for _ in inputs], [[] for _ in program.outputs]
        threads = options.threads or torch.get_num_threads()
        self.bridge = gc._Bridge(program, *orders, threads, options.memory_budget)

    def __call__(self, tensors: Tensors, eager: Eager | None = None) -> Tensors:
        # A key from PyTorch's generator follows its seed, and checkpointing draws the same again.
        key = int(torch.randint(2**62, (), device="cpu")) if self._draws else None
        if not self._is_joint:
            return list(map(_from_capsule, self.bridge.run(list(map(to_dlpack, tensors)), key)))
        tensors = [x.clone() if x.is_inference() else x for x in tensors]
        again = _Again(eager, tensors) if eager is not None and key is None else None
        outputs: Tensors = _Node.apply((self, key, again), *tensors)
        return outputs

    @functools.cached_property
    def seeds_reaching(self) -> list[int]:
        """For each input, a mask of the outputs whose seeds its gradient depends on."""
        program = self._program
        masks = {f"{value.name}.seed": 1 << i for i, value in enumerate(program.outputs)}
        for op in program.ops:
            mask = functools.reduce(operator.or_, (masks.get(x.name, 0) for x in op.inputs), 0)
            masks.update((y.name, mask) for y in op.outputs)
        gradients = (program.gradient_of(value.name) for value in program.inputs)
        return [0 if g is None else masks.get(g.name, 0) for g in gradients]


class _Again:
    """What it takes to repeat a call in PyTorch, which gives gradients that can be differentiated.

    It holds no input that could be changed in place, since that might make a cycle with the node.
    """

    def __init__(self, eager: Eager, tensors: Tensors) -> None:
        self._eager = eager
        self._watched = [x if type(x) is torch.nn.Parameter else x.detach() for x in tensors]
        self._versions = [x._version for x in tensors]
        self._wanted = [x.requires_grad for x in tensors]
        self._with_history = {
            i: x if x.is_leaf else torch.ops.aten._unsafe_view.default(x, x.shape)
            for i, x in enumerate(tensors)
            if type(x) is not torch.nn.Parameter and x.requires_grad
        }

    def gradients(self, seeds: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        if self._versions != [x._version for x in self._watched]:
            raise RuntimeError(
                "with create_graph=True, no input or weight of a compiled graph may have been "
                "modified by an inplace operation since its forward call"
            )
        # Each input gets a view of its own, so that one that was made from another is not a path.
        inputs = [self._with_history.get(i, x) for i, x in enumerate(self._watched)]
        creates_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            own = zip(inputs, self._wanted, strict=True)
            inputs = [x.view_as(x) if is_wanted else x.detach() for x, is_wanted in own]
            pairs = zip(self._eager(inputs), seeds, strict=True)
        ys, given = zip(*((y, g) for y, g in pairs if g is not None), strict=True)
        xs = [x for x in inputs if x.requires_grad]
        found = iter(
            torch.autograd.grad(ys, xs, given, create_graph=creates_graph, allow_unused=True)
        )
        return [next(found) if x.requires_grad else None for x in inputs]


class _Forward:
    """A forward call: its outputs, and its tape, which reads some of the inputs in place."""

    def __init__(self, runner: Runner, tensors: Tensors, key: int | None) -> None:
        # An alias keeps its memory if the tensor itself is given other data.
        aliases = [x.detach() for x in tensors]
        given = list(map(to_dlpack, aliases))
        self._tape: gc.Tape
        self.capsules, self._tape, self.watched = runner.bridge.forward(given, key)
        self._read = [aliases[i] for i in self.watched]
        self._state = self._state_of_inputs()

    def _state_of_inputs(self) -> list[tuple[int, int]]:
        return [(x._version, x.data_ptr()) for x in self._read]

    def tape(self) -> gc.Tape:
        if self._state != self._state_of_inputs():
            raise RuntimeError(
                "an input or a weight that the backward of a compiled graph reads has been "
                "modified by an inplace operation, or has had its storage resized"
            )
        return self._tape


def _seed_capsule(seed: torch.Tensor | None) -> object:
    if seed is None:
        return None
    # Some of autograd's gradients have no plain elements in memory.
    if seed.is_sparse or seed.is_neg() or seed._is_zerotensor():
        seed = seed.to_dense().resolve_neg().clone()
    return to_dlpack(seed)


def _recovered(ctx: Any, runner: Runner, saved: Tensors) -> _Forward:
    """The call whose handle saved-tensor hooks may have copied or recomputed."""
    handle, *inputs = saved
    call: _Forward | None = getattr(handle.untyped_storage(), "gradcut_call", None)
    return call or _Forward(runner, inputs, ctx.key)


def _is_batched(seed: torch.Tensor | None) -> bool:
    functorch = torch._C._functorch
    return seed is not None and (
        functorch.is_legacy_batchedtensor(seed) or functorch.is_batchedtensor(seed)
    )


def _refuse_inner_gradients(ctx: Any, given: int) -> None:
    """Autograd sees only the part of an output's gradient that comes from outside the graph."""
    for place, output, fed in ctx.inner:
        y = output()
        if y is not None and fed & given and (y.retains_grad or y._backward_hooks):
            raise RuntimeError(
                f"output {place} of a compiled graph has a hook or retains its gradient, but the "
                "graph also computes another output from it: call torch._dynamo.graph_break() "
                "where it is made, so that its whole gradient passes through autograd"
            )


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, given: tuple[Runner, int | None, _Again | None], *tensors: Any) -> Any:
        ctx.runner, ctx.key, ctx.again = runner, key, _ = given
        call = _Forward(runner, tensors, key)
        if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
            ctx.call = call
            ctx.save_for_backward(*[tensors[i] for i in call.watched])
        else:
            # The tape lives as long as the hooks keep its handle, so checkpointing frees it.
            handle = torch.empty(1, device="cpu")
            handle.untyped_storage().gradcut_call = call
            ctx.call = None
            ctx.save_for_backward(handle, *tensors)
        outputs = tuple(map(_from_capsule, call.capsules))
        ctx.inner = [(i, weakref.ref(outputs[i]), fed) for i, fed in runner.feeds.items()]
        ctx.set_materialize_grads(False)
        fixed = [y for y, seeded in zip(outputs, runner.takes_seed, strict=False) if not seeded]
        if fixed:
            ctx.mark_non_differentiable(*fixed)
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved = ctx.saved_tensors
        runner = ctx.runner
        if runner is None:
            raise RuntimeError(
                "Trying to backward through a compiled graph a second time: "
                "specify retain_graph=True the first time"
            )
        given = sum(1 << i for i, seed in enumerate(seeds) if seed is not None)
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        _refuse_inner_gradients(ctx, given)
        if torch.is_grad_enabled() or any(map(_is_batched, seeds)):
            if ctx.again is None:
                raise RuntimeError(
                    "create_graph=True and batched gradients are not supported for a wrapped "
                    "Program or file, nor for a compiled graph that draws random numbers: it "
                    "cannot be differentiated twice"
                )
            return None, *ctx.again.gradients(seeds)
        tape = (ctx.call or _recovered(ctx, runner, saved)).tape()
        retains = torch._C._autograd._get_current_graph_task_keep_graph()
        if not retains:
            ctx.runner = ctx.call = ctx.again = None
        found = runner.bridge.backward(tape, list(map(_seed_capsule, seeds)), retains)
        if given.bit_count() < sum(runner.takes_seed):
            # As in eager mode, a weight that only an unused output depends on gets no gradient.
            masks = zip(found, runner.seeds_reaching, strict=False)
            found = [None if mask and not mask & given else g for g, mask in masks]
        return None, *[None if g is None else _from_capsule(g) for g in found]
