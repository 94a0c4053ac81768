"""These need PyTorch and JAX, which `scripts/test --frameworks` installs."""

import copy
import pickle

import gradcut as gc
import pytest

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
wrap = pytest.importorskip("gradcut.torch").wrap
nn = torch.nn
close = torch.testing.assert_close


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.table.weight
        self.idle = nn.Parameter(torch.ones(2))
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, tokens):
        logits = self.head(self.block(self.table(tokens))) * self.gain
        return {"logits": logits, "best": logits.argmax(-1)}


def check_gradients(ours, theirs, loss, *inputs):
    for model in [ours, theirs]:
        model.zero_grad()
        loss(model(*inputs)).backward()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        close(own.grad, other.grad, rtol=1e-4, atol=1e-5)


def leased(wrapped):
    runners = wrapped._runners.values()
    return sum(runner.bridge.function.statistics()["scopes_leased"] for runner in runners)


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.onnx"
    torch.onnx.export(perceptron().eval(), (torch.ones(2, 4),), path, dynamic_shapes=[{0: "batch"}])
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_tensors_of_pytorch_pass_without_a_copy(dtype):
    x = torch.arange(12).to(dtype).reshape(3, 4).T
    back = torch.from_dlpack(gc.Tensor(x))
    assert back.data_ptr() == x.data_ptr()
    close(back, x)


def test_arrays_of_jax_pass_without_a_copy():
    program = gc.Program()
    program.output("y", program.input("x", gc.f32, [64]) * 2)
    x = jax.numpy.arange(64.0)
    assert gc.Tensor(x).numpy().ctypes.data == x.unsafe_buffer_pointer()
    y = gc.Function(program).eval(x)[0]
    assert jax.numpy.from_dlpack(y).unsafe_buffer_pointer() == y.numpy().ctypes.data
    assert (jax.numpy.from_dlpack(y) == 2 * x).all()


def test_an_onnx_file_trains_as_the_module_does(onnx_file):
    ours, theirs = wrap(onnx_file), perceptron()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x, labels = torch.randn(9, 4), torch.randint(3, (9,))
    for model in [ours, theirs]:
        optimiser = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(10):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x * 2).relu_(), labels).backward()
            optimiser.step()
    close(ours.state_dict(), theirs.state_dict())


def test_it_obeys_no_grad_requires_grad_and_retain_graph(onnx_file):
    ours, theirs, x = wrap(onnx_file), perceptron(), torch.randn(5, 4, requires_grad=True)
    with torch.no_grad():
        assert not ours(x).requires_grad
    close(*(torch.autograd.grad(model(x).square().sum(), x) for model in [ours, theirs]))
    for model in [ours, theirs]:
        model.get_parameter("0.weight").requires_grad_(False)
    check_gradients(ours, theirs, lambda y: y.sin().sum(), x)
    assert ours.get_parameter("0.weight").grad is None

    loss = ours(x).sum()
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    assert leased(ours) == 1
    close(torch.autograd.grad(loss, x)[0], first)
    assert leased(ours) == 0
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    y = ours(x)
    assert leased(ours) == 1
    del y
    assert leased(ours) == 0


def test_what_would_be_wrong_is_an_error(onnx_file):
    ours, x = wrap(onnx_file), torch.randn(5, 4, requires_grad=True)
    loss = ours(x).sum()
    with torch.no_grad():
        ours.get_parameter("2.weight").add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with pytest.raises(RuntimeError, match="twice"):
        torch.autograd.grad(ours(x).sum(), x, create_graph=True)
    with pytest.raises(gc.Error, match="f64"):
        ours.double()(x)


def test_a_program_has_both_modes_and_shares_its_weights():
    program = gc.Program()
    scale = program.parameter("training.scale", gc.ones([1000]))
    program.output("y", gc.dropout(program.input("x", gc.f32, [1000]) * scale, 0.5))
    ours, x = wrap(program), torch.ones(1000)
    (weight,) = ours.parameters()
    y = ours(x=x)
    y.sum().backward()
    close(weight.grad, y.detach())
    assert 400 < (y == 0).sum() < 600
    ours.eval()(x).sum().backward()
    close(weight.grad, y.detach() + 1)
    weight.data.add_(1)
    assert program.state("training.scale").numpy()[0] == 2
    weight.data = torch.full((1000,), 5.0)
    close(ours(x), 5 * x)


def test_a_module_with_tied_weights_buffers_and_nested_outputs():
    theirs = Tied()
    ours, tokens = wrap(copy.deepcopy(theirs)), torch.randint(11, (2, 5))
    check_gradients(ours, theirs, lambda y: y["logits"].square().mean(), tokens)
    for model in [ours.module, theirs]:
        model.gain.fill_(3)
    close(ours(tokens), theirs(tokens), rtol=1e-4, atol=1e-4)


def test_train_switches_the_batch_norms_and_the_dropout_of_a_file(tmp_path):
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5)).eval()
    x = torch.randn(200, 4) + 3
    torch.onnx.export(module, (x,), tmp_path / "model.onnx", optimize=False)
    program = gc.Program()
    y = gc.dropout(program.input("x", gc.f32, [200, 4]), 0.5)
    program.output("y", y)
    ours = wrap(tmp_path / "model.onnx")
    assert not ours.training
    close(ours(x), module(x))
    ours.train()(x)
    assert (ours.get_buffer("0.running_mean") > 0.2).all()
    assert ours(x).mean().abs() < 0.3
    close(copy.deepcopy(ours).eval()(x), ours.eval()(x))

    dropping = pickle.loads(pickle.dumps(wrap(program)))
    draws = [(torch.manual_seed(seed), dropping(x))[1] for seed in (1, 1, 2)]
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    close(dropping.eval()(x), x)
