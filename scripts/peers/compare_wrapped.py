"""Times a step of each module in PyTorch, eagerly and through gradcut.torch.wrap."""

import statistics

import torch
from gradcut.torch import wrap
from torch_workloads import Lstm, perceptron
from worker import RATE, Steps, median_seconds

ROUNDS = 7


def steps_of(model: torch.nn.Module, x: torch.Tensor) -> Steps:
    """The loss and fused Adam are PyTorch's in both."""
    optimiser = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)
    labels = torch.randint(10, (len(x),))

    def steps(count: int) -> None:
        for _ in range(count):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(x), labels).backward()
            optimiser.step()

    steps(3)
    return steps


def main() -> None:
    print("| Workload | Eager, ms | Wrapped, ms | Ratio | Range |\n|---|---|---|---|---|")
    for name, model, x in [
        ("lstm", Lstm(28, 128, 10), torch.randn(32, 28, 28)),
        ("mlp", perceptron(torch.nn.ReLU, 784, 512, 512, 10), torch.randn(128, 784)),
    ]:
        both = [steps_of(model, x), steps_of(wrap(model), x)]
        rounds = [[1e3 * median_seconds(steps, 0.5) for steps in both] for _ in range(ROUNDS)]
        eager, wrapped = map(statistics.median, zip(*rounds, strict=True))
        ratios = [first / second for first, second in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| `{name}` | {eager:.3g} | {wrapped:.3g} | {eager / wrapped:.2f} | {spread} |")


if __name__ == "__main__":
    main()
