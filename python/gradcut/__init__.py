"""Differentiates, splits and trains static graphs, such as ONNX models.

`gradcut.torch` makes one a module of PyTorch.
"""

from gradcut import _core
from gradcut._core import *  # noqa: F403

__version__: str = vars(_core)["__version__"]
