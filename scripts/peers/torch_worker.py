"""The workloads in PyTorch, with fused Adam. Usage: torch_worker.py WORKLOAD [compile]"""

import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from worker import RATE, serve

Workload = tuple[nn.Module, Callable[[], Tensor]]


def tiny() -> Workload:
    model = nn.Sequential(
        nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4)
    )
    x, y = torch.randn(32, 16), torch.randn(32, 4)
    return model, lambda: functional.mse_loss(model(x), y)


def mlp() -> Workload:
    model = nn.Sequential(
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    )
    x, labels = torch.randn(128, 784), torch.randint(10, (128,))
    return model, lambda: functional.cross_entropy(model(x), labels)


def main() -> None:
    torch.manual_seed(0)
    model, loss = {"tiny": tiny, "mlp": mlp}[sys.argv[1]]()
    if "compile" in sys.argv[2:]:
        loss = torch.compile(loss)
    optimiser = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)

    def steps(count: int) -> None:
        for _ in range(count):
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()

    serve(torch.__version__, steps)


if __name__ == "__main__":
    main()
