"""The translations of ATen's ops. Importing a module enters its rules in the table."""

from gradcut.torch._call import RULES
from gradcut.torch._rules import (
    creation,
    elementwise,
    indexing,
    layers,
    norms,
    random,
    reductions,
    shapes,
    strides,
    windows,
)

__all__ = [
    "RULES",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "norms",
    "random",
    "reductions",
    "shapes",
    "strides",
    "windows",
]
