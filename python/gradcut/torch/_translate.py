"""Appends the ATen ops of a joint graph to a program."""

import contextlib
import itertools
import operator
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import CheckpointPolicy

from gradcut import _core as gc
from gradcut.torch._call import MISSING, RULES, Call, Context
from gradcut.torch._joint import Joint, blame
from gradcut.torch._sizes import DTYPES, SYMBOLIC, UnsupportedError

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"


def _location(node: fx.Node) -> str:
    """The innermost line outside PyTorch that led to the node."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return f"{Path(own[-1][0]).name}:{own[-1][1]}" if own else str(node.target)


def _region(node: fx.Node) -> int | None:
    """The number of the activation checkpoint that a node is in."""
    policies = CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE
    return node.meta.get("ac_graph_id") if node.meta.get("recompute") in policies else None


def borrowed(tensor: torch.Tensor) -> gc.Tensor:
    with unset_fake_temporarily(), _disable_current_modes():
        return gc.Tensor(tensor.detach().resolve_neg())


class Translator:
    """It goes on after an op that it cannot translate, so that `finish` can name them all."""

    def __init__(self, program: gc.Program, joint: Joint, *, has_backward: bool) -> None:
        self._program = program
        self._joint = joint
        self._refused: dict[str, str] = {}
        self.context = Context(has_backward, lambda _, shape: gc.uniform(shape))
        self.values: dict[fx.Node, Any] = {}

    def run(self, nodes: Iterable[fx.Node]) -> None:
        """Translates those of the nodes that have no value yet."""
        for region, group in itertools.groupby(nodes, _region):
            recomputes = region is not None and self.context.has_backward
            with gc.RecomputeRegion(self._program) if recomputes else contextlib.nullcontext():
                for node in group:
                    if node not in self.values:
                        self.add(node, self.operand)

    def operand(self, node: fx.Node) -> Any:
        """A node's Value or Values. A symbolic number stays as it is, for the rule to convert."""
        fake = node.meta.get("val")
        return fake if isinstance(fake, (int, float, *SYMBOLIC)) else self.values[node]

    def result(self, result: Any) -> gc.Value:
        """One of the graph's results or gradients, which may be a number."""
        own = self.operand(result) if isinstance(result, fx.Node) else result
        if own is MISSING or own is None:
            self.finish()
            raise UnsupportedError(f"a graph that returns {result}")
        return own if isinstance(own, gc.Value) else self.context.sizes.value(own)

    def add(self, node: fx.Node, operand: Callable[[fx.Node], Any]) -> None:
        gc._set_location(_location(node))
        try:
            self.values[node] = self._translated(node, operand)
        except (UnsupportedError, gc.Error, TypeError) as error:
            # An op that comes after a refused one may fail only because of that.
            if (
                not any(self.values.get(x) is MISSING for x in node.all_input_nodes)
                or not self._refused
            ):
                cause = str(error).partition("\n")[0]
                op = node.meta.get("original_aten", node.target)
                self._refused.setdefault(blame(node), f"{op}: {cause}")
            self.values[node] = self._stand_in(node.meta.get("val"))
        finally:
            gc._set_location("")

    def finish(self) -> None:
        if self._refused:
            raise UnsupportedError(self._refused)

    def _translated(self, node: fx.Node, operand: Callable[[fx.Node], Any]) -> Any:
        fake = node.meta.get("val")
        if node.op == "get_attr":
            constant = operator.attrgetter(node.target)(self._joint.module)
            if not isinstance(constant, torch.Tensor):
                return MISSING
            self._dtype(constant)
            return gc.constant(borrowed(constant))
        if node.target is operator.getitem:
            results = operand(node.args[0])
            return MISSING if results is MISSING else results[node.args[1]]
        if node.target not in RULES:
            # Sizes are worked out from their expressions, wherever they are used.
            is_check = node.op == "call_function" and node.is_impure()
            if isinstance(fake, (int, float, *SYMBOLIC)) and not is_check:
                return fake
            raise UnsupportedError(f"gradcut has no {node.target}")
        for result in fake if isinstance(fake, list | tuple) else [fake]:
            if isinstance(result, torch.Tensor):
                self._dtype(result)
        args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
        made = RULES[node.target](Call(node, self.context), *args, **kwargs)
        if isinstance(fake, list | tuple):
            return [self._conformed(*pair) for pair in zip(made, fake, strict=False)]
        return self._conformed(made, fake)

    @staticmethod
    def _dtype(tensor: torch.Tensor) -> gc.DType:
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided or not tensor.is_cpu:
            raise UnsupportedError(f"it makes a {tensor.layout} tensor of {tensor.dtype}")
        return DTYPES[tensor.dtype]

    def _conformed(self, value: Any, fake: Any) -> Any:
        """Gives a rule's result the dtype and the dims that PyTorch has worked out."""
        if not isinstance(fake, torch.Tensor) or not isinstance(value, gc.Value):
            return MISSING if value is None else value
        own, wanted = value.shape, self.context.sizes.shape(fake)
        pairs = list(zip(own, wanted, strict=False))
        if len(own) != len(wanted) or any(type(a) is type(b) is int and a != b for a, b in pairs):
            raise UnsupportedError(f"its result would be {list(own)}, not {wanted}")
        if any(a != b for a, b in pairs):
            value = gc.reshape(value, wanted)
        return value if value.dtype is DTYPES[fake.dtype] else gc.cast(value, DTYPES[fake.dtype])

    def _stand_in(self, fake: Any) -> Any:
        if isinstance(fake, list | tuple):
            return list(map(self._stand_in, fake))
        if isinstance(fake, torch.Tensor):
            with contextlib.suppress(UnsupportedError, gc.Error):
                zero = gc._as_variable(gc.cast(0, self._dtype(fake)))
                return gc.broadcast(zero, self.context.sizes.shape(fake))
        return MISSING
