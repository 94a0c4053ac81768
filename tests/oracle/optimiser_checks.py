"""Follows each optimiser and schedule of ours with PyTorch's, for 100 steps in float64."""

import functools
import subprocess

import safetensors.torch
import torch
from torch import optim
from torch.optim import lr_scheduler as schedulers

TOLERANCE = 1e-9

OPTIMISERS = {
    "sgd": lambda p: optim.SGD(p, 0.05, weight_decay=0.01),
    "momentum": lambda p: optim.SGD(p, 0.05, momentum=0.9),
    "nesterov": lambda p: optim.SGD(p, 0.05, momentum=0.9, nesterov=True),
    "adam": lambda p: optim.Adam(p, 0.01, weight_decay=0.01),
    "adamw": lambda p: optim.AdamW(p, 0.01),
    "rmsprop": lambda p: optim.RMSprop(p, 0.001),
    "centred": lambda p: optim.RMSprop(p, 0.001, momentum=0.5, centered=True),
    "adagrad": optim.Adagrad,
    "lbfgs": lambda p: optim.LBFGS(p, 0.1, max_iter=1, history_size=5),
    "groups": lambda p: optim.AdamW(
        [{"params": p[:1]}, {"params": p[1:], "lr": 0.005, "weight_decay": 0.2}], 0.01
    ),
    "clipping": lambda p: optim.SGD(p, 0.05),
}
SCHEDULES = {
    "linear": lambda o: schedulers.LinearLR(o, 1, 0.1, 100),
    "cosine": lambda o: schedulers.SequentialLR(
        o, [schedulers.LinearLR(o, 0.1, 1, 9), schedulers.CosineAnnealingLR(o, 90, 0.005)], [10]
    ),
    "step": lambda o: schedulers.StepLR(o, 30, 0.5),
    "plateau": lambda o: schedulers.ReduceLROnPlateau(
        o, factor=0.5, patience=2, threshold=0.05, eps=0
    ),
}


def check(build, name, folder):
    subprocess.run([build / "tests/oracle_optimisers", name, folder / "steps"], check=True)
    ours = safetensors.torch.load_file(folder / "steps")
    weights = [ours[key].clone().requires_grad_() for key in ["a0", "b0"]]
    optimiser = OPTIMISERS.get(name, OPTIMISERS["clipping"])(weights)
    schedule = SCHEDULES[name](optimiser) if name in SCHEDULES else None

    def closure():
        optimiser.zero_grad()
        loss = ((ours["x"] @ weights[0]).tanh() @ weights[1] - ours["y"]).square().mean()
        loss.backward()
        if name == "clipping":
            torch.nn.utils.clip_grad_value_(weights, 0.2)
            torch.nn.utils.clip_grad_norm_(weights, 0.3)
        return loss

    errors = []
    for step in range(1, 101):
        loss = optimiser.step(closure)
        if schedule:
            schedule.step(*[loss.item()] * (name == "plateau"))
        for key, weight in zip("ab", weights, strict=True):
            error = (weight - ours[f"{key}{step}"]).abs().max().nan_to_num(torch.inf).item()
            errors.append((error, f"{key} after step {step}"))
            # Its path is chaotic: one ulp at the start moves PyTorch's own by 5e-7 in 100 steps.
            # So each step starts from our weights, though from PyTorch's own history.
            if name == "lbfgs":
                weight.data.copy_(ours[f"{key}{step}"])
    return max(errors)


def checks(build):
    return {
        f"optimiser {name}": functools.partial(check, build, name)
        for name in OPTIMISERS | SCHEDULES
    }
