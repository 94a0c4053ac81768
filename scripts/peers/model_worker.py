"""ResNet-18 and DistilBERT in PyTorch and ONNX Runtime, with random weights and no dropout.

Usage: model_worker.py MODEL BATCH export FILE | train | runtime FILE
"""

import sys

import onnxruntime
import torch
import torchvision
import transformers
from torch import Tensor, nn
from worker import RATE, serve


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        settings = transformers.DistilBertConfig(dropout=0, attention_dropout=0)
        self.model = transformers.DistilBertModel(settings)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask)[0]


def inputs_for(name: str, batch: int) -> tuple[Tensor, ...]:
    """As `gradcut bench` makes them up: random pixels or tokens, and a mask of ones."""
    if name == "resnet18":
        return (torch.randn(batch, 3, 224, 224),)
    return torch.randint(30522, (batch, 128)), torch.ones(batch, 128, dtype=torch.int64)


def export(model: nn.Module, inputs: tuple[Tensor, ...], path: str) -> None:
    with torch.no_grad():  # the exporter would merge weights that are equal
        for tensor in [*model.parameters(), *model.buffers()]:
            if tensor.is_floating_point():
                tensor += 0.01 * torch.rand_like(tensor)
    # Its optimiser would fold the batch norms into the convolutions, and leave none to train.
    is_resnet = len(inputs) == 1
    dims = [{0: "batch"}] * len(inputs)
    torch.onnx.export(
        model.eval(), inputs, path, dynamic_shapes=dims, optimize=not is_resnet, verbose=False
    )


def train(model: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Prints the most bytes that a step allocates at once, and then serves."""
    if inputs[0].dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        inputs = (inputs[0].to(memory_format=torch.channels_last),)
    optimiser = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)

    def steps(count: int) -> None:
        for _ in range(count):
            model(*inputs).square().mean().backward()
            optimiser.step()
            optimiser.zero_grad()

    steps(1)
    with torch.profiler.profile(profile_memory=True) as profile:
        steps(1)
    events = [
        each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    held = peak = 0
    for event in sorted(events, key=lambda each: each.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    print(peak, flush=True)
    serve(torch.__version__, steps)


def infer(inputs: tuple[Tensor, ...], path: str) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feed = {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)}

    def steps(count: int) -> None:
        for _ in range(count):
            session.run(None, feed)

    serve(onnxruntime.__version__, steps)


def main() -> None:
    name, batch, task, *paths = sys.argv[1:]
    torch.manual_seed(0)
    inputs = inputs_for(name, int(batch))
    if task == "runtime":
        infer(inputs, *paths)
        return
    model = torchvision.models.resnet18() if name == "resnet18" else Encoder()
    if task == "export":
        export(model, inputs, *paths)
    else:
        train(model, inputs)


if __name__ == "__main__":
    main()
