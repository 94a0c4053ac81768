"""Makes one program of a whole graph of Dynamo's, and calls it with that graph's arguments."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_symbols, optimization_hint

from gradcut import _core as gc
from gradcut.torch import _report
from gradcut.torch._graphs import example, inputs_of, outputs_of
from gradcut.torch._joint import Joint, trace_joint
from gradcut.torch._node import Options, Order, Runner, Tensors
from gradcut.torch._sizes import DTYPES, SYMBOLIC, UnsupportedError
from gradcut.torch._translate import Translator


def _fresh_fake(like: Any, given: Any) -> Any:
    """A fake that shares memory with no other, and that the graph's ops have not changed."""
    if not isinstance(like, torch.Tensor):
        return like
    fake = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu")
    # A Python float that has varied comes as a tensor, which remembers its symbol.
    fake.item_memo = like.item_memo
    if not given.requires_grad:
        return fake
    with torch.enable_grad():
        fake.requires_grad_()
        return fake if given.is_leaf else torch.ops.aten._unsafe_view(fake, like.shape)


def _traced(module: fx.GraphModule, given: Sequence[Any]) -> Joint:
    for node in module.graph.nodes:
        node.meta["custom"] = {**node.meta.get("custom", {}), "gradcut": node.name}
    with detect_fake_mode():
        fakes = [
            _fresh_fake(example(x), real) for x, real in zip(inputs_of(module), given, strict=True)
        ]
    try:
        return trace_joint(module, fakes)
    except UnsupportedError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        # fx names the node at which a forward pass failed.
        name = "".join(re.findall(r"While executing %(\w+)", str(error))[-1:])
        reason = f"{name or 'a graph'}: AOTAutograd cannot trace it: {cause}"
        raise UnsupportedError({name: reason}) from error


def _order_of(fake: Any) -> Order:
    """Where each dim comes if they are sorted as in memory. A dim of 1 may go anywhere."""
    if not isinstance(fake, torch.Tensor):
        return []
    sizes, strides = ([optimization_hint(n) for n in part] for part in (fake.shape, fake.stride()))
    moving = [axis for axis in range(fake.ndim) if sizes[axis] != 1 and strides[axis] != 0]
    places = dict(zip(sorted(moving, key=lambda axis: -strides[axis]), moving, strict=True))
    order = [places.get(axis, axis) for axis in range(fake.ndim)]
    return [] if order == sorted(order) else order


def _as_in_memory(value: gc.Value, order: Order) -> gc.Value:
    return gc.permute(value, [order.index(axis) for axis in range(len(order))]) if order else value


def _as_in_torch(value: gc.Value, order: Order) -> gc.Value:
    return gc.permute(value, order) if order else value


def _number_as_tensor(number: Any, is_dim: bool) -> torch.Tensor:
    if is_dim:
        return torch.empty((0, max(number, 0), max(-number, 0)), dtype=torch.uint8, device="cpu")
    return torch.tensor(
        number, dtype=torch.float64 if type(number) is float else None, device="cpu"
    )


def _feeds(joint: Joint) -> dict[int, int]:
    """For each output with a gradient that other outputs are computed from, a mask of those."""
    masks: dict[fx.Node, int] = {}
    places = [i for i in joint.seeds if i >= len(joint.mutated)]
    for i in places:
        masks[joint.results[i]] = masks.get(joint.results[i], 0) | 1 << i
    for node in reversed(joint.module.graph.nodes):
        if node in masks and node.target is not torch.ops.aten.detach.default:
            for operand in node.all_input_nodes:
                masks[operand] = masks.get(operand, 0) | masks[node]
    return {i: fed for i in places if (fed := masks[joint.results[i]] & ~(1 << i))}


def _span(tensor: torch.Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


class Lowered:
    """A graph as one program. No output shares memory with an input or another output."""

    def __init__(self, module: fx.GraphModule, given: Sequence[Any], options: Options) -> None:
        self._module = module
        joint = _traced(module, given)
        self._mutated = joint.mutated
        self._autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        #: The arguments that the program takes: tensors, and then numbers, each as a dim or not.
        self._tensors = [i for i, x in enumerate(given) if isinstance(x, torch.Tensor)]
        self._numbers: list[tuple[int, bool]] = []
        fakes = [
            *(joint.inputs[i].meta["val"] for i in joint.mutated),
            *map(example, outputs_of(module)),
        ]
        if not all(isinstance(x, (torch.Tensor, int, float, *SYMBOLIC)) for x in fakes):
            raise UnsupportedError(
                {"": "a graph that returns other objects than tensors and numbers"}
            )
        self._returns_numbers = [i for i, x in enumerate(fakes) if not isinstance(x, torch.Tensor)]
        self._runner = self._make_runner(joint, fakes, options) if fakes else None

    def _make_runner(self, joint: Joint, fakes: list[Any], options: Options) -> Runner:
        input_orders = [_order_of(joint.inputs[i].meta["val"]) for i in self._tensors]
        output_orders = list(map(_order_of, fakes))
        with gc.Program() as program:
            translator = Translator(program, joint, has_backward=True)
            self._declare_inputs(program, joint, translator, input_orders)
            effects = [
                x
                for x in joint.module.graph.nodes
                if x.op == "call_function" and x.is_impure(False)
            ]
            translator.run(joint.needed_for(joint.results))
            for i, (result, order) in enumerate(zip(joint.results, output_orders, strict=True)):
                program.output(f"output{i}", _as_in_memory(translator.result(result), order))
            for i, node in joint.seeds.items() if joint.gradients else ():
                seed = gc._add_seed(program, f"output{i}")
                translator.values[node] = _as_in_torch(seed, output_orders[i])
            translator.run(joint.needed_for([*joint.gradients.values(), *effects]))
            translator.finish()
            for i, order in zip(self._tensors, input_orders, strict=True):
                if i in joint.gradients:
                    gradient = _as_in_memory(translator.result(joint.gradients[i]), order)
                    gc._add_gradient(program, f"input{i}", gradient)
        _report.note_program()
        orders = input_orders + [[] for _ in self._numbers], output_orders
        return Runner(program, options, orders, _feeds(joint))

    def _declare_inputs(
        self, program: gc.Program, joint: Joint, translator: Translator, orders: list[Order]
    ) -> None:
        sizes = translator.context.sizes
        fakes = [node.meta.get("val") for node in joint.inputs]
        sizes.name_dims([fakes[i] for i in self._tensors])
        for i, order in zip(self._tensors, orders, strict=True):
            dims = sizes.shape(fakes[i])
            shape = [dims[order.index(axis)] for axis in range(len(order))] if order else dims
            value = program.input(f"input{i}", DTYPES[fakes[i].dtype], shape)
            translator.values[joint.inputs[i]] = _as_in_torch(value, order)
        # A number that no shape depends on is a scalar input, so a new one needs no new plan.
        values = [node.meta.get("val") for node in joint.module.graph.nodes]
        in_shapes = free_symbols(
            [n for x in values if isinstance(x, torch.Tensor) for n in x.shape]
        )
        for i, fake in enumerate(fakes):
            if not isinstance(fake, SYMBOLIC) or sizes.has_dim(fake):
                continue
            is_dim = isinstance(fake, torch.SymInt) and bool(free_symbols(fake) & in_shapes)
            if not is_dim and not joint.inputs[i].users:
                continue
            self._numbers.append((i, is_dim))
            if is_dim:
                above, below = gc.Dim(f"above{i}"), gc.Dim(f"below{i}")
                program.input(f"input{i}", gc.u8, [0, above, below])
                sizes.bind_dim(fake, above - below)
            else:
                sizes.bind_value(fake, program.input(f"input{i}", sizes.dtype_of(fake), []))

    def __call__(self, *args: Any) -> Sequence[Any]:
        # A program carries no tangents, and could not see that a write changes another input.
        if torch.autograd.forward_ad._current_level >= 0 or self._writes_to_an_alias(args):
            return self._module.forward(*args)  # type: ignore[no-any-return]
        if self._runner is None:
            return ()
        given = list(args)
        for i in self._mutated:
            given[i] = args[i].clone()  # backward may read the old elements
        tensors = [given[i] for i in self._tensors]
        tensors += [_number_as_tensor(args[i], is_dim) for i, is_dim in self._numbers]
        numbers = [None if isinstance(x, torch.Tensor) else x for x in args]
        results = list(self._runner(tensors, lambda inputs: self._eagerly(numbers, inputs)))
        for i in self._returns_numbers:
            results[i] = results[i].item()
        for i, new in zip(self._mutated, results, strict=False):
            target = args[i]
            owners = (x for x in (target, target._base) if x is not None)
            is_leaf = any(x.requires_grad and x.is_leaf for x in owners)
            (target.detach() if is_leaf else target).copy_(new)
        return results[len(self._mutated) :]

    def _writes_to_an_alias(self, args: Sequence[Any]) -> bool:
        if not self._mutated:
            return False
        spans = {i: _span(args[i]) for i in self._tensors}
        ordered = sorted((span.start, span.stop) for span in spans.values())
        if all(first[1] <= second[0] for first, second in itertools.pairwise(ordered)):
            return False
        return any(
            i != other and max(spans[i].start, span.start) < min(spans[i].stop, span.stop)
            for i in self._mutated
            for other, span in spans.items()
        )

    def _eagerly(self, numbers: list[Any], inputs: Tensors) -> Tensors:
        args = list(numbers)
        for i, tensor in zip(self._tensors, inputs, strict=False):
            args[i] = tensor.clone() if i in self._mutated else tensor
        enabled, dtype = self._autocast
        with torch.autocast("cpu", dtype, enabled):
            outputs = self._module.forward(*args)
        return [*(args[i] for i in self._mutated), *outputs]
