"""Exporters transpose weights, fold batch norms into them and reorder gates. This finds each
initialiser as a function of the model's parameters, to take its gradient back to them."""

import itertools

import torch
from torch import nn


def folded(conv, norm):
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    bias = 0 if conv.bias is None else conv.bias
    return [conv.weight * scale.view(-1, 1, 1, 1), (bias - norm.running_mean) * scale + norm.bias]


def recurrent(lstm):
    def gates(kind, layer):
        # PyTorch has input, forget, cell, output; ONNX has input, output, forget, cell.
        both = [getattr(lstm, f"{kind}_l{layer}{end}") for end in ["", "_reverse"]]
        return torch.stack([x.unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1) for x in both])

    for layer in range(lstm.num_layers):
        yield gates("weight_ih", layer)
        yield gates("weight_hh", layer)
        yield torch.cat([gates("bias_ih", layer), gates("bias_hh", layer)], 1)


def candidates(model):
    for parameter in model.parameters():
        yield parameter
        if parameter.dim() == 2:
            yield parameter.T
        if parameter.dim() == 3 and len(parameter) == 1:
            yield parameter.expand(2, -1, -1)  # a class token, for a baked batch
    for first, second in itertools.pairwise(model.modules()):
        if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
            yield from folded(first, second)
    for layer in model.modules():
        if isinstance(layer, nn.LSTM):
            yield from recurrent(layer)


def pull_back(model, initialisers, gradients):
    """The gradient of each parameter, given that of each initialiser that is trained."""
    pool = list(candidates(model))
    total = 0
    for name, gradient in gradients.items():
        # A parameter that the importer has brought back is in no initialiser.
        stored = (
            initialisers[name] if name in initialisers else model.get_parameter(name)
        ).squeeze()
        fits = [
            x
            for x in pool
            if x.squeeze().shape == stored.shape
            and (x.squeeze() - stored).norm() <= 1e-5 * stored.norm()
        ]
        if not fits:
            raise ValueError(f"{name} is trained, but comes from no parameter")
        total += (fits[0].squeeze() * gradient.squeeze()).sum()
    return torch.autograd.grad(total, list(model.parameters()))
