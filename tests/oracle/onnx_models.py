"""The PyTorch models that are exported to ONNX, each with a maker of inputs for a batch size."""

import torch
import torchvision
import transformers
from torch import nn


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([self.block(3, 8), self.block(8, 16)])
        self.middle = self.block(16, 32)
        self.grow = nn.ModuleList(
            [nn.ConvTranspose2d(32, 16, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([self.block(32, 16), self.block(24, 8)])
        self.head = nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(before, after):
        return nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, padding=1),
            nn.GroupNorm(4, after),
            nn.SiLU(),
        )

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(12, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(40, 5)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


class FirstOutput(nn.Module):
    """An exporter needs tensors out, and these models return a structure."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def scrambled(model):
    """New models have zeros, ones and equal tensors, which would hide mistakes."""
    with torch.no_grad():
        for x in [*model.parameters(), *model.buffers()]:
            if x.is_floating_point() and x.unique().numel() == 1:
                x += 0.2 * torch.rand_like(x) - 0.1
    return model


def calibrated(model, size):
    """With statistics that fit its activations, so that these neither vanish nor saturate."""
    for layer in scrambled(model).modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model(*images(size)(8))
    return model


def images(size):
    return lambda batch: (torch.randn(batch, 3, size, size),)


def tokens(batch):
    mask = torch.ones(batch, 12, dtype=torch.int64)
    mask[-1, 9:] = 0
    return torch.randint(1000, 20000, (batch, 12)), mask


def pretrained(kind, name, **settings):
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return FirstOutput(kind.from_pretrained(name, **settings))


MODELS = {
    "resnet18": (lambda: calibrated(torchvision.models.resnet18(), 64), images(64)),
    "mobilenet_v2": (lambda: calibrated(torchvision.models.mobilenet_v2(), 64), images(64)),
    "unet": (lambda: calibrated(UNet(), 32), images(32)),
    "vit": (
        lambda: scrambled(
            torchvision.models.VisionTransformer(32, 8, 2, 4, 48, 96, num_classes=10)
        ),
        images(32),
    ),
    "distilbert": (
        lambda: pretrained(transformers.AutoModel, "distilbert/distilbert-base-uncased"),
        tokens,
    ),
    "distilgpt2": (
        lambda: pretrained(
            transformers.AutoModelForCausalLM, "distilbert/distilgpt2", use_cache=False
        ),
        tokens,
    ),
    "lstm": (Tagger, lambda batch: (torch.randn(batch, 7, 12),)),
}
