"""Runs PyTorch's own OpInfo samples through the back end and through export, against eager mode.

Usage: torch_ops.py [--samples N] [OP...]

An op counts as translated if some sample of it runs with no fallback. Those that fall back must
still be right. Without names of ops, it also fails if some rule has met no sample.
"""

import argparse
import collections
import concurrent.futures
import logging
import multiprocessing
import os
import sys
import warnings

import gradcut as gc
import gradcut.torch
import torch
from gradcut.torch._call import RULES
from torch.nn import functional
from torch.testing import make_tensor
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_dtype import _dispatch_dtypes
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils import _pytree as pytree

aten = torch.ops.aten

# For each dtype: the share of the samples that it takes, and the tolerance, relative to the largest
# element.
DTYPES = {
    torch.float32: (1, 1e-4),
    torch.float64: (3, 1e-9),
    torch.bfloat16: (6, 4e-2),
    torch.int64: (4, 1e-4),
    torch.bool: (8, 1e-4),
}
# Their elements are left unset, so only their types are compared. So are those of random ops.
UNSET = ("empty", "new_empty")
# Equal elements may come in any order, and only the wide floats have none.
TIED = ("topk", "sort", "argsort", "msort")
# PyTorch's float64 kernels for these have a constant that is rounded to float32.
ROUNDED = ("nn.functional.hardsigmoid",)


def extra(name, operation, *shapes, dtype=torch.float32):
    """An OpInfo for a rule that none of PyTorch's reaches."""

    def samples(_info, device, _dtype, requires_grad):
        options = {"dtype": dtype, "device": device, "low": 0, "high": 9}
        yield SampleInput(*(make_tensor(x, requires_grad=requires_grad, **options) for x in shapes))

    traits = {"supports_autograd": dtype.is_floating_point, "sample_inputs_func": samples}
    return OpInfo(name, op=operation, dtypes=_dispatch_dtypes([dtype]), **traits)


# Dynamo reads a float that has varied with this op, which tests/python/test_compile.py runs.
UNSAMPLED = {"aten._local_scalar_dense"}
OPS = [
    *common_methods_invocations.op_db,
    extra("shifts", lambda a, b: (a << b) + (a >> 1), (5,), (5,), dtype=torch.int64),
    extra("clamp_to_number", lambda x: x.clamp_max(4) + x.clamp_min(2), (9,)),
    extra(
        "channels_last_pool",
        lambda x: functional.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1),
        (2, 3, 3, 4),
    ),
    extra(
        "untracked_batch_norm",
        lambda x: aten._native_batch_norm_legit.no_stats(x, None, None, True, 0.1, 1e-5)[0],
        (6, 3, 4),
    ),
    extra("strided_window", lambda x: (x * 2).as_strided((2, 3), (1, 3), 1), (3, 4)),
    extra(
        "strided_write",
        lambda x, y: torch.as_strided_scatter(x * 2, y, (2, 2), (1, 3), 1),
        (3, 4),
        (2, 2),
    ),
    extra("view_as_dtype", lambda x: x.view(torch.int32) + 1, (2, 3)),
    extra("reflect_3d", lambda x: functional.pad(x, (1, 2, 0, 1, 2, 1), "reflect"), (2, 3, 3, 3)),
    extra(
        "replicate_3d", lambda x: functional.pad(x, (1, 2, 0, 1, 2, 1), "replicate"), (2, 3, 3, 3)
    ),
    extra("assert_metadata", lambda x: (aten._assert_tensor_metadata(x, [3]), x * 2)[1], (3,)),
]

used_rules = set()
reasons = collections.Counter()


def note_rules():
    def noting(op, rule):
        def call(*args, **kwargs):
            made = rule(*args, **kwargs)
            used_rules.add(str(op.overloadpacket))
            return made

        return call

    RULES.update({op: noting(op, rule) for op, rule in RULES.items()})


def name_of(info):
    return f"{info.name}.{info.variant_test_name}" if info.variant_test_name else info.name


def tensors_in(tree):
    leaves = pytree.tree_leaves(tree)
    return [x for x in leaves if isinstance(x, torch.Tensor)]


def copied(tree):
    def copy(x):
        own = x.detach().clone() if x.layout != torch.strided or 0 in x.stride() else None
        if own is None:
            own = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x.detach())
        return own.requires_grad_(x.requires_grad)

    return pytree.tree_map_only(torch.Tensor, copy, tree)


def difference(seen, want, tolerance, has_values=True):
    """What is wrong, or an empty text."""
    if seen is None or want is None:
        other = want if seen is None else seen
        return "" if other is None or not other.to_dense().any() else "one gradient is None"
    seen, want = seen.detach().to_dense(), want.detach().to_dense()
    if (seen.dtype, seen.shape) != (want.dtype, want.shape):
        return f"{seen.dtype}{list(seen.shape)}, not {want.dtype}{list(want.shape)}"
    if not has_values or not want.numel():
        return ""
    if not (want.is_floating_point() or want.is_complex()):
        return "" if torch.equal(seen, want) else f"{(seen != want).sum()} elements differ"
    scale = max(1, want.abs().nan_to_num(0, 0, 0).max().item())
    is_close = torch.isclose(seen, want, tolerance, tolerance * scale, equal_nan=True)
    return "" if is_close.all() else f"{seen[~is_close][0]}, not {want[~is_close][0]}"


def run(function, arguments, seed_dtype=None):
    """The outputs, the arguments afterwards, the seeds and the gradients."""
    own = copied(arguments)
    outputs = tensors_in(function(*own))
    ys = [y for y in outputs if y.requires_grad and y.is_floating_point()]
    xs = [x for x in tensors_in(own) if x.requires_grad]
    random = torch.Generator().manual_seed(0)
    seeds = [
        torch.randn(y.shape, generator=random).to(seed_dtype or y.dtype).to(y.dtype) for y in ys
    ]
    gradients = (
        torch.autograd.grad(ys, xs, seeds, allow_unused=True) if ys and xs else [None] * len(xs)
    )
    return {"output": outputs, "argument": tensors_in(own), "gradient": gradients}, seeds


def compare(seen, want, tolerance, has_values):
    for kind, tensors in seen.items():
        if len(tensors) != len(want[kind]):
            return f"{len(tensors)} {kind}s, not {len(want[kind])}"
        for i, pair in enumerate(zip(tensors, want[kind], strict=True)):
            if fault := difference(*pair, tolerance, has_values):
                return f"{kind} {i}: {fault}"
    return ""


def in_float64(function, arguments, like):
    """Eager's results for the same numbers and seeds in float64, rounded as those of `like` are."""

    def widened(x):
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    narrow = [x.dtype for x in tensors_in(like["output"]) if x.is_floating_point()]
    found, _ = run(function, pytree.tree_map_only(torch.Tensor, widened, arguments), *narrow[:1])
    return {
        kind: [
            x if x is None or y is None else x.to(y.dtype)
            for x, y in zip(found[kind], own, strict=True)
        ]
        for kind, own in like.items()
    }


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return tensors_in(self.function(*arguments))


def exported(function, arguments, want, seeds):
    """The outputs and the gradients of the exported program, or None if it was refused."""
    try:
        program = gradcut.torch.export(Calling(function), arguments, dynamic={})
    except (gc.Error, RuntimeError, NotImplementedError):
        return None
    tensors = tensors_in(arguments)
    outputs, tape = gc.Function(program).forward(*(x.detach() for x in tensors))
    seen = {"output": [torch.from_dlpack(y) for y in outputs]}
    if any(g is not None for g in want["gradient"]):
        given = iter(seeds)
        found = tape.backward(*(next(given) if y.requires_grad else None for y in want["output"]))
        pairs = zip(found, tensors, strict=True)
        seen["gradient"] = [torch.from_dlpack(g) for g, x in pairs if x.requires_grad]
    return seen


def check_sample(info, sample, tolerance, exports):
    """Whether the sample ran whole on gradcut, and what is wrong. None if eager refuses it."""
    operation = info.op

    def function(first, args, kwargs):
        # A view that is returned as it is would be left to PyTorch.
        return pytree.tree_map_only(torch.Tensor, torch.clone, operation(first, *args, **kwargs))

    arguments = (sample.input, sample.args, sample.kwargs)
    try:
        before = torch.manual_seed(1).get_state()
        want, seeds = run(function, arguments)
    except (RuntimeError, NotImplementedError, TypeError, AssertionError):
        return None
    has_values = torch.equal(before, torch.get_rng_state()) and not info.name.startswith(UNSET)
    torch._dynamo.reset()
    gradcut.torch.report(clear=True)
    seen, _ = run(torch.compile(function, backend="gradcut"), arguments)
    report = gradcut.torch.report()
    is_whole = report.is_whole and report.programs > 0
    reasons.update(report.fallbacks)
    fault = compare(seen, want, tolerance, has_values)
    # Where eager's own rounding shows, its float64 result decides.
    if fault and compare(seen, in_float64(function, arguments, want), tolerance, has_values):
        return is_whole, fault
    seen = exported(function, arguments, want, seeds) if is_whole and exports else None
    fault = seen and compare(seen, want, tolerance, has_values)
    return is_whole, fault and f"exported: {fault}"


def check_op(index, most):
    info = OPS[index]
    counts, faults = collections.Counter(), []
    reasons.clear()
    for dtype, (share, tolerance) in DTYPES.items():
        if not info.supports_dtype(dtype, "cpu") or (counts and not counts["whole"]):
            continue
        if info.name in TIED and dtype not in (torch.float32, torch.float64):
            continue
        differentiates = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        torch.manual_seed(0)
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=differentiates))
        step = -(-len(samples) * share // most) or 1
        for number in range((share - 1) % min(step, len(samples) or 1), len(samples), step):
            if counts["sample"] >= 3 and not counts["whole"]:
                break
            try:
                exports = dtype is torch.float64
                allowed = max(tolerance, 2**-23) if info.name in ROUNDED else tolerance
                result = check_sample(info, samples[number], allowed, exports)
            except Exception as error:
                result = False, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            if result is not None:
                counts.update(sample=1, whole=result[0])
                faults += [f"{dtype}, sample {number}: {result[1]}"] if result[1] else []
    return name_of(info), counts, faults, used_rules, next(iter(reasons), "")


def start_worker():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    note_rules()
    # OpInfo calls a random op through a function that sets the seed, which Dynamo cannot trace.
    common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--samples", type=int, default=24, help="the most in float32, for each op")
    options = parser.parse_args()
    chosen = [
        i for i, x in enumerate(OPS) if not options.ops or {x.name, name_of(x)} & {*options.ops}
    ]
    totals, met = collections.Counter(), set()
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(os.cpu_count(), context, start_worker) as pool:
        for name, counts, faults, rules, reason in pool.map(
            check_op, chosen, [options.samples] * len(chosen)
        ):
            verdict = "FAIL" if faults else "ok  " if counts["whole"] else "left"
            print(
                f"{verdict} {name:45} {counts['whole']} of {counts['sample']}  {reason[:110]}",
                flush=True,
            )
            for fault in faults[:3]:
                print("      ", fault)
            totals.update(counts, op=1, translated=counts["whole"] > 0, failed=bool(faults))
            met |= rules
    unmet = set() if options.ops else {str(op.overloadpacket) for op in RULES} - met - UNSAMPLED
    print(*(f"FAIL no sample reached the rule for {op}\n" for op in sorted(unmet)), sep="", end="")
    print(
        f"{totals['translated']} of {totals['op']} ops are translated; {totals['whole']} of "
        f"{totals['sample']} samples ran whole; {totals['failed'] + len(unmet)} failed"
    )
    return 1 if totals["failed"] or unmet or not totals["op"] else 0


if __name__ == "__main__":
    sys.exit(main())
