"""Makes a Program of a module, to save and to train with no Python."""

import difflib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from gradcut import _core as gc
from gradcut.torch._call import OWN_GRADIENT, RULES
from gradcut.torch._export_tracing import Axes, Subject, Traced
from gradcut.torch._joint import Joint
from gradcut.torch._sizes import DTYPES, Size, Sizes, UnsupportedError
from gradcut.torch._translate import Translator, borrowed
from gradcut.torch._wrap import unwrapped

aten = torch.ops.aten
_LARGEST = 2**62

#: Ops that PyTorch decomposes for us, into ones whose gradients add up to its own everywhere.
_SMOOTH = {
    aten.addcdiv,
    aten.addcmul,
    aten.addr,
    aten._chunk_cat,
    aten.channel_shuffle,
    aten.diag_embed,
    aten._fused_rms_norm,
    aten.glu,
    aten.im2col,
    aten.col2im,
    aten.index_copy,
    aten.index_fill,
    aten.lerp,
    aten.logsumexp,
    aten.mse_loss,
    aten.nll_loss_forward,
    aten.nll_loss2d_forward,
    aten.pixel_shuffle,
    aten.pixel_unshuffle,
    aten._prelu_kernel,
    aten.rot90,
    aten.trace,
    aten._weight_norm_interface,
}


def _has_own_gradient(node: fx.Node) -> bool:
    """Whether the gradient of a node's translation could differ from PyTorch's."""
    original = node.meta.get("original_aten", node.target)
    if original is aten.embedding.default:
        return len(node.args) > 3 and bool(node.args[3])
    if original is aten.linalg_vector_norm.default:
        return len(node.args) > 1 and node.args[1] not in (1, 2)
    if node.target in OWN_GRADIENT:
        return True
    is_decomposed = isinstance(original, torch._ops.OpOverload) and original not in RULES
    return is_decomposed and original.overloadpacket not in _SMOOTH


def _follows_from_forward(traced: Traced) -> bool:
    joint = traced.joint
    active = {joint.inputs[i] for i in joint.gradients}
    for node in joint.needed_for(joint.results):
        fake = node.meta.get("val")
        is_float = not isinstance(fake, torch.Tensor) or fake.is_floating_point()
        is_number = not isinstance(fake, torch.Tensor | list | tuple)
        if is_number or not is_float or node.target is aten.detach.default:
            continue
        if not active.isdisjoint(node.all_input_nodes):
            if _has_own_gradient(node):
                return False
            active.add(node)
    return traced.is_standard


def _signatures(joint: Joint, nodes: Sequence[fx.Node]) -> list[str]:
    """What each op does, and the weight that was read last, which tells the layers apart."""
    places = {node: i for i, node in enumerate(joint.inputs)}
    found, last = [], -1
    for node in nodes:
        last = next((places[x] for x in node.all_input_nodes if x in places), last)
        operands = fx.map_arg((node.args, node.kwargs), _described)
        found.append(f"{last} {node.target} {operands} {len(node.all_input_nodes)}")
    return found


def _described(node: fx.Node) -> str:
    fake = node.meta.get("val")
    return (
        f"{fake.dtype}{list(fake.shape)}"
        if isinstance(fake, torch.Tensor)
        else f"{node.name if fake is None else fake}"
    )


def _translate_both(joints: Sequence[Joint], translators: Sequence[Translator]) -> None:
    """An op of both modes is appended once. Where its operands differ, the mode picks one."""

    def is_shareable(node: fx.Node) -> bool:
        return (
            node.op == "call_function"
            and node.target in RULES
            and node.target is not operator.getitem
        )

    needed = [joint.needed_for(joint.results) for joint in joints]
    ops = [list(filter(is_shareable, nodes)) for nodes in needed]
    first, second = map(_signatures, joints, ops)
    blocks = difflib.SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    pending = [iter(nodes) for nodes in needed]
    training, evaluating = translators
    chosen: dict[tuple[int, int], Any] = {}

    def either(first: Any, second: Any) -> Any:
        if first is second or not isinstance(first, gc.Value):
            return first
        if (id(first), id(second)) not in chosen:
            chosen[id(first), id(second)] = gc.by_mode(first, second)
        return chosen[id(first), id(second)]

    for pair in ((ops[0][a + i], ops[1][b + i]) for a, b, size in blocks for i in range(size)):
        for translator, nodes, node in zip(translators, pending, pair, strict=True):
            translator.run(iter(nodes.__next__, node))
        operands = {
            a: either(training.operand(a), evaluating.operand(b))
            for a, b in zip(pair[0].all_input_nodes, pair[1].all_input_nodes, strict=True)
        }
        training.add(pair[0], operands.__getitem__)
        evaluating.values[pair[1]] = training.values[pair[0]]
    for translator, nodes in zip(translators, pending, strict=True):
        translator.run(nodes)
        translator.finish()


def _with_traced_gradient(
    program: gc.Program, joint: Joint, forward: Translator, draws: list[tuple[fx.Node, gc.Value]]
) -> list[gc.Value]:
    """The outputs, with PyTorch's own backward ops as their gradient."""
    first = len(joint.mutated)
    outputs = [forward.result(result) for result in joint.results[first:]]
    sources = [forward.values[node] for node in joint.inputs]

    def backward(inputs: list[gc.Value], _: Any, seeds: list[gc.Value]) -> list[gc.Value | None]:
        # The block computes the forward values again, and the compiler merges the two copies.
        inner = Translator(program, joint, has_backward=True)
        inner.context.sizes = forward.context.sizes
        drawn = list(zip((node for node, _ in draws), inputs[len(sources) :], strict=False))
        inner.context.uniform = _replaying(drawn)
        inner.values.update(zip(joint.inputs, inputs, strict=False))
        for place, node in joint.seeds.items():
            own = inner.context.sizes.shape(node.meta["val"])
            zeros = gc.filled(own, 0, DTYPES[node.meta["val"].dtype])
            inner.values[node] = seeds[place - first] if place >= first else zeros
        inner.run(joint.needed_for(joint.gradients.values()))
        inner.finish()
        found = joint.gradients
        return [inner.result(found[i]) if i in found else None for i in range(len(inputs))]

    # A weight that gets no gradient in PyTorch must get none here, rather than zeros.
    given = [x if i in joint.gradients else gc.stop_gradient(x) for i, x in enumerate(sources)]
    given += [*(value for _, value in draws), *map(gc.stop_gradient, outputs)]
    return gc.with_gradient(given, lambda inputs: inputs[-len(outputs) :], backward)


def _replaying(drawn: list[tuple[fx.Node, gc.Value]]) -> Callable[[fx.Node, list[Size]], gc.Value]:
    def uniform(node: fx.Node, _shape: list[Size]) -> gc.Value:
        place = next((i for i, (own, _) in enumerate(drawn) if own is node), None)
        if place is None:
            raise UnsupportedError(
                "backward draws random numbers, as a checkpoint around dropout does"
            )
        return drawn.pop(place)[1]

    return uniform


def _declare_sources(
    program: gc.Program, subject: Subject, joint: Joint, sizes: Sizes
) -> list[gc.Value]:
    values = []
    for name, weight in subject.weights.items():
        if weight.dtype not in DTYPES:
            raise UnsupportedError(f"the weight {name} is {weight.dtype}")
        declare = program.buffer if name in subject.buffers else program.parameter
        values.append(declare(name, borrowed(weight.cpu()).clone()))
        if name not in subject.buffers:
            program.freeze(name, not weight.requires_grad)
    fakes = [node.meta["val"] for node in joint.inputs[len(values) :]]
    symbols: dict[str, Any] = {}
    for fake in fakes:
        for axis, size in enumerate(fake.shape):
            if (
                isinstance(size, torch.SymInt)
                and size.node.expr.is_Symbol
                and not sizes.has_dim(size)
            ):
                usual = ("batch", "length", "")[min(axis, 2)]
                symbol = usual if usual and usual not in symbols else f"size{len(symbols)}"
                symbols[symbol] = size.node.shape_env.bound_sympy(size.node.expr)
                sizes.bind_dim(size, gc.Dim(symbol))
    for name, fake in zip(subject.inputs, fakes, strict=True):
        if fake.dtype not in DTYPES:
            raise UnsupportedError(f"the input {name} is {fake.dtype}")
        free = name + "_" if name in subject.weights else name
        values.append(program.input(free, DTYPES[fake.dtype], sizes.shape(fake)))
    for symbol, limits in symbols.items():
        # Two is only where PyTorch's symbols begin.
        low, high = int(limits.lower), int(min(limits.upper, _LARGEST))
        if low > 2 or high < _LARGEST:
            program.bound(symbol, low if low > 2 else 0, high)
    return values


def _refuse_weights_as_constants(subject: Subject, joint: Joint) -> None:
    names = {
        x.untyped_storage().data_ptr(): name for name, x in subject.weights.items() if x.numel()
    }
    for node in joint.module.graph.find_nodes(op="get_attr"):
        constant = operator.attrgetter(node.target)(joint.module)
        if isinstance(constant, torch.Tensor) and (
            name := names.get(constant.untyped_storage().data_ptr())
        ):
            raise UnsupportedError(f"it keeps a view of {name}: take the view in `forward`")


def _fits_example(program: gc.Program, subject: Subject) -> bool:
    """Whether the program gives the module's numbers for the example, in whatever shape."""
    inputs = (borrowed(x.detach().cpu()) for x in subject.inputs.values())
    outputs = map(torch.from_dlpack, gc.Function(program).eval(*inputs))
    for seen, want in zip(outputs, subject.evaluate(), strict=True):
        ours, theirs = seen.flatten().double(), want.cpu().flatten().double()
        scale = theirs.nan_to_num(0, 0, 0).abs().max().item() if len(theirs) else 0
        tolerance = (1e-3 if want.element_size() > 2 else 5e-2) * scale
        if ours.shape != theirs.shape or not ours.allclose(theirs, 0, tolerance, equal_nan=True):
            return False
    return True


def _program_of(subject: Subject, traces: Sequence[Traced]) -> gc.Program:
    joints = [traced.joint for traced in traces]
    for joint in joints:
        _refuse_weights_as_constants(subject, joint)
    if traces[0].output_names != traces[1].output_names:
        names = " and ".join(f"({', '.join(traced.output_names)})" for traced in traces)
        raise UnsupportedError(f"it returns {names} in training and in eval")
    with gc.Program() as program:
        sizes = Sizes()
        sources = _declare_sources(program, subject, joints[0], sizes)
        translators = [Translator(program, joint, has_backward=False) for joint in joints]
        draws: list[tuple[fx.Node, gc.Value]] = []

        def uniform(node: fx.Node, shape: list[Size]) -> gc.Value:
            draws.append((node, gc.uniform(shape)))
            return draws[-1][1]

        for translator, joint in zip(translators, joints, strict=True):
            translator.context.sizes, translator.context.uniform = sizes, uniform
            translator.values.update(zip(joint.inputs, sources, strict=True))
        _translate_both(joints, translators)
        for place, result in zip(joints[0].mutated, joints[0].results, strict=False):
            if not _is_copy_of(result, joints[0].inputs[place]):
                program.update(sources[place], gc.stop_gradient(translators[0].result(result)))
        outputs = [
            list(map(translator.result, traced.joint.results[len(traced.joint.mutated) :]))
            if _follows_from_forward(traced)
            else _with_traced_gradient(program, traced.joint, translator, draws)
            for traced, translator in zip(traces, translators, strict=True)
        ]
        taken = {value.name for value in sources}
        for name, first, second in zip(traces[0].output_names, *outputs, strict=True):
            value = first if first is second else gc.by_mode(first, second)
            program.output(name + "_" if name in taken else name, value)
    return program


def _is_copy_of(node: fx.Node, source: fx.Node) -> bool:
    while node.target in (aten.copy.default, aten.clone.default, aten.detach.default):
        node = node.args[1 if node.target is aten.copy.default else 0]
    return node is source


def export(
    module: torch.nn.Module, example: Any, *, dynamic: Mapping[str, Sequence[int]] | None = None
) -> gc.Program:
    """A Program that trains as the module does, with copies of its weights under their own names.

    `example` is the module's argument, a tuple of arguments, or a dict of keyword arguments. Its
    tensors become the inputs, named as in `forward`. `Function.forward` and `run` behave as the
    module in training mode, and `Function.eval` as in eval mode.

    The batch and the lengths of sequences are symbolic wherever the module allows. `dynamic` lists
    the symbolic dims of each input instead, as in `{"images": [0, 2, 3]}`.
    """
    subject = Subject(unwrapped(module), example)
    if dynamic is not None and (unknown := set(dynamic) - set(subject.inputs)):
        raise gc.Error(f"there is no input {min(unknown)} among {', '.join(subject.inputs)}")
    asked: Axes = {
        (name, axis % subject.inputs[name].ndim)
        for name in dynamic or ()
        for axis in (dynamic or {})[name]
    }
    axes = subject.default_axes() if dynamic is None else asked
    try:
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            return _export(subject, axes, may_fix=dynamic is None)
    except UnsupportedError as error:
        raise gc.Error(f"cannot export the {type(subject.module).__name__}: {error}") from None
    except GuardOnDataDependentSymNode as error:
        reason = "it branches on the elements of a tensor"
        raise gc.Error(f"cannot export the {type(subject.module).__name__}: {reason}") from error


def _export(subject: Subject, axes: Axes, may_fix: bool, ties: bool = False) -> gc.Program:
    """With `may_fix`, an axis that cannot be symbolic gets the example's size."""
    grown = {(name, axis) for name, axis in axes if subject.inputs[name].shape[axis] == 1}
    try:
        traces, fixed, branched = subject.trace(axes, ties)
    except RuntimeError:
        if not (may_fix and grown):
            raise
        return _export(subject, axes - grown, True)
    # A condition on several inputs, such as on labels and tokens, may only be that they are alike.
    if not ties and len({name for name, _ in branched}) > 1:
        return _export(subject, axes, may_fix, ties=True)
    if not may_fix and (stuck := branched | fixed):
        name, axis = min(stuck)
        raise UnsupportedError(f"what it computes depends on the size of dim {axis} of {name}")
    # The batch is the last to be given up.
    given_up = ({(name, axis) for name, axis in branched if axis > 0} or branched) | (fixed & grown)
    if given_up:
        return _export(subject, axes - given_up, True, ties)
    program = _program_of(subject, traces)
    # A size of 1 was traced as 2, for which `squeeze()` or a branch may have done something else.
    if not grown or _fits_example(program, subject):
        return program
    if not may_fix:
        name, axis = min(grown)
        raise UnsupportedError(f"what it computes depends on whether dim {axis} of {name} is 1")
    return _export(subject, axes - grown, True, ties)
