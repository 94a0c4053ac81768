"""The workloads in PyTorch. Their parameters have the names that ours have."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Workload(NamedTuple):
    model: nn.Module
    batch: list[Tensor]
    loss: Callable[..., Tensor]


def perceptron(activation: Callable[[], nn.Module], *widths: int) -> nn.Module:
    layers = [
        part for a, b in itertools.pairwise(widths) for part in (nn.Linear(a, b), activation())
    ]
    return nn.Sequential(*layers[:-1])


def classifier(model: nn.Module, x: Tensor, labels: Tensor) -> Workload:
    def loss(x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())

    return Workload(model, [x, labels], loss)


def tiny() -> Workload:
    model = perceptron(nn.Tanh, 16, 64, 64, 4)
    batch = [torch.randn(32, 16), torch.randn(32, 4)]
    return Workload(model, batch, lambda x, y: functional.mse_loss(model(x), y))


def mlp() -> Workload:
    model = perceptron(nn.ReLU, 784, 512, 512, 10)
    return classifier(model, torch.randn(128, 784), torch.randint(10, (128,)))


def cnn() -> Workload:
    model = nn.Sequential()
    for a, b in itertools.pairwise([1, 32, 64]):
        convolution = nn.Conv2d(a, b, 3, padding=1, bias=False)
        model.extend([convolution, nn.BatchNorm2d(b), nn.ReLU(inplace=True), nn.MaxPool2d(2)])
    model.extend([nn.Flatten(), perceptron(nn.ReLU, 3136, 128, 10)])
    model = model.to(memory_format=torch.channels_last)
    x = torch.randn(64, 1, 28, 28).to(memory_format=torch.channels_last)
    return classifier(model, x, torch.randint(10, (64,)))


class Block(nn.TransformerEncoderLayer):  # type: ignore[misc]
    """Calls scaled_dot_product_attention itself, which spares its base class's transposes."""

    def forward(self, x: Tensor) -> Tensor:
        attention = self.self_attn
        qkv = functional.linear(self.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        q, k, v = qkv.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + attention.out_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.linear2(functional.gelu(self.linear1(self.norm2(x))))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, 128)
        self.positions = nn.Embedding(64, 128)
        self.blocks = nn.Sequential(*(Block(128, 4, 512) for _ in range(4)))
        self.norm = nn.LayerNorm(128)
        self.head = nn.Linear(128, 256, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.tokens(x) + self.positions(torch.arange(x.shape[1], device=x.device))
        return self.head(self.norm(self.blocks(x)))


def gpt() -> Workload:
    return classifier(Gpt(), torch.randint(256, (16, 64)), torch.randint(256, (16, 64)))


class Lstm(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.Linear(156, 512)
        self.head = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        h = c = x.new_zeros(len(x), 128)
        for item in x.unbind(1):
            i, f, g, o = self.cell(torch.cat([item, h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return self.head(h)


def lstm() -> Workload:
    return classifier(Lstm(), torch.randn(32, 28, 28), torch.randint(10, (32,)))


def pinn() -> Workload:
    model = perceptron(nn.Tanh, 2, 64, 64, 64, 1)

    def loss(points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()

        def slopes(y: Tensor) -> Tensor:
            return torch.autograd.grad(y.sum(), points, create_graph=True)[0]

        u = model(points)[:, 0]
        u_x, u_t = slopes(u).unbind(1)
        return (u_t + u * u_x - 0.01 * slopes(u_x)[:, 0]).square().mean()

    return Workload(model, [torch.rand(1024, 2)], loss)


WORKLOADS = {make.__name__: make for make in [tiny, mlp, cnn, gpt, lstm, pinn]}
