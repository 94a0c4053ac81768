"""Times gradcut and its peers in turn, round after round, and prints a table of ratios."""

import argparse
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field

from contenders import Peer, bench, print_table, ratio_cells
from sizes import STANDARD, Sizes, varied


@dataclass
class Rounds:
    """Milliseconds in each round."""

    ours: list[float] = field(default_factory=list)
    first_step: list[float] = field(default_factory=list)
    one_thread: list[float] = field(default_factory=list)
    peers: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def faster_peer(self) -> list[float]:
        return min(self.peers.values(), key=statistics.median)

    def ratio(self, theirs: list[float]) -> float:
        return statistics.median(theirs) / statistics.median(self.ours)


def start_peers(
    options: argparse.Namespace, workload: str, sizes: Sizes, failures: list[str]
) -> dict[str, Peer]:
    """A peer that cannot start is left out."""

    def start(script: str, *mode: str) -> Peer:
        return Peer(script, workload, options.device, *mode, device=options.device, sizes=sizes)

    starting = {"PyTorch": start("torch_worker.py"), "JAX": start("jax_worker.py")}
    if options.device == "cuda":
        starting["CUDA graphs in PyTorch"] = start("torch_worker.py", "graphs")
    if options.torch_compile and workload != "pinn":  # it cannot differentiate twice
        starting["torch.compile"] = start("torch_worker.py", "compile")
    peers = {}
    for name, peer in starting.items():
        if version := peer.reply():
            peers[f"{name} {version.partition('+')[0]}"] = peer
        else:
            failures.append(f"{name} on {workload}")
    if not peers:
        sys.exit(f"no peer could run {workload}")
    return peers


def measure(options: argparse.Namespace, workload: str, failures: list[str]) -> Rounds:
    sizes = STANDARD[workload] if options.vary is None else varied(workload, options.vary)
    print(f"{workload}: {sizes}", file=sys.stderr)
    peers = start_peers(options, workload, sizes, failures)
    rounds = Rounds()
    for number in range(1, options.rounds + 1):
        if options.scaling:
            alone = bench(options.tool, workload, sizes, options.seconds, "--threads=1")
            rounds.one_thread.append(alone["step_ms"])
        report = bench(options.tool, workload, sizes, options.seconds, f"--device={options.device}")
        rounds.ours.append(report["step_ms"])
        rounds.first_step.append(report["first_step_ms"])
        for name, peer in peers.items():
            rounds.peers[name].append(peer.milliseconds(options.seconds))
        latest = ", ".join(f"{name} {times[-1]:.3g}" for name, times in rounds.peers.items())
        print(
            f"{workload}, round {number}: gradcut {rounds.ours[-1]:.3g}, {latest}", file=sys.stderr
        )
    for peer in peers.values():
        peer.process.communicate()
    return rounds


def peer_names(results: dict[str, Rounds]) -> list[str]:
    return list(dict.fromkeys(name for rounds in results.values() for name in rounds.peers))


def report(results: dict[str, Rounds], scaling: bool) -> None:
    def median(times: list[float] | None) -> str:
        return f"{statistics.median(times):.3g}" if times else ""

    names = peer_names(results)
    print("Milliseconds a step, as the median of the rounds.")
    print("The ratio is the faster peer's time over ours; its range is over the rounds.\n")
    print_table(
        ["Workload", "gradcut", *names, "Ratio", "Range", "Our first step"]
        + ["Against one thread"] * scaling,
        [
            [
                f"`{workload}`",
                median(rounds.ours),
                *(median(rounds.peers.get(name)) for name in names),
            ]
            + ratio_cells(rounds.faster_peer(), rounds.ours)
            + [median(rounds.first_step)]
            + ([f"{rounds.ratio(rounds.one_thread):.2f}"] if scaling else [])
            for workload, rounds in results.items()
        ],
    )
    ratios = [rounds.ratio(rounds.faster_peer()) for rounds in results.values()]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
    for name in names:
        ratios = [
            rounds.ratio(rounds.peers[name]) for rounds in results.values() if name in rounds.peers
        ]
        print(f"Against {name} alone: {statistics.geometric_mean(ratios):.2f}")


def plot(results: dict[str, Rounds], path: str) -> None:
    from matplotlib import pyplot, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gradcut"})
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    names = ["gradcut", *peer_names(results)]
    for place, name in enumerate(names):
        speeds = [
            rounds.ratio(rounds.faster_peer()) / rounds.ratio(rounds.peers.get(name, rounds.ours))
            if name == "gradcut" or name in rounds.peers
            else 0
            for rounds in results.values()
        ]
        places = [row * (len(names) + 1) + place for row in range(len(results))]
        axes.bar_label(axes.bar(places, speeds, width=1, label=name), fmt="%.1f", fontsize=8)
    middles = [row * (len(names) + 1) + (len(names) - 1) / 2 for row in range(len(results))]
    axes.set_xticks(middles, list(results))
    axes.set_ylabel("Steps a second, over the faster peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("tool", help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"by default {' '.join(STANDARD)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    parser.add_argument("--torch-compile", action="store_true", help="time that too")
    parser.add_argument("--vary", type=int, metavar="SEED", help="draw every size anew")
    parser.add_argument("--scaling", action="store_true", help="time one thread of ours too")
    parser.add_argument("--plot", metavar="FILE", help="draw the result, as SVG or PNG")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(STANDARD):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("it takes at least one round")
    failures: list[str] = []
    results = {name: measure(options, name, failures) for name in options.workloads or STANDARD}
    report(results, options.scaling)
    if options.plot:
        plot(results, options.plot)
    if failures:
        sys.exit(f"these failed, and are missing from the table: {', '.join(failures)}")


if __name__ == "__main__":
    main()
