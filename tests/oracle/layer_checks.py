"""Compares each layer, loss and workload with PyTorch, whose weights we load unchanged.

Outputs in training and in eval, all gradients, the buffers, and each loss of ten Adam steps must
agree to 1e-4, relative and by norm.
"""

import functools
import subprocess

import torch
from cases import cases
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-4


def flat(result):
    return [result] if torch.is_tensor(result) else [x for part in result for x in flat(part)]


def measure(case):
    """What the runner is given, and what it should find."""
    rate = 1e-5 if case.is_workload else 1e-2
    inputs = {f"x{i}": x for i, x in enumerate(case.inputs)}
    given = {f"state.{name}": x.clone() for name, x in case.model.state_dict().items()}
    given |= {f"input.{name}": x.clone() for name, x in inputs.items()}
    given["rate"] = torch.tensor(rate, dtype=torch.float64)
    trained = dict(case.model.named_parameters())
    if not case.is_workload:
        trained |= {name: x.requires_grad_() for name, x in inputs.items() if x.is_floating_point()}

    def outputs():
        results = flat(case.run(*case.inputs))
        if case.is_workload:
            return {"loss": results[0]}
        loss = 0
        for i, y in enumerate(results):
            loss += (y - given.setdefault(f"target.{i}", torch.randn(y.shape))).square().mean()
        return {f"y{i}": y for i, y in enumerate(results)} | {"loss": loss}

    expected = {f"output.{name}": y.clone() for name, y in outputs().items()}
    expected["output.loss"].backward()
    expected |= {f"gradient.{name}": x.grad.clone() for name, x in trained.items()}
    expected |= {f"buffer.{name}": x.clone() for name, x in case.model.named_buffers()}
    case.model.eval()
    expected |= {f"eval.{name}": y.clone() for name, y in outputs().items()}
    case.model.train()
    optimiser = torch.optim.Adam(trained.values(), lr=rate)
    for i in range(10):
        optimiser.zero_grad()
        expected[f"step.{i}"] = outputs()["loss"]
        expected[f"step.{i}"].backward()
        optimiser.step()
    return given, expected


def error(found, expected):
    if found is None or found.shape != expected.shape or not found.isfinite().all():
        return float("inf")
    expected = expected.detach().double()
    return float((found.double() - expected).norm() / expected.norm().clamp(min=1e-30))


def compare(runner, name, case, folder):
    """The largest error, and where it is."""
    given, expected = measure(case)
    save_file({key: x.contiguous() for key, x in given.items()}, folder / "given")
    command = [runner, name, folder / "given", folder / "found"]
    if subprocess.run(command, check=False).returncode != 0:
        return float("inf"), "running"
    found = load_file(folder / "found")
    return max((error(found.get(key), x), key) for key, x in expected.items())


def checks(build):
    return {
        name: functools.partial(compare, build / "tests/oracle_runner", name, case)
        for name, case in cases()
    }
