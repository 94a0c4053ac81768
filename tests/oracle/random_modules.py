"""Small random PyTorch modules, with all that makes an exported file hard to train rightly.

A module is a chain of blocks, each of which maps [batch, tokens, width] to the same shape. A block
is left out for an exporter that loses what it needs:

- Both fold a batch norm into a convolution just before it. So a ReLU stands before each.
- Both train as the file's own tensor what they fold from a parameter, such as `exp(w)`. So only
  folds that shift or rearrange are drawn.
- The dynamo exporter drops a scalar parameter that multiplies by 1 or adds 0.
- The TorchScript exporter does not mark buffers, so those go by their usual names. It writes two
  linear layers with one weight just as it writes two that start equal, unless one is a Gemm.
"""

import copy
import random
from collections.abc import Callable

import torch
from torch import Tensor, nn

TOKENS = 5
VOCABULARY = 11


class Block(nn.Module):
    def __init__(self, compute: Callable[["Block", Tensor], Tensor], **members: object) -> None:
        super().__init__()
        self.compute = compute
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x: Tensor) -> Tensor:
        return self.compute(self, x)

    def with_buffers(self, persistent: bool = True, **buffers: Tensor) -> "Block":
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent)
        return self


class Drawer:
    """Each method whose name is in `BLOCKS` draws one block."""

    def __init__(self, seed: int, dynamo: bool) -> None:
        self.random = random.Random(seed)
        self.dynamo = dynamo
        # The dynamo exporter merges equal tensors of up to 1,024 numbers only.
        self.width = self.random.choice([4, 6, 36])

    def coin(self) -> bool:
        return self.random.random() < 0.5

    def dense(self) -> nn.Linear:
        layer = nn.Linear(self.width, self.width, bias=self.random.random() < 0.8)
        if layer.bias is not None and self.coin():
            nn.init.zeros_(layer.bias)
        return layer

    def any_norm(self) -> nn.Module:
        norm = self.random.choice([nn.LayerNorm, nn.RMSNorm] if self.dynamo else [nn.LayerNorm])
        return norm(self.width, eps=1e-5, elementwise_affine=self.random.random() < 0.8)

    def any_layer(self) -> nn.Module:
        return self.random.choice([self.linear, self.conv, self.norm, self.flat_linear])()

    def linear(self) -> nn.Module:
        return nn.Sequential(self.dense(), nn.Tanh())

    def flat_linear(self) -> nn.Module:
        """On rows it becomes a Gemm, whose weight is not transposed."""
        return Block(lambda m, x: m.fc(x.flatten(0, 1)).tanh().view_as(x), fc=self.dense())

    def conv(self) -> nn.Module:
        conv = nn.Conv1d(self.width, self.width, 3, padding=1, bias=self.coin())
        if conv.bias is not None and self.coin():
            nn.init.zeros_(conv.bias)
        return Block(lambda m, x: m.conv(x.transpose(1, 2)).transpose(1, 2), conv=conv)

    def norm(self) -> nn.Module:
        return Block(lambda m, x: x + m.norm(x), norm=self.any_norm())

    def channel_norm(self) -> nn.Module:
        norm = nn.BatchNorm1d(self.width) if self.coin() else nn.GroupNorm(2, self.width)
        return Block(lambda m, x: x + m.norm(x.transpose(1, 2).relu()).transpose(1, 2), norm=norm)

    def shifted_scale(self) -> nn.Module:
        """The exporters fold `1 + weight`, which is then equal to any new norm's weight."""
        weight = nn.Parameter(torch.zeros(self.width))
        return Block(lambda m, x: x * (1 + m.weight), weight=weight)

    def used_twice(self) -> nn.Module:
        return Block(lambda m, x: m.layer(m.layer(x).sin()), layer=self.any_layer())

    def equal_at_start(self) -> nn.Module:
        first = self.any_layer()
        return Block(
            lambda m, x: m.second(m.second(m.first(x).sin()).sin()),
            first=first,
            second=copy.deepcopy(first),
        )

    def equal_side_by_side(self) -> nn.Module:
        """The dynamo exporter computes only the first of them."""
        first = self.any_layer()
        layers = nn.ModuleList([first, copy.deepcopy(first), copy.deepcopy(first)])
        if self.coin():
            return Block(lambda m, x: m.all[0](x) * m.all[1](x).sin() - m.all[2](x), all=layers)
        return Block(
            lambda m, x: torch.stack([layer(x).sin() for layer in m.all]).cumsum(0).sin().sum(0),
            all=layers,
        )

    def tied(self) -> nn.Module:
        first, second = self.dense(), self.dense()
        second.weight = first.weight
        if self.dynamo and self.coin():
            return Block(lambda m, x: m.second(m.first(x).tanh()), first=first, second=second)
        if not self.dynamo and second.bias is None:  # Without a bias it would not become a Gemm.
            second.bias = nn.Parameter(torch.zeros(self.width))
        return Block(
            lambda m, x: m.second(m.first(x).tanh().flatten(0, 1)).view_as(x),
            first=first,
            second=second,
        )

    def attention(self) -> nn.Module:
        attention = nn.MultiheadAttention(self.width, 2, batch_first=True)
        if self.coin():
            return Block(lambda m, x: x + m.attention(x, x, x)[0], attention=attention)
        return Block(lambda m, x: x + m.attention(x, x.sin(), x.cos())[0], attention=attention)

    def buffers(self) -> nn.Module:
        names = ("centre", "spread") if self.dynamo else ("mean", "spread")
        buffers = dict(zip(names, torch.rand(2, self.width) + 1, strict=True))
        block = Block(lambda m, x: (x - m.get_buffer(names[0])) / m.get_buffer(names[1]))
        return block.with_buffers(**buffers)

    def scalar(self) -> nn.Module:
        """The number in the code is equal to the parameter."""
        value = self.random.choice([0.5, 2.0])
        gain = nn.Parameter(torch.tensor(value if self.coin() else [value]))
        return Block(lambda m, x: (x * m.gain).tanh() * value, gain=gain)

    def folded_table(self) -> nn.Module:
        def rotate(m: Block, x: Tensor) -> Tensor:
            angles = torch.arange(float(TOKENS))[:, None] * m.get_buffer("speeds")
            return x * angles.cos()[None] + x.flip(-1) * angles.sin()[None]

        return Block(rotate).with_buffers(self.coin(), speeds=torch.rand(self.width))

    def positions(self) -> nn.Module:
        """Rows of a table that is learnt, or of one of sines that is not."""
        block = Block(lambda m, x: x + m.table[:, :TOKENS])
        if self.coin():
            block.table = nn.Parameter(torch.randn(1, 9, self.width))
            return block
        speeds = 100 ** -torch.linspace(0, 1, self.width)
        return block.with_buffers(table=(torch.arange(9.0)[:, None] * speeds).sin()[None])

    def class_token(self) -> nn.Module:
        return Block(
            lambda m, x: torch.cat([m.token.expand(len(x), -1, -1), x[:, 1:] + x[:, :1]], 1),
            token=nn.Parameter(torch.randn(1, 1, self.width)),
        )


BLOCKS = [
    "linear",
    "flat_linear",
    "conv",
    "norm",
    "channel_norm",
    "shifted_scale",
    "used_twice",
    "equal_at_start",
    "equal_side_by_side",
    "tied",
    "attention",
    "buffers",
    "scalar",
    "folded_table",
    "positions",
    "class_token",
]


def draw(seed: int, dynamo: bool) -> tuple[nn.Module, Callable[[], Tensor], list[str]]:
    """A module, what draws an input for it, and the names of its blocks."""
    torch.manual_seed(seed)
    drawer = Drawer(seed, dynamo)
    # Each seed has a block of its own, so that a few seeds have them all.
    names = [BLOCKS[seed % len(BLOCKS)], *drawer.random.choices(BLOCKS, k=3)]
    drawer.random.shuffle(names)
    blocks = nn.Sequential(*(getattr(drawer, name)() for name in names))
    head = nn.Linear(drawer.width, VOCABULARY, bias=drawer.coin())
    if drawer.coin():
        module = Block(lambda m, x: m.head(m.blocks(x)), blocks=blocks, head=head)
        return module.eval(), lambda: torch.randn(2, TOKENS, drawer.width), names
    embedding = nn.Embedding(VOCABULARY, drawer.width)
    if drawer.coin():
        embedding.weight = head.weight
    module = Block(
        lambda m, x: m.head(m.blocks(m.embedding(x))), embedding=embedding, blocks=blocks, head=head
    )
    return module.eval(), lambda: torch.randint(VOCABULARY, (2, TOKENS)), ["embedding", *names]
