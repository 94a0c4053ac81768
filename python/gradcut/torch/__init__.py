"""gradcut inside PyTorch: a back end for `torch.compile`, a wrapper, and an exporter.

A compiled graph is one node of PyTorch's autograd. Its forward runs our forward half, and autograd
calls our backward half. The weights stay PyTorch's, so its losses and optimisers work around it.
"""

import torch

from gradcut.torch._backend import backend
from gradcut.torch._export import export
from gradcut.torch._report import Report, report
from gradcut.torch._wrap import wrap

__all__ = ["Report", "backend", "export", "report", "wrap"]

# Where the package is installed, its entry point has given PyTorch the name already.
if "gradcut" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="gradcut")
