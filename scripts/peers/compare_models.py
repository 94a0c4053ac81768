"""Times imported models: a training step against PyTorch, and forward against ONNX Runtime."""

import argparse
import statistics
import sys
from pathlib import Path

from contenders import Peer, bench, print_table, ratio_cells

TRAINING_BATCHES = {"resnet18": 16, "distilbert": 8}
BEYOND_THE_ARENA = 12_000_000


def exported(folder: Path, name: str) -> str:
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        exporter = Peer("model_worker.py", name, "2", "export", str(path)).process
        exporter.communicate()
        if exporter.returncode != 0:
            sys.exit(f"cannot export {name}")
    return str(path)


def measure(options: argparse.Namespace, name: str, batch: int, trains: bool) -> list[list[str]]:
    """Training is timed as it is by default, and with a budget of half the peer's memory."""
    path = exported(options.folder, name)
    peer = Peer("model_worker.py", name, str(batch), *(["train"] if trains else ["runtime", path]))
    their_bytes = peer.reply() if trains else ""
    version = peer.reply().partition("+")[0]
    if not version:
        sys.exit(f"the peer cannot run {name}")
    modes = {f"forward of {batch}": ["--forward"]}
    if trains:
        # The budget is the arena's, and leaves out the threads' scratch and the outputs.
        budget = int(their_bytes) // 2 - BEYOND_THE_ARENA
        modes = {
            f"a step of {batch}": ["--training"],
            "the same on a budget": ["--training", f"--memory-budget={budget}"],
        }
    reports: dict[str, list[dict[str, float]]] = {mode: [] for mode in modes}
    theirs = []
    for _ in range(options.rounds):
        for mode, flags in modes.items():
            reports[mode].append(
                bench(options.tool, path, {"batch": batch}, options.seconds, *flags)
            )
        theirs.append(peer.milliseconds(options.seconds))
    peer.process.communicate()
    rows = []
    for mode, rounds in reports.items():
        ours = [report["step_ms"] for report in rounds]
        rows.append(
            [
                f"`{name}`, {mode}",
                f"{'PyTorch' if trains else 'ONNX Runtime'} {version}",
                f"{statistics.median(ours):.4g}",
                f"{statistics.median(theirs):.4g}",
                *ratio_cells(theirs, ours),
                f"{rounds[0]['scope_bytes'] / 1e6:.0f} against {int(their_bytes) / 1e6:.0f}"
                if trains
                else "",
            ]
        )
        print(*rows[-1], sep="; ", file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare --models", description=__doc__)
    parser.add_argument("tool", help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("it takes at least one round")
    rows = [
        row
        for name, training_batch in TRAINING_BATCHES.items()
        for batch, trains in [(training_batch, True), (1, False), (16, False)]
        for row in measure(options, name, batch, trains)
    ]
    print("Milliseconds, as the median of the rounds. The ratio is the peer's time over ours.")
    print("Memory is the peak beyond weights and optimiser state.\n")
    print_table(["Model", "Peer", "gradcut", "The peer", "Ratio", "Range", "Memory, MB"], rows)


if __name__ == "__main__":
    main()
