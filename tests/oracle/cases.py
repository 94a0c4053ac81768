"""Each layer, loss and workload in PyTorch. cases.cpp has ours under the same names."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch_workloads import WORKLOADS

ACTIVATIONS = [
    "ReLU",
    "ReLU6",
    "LeakyReLU",
    "ELU",
    "SELU",
    "GELU",
    "SiLU",
    "Mish",
    "Sigmoid",
    "Tanh",
    "Softplus",
    "Hardsigmoid",
    "Hardswish",
    "Flatten",
]


class Case(NamedTuple):
    model: nn.Module
    inputs: list
    run: Callable
    # A workload returns its loss. Any other case has its inputs trained too, toward random targets.
    is_workload: bool = False


def layer(model, inputs, call=None):
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += 0.1 * torch.randn_like(tensor)  # so that no weight is all ones or zeros
    return Case(model, inputs, (lambda *x: call(model, *x)) if call else model)


def function(run, *inputs):
    return Case(nn.Module(), list(inputs), run)


def normal(*shape):
    return torch.randn(shape)


def labels(classes, *shape):
    return torch.randint(classes, shape)


def future(positions):
    return torch.ones(positions, positions, dtype=torch.bool).triu(1)


class GroupedRotaryAttention(nn.Module):
    def __init__(self, width, heads, key_heads):
        super().__init__()
        self.heads = [heads, key_heads, key_heads]
        rows = sum(self.heads) * width // heads
        self.in_proj_weight = nn.Parameter(normal(rows, width) / 8)
        self.in_proj_bias = nn.Parameter(normal(rows))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x):
        parts = F.linear(x, self.in_proj_weight, self.in_proj_bias)
        q, k, v = parts.unflatten(-1, (sum(self.heads), -1)).transpose(1, 2).split(self.heads, 1)
        half = q.shape[-1] // 2
        angles = torch.arange(x.shape[1])[:, None] * 10000 ** -(torch.arange(half) / half)

        def turned(head):
            points = torch.complex(*head.chunk(2, -1)) * torch.exp(1j * angles)
            return torch.cat([points.real, points.imag], -1)

        mixed = F.scaled_dot_product_attention(
            turned(q), turned(k), v, is_causal=True, enable_gqa=True
        )
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


def cases():
    yield "linear", layer(nn.Linear(19, 33), [normal(4, 5, 19)])
    yield "linear lazy, no bias", layer(nn.Linear(7, 3, bias=False), [normal(4, 7)])
    yield "embedding", layer(nn.Embedding(11, 20, padding_idx=3), [labels(11, 6, 9)])
    yield "conv1d", layer(nn.Conv1d(5, 18, 4, stride=2, padding=3, dilation=2), [normal(3, 5, 31)])
    yield (
        "conv2d",
        layer(nn.Conv2d(40, 70, (3, 2), stride=(2, 1), padding=(1, 0)), [normal(5, 40, 17, 19)]),
    )
    yield (
        "conv2d in groups",
        layer(nn.Conv2d(12, 18, 3, groups=3, padding=1, bias=False), [normal(2, 12, 9, 8)]),
    )
    yield (
        "conv2d depthwise",
        layer(nn.Conv2d(43, 43, 3, groups=43, stride=2, padding=1), [normal(2, 43, 12, 9)]),
    )
    yield (
        "conv2d reflect",
        layer(nn.Conv2d(3, 4, 3, padding=(2, 1), padding_mode="reflect"), [normal(2, 3, 6, 5)]),
    )
    yield (
        "conv2d replicate",
        layer(nn.Conv2d(3, 4, 3, padding=(2, 1), padding_mode="replicate"), [normal(2, 3, 6, 5)]),
    )
    yield (
        "conv2d circular",
        layer(nn.Conv2d(3, 4, 3, padding=(2, 1), padding_mode="circular"), [normal(2, 3, 6, 5)]),
    )
    yield "conv3d", layer(nn.Conv3d(3, 9, 3, stride=(1, 2, 3), padding=1), [normal(2, 3, 5, 8, 9)])
    yield (
        "conv_transpose1d",
        layer(nn.ConvTranspose1d(4, 6, 2, dilation=3, output_padding=2), [normal(2, 4, 9)]),
    )
    yield (
        "conv_transpose2d",
        layer(nn.ConvTranspose2d(8, 6, 3, 2, 1, output_padding=1, groups=2), [normal(2, 8, 5, 7)]),
    )
    yield "conv_transpose3d", layer(nn.ConvTranspose3d(3, 5, 2, stride=3), [normal(2, 3, 3, 4, 2)])
    yield "max_pool1d", layer(nn.MaxPool1d(3, 2, 1, dilation=2), [normal(2, 11, 20)])
    yield "max_pool2d", layer(nn.MaxPool2d(3, 2, 1, ceil_mode=True), [normal(2, 19, 8, 9)])
    yield "max_pool3d", layer(nn.MaxPool3d(2), [normal(2, 3, 5, 4, 6)])
    yield "avg_pool1d", layer(nn.AvgPool1d(3), [normal(2, 11, 20)])
    yield "avg_pool2d", layer(nn.AvgPool2d(3, 2, 1, ceil_mode=True), [normal(2, 19, 8, 9)])
    yield (
        "avg_pool3d",
        layer(nn.AvgPool3d(3, 2, 1, count_include_pad=False), [normal(2, 3, 5, 4, 6)]),
    )
    yield "adaptive_avg_pool", layer(nn.AdaptiveAvgPool2d((3, 4)), [normal(2, 5, 7, 10)])
    yield "global average", layer(nn.AdaptiveAvgPool2d(1), [normal(2, 5, 7, 10)])
    yield "upsample nearest", layer(nn.Upsample(scale_factor=(2, 3)), [normal(2, 5, 4, 3)])
    yield (
        "upsample bilinear",
        layer(nn.Upsample(scale_factor=2, mode="bilinear"), [normal(2, 5, 4, 3)]),
    )
    yield (
        "resize trilinear",
        layer(
            nn.Upsample((5, 2, 7), mode="trilinear", align_corners=True), [normal(2, 2, 3, 4, 5)]
        ),
    )
    yield "batch_norm1d", layer(nn.BatchNorm1d(10, momentum=0.3), [normal(9, 10)])
    yield "batch_norm2d", layer(nn.BatchNorm2d(6), [normal(4, 6, 5, 3)])
    yield (
        "batch_norm bare",
        layer(nn.BatchNorm1d(6, affine=False, track_running_stats=False), [normal(4, 6, 5)]),
    )
    yield "layer_norm", layer(nn.LayerNorm((5, 37)), [normal(4, 5, 37)])
    yield "group_norm", layer(nn.GroupNorm(3, 12), [normal(2, 12, 5, 3)])
    yield "rms_norm", layer(nn.RMSNorm(37), [normal(4, 37)])
    yield "dropout of nothing", layer(nn.Dropout(0.0), [normal(4, 7)])
    yield "prelu", layer(nn.PReLU(5), [normal(4, 5, 3)])
    yield "gelu tanh", layer(nn.GELU("tanh"), [3 * normal(9, 33)])
    yield "softmax", layer(nn.Softmax(1), [normal(3, 9, 4)])
    yield "log_softmax", layer(nn.LogSoftmax(-1), [normal(3, 9)])
    yield "glu", layer(nn.GLU(), [normal(3, 10)])
    yield "log_sigmoid", layer(nn.LogSigmoid(), [9 * normal(3, 10)])
    yield (
        "attention",
        layer(
            nn.MultiheadAttention(24, 4, batch_first=True),
            [normal(3, 7, 24)],
            lambda m, x: m(x, x, x)[0],
        ),
    )
    yield (
        "attention causal",
        layer(
            nn.MultiheadAttention(24, 4, batch_first=True, bias=False),
            [normal(3, 7, 24)],
            lambda m, x: m(x, x, x, attn_mask=future(7))[0],
        ),
    )
    yield (
        "attention across, masked",
        layer(
            nn.MultiheadAttention(24, 4, batch_first=True, kdim=5, vdim=9),
            [normal(3, 7, 24), normal(3, 6, 5), normal(3, 6, 9), ~future(7)[:, :6]],
            lambda m, x, y, z, t: m(x, y, z, attn_mask=~t)[0],
        ),
    )
    yield "attention grouped, rotary", layer(GroupedRotaryAttention(32, 4, 2), [normal(3, 7, 32)])
    yield (
        "transformer block",
        layer(
            nn.TransformerEncoderLayer(24, 4, 40, 0.0, batch_first=True),
            [normal(3, 7, 24), normal(7, 7)],
            lambda m, x, y: m(x, y),
        ),
    )
    yield (
        "transformer block, norm first",
        layer(
            nn.TransformerEncoderLayer(24, 4, 40, 0.0, "gelu", batch_first=True, norm_first=True),
            [normal(3, 7, 24)],
        ),
    )
    yield "lstm layer", layer(nn.LSTM(5, 9, batch_first=True), [normal(3, 7, 5)])
    yield (
        "lstm deep",
        layer(
            nn.LSTM(5, 9, 2, batch_first=True, bidirectional=True),
            [normal(3, 7, 5), normal(4, 3, 9), normal(4, 3, 9)],
            lambda m, x, y, z: m(x, (y, z)),
        ),
    )
    yield "gru layer", layer(nn.GRU(5, 9, batch_first=True, bias=False), [normal(3, 7, 5)])
    yield (
        "gru deep",
        layer(
            nn.GRU(5, 9, 3, batch_first=True, bidirectional=True),
            [normal(3, 7, 5), normal(6, 3, 9)],
            lambda m, x, y: m(x, y),
        ),
    )
    yield (
        "cross_entropy",
        function(lambda x, y: F.cross_entropy(x, y), normal(9, 13), labels(13, 9)),
    )
    yield (
        "cross_entropy weighted, ignoring, smoothed",
        function(
            lambda x, y, z: F.cross_entropy(x, y, z.float(), ignore_index=2, label_smoothing=0.2),
            normal(9, 5, 4),
            labels(5, 9, 4),
            1 + labels(4, 5),
        ),
    )
    yield (
        "cross_entropy of probabilities",
        function(
            lambda x, y, z: F.cross_entropy(x, y.softmax(-1), z.float(), label_smoothing=0.1),
            normal(9, 5),
            normal(9, 5),
            1 + labels(4, 5),
        ),
    )
    yield (
        "binary_cross_entropy",
        function(
            lambda x, y, z: F.binary_cross_entropy_with_logits(
                x, y.sigmoid(), z + 1.0, pos_weight=z + 0.5
            ),
            9 * normal(9, 5),
            normal(9, 5),
            labels(4, 5),
        ),
    )
    yield (
        "mse_loss",
        function(lambda x, y: F.mse_loss(x, y, reduction="sum"), normal(9, 5), normal(9, 5)),
    )
    yield "l1_loss", function(lambda x, y: F.l1_loss(x, y), normal(9, 5), normal(9, 5))
    yield (
        "huber_loss",
        function(
            lambda x, y: F.huber_loss(x, y, delta=0.7, reduction="none"), normal(9, 5), normal(9, 5)
        ),
    )
    yield (
        "kl_div",
        function(
            lambda x, y: F.kl_div(x, y.softmax(-1), reduction="batchmean"),
            normal(9, 5),
            normal(9, 5),
        ),
    )
    yield (
        "kl_div of logarithms",
        function(
            lambda x, y: F.kl_div(x, y, reduction="sum", log_target=True),
            normal(9, 5),
            normal(9, 5),
        ),
    )
    yield (
        "einsum",
        function(
            lambda x, y, z: torch.einsum("b...qd,bkd,kk->...bq", x, y, z),
            normal(2, 3, 4, 5),
            normal(2, 6, 5),
            normal(6, 6),
        ),
    )
    yield (
        "indexing",
        function(
            lambda x, y, z: x[y, 1::2, None, -1, z],
            normal(4, 5, 3, 6),
            labels(4, 2, 1),
            labels(6, 3) - 3,
        ),
    )
    yield "top_k and cumsum", function(lambda x: x.topk(3, 1)[0].cumsum(0).tril(1), normal(4, 9, 6))
    yield "variance", function(lambda x: x.var((0, 2)), normal(4, 9, 6))
    yield (
        "fake quantising",
        function(
            lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 3, -8, 7), normal(9, 33)
        ),
    )
    for name in ACTIVATIONS:
        yield name, layer(getattr(nn, name)(), [4 * normal(3, 5, 11)])
    for name, make in WORKLOADS.items():
        yield name, Case(*make(), is_workload=True)
