"""Differentiates, splits and trains static graphs, such as ONNX models.

`gradcut.torch` makes one a module of PyTorch.
"""

from gradcut._core import *  # noqa: F403
from gradcut._core import __version__ as __version__
