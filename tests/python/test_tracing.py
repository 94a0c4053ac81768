"""Tracing, modules, custom ops and the Updater."""

import collections
import gc as collector
import threading
import weakref

import gradcut as gc
import numpy as np
import pytest
from gradcut import nn
from test_core import classifier, normal, rows

close = np.testing.assert_allclose


def test_compile_keeps_the_nesting_and_traces_once_for_each_signature():
    pair, traces = collections.namedtuple("pair", "low high"), []

    @gc.compile
    def spread(batch, factor, *, mode="wide"):
        """Its own text."""
        traces.append(mode)
        x = batch["x"] * factor
        return {"range": pair(x.min(), x.max()), "all": [x, x, batch["x"]], "mode": mode}

    x = normal(4)
    result = spread({"x": x}, 2)
    close([result["range"].low.item(), result["range"].high.item()], [2 * x.min(), 2 * x.max()])
    close(result["all"], [2 * x, 2 * x, x])
    assert result["mode"] == "wide" and spread.__doc__ == "Its own text."
    spread({"x": x + 1}, 2)
    assert len(traces) == 1
    close(spread({"x": x}, 3)["all"][0], 3 * x)
    spread({"x": x[:2]}, 2), spread({"x": x}, 2, mode="narrow")
    assert len(traces) == 4
    with pytest.raises(TypeError, match="hashable"):
        spread({"x": x}, {1})


def test_grad_nests_and_follows_its_argument():
    assert gc.grad(gc.grad(lambda x: x**5))(1.0).item() == 20
    assert gc.grad(lambda x: x * 0.1)(3.0).item() == 0.1
    weights, x = {"w": normal(3), "unused": [normal(2)]}, normal(3)
    loss, slopes = gc.value_and_grad(lambda p, x: gc.sum(p["w"] * x) ** 2)(weights, x)
    close(loss.item(), (weights["w"] @ x) ** 2, rtol=1e-5)
    close(slopes["w"], 2 * (weights["w"] @ x) * x, rtol=1e-5)
    assert slopes["unused"][0].tolist() == [0, 0]
    assert gc.grad(lambda a, b: a * b)(x, x).tolist() == x.tolist()
    with pytest.raises(gc.Error, match="floats"):
        gc.grad(lambda n: n * 1.5)(np.arange(3))


def test_trace_names_inputs_and_outputs():
    def model(x, masks):
        return {"y": x * masks[0] + gc.arange(x.shape[0]), "x": x}

    program = gc.trace(model, gc.Type(gc.f32, ["n"]), [gc.Type(bool, ["n"])])
    assert [v.name for v in (*program.inputs, *program.outputs)] == ["x", "masks.0", "y", "x_"]
    assert gc.Function(program)([5, 5], [True, False])["y"].tolist() == [5, 1]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(None, 8), nn.BatchNorm(8), nn.GELU())
        self.head = nn.Linear(8, 3)
        self.add_parameter("gain", np.ones(3, np.float32))
        self.temperature = 1.0

    def forward(self, x, *, features=False):
        hidden = self.body(x)
        logits = self.gain * self.head(hidden) / self.temperature
        return {"logits": logits, "hidden": hidden} if features else logits


def test_a_module_of_python_trains():
    model, data = Model(), rows(200)

    def loss(x, labels):
        return gc.cross_entropy(model(x), labels)

    program = gc.trace(loss, gc.Type(gc.f32, ["n", 3]), gc.Type(gc.i64, ["n"]))
    assert {x.name for x in program.parameters} == set(model.parameters())
    assert "body.1.running_mean" in model.buffers() and model.body[-1] is model.modules()["body.2"]
    gc.train(program, data, gc.Adam(0.03), epochs=10)
    model.eval()
    outputs = gc.compile(model)(data["x"], features=True)
    assert (np.argmax(outputs["logits"], 1) == data["labels"]).mean() > 0.9
    assert repr(model).startswith(
        "Model, gain f32[3]\n  body: Sequential\n    0: Linear, weight f32[8,3]"
    )

    other = Model()
    gc.compile(other)(data["x"])
    assert not any(other.load_state_dict(model.state_dict()).values())
    other.eval()
    close(gc.compile(other)(data["x"]), outputs["logits"])


def test_a_compiled_function_sees_a_module_change():
    model, x = Model(), normal(4, 3)
    run = gc.compile(model)
    first = run(x).numpy()
    model.temperature = 2.0
    close(run(x), first / 2, rtol=1e-6)
    model.gain = np.full(3, 2, np.float32)
    close(run(x), first, rtol=1e-6)
    model.head = nn.Linear(8, 3, bias=False)
    assert list(model.children()) == ["body", "head"] and not np.allclose(run(x), first)
    model.body.freeze()
    slopes = gc.grad(lambda m, x: m(x))(model, x)
    assert set(slopes) == {"gain", "head.weight"}
    close(slopes["gain"], run(x).numpy().sum(0) / 2, rtol=1e-4, atol=1e-6)

    alive = weakref.ref(model)
    del model, run
    collector.collect()
    assert alive() is None


def test_containers_and_layers_of_several_outputs():
    layers = nn.ModuleList([nn.ReLU(), nn.Tanh()])
    layers.append(nn.Lambda(lambda x: -x))
    table = nn.ModuleDict({"rest": nn.Sequential(*layers[1:]), "memory": nn.LSTM(2, 3)})
    assert len(layers) == 3 and list(table) == ["rest", "memory"] and "rest" in table
    x = normal(1, 4, 2)
    close(gc.compile(table["rest"])(x), -np.tanh(x), rtol=1e-5)
    outputs, h, _ = gc.compile(lambda x: table["memory"].call([x]))(x)
    close(outputs[:, -1], h[0])
    with pytest.raises(TypeError):
        type("Mine", (nn.Linear,), {})


def test_threads_may_share_a_compiled_function():
    double, results = gc.compile(lambda x: x * 2), {}

    def work(n):
        results[n] = [double(np.ones(size)).tolist() for size in range(1, 9)]

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(results.values()) == [[[2] * size for size in range(1, 9)]] * 4


def test_a_custom_op_has_a_kernel_a_type_rule_and_a_gradient(tmp_path):
    gc.register_op(
        "test.row_powers",
        lambda x, power: (x**power).sum(-1),
        attributes=["power"],
        type=lambda x, power: gc.Type(x.dtype, x.shape[:-1]),
        gradient=lambda xs, _, seeds, power: [seeds[0][..., None] * power * xs[0] ** (power - 1)],
    )

    def cubes(x):
        return gc.apply("test.row_powers", [x], power=3)[0]

    x = normal(2, 3)
    close(gc.grad(cubes)(x), 3 * x**2, rtol=1e-5)
    gc.save(gc.trace(cubes, gc.Type(gc.f32, ["n", 3])), tmp_path / "model.json")
    close(gc.Function(gc.load(tmp_path / "model.json"))(x)[0], (x**3).sum(1), rtol=1e-5)


def test_a_kernels_mistakes_reach_the_caller():
    gc.register_op("test.short", lambda x: x[1:])
    gc.register_op("test.failing", lambda x: 1 // 0)
    with pytest.raises(gc.Error, match=r"test.short must return an array of the shape \[3\]"):
        gc.compile(lambda x: gc.apply("test.short", [x]))(normal(3))
    with pytest.raises(ZeroDivisionError):
        gc.compile(lambda x: gc.apply("test.failing", [x]))(normal(3))


def test_with_gradient_replaces_the_gradient():
    def reversed_(x):
        return gc.with_gradient([x], lambda xs: xs[0] * 2, lambda _xs, _ys, seeds: -seeds[0])[0]

    y, slope = gc.value_and_grad(reversed_)(3.0)
    assert (y.item(), slope.item()) == (6, -1)


def test_an_updater_takes_the_steps_of_a_training_step():
    model, data = classifier(), rows(16)
    objective = gc.make_objective(model, "cross_entropy")
    start = {name: model.state(name).clone() for name in ("first", "last")}
    whole = gc.Function(gc.training_step(objective, gc.Adam(0.1)))
    for _ in range(3):
        whole.run(*data.values())
    want = model.state("last").tolist()
    for name, tensor in start.items():
        model.state(name).copy_from(tensor)

    function = gc.Function(objective)
    updater = gc.Updater(function, gc.Adam(7))
    updater.rate = 0.1
    for kind in (lambda x: x, dict, lambda x: x):
        outputs, tape = function.forward(*data.values())
        updater.step(kind(tape.backward(**{outputs.keys()[0]: 1.0})))
    close(model.state("last"), want, rtol=1e-4)
