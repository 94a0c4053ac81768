"""Compares random ONNX graphs with ONNX Runtime, and their gradients with finite differences.

Outputs, and float32 gradients against float64 ones, must agree to 1e-3 of each tensor's largest
element. The float64 gradient of each input and weight must give the central difference along a
random direction to 1e-5. A graph that fails is excused only if it is shown to be at a jump or a
kink, to change by as much when its inputs move by a few roundings, or to lose as much in the plain
kernels, which round only their results to float32. So is one whose failing tensors underflow
float32, or should be exactly zero and are within a hundred roundings of the largest tensor.
"""

import argparse
import collections
import concurrent.futures
import sys
import tempfile
from pathlib import Path

import gradcut as gc
import numpy as np
import onnxruntime
from graph_recipes import random_graph

TOLERANCE = 1e-3
STEP = 1e-6
NUDGE = 1e-6


class VerdictError(Exception):
    """Its text is a word, a colon and the reason."""


def distance(found, expected, terms=None):
    """The largest error of any tensor, relative to its largest element, or to the size of the terms
    that have cancelled in it."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return np.inf
    errors = [
        np.abs(a - b).max() / max(term, np.abs(b).max(), np.finfo(np.float64).tiny)
        for a, b, term in zip(found, expected, terms or [0] * len(found), strict=True)
    ]
    return np.nan_to_num(np.max(errors), nan=np.inf)


def nudged(values, random):
    return {
        name: np.asarray(x * random.normal(1, NUDGE, x.shape), x.dtype)
        for name, x in values.items()
    }


def term_sizes(expected, nearby):
    """How far nudged inputs move a result shows the size of the terms that have cancelled in it.
    The inputs are near 1 in size, and no more than that is allowed for."""
    return [
        min(1, max(np.abs(y[i] - x).max() if y[i].shape == x.shape else 0 for y in nearby) / NUDGE)
        for i, x in enumerate(expected)
    ]


def excuse_what_float32_cannot_resolve(what, found, expected, terms):
    if [x.shape for x in found] != [x.shape for x in expected]:
        return
    limits = np.finfo(np.float32)
    failing = [
        (np.abs(a).max(), np.abs(b).max())
        for a, b, term in zip(found, expected, terms, strict=True)
        if distance([a], [b], [term]) > TOLERANCE
    ]
    if np.max(failing) * TOLERANCE < limits.tiny:
        raise VerdictError(f"excused: its {what} underflow")
    roundings = 100 * limits.eps * max(np.abs(x).max() for x in expected)
    if all(exact == 0 and ours <= roundings for ours, exact in failing):
        raise VerdictError(f"excused: its {what} have roundings in place of exact zeros")


def compare(what, found, expect, values, random):
    expected = expect(values)
    error = distance(found, expected)
    if error <= TOLERANCE:
        return
    if not all(np.isfinite(x).all() for x in expected):
        raise VerdictError(f"excused: its {what} overflow")
    nearby = [expect(nudged(values, random)) for _ in range(8)]
    terms = term_sizes(expected, nearby)
    error = distance(found, expected, terms)
    if error <= TOLERANCE:
        return
    if any(distance(other, expected, terms) > TOLERANCE for other in nearby):
        raise VerdictError(f"excused: its {what} are unstable")
    excuse_what_float32_cannot_resolve(what, found, expected, terms)
    raise VerdictError(f"wrong: its {what} differ by {error:.1e}")


class Ours:
    """The graph as a function of its inputs and its weights."""

    def __init__(self, path, inputs, floats, device="cpu"):
        try:
            program = gc.load(path, floats=floats)
        except gc.Error as error:
            if "dims" not in str(error):
                raise
            program = gc.load(path, floats=floats, examples=inputs)
        self.function = gc.Function(program, device=device, threads=1)
        self.inputs = list(inputs)
        self.weights = {
            value.name: program.state(value.name).numpy().copy()
            for value in program.parameters
            if not program.is_frozen(value.name)
        }

    def bind(self, values):
        for name in self.weights:
            self.function.set_state(name, values[name])
        return [values[name] for name in self.inputs]

    def outputs(self, values):
        return [y.numpy() for y in self.function.eval(*self.bind(values))]

    def gradients(self, values, seeds):
        found = self.function.forward(*self.bind(values))[1].backward(*seeds)
        return [
            np.zeros_like(x) if found[name] is None else found[name].numpy()
            for name, x in values.items()
        ]


def check_differences(exact, values, seeds, random):
    def objective(name, moved):
        outputs = exact.outputs(values | {name: np.asarray(moved)})
        return np.concatenate([(y * seed).ravel() for y, seed in zip(outputs, seeds, strict=True)])

    for (name, x), gradient in zip(values.items(), exact.gradients(values, seeds), strict=True):
        direction = random.normal(size=x.shape)
        low, middle, high = (objective(name, x + n * STEP * direction) for n in [-1, 0, 1])
        slope, difference = (gradient * direction).sum(), (high - low).sum() / (2 * STEP)
        error = abs(slope - difference)
        # Differences cannot resolve what the rounding of the outputs hides.
        resolution = min(1e-5, 100 * np.finfo(np.float64).eps * np.abs(middle).sum() / STEP)
        if error <= max(resolution, 1e-5 * np.abs(high - low).sum() / (2 * STEP)):
            continue
        if np.abs(high - 2 * middle + low).sum() / STEP > error:
            raise VerdictError("excused: it is at a kink or a jump")
        raise VerdictError(
            f"wrong: {name} has the slope {slope}, but differences give {difference}"
        )


def check(seed, folder):
    model, inputs = random_graph(seed)
    path = folder / f"{seed}.onnx"
    path.write_bytes(model.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        peer = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        expected = peer.run(None, inputs)
    except Exception as error:
        raise VerdictError(f"excused: ONNX Runtime refuses it: {error}") from error

    random = np.random.default_rng(seed)
    ours, exact = (Ours(path, inputs, floats) for floats in [gc.f32, gc.f64])
    values = inputs | ours.weights
    compare("outputs", ours.outputs(values), lambda given: peer.run(None, given), inputs, random)
    seeds = [np.asarray(random.normal(size=y.shape), np.float32) for y in expected]
    wide = {name: x.astype(np.float64) for name, x in values.items()}
    wide_seeds = [x.astype(np.float64) for x in seeds]
    check_differences(exact, wide, wide_seeds, random)
    found = ours.gradients(values, seeds)
    expected = exact.gradients(wide, wide_seeds)
    if distance(found, expected) > TOLERANCE:
        reference = Ours(path, inputs, gc.f32, "reference")
        plain = reference.gradients(values, seeds)
        # A gradient that cancels to zero in float64 leaves the roundings of its terms in float32.
        terms = term_sizes(
            plain, [reference.gradients(nudged(values, random), seeds) for _ in range(8)]
        )
        if distance(found, expected, terms) <= TOLERANCE:
            return
        if distance(plain, expected, terms) > TOLERANCE:
            raise VerdictError("excused: float32 cannot hold its gradients")
    compare("gradients", found, lambda given: exact.gradients(given, wide_seeds), wide, random)


def verdict_on(seed):
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        try:
            check(seed, Path(folder))
        except VerdictError as verdict:
            return seed, str(verdict)
        except gc.Error as error:
            return seed, f"refused: {error}"
    return seed, "passed"


def main():
    parser = argparse.ArgumentParser(prog="scripts/test --graphs", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=10_500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--write", type=Path, help="only write the graphs into this folder")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.write:
        for seed in seeds:
            (options.write / f"{seed}.onnx").write_bytes(random_graph(seed)[0].SerializeToString())
        return 0
    counts = collections.Counter()
    with concurrent.futures.ProcessPoolExecutor() as pool:
        for seed, verdict in pool.map(verdict_on, seeds, chunksize=10):
            is_fault = verdict.startswith(("wrong", "refused"))
            counts["FAILED" if is_fault else ":".join(verdict.split(":")[:2])] += 1
            if is_fault:
                print(f"seed {seed}: {verdict}", flush=True)
    for verdict, count in counts.most_common():
        print(f"{count:6} {verdict}")
    return 1 if counts["FAILED"] or counts["passed"] < 0.95 * options.count else 0


if __name__ == "__main__":
    sys.exit(main())
