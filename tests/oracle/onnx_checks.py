"""Checks ONNX import against PyTorch, and ONNX export against ONNX's checker and ONNX Runtime.

Outputs and gradients must agree to 1e-3, relative and by norm.
"""

import copy
import functools
import itertools
import subprocess

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import safetensors.torch
import torch
import transformers
from onnx_models import MODELS
from onnx_weights import pull_back

TOLERANCE = 1e-3
# The batch size that is exported, and whether it is left symbolic. All are called with 3.
FORMS = {"symbolic": (2, True), "baked 1": (1, False), "baked 2": (2, False)}


def program(path, *arguments):
    done = subprocess.run([path, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip())
    return done.stdout


def tool(build, command, model, inputs, *options):
    np.savez(model.parent / "in.npz", **inputs)
    program(
        build / "programs/gradcut",
        command,
        model,
        "--inputs",
        model.parent / "in.npz",
        "--output",
        model.parent / "out.npz",
        *options,
    )
    with np.load(model.parent / "out.npz") as found:
        return dict(found)


def runtime(model, values):
    """What ONNX Runtime gives for a file that passes the checker."""
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    results = session.run(None, {each.name: values[each.name] for each in session.get_inputs()})
    return {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}


def worst(found, expected):
    """The largest error and its place. A tensor that is zero but for rounding, such as the gradient
    of a key's bias, is measured against the median of the others."""
    expected = {name: np.asarray(x, np.float64) for name, x in expected.items()}
    typical = np.median([np.linalg.norm(x) for x in expected.values()])

    def error(name):
        x, size = np.asarray(found[name], np.float64), np.linalg.norm(expected[name])
        if x.shape != expected[name].shape or not np.isfinite(x).all():
            return np.inf
        return np.linalg.norm(x - expected[name]) / max(
            size if size > 1e-4 * typical else typical, 1e-30
        )

    return max((error(name), name) for name in expected)


def export(model, example, path, dynamo, symbolic):
    names = [f"x{i}" for i in range(len(example))]
    dims = [{0: "batch"}] * len(example)
    settings = (
        {"dynamic_shapes": dims}
        if dynamo
        else {"dynamic_axes": dict(zip(names, dims, strict=True))}
    )
    torch.onnx.export(
        model,
        example,
        path,
        dynamo=dynamo,
        verbose=False,
        input_names=names,
        output_names=["y"],
        **(settings if symbolic else {}),
    )


def check_halves(build, path, inputs, seed, y, gradients, options):
    values = inputs | {"y.seed": seed}
    for part in ["forward", "backward"]:
        program(
            build / "programs/gradcut",
            "convert",
            path,
            path.parent / "half.onnx",
            "--part",
            part,
            *options,
        )
        values |= runtime(path.parent / "half.onnx", values)
    error, place = max(
        worst(values, {"y": y}), worst(values, {f"{name}.grad": x for name, x in gradients.items()})
    )
    return error, f"{place}, exported"


def check_model(build, name, dynamo, form, folder):
    make, draw = MODELS[name]
    model = make().eval()
    batch, symbolic = FORMS[form]
    path = folder / "model.onnx"
    export(model, draw(batch), path, dynamo, symbolic)
    # A ReLU whose input is within rounding of zero can fall on either side, which changes whole
    # gradients. That is rare, so a model with ReLUs gets up to three draws of its inputs.
    has_kinks = any(isinstance(layer, torch.nn.ReLU | torch.nn.ReLU6) for layer in model.modules())
    for attempt in range(3 if has_kinks else 1):
        error, place = check_file(build, model, path, draw(3), symbolic)
        place += f" (draw {attempt + 1})" if attempt else ""
        if error <= TOLERANCE:
            break
    return error, place


def check_file(build, model, path, given, symbolic):
    folder = path.parent
    exact = copy.deepcopy(model).double()
    y = exact(*(x.double() if x.is_floating_point() else x for x in given))
    seed = torch.randn(y.shape)
    y.backward(seed.double())

    inputs = {f"x{i}": x.numpy() for i, x in enumerate(given)}
    options = [] if symbolic else ["--free-batch"]
    np.savez(folder / "seeds.npz", y=seed.numpy())
    ours = tool(build, "run", path, inputs, *options)["y"]
    gradients = tool(build, "grad", path, inputs, "--seeds", folder / "seeds.npz", *options)
    stored = {
        x.name: torch.tensor(onnx.numpy_helper.to_array(x))
        for x in onnx.load(path).graph.initializer
    }
    pulled = pull_back(model, stored, {key: torch.tensor(x) for key, x in gradients.items()})
    expected = {key: x.grad for key, x in exact.named_parameters()}
    errors = [
        worst({"y": ours}, {"y": y.detach()}),
        worst(dict(zip(expected, pulled, strict=True)), expected),
    ]
    if symbolic:
        errors.append(check_halves(build, path, inputs, seed.numpy(), ours, gradients, options))
    return max(errors)


def check_published(build, folder):
    """The file as it is published: its outputs, and ten steps of fine-tuning."""
    name = "Xenova/all-MiniLM-L6-v2"
    path = folder / "model.onnx"
    path.symlink_to(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"))
    texts = [
        "The kettle is boiling.",
        "Is the bridge open to lorries today?",
        "Rain fell all night on the roof.",
        "Who left the gate open?",
    ]
    tokeniser = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    inputs = dict(tokeniser(texts, padding=True, return_tensors="np", return_token_type_ids=True))
    error = worst(tool(build, "run", path, inputs), runtime(path, inputs))

    labels = np.array([0, 1, 0, 1])
    np.savez(folder / "data.npz", labels=labels, **inputs)
    printed = program(
        build / "programs/fine_tune", path, folder / "data.npz", folder / "tuned.onnx", "10"
    )
    first, last = (
        float(printed.split(title)[1].split()[0]) for title in ["first loss", "last loss"]
    )
    if not last < first / 2:
        raise ValueError(f"the loss went from {first} to {last}")
    head = np.load(folder / "tuned.onnx.head.npz")
    features = runtime(folder / "tuned.onnx", inputs)["last_hidden_state"][:, 0]
    loss = torch.nn.functional.cross_entropy(
        torch.tensor(features @ head["weight"].T + head["bias"]), torch.tensor(labels)
    )
    error = max(error, worst({"tuned loss": loss}, {"tuned loss": last}))
    return error[0], f"{error[1]}; the loss fell from {first:.3g} to {last:.3g}"


def check_op_cases(build, folder):
    """Those for which ONNX Runtime has no kernel, or NumPy no dtype, meet the checker alone."""
    program(build / "tests/oracle_exports", folder)
    errors = []
    paths = sorted(folder.glob("*.onnx"))
    for path in paths:
        try:
            onnx.checker.check_model(path, full_check=True)
            inputs, expected = (
                numpy_tensors(path.with_suffix(end)) for end in [".inputs", ".outputs"]
            )
            # Where a product of integers overflows, ours wraps and ONNX Runtime's saturates.
            overflows = "prod over [] i64" in path.stem
            if inputs is not None and expected is not None and not overflows:
                errors.append((worst(runtime(path, inputs), expected)[0], path.stem))
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            pass
        except Exception as error:
            errors.append((np.inf, f"{path.stem}: {error}"))
    for error, name in errors:
        if error > TOLERANCE:
            print(f"     {error:.1e} in {name}")
    return max(errors)[0], f"{max(errors)[1]}; {len(errors)} of {len(paths)} ran"


def numpy_tensors(path):
    try:
        tensors = {name: x.numpy() for name, x in safetensors.torch.load_file(path).items()}
    except (TypeError, safetensors.SafetensorError):
        return None
    # ONNX Runtime rounds float16 at other steps than we do.
    return None if any(x.dtype == np.float16 for x in tensors.values()) else tensors


def checks(build):
    onnxruntime.set_default_logger_severity(4)
    found = {
        "op_exports": functools.partial(check_op_cases, build),
        "minilm": functools.partial(check_published, build),
    }
    for name, exporter, form in itertools.product(MODELS, ["torchscript", "dynamo"], FORMS):
        found[f"{name} {exporter} {form}"] = functools.partial(
            check_model, build, name, exporter == "dynamo", form
        )
    return found
