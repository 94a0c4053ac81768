"""Tells what did not run on gradcut's kernels, and why."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch._dynamo import utils

# By default Dynamo remembers its last 64 frames.
utils.set_compilation_metrics_limit(4096)


@dataclass
class Report:
    """What has been compiled. `print` gives it as text."""

    #: The number of gradcut programs that have been made.
    programs: int = 0
    #: Each op that runs in PyTorch, with the reason, and the number of places where it does.
    fallbacks: Counter[str] = field(default_factory=Counter)
    #: Each place at which Dynamo ended a graph, with the reason.
    graph_breaks: list[str] = field(default_factory=list)
    #: Each function that Dynamo gave up on, so that it runs eagerly, with the reason.
    skipped_frames: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """Whether there is no fallback, graph break or skipped frame."""
        return not (self.fallbacks or self.graph_breaks or self.skipped_frames)

    def __str__(self) -> str:
        sections = {
            "Ops that run in PyTorch": [f"{op} (x{n})" for op, n in self.fallbacks.most_common()],
            "Graph breaks": self.graph_breaks,
            "Frames that Dynamo gave up on": self.skipped_frames,
        }
        lines = [f"gradcut programs: {self.programs}"]
        for title, entries in sections.items():
            lines += [f"{title}: {len(entries)}", *(f"  {entry}" for entry in entries)]
        return "\n".join(lines)


_own = Report()
# The last of each kind of Dynamo's records that a cleared report has shown.
_shown: dict[str, object] = {}


def note_program() -> None:
    _own.programs += 1


def note_fallback(description: str) -> None:
    _own.fallbacks[description] += 1


def _unseen(kind: str, records: Sequence[Any], clear: bool) -> list[Any]:
    last = _shown.get(kind)
    if clear and records:
        _shown[kind] = records[-1]
    return list(itertools.takewhile(lambda record: record is not last, reversed(records)))[::-1]


def _line(file: str | None, line: int | None, function: str | None, reason: object) -> str:
    cause = str(reason).partition("\n")[0]
    return f"{Path(file).name}:{line} in {function}: {cause}" if file else cause


@torch.compiler.disable  # type: ignore[misc]
def report(*, clear: bool = False) -> Report:
    """What this process has compiled since it began, or since the last call with `clear=True`.

    Dynamo does not record its graph breaks and frames by back end, so those of others count too.
    """
    found = Report(_own.programs, Counter(_own.fallbacks))
    for cut in _unseen("breaks", utils.graph_break_reasons, clear):
        place = cut.user_stack[-1]
        found.graph_breaks.append(_line(place.filename, place.lineno, place.name, cut.reason))
    found.skipped_frames = [
        _line(frame.co_filename, frame.co_firstlineno, frame.co_name, frame.fail_reason)
        for frame in _unseen("frames", utils.get_compilation_metrics(), clear)
        if frame.fail_type
    ]
    if clear:
        _own.programs = 0
        _own.fallbacks.clear()
    return found
