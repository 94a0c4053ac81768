"""What a rule gets when it translates one ATen op, and the table of the rules."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import fx

from gradcut import _core as gc
from gradcut.torch._sizes import DTYPES, SYMBOLIC, Size, Sizes, UnsupportedError

#: A Value, or a number that may be symbolic.
Operand = Any
#: An op of several of ours. It takes its operands, of which some may be None, and then settings.
Layer = Callable[..., Sequence[gc.Value]]
Operands = Sequence[gc.Value | None]
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: A rule takes a Call and then the op's arguments, with Values for tensors. It returns a Value for
#: each result, which is then cast to that result's dtype.
RULES: dict[Any, Callable[..., Any]] = {}
#: The ops for which the gradient of our translation is not always PyTorch's.
OWN_GRADIENT: set[Any] = set()

#: Stands for a result that no rule reads, and that has no counterpart.
MISSING = object()


def rule(*ops: Any, own_gradient: bool = False) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, function))
        OWN_GRADIENT.update(ops if own_gradient else ())
        return function

    return register


def wide(dtype: gc.DType) -> gc.DType:
    """The dtype in which PyTorch computes with elements of this one."""
    return gc.f32 if dtype in (gc.f16, gc.bf16) else gc.u8 if dtype is gc.boolean else dtype


@dataclass
class Context:
    """What the ops of one graph share."""

    #: Whether the graph's backward ops are translated too.
    has_backward: bool
    #: Draws float32 numbers from [0, 1) for a node.
    uniform: Callable[[fx.Node, list[Size]], gc.Value]
    sizes: Sizes = field(default_factory=Sizes)
    #: For each layer so far: the given operands, the copies to differentiate for, and its results.
    layers: dict[Any, tuple[Operands, Operands, Sequence[gc.Value]]] = field(default_factory=dict)


class Call:
    def __init__(self, node: fx.Node, context: Context) -> None:
        self.node = node
        self.sizes = context.sizes
        self.has_backward = context.has_backward
        self._context = context
        result = node.meta.get("val")
        #: The fake of the first result.
        self.fake: Any = result[0] if isinstance(result, list | tuple) and result else result

    @property
    def dtype(self) -> gc.DType:
        return DTYPES[self.fake.dtype]

    @property
    def shape(self) -> list[Size]:
        return self.sizes.shape(self.fake)

    def argument(self, place: int) -> Any:
        """The fake of an argument."""
        return fx.map_arg(self.node.args[place], lambda node: node.meta["val"])

    def forward_op(self, place: int) -> fx.Node:
        """The op of which an argument is one of several results."""
        node = self.node.args[place]
        while node.target in (torch.ops.aten.alias.default, torch.ops.aten.detach.default):
            node = node.args[0]
        if node.target is not operator.getitem:
            raise UnsupportedError("its forward op is not in the graph")
        return node.args[0]

    def value(self, x: Operand, dtype: gc.DType | None = None) -> gc.Value:
        """An operand in a dtype, by default that in which the result is computed."""
        own = x if isinstance(x, gc.Value) else self.sizes.value(x)
        return gc.cast(own, wide(self.dtype) if dtype is None else dtype)

    def dim(self, number: Any) -> Size:
        return self.sizes.dim(number)

    def fixed(self, setting: Any) -> Any:
        """A number or a list of them that must be known when the program is built."""
        if isinstance(setting, list | tuple):
            return list(map(self.fixed, setting))
        if not isinstance(setting, SYMBOLIC):
            return setting
        # This makes Dynamo guard on the number, and trace again for another.
        return int(setting) if isinstance(setting, torch.SymInt) else float(setting)

    def fit(self, x: gc.Value) -> gc.Value:
        """The same elements in the result's shape."""
        return gc.reshape(x, self.shape)

    def fill(self, x: Operand) -> gc.Value:
        """An operand, repeated to the result's shape."""
        return gc.broadcast(self.value(x, self.dtype), self.shape)

    def uniform(self, shape: list[Size]) -> gc.Value:
        return self._context.uniform(self.node, shape)

    def layer(self, function: Layer, operands: Operands, *settings: Any) -> Sequence[gc.Value]:
        """Appends a layer whose backward op PyTorch does not decompose, for `pullback` to find."""
        if not self.has_backward:
            return function(*operands, *settings)
        return self._recorded(function, operands, settings)[2]

    def pullback(
        self, function: Layer, operands: Operands, *settings: Any, seeds: Operands
    ) -> list[gc.Value | None]:
        """The gradient of each operand of a layer, by our own autodiff. Some seeds may be None."""
        _, own, results = self._recorded(function, operands, settings)
        given = [(y, g) for y, g in zip(results, seeds, strict=False) if g is not None]
        xs = [x for x in own if x is not None and gc.is_float(x.dtype)]
        found = iter(gc.vjp([y for y, _ in given], xs, [gc.cast(g, y.dtype) for y, g in given]))
        return [next(found) if x is not None and gc.is_float(x.dtype) else None for x in own]

    def _recorded(
        self, function: Layer, operands: Operands, settings: tuple[Any, ...]
    ) -> tuple[Operands, Operands, Sequence[gc.Value]]:
        key = function, tuple(map(id, operands)), repr(settings)
        if key not in self._context.layers:
            # Each operand gets a copy, so that other paths to it do not count in its gradient.
            own = [None if x is None else gc._as_variable(x) for x in operands]
            self._context.layers[key] = operands, own, function(*own, *settings)
        return self._context.layers[key]
