"""Pickles a Program as the files that `save` writes, which every later release opens."""

import copy
import copyreg
import tempfile
from collections.abc import Callable
from pathlib import Path

from gradcut import _core as gc

_Files = dict[str, bytes]
_NAME = "program.json"


def _from_files(files: _Files) -> gc.Program:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, Path(name).name).write_bytes(content)
        # A loaded program maps its files, and a deep copy does not.
        return copy.deepcopy(gc.load(Path(folder, _NAME)))


def _reduce(program: gc.Program) -> tuple[Callable[[_Files], gc.Program], tuple[_Files]]:
    with tempfile.TemporaryDirectory() as folder:
        gc.save(program, Path(folder, _NAME))
        return _from_files, ({path.name: path.read_bytes() for path in Path(folder).iterdir()},)


def register() -> None:
    copyreg.pickle(gc.Program, _reduce)
