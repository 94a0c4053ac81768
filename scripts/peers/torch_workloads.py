"""The workloads in PyTorch. Their parameters have the names that ours have."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from sizes import sizes_of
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
    rows, *widths = sizes_of("tiny").values()
    model = perceptron(nn.Tanh, *widths)
    batch = [torch.randn(rows, widths[0]), torch.randn(rows, widths[-1])]
    return Workload(model, batch, lambda x, y: functional.mse_loss(model(x), y))


def mlp() -> Workload:
    rows, *widths = sizes_of("mlp").values()
    model = perceptron(nn.ReLU, *widths)
    return classifier(model, torch.randn(rows, widths[0]), torch.randint(widths[-1], (rows,)))


def cnn() -> Workload:
    rows, side, first, second, hidden, classes = sizes_of("cnn").values()
    model = nn.Sequential()
    for a, b in itertools.pairwise([1, first, second]):
        convolution = nn.Conv2d(a, b, 3, padding=1, bias=False)
        model.extend([convolution, nn.BatchNorm2d(b), nn.ReLU(inplace=True), nn.MaxPool2d(2)])
    model.extend([nn.Flatten(), perceptron(nn.ReLU, second * (side // 4) ** 2, hidden, classes)])
    model = model.to(memory_format=torch.channels_last)
    x = torch.randn(rows, 1, side, side).to(memory_format=torch.channels_last)
    return classifier(model, x, torch.randint(classes, (rows,)))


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
        _, length, vocabulary, blocks, heads, head_width, hidden = sizes_of("gpt").values()
        width = heads * head_width
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, heads, hidden) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.tokens(x) + self.positions(torch.arange(x.shape[1], device=x.device))
        return self.head(self.norm(self.blocks(x)))


def gpt() -> Workload:
    rows, length, vocabulary, *_ = sizes_of("gpt").values()
    tokens, labels = torch.randint(vocabulary, (2, rows, length))
    return classifier(Gpt(), tokens, labels)


class Lstm(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.cell = nn.Linear(inputs + hidden, 4 * hidden)
        self.head = nn.Linear(hidden, classes)

    def forward(self, x: Tensor) -> Tensor:
        h = c = x.new_zeros(len(x), self.head.in_features)
        for item in x.unbind(1):
            i, f, g, o = self.cell(torch.cat([item, h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return self.head(h)


def lstm() -> Workload:
    rows, steps, inputs, hidden, classes = sizes_of("lstm").values()
    x = torch.randn(rows, steps, inputs)
    return classifier(Lstm(inputs, hidden, classes), x, torch.randint(classes, (rows,)))


def pinn() -> Workload:
    rows, *widths = sizes_of("pinn").values()
    model = perceptron(nn.Tanh, 2, *widths, 1)

    def loss(points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()

        def slopes(y: Tensor) -> Tensor:
            return torch.autograd.grad(y.sum(), points, create_graph=True)[0]

        u = model(points)[:, 0]
        u_x, u_t = slopes(u).unbind(1)
        return (u_t + u * u_x - 0.01 * slopes(u_x)[:, 0]).square().mean()

    return Workload(model, [torch.rand(rows, 2)], loss)


WORKLOADS = {make.__name__: make for make in [tiny, mlp, cnn, gpt, lstm, pinn]}
