"""The workloads in PyTorch, with fused Adam. Usage: torch_worker.py WORKLOAD [compile]"""

import sys

import torch
from torch_workloads import WORKLOADS
from worker import RATE, serve


def main() -> None:
    torch.manual_seed(0)
    model, batch, loss = WORKLOADS[sys.argv[1]]()
    if "compile" in sys.argv[2:]:
        loss = torch.compile(loss)
    optimiser = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)

    def steps(count: int) -> None:
        for _ in range(count):
            optimiser.zero_grad()
            loss(*batch).backward()
            optimiser.step()

    serve(torch.__version__, steps)


if __name__ == "__main__":
    main()
