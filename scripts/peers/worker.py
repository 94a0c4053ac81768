"""The loop that each peer's process runs: it times its step whenever it is asked to."""

import statistics
import sys
import time
from collections.abc import Callable

RATE = 1e-5

# Runs so many steps, and returns once they have all finished.
Steps = Callable[[int], None]


def seconds_of(steps: Steps, count: int) -> float:
    start = time.perf_counter()
    steps(count)
    return time.perf_counter() - start


def median_seconds(steps: Steps, seconds: float) -> float:
    """The method of `gradcut bench`: a warm-up, then the median over batches of about 10 ms."""
    spent, count = 0.0, 0
    while spent < seconds / 10:
        spent += seconds_of(steps, 1)
        count += 1
    batch = max(1, int(min(0.01, seconds / 10) * count / spent))
    samples: list[float] = []
    while sum(samples) < seconds:
        samples.append(seconds_of(steps, batch))
    return statistics.median(samples) / batch


def serve(version: str, steps: Steps) -> None:
    """Prints the version, then for each line of seconds that it reads, milliseconds a step."""
    steps(3)  # compiles
    print(version, flush=True)
    for line in sys.stdin:
        print(1e3 * median_seconds(steps, float(line)), flush=True)
