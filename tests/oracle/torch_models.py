"""Compiles and exports small random models of torchvision and transformers, against eager mode.

Usage: torch_models.py [MODEL...]

Each must compile whole, with no fallback or graph break, and take a second batch with no new trace.
"""

import copy
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import gradcut as gc
import gradcut.torch
import torch
import transformers
from torch.utils import _pytree as pytree
from torchvision import models
from torchvision.models import convnext, resnet

TOLERANCE = 2e-4


def images(rows, side=32):
    return {"x": torch.randn(rows, 3, side, side)}


def tokens(rows, length=7):
    mask = torch.ones(rows, length + rows, dtype=torch.int64)
    mask[0, -2:] = 0
    ids = torch.randint(1, 50, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.clone()}


def translation(rows):
    return tokens(rows) | {"labels": torch.randint(1, 50, (rows, 3 + rows))}


def speech(rows):
    return {"input_features": torch.randn(rows, 8, 24), "labels": torch.randint(1, 50, (rows, 5))}


def language_model(name, inputs, **sizes):
    def make():
        kind = getattr(transformers, name)
        model = kind(kind.config_class(vocab_size=50, use_cache=False, **sizes))
        # Without a type of loss the library logs a warning, at which Dynamo ends its graph.
        model.loss_type = model.loss_type or "ForCausalLM"
        return model

    return make, inputs


BERT_SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BART_SIZES = {
    "d_model": 32,
    "decoder_start_token_id": 1,
    **SPECIAL_TOKENS,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
MODELS = {
    "ResNet": (lambda: resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], 10), images),
    "MobileNet": (lambda: models.mobilenet_v3_small(num_classes=10, width_mult=0.5), images),
    "ConvNeXt": (
        lambda: models.ConvNeXt(
            [convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 2)], 0.1, 0.5, 10
        ),
        images,
    ),
    "ViT": (lambda: models.VisionTransformer(32, 8, 2, 4, 32, 48, 0.1, 0.1, 10), images),
    "Swin": (
        lambda: models.SwinTransformer([2, 2], 16, [2, 2], [2, 4], [4, 4], num_classes=10),
        images,
    ),
    "DenseNet": (lambda: models.DenseNet(4, (2, 2), 8, num_classes=10), images),
    "ShuffleNet": (lambda: models.ShuffleNetV2([2, 1, 1], [8, 8, 16, 32, 32], 10), images),
    "BERT": language_model("BertForMaskedLM", tokens, **BERT_SIZES),
    "GPT-2": language_model(
        "GPT2LMHeadModel", tokens, n_embd=32, n_layer=2, n_head=4, **SPECIAL_TOKENS
    ),
    "Llama": language_model("LlamaForCausalLM", tokens, num_key_value_heads=2, **BERT_SIZES),
    "T5": language_model(
        "T5ForConditionalGeneration",
        translation,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
    ),
    "Whisper": language_model(
        "WhisperForConditionalGeneration",
        speech,
        num_mel_bins=8,
        max_source_positions=12,
        **BART_SIZES,
    ),
    "RoBERTa": language_model("RobertaForMaskedLM", tokens, **BERT_SIZES),
    "Gemma": language_model(
        "Gemma2ForCausalLM", tokens, num_key_value_heads=2, head_dim=8, **BERT_SIZES
    ),
}


def without_chance(model):
    """Our random numbers are not PyTorch's, so the comparison leaves dropout out."""
    for part in model.modules():
        for name, setting in vars(part).items():
            if type(setting) is float and (name == "p" or "drop" in name):
                setattr(part, name, 0.0)
    return model


def outputs_of(result):
    return [y for y in pytree.tree_leaves(result) if isinstance(y, torch.Tensor)]


def step(model, inputs, seeds=None):
    """The outputs, the gradients and the buffers by name, and the seeds."""
    model.zero_grad()
    outputs = outputs_of(model(**inputs))
    seeds = seeds or [torch.randn_like(y) for y in outputs]
    torch.autograd.backward(
        outputs, [seed.to(y.dtype) for seed, y in zip(seeds, outputs, strict=True)]
    )
    model = getattr(model, "module", model)
    found = {f"output {i}": y.detach() for i, y in enumerate(outputs)}
    found |= {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    return found | {name: x.clone() for name, x in model.named_buffers()}, seeds


def largest_error(seen, want, exact):
    """The error by norm, beyond twice that of eager float32, which rounds too."""
    if seen.keys() != want.keys():
        return float("inf"), f"the names {sorted(seen.keys() ^ want.keys())}"
    norms = {name: x.double().norm().item() for name, x in exact.items()}
    floor = 1e-3 * sorted(norms.values())[len(norms) // 2]

    def error(name):
        ours, theirs = ((x[name].double() - exact[name]).norm().item() for x in (seen, want))
        return (max(ours - 2 * theirs, 0) if ours == ours else float("inf")) / max(
            norms[name], floor
        )

    worst = max(want, key=error)
    return error(worst), worst


def references(model, inputs):
    exact = copy.deepcopy(model).double()
    want, seeds = step(copy.deepcopy(model), inputs)
    wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
    return want, step(exact, wide, seeds)[0], seeds


def require_whole(programs):
    report = gradcut.torch.report(clear=True)
    if not report.is_whole or report.programs != programs:
        raise AssertionError(f"expected {programs} whole programs\n{report}")


def check_compiled(model, batch_of):
    gradcut.torch.report(clear=True)
    # With its dropout, it must compile whole too.
    step(torch.compile(copy.deepcopy(model), backend="gradcut"), batch_of(3))
    require_whole(1)
    wrapped = gradcut.torch.wrap(without_chance(model))
    errors = []
    for rows in (4, 5, 6):
        inputs = batch_of(rows)
        want, exact, seeds = references(model, inputs)
        errors.append(largest_error(step(wrapped, inputs, seeds)[0], want, exact))
        # Only the batch is dynamic from the start.
        has_new_length = rows == 5 and batch_of in (tokens, translation)
        require_whole(int(rows == 4 or has_new_length))
    return max(errors)


def check_exported(model, batch_of):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        gc.save(gradcut.torch.export(without_chance(model), batch_of(3)), path)
        program = copy.deepcopy(gc.load(path))
    if any(op.name == "custom_gradient" for op in program.ops):
        raise AssertionError("its gradient should follow from its forward ops")
    function, inputs = gc.Function(program), batch_of(5)
    with torch.no_grad():
        evaluated = outputs_of(copy.deepcopy(model).eval()(**inputs))
    for seen, want in zip(function.eval(**inputs), evaluated, strict=True):
        torch.testing.assert_close(torch.from_dlpack(seen), want, rtol=1e-3, atol=1e-4)
    want, exact, seeds = references(model, inputs)
    outputs, tape = function.forward(**inputs)
    seen = {f"output {i}": y for i, y in enumerate(outputs)}
    gradients = tape.backward(*seeds)
    seen |= {x.name: gradients[x.name] for x in program.parameters if gradients[x.name] is not None}
    seen |= {x.name: program.state(x.name) for x in program.buffers}
    return largest_error({name: torch.from_dlpack(x) for name, x in seen.items()}, want, exact)


def passes(name, check):
    make, batch_of = MODELS[name]
    torch.manual_seed(0)
    torch._dynamo.reset()
    start = time.monotonic()
    try:
        model = make().train()
        # Some heads start at zero, which would hide all other gradients.
        for parameter in model.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)
        error, place = check(model, batch_of)
    except Exception as fault:
        error, place = float("inf"), f"running: {type(fault).__name__}: {fault}"
    title = f"{name} {check.__name__.removeprefix('check_')}"
    verdict = "ok  " if error <= TOLERANCE else "FAIL"
    print(
        f"{verdict} {title:24} {time.monotonic() - start:4.0f} s  {error:.1e} in {place}",
        flush=True,
    )
    return error <= TOLERANCE


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    names = sys.argv[1:] or MODELS
    results = [passes(name, check) for name in names for check in (check_compiled, check_exported)]
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
