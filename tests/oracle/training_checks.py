"""Checks that one step of `gradcut train` on an exported file is the step that PyTorch takes.

The error is the distance between the two trained models' outputs, over the distance that the step
has moved them. GRADCUT_SEEDS=N sets how many modules are drawn for each exporter.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx_checks import program
from random_modules import BLOCKS, draw

TOLERANCE = 1e-3
RATE = 0.1


def check_step(build: Path, seed: int, dynamo: bool, folder: Path) -> tuple[float, str]:
    module, draw_input, blocks = draw(seed, dynamo)
    x, probe = draw_input(), draw_input()
    model, data, tuned = folder / "model.onnx", folder / "data.npz", folder / "tuned.onnx"
    torch.onnx.export(module, (x,), model, input_names=["x"], dynamo=dynamo, verbose=False)
    labels = torch.randn_like(module(x))
    np.savez(data, x=x.numpy(), labels=labels.numpy())
    options = f"--loss mse --optimiser sgd --rate {RATE} --epochs 1 --free-batch".split()
    program(build / "programs/gradcut", "train", model, "--data", data, "--output", tuned, *options)

    before = module(probe).detach()
    torch.nn.functional.mse_loss(module(x), labels).backward()
    torch.optim.SGD(module.parameters(), RATE).step()
    wanted = module(probe).detach()
    (seen,) = onnxruntime.InferenceSession(tuned).run(None, {"x": probe.numpy()})
    error = (torch.from_numpy(seen) - wanted).norm() / (wanted - before).norm()
    return float(error), ", ".join(blocks)


def checks(build: Path) -> dict[str, Callable[[Path], tuple[float, str]]]:
    return {
        f"step {seed} {'dynamo' if dynamo else 'torchscript'}": functools.partial(
            check_step, build, seed, dynamo
        )
        for seed in range(int(os.environ.get("GRADCUT_SEEDS", 2 * len(BLOCKS))))
        for dynamo in [True, False]
    }
