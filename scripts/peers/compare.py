"""Times gradcut and its peers in turn, round after round, and prints a table of ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

WORKLOADS = ["tiny", "mlp", "cnn", "gpt", "lstm", "pinn"]

# So that the peers' steps pay for no page faults. On a GPU, JAX leaves memory for the others, and
# multiplies in full float32 as they do.
PEER_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
}


class Peer:
    """A worker process, which sleeps while others are timed."""

    def __init__(self, script: str, workload: str, device: str, *mode: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name(script)), workload, device, *mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | PEER_ENVIRONMENT | {"JAX_PLATFORMS": device},
        )

    def reply(self) -> str:
        """Empty if the process has ended."""
        assert self.process.stdout is not None
        line: str = self.process.stdout.readline()
        return line.strip()

    def milliseconds(self, seconds: float) -> float:
        print(seconds, file=self.process.stdin, flush=True)
        milliseconds = float(self.reply())
        time.sleep(0.3)  # its threads spin for a while before they sleep
        return milliseconds


def our_milliseconds(options: argparse.Namespace, workload: str) -> float:
    command = [options.tool, "bench", workload, "--json", "--device", options.device]
    command += ["--seconds", str(options.seconds)]
    return float(json.loads(subprocess.check_output(command))["step_ms"])


def measure(
    options: argparse.Namespace, workload: str, failures: list[str]
) -> dict[str, list[float]]:
    """Milliseconds a step in each round, ours first. A peer that cannot start is left out."""
    starting = {
        "PyTorch": Peer("torch_worker.py", workload, options.device),
        "JAX": Peer("jax_worker.py", workload, options.device),
    }
    if options.device == "cuda":
        starting["CUDA graphs in PyTorch"] = Peer("torch_worker.py", workload, "cuda", "graphs")
    if options.torch_compile and workload != "pinn":  # it cannot differentiate twice
        starting["torch.compile"] = Peer("torch_worker.py", workload, options.device, "compile")
    peers = {}
    for name, peer in starting.items():
        if version := peer.reply():
            peers[f"{name} {version}"] = peer
        else:
            failures.append(f"{name} on {workload}")
    if not peers:
        sys.exit(f"no peer could run {workload}")
    times: dict[str, list[float]] = {name: [] for name in ["gradcut", *peers]}
    for number in range(1, options.rounds + 1):
        times["gradcut"].append(our_milliseconds(options, workload))
        for name, peer in peers.items():
            times[name].append(peer.milliseconds(options.seconds))
        latest = ", ".join(f"{name} {rounds[-1]:.3g}" for name, rounds in times.items())
        print(f"{workload}, round {number}: {latest}", file=sys.stderr)
    for peer in peers.values():
        peer.process.communicate()
    return times


def print_table(results: dict[str, dict[str, list[float]]]) -> None:
    names = list(dict.fromkeys(name for times in results.values() for name in times))
    print("Milliseconds a step, as the median of the rounds.")
    print("The ratio is the faster peer's time over ours; its range is over the rounds.\n")
    print("| " + " | ".join(["Workload", *names, "Ratio", "Range"]) + " |")
    print("|---" * (len(names) + 3) + "|")
    ratios = []
    for workload, times in results.items():
        medians = {name: statistics.median(rounds) for name, rounds in times.items()}
        faster = min(list(times)[1:], key=medians.__getitem__)
        ratios.append(medians[faster] / medians["gradcut"])
        by_round = [a / b for a, b in zip(times[faster], times["gradcut"], strict=True)]
        cells = [
            f"`{workload}`",
            *(f"{medians[name]:.3g}" if name in times else "" for name in names),
        ]
        cells += [f"{ratios[-1]:.2f}", f"{min(by_round):.2f} to {max(by_round):.2f}"]
        print("| " + " | ".join(cells) + " |")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
    for name in names[1:]:
        against = [
            statistics.median(times[name]) / statistics.median(times["gradcut"])
            for times in results.values()
            if name in times
        ]
        print(f"Against {name} alone: {statistics.geometric_mean(against):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("tool", help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"by default {' '.join(WORKLOADS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    parser.add_argument("--torch-compile", action="store_true", help="time that too")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("it takes at least one round")
    failures: list[str] = []
    print_table({name: measure(options, name, failures) for name in options.workloads or WORKLOADS})
    if failures:
        sys.exit(f"these failed, and are missing from the table: {', '.join(failures)}")


if __name__ == "__main__":
    main()
