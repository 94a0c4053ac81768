"""Differentiates, splits and trains static graphs, such as ONNX models.

`gradcut.nn` has modules, and `gradcut.torch` runs models inside PyTorch.
"""

from gradcut import _core, _pickling
from gradcut import nn as nn
from gradcut._core import *  # noqa: F403
from gradcut._tracing import Compiled as Compiled
from gradcut._tracing import compile as compile
from gradcut._tracing import grad as grad
from gradcut._tracing import trace as trace
from gradcut._tracing import value_and_grad as value_and_grad

__version__: str = vars(_core)["__version__"]

_pickling.register()
