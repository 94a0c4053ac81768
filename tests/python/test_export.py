"""gradcut.torch.export. `scripts/test --frameworks` installs PyTorch."""

import copy

import gradcut as gc
import pytest
from test_compile import GRADIENT_FLOWS, Net, close, leaves, nn, torch, weight, with_hook

export = pytest.importorskip("gradcut.torch").export
functional = nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def saved_and_loaded(program, folder):
    gc.save(program, folder / "model.json")
    return gc.load(folder / "model.json")


def trains_alike(program, module, *inputs):
    """One training call gives the module's outputs, gradients and next weights. Then eval does."""
    function = gc.Function(program)
    outputs, tape = function.forward(*(x.detach() for x in inputs))
    want = leaves(module.train()(*inputs))
    close([torch.from_dlpack(y) for y in outputs], want, rtol=1e-4, atol=1e-5, equal_nan=True)
    seeds = [torch.randn_like(y) for y in want]
    gradients = tape.backward(*seeds)
    torch.autograd.backward(want, seeds)
    given = zip((x.name for x in program.inputs), inputs, strict=True)
    given = [(name, x) for name, x in given if x.requires_grad]
    for _, x in given:
        x.grad = torch.zeros_like(x) if x.grad is None else x.grad
    for name, x in [*module.named_parameters(), *given]:
        seen = gradients[name] if gradients[name] is None else torch.from_dlpack(gradients[name])
        close(seen, x.grad, rtol=1e-4, atol=1e-5, equal_nan=True)
    for name, x in [*module.named_parameters(), *module.named_buffers()]:
        close(torch.from_dlpack(program.state(name)), x.detach(), rtol=1e-4, atol=1e-5)
    evaluated = [torch.from_dlpack(y) for y in function.eval(*(x.detach() for x in inputs))]
    close(evaluated, leaves(module.eval()(*inputs)), rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize(
    "forward", [*GRADIENT_FLOWS.values(), with_hook], ids=[*GRADIENT_FLOWS, "hook"]
)
def test_gradients_flow_as_in_pytorch(forward, tmp_path):
    module = Net(forward, w=weight(3), idle=weight(1))
    program = saved_and_loaded(export(module, torch.randn(4, 3)), tmp_path)
    trains_alike(program, module, torch.randn(7, 3, requires_grad=True))


def test_hooks_of_modules_and_of_parameters_are_kept():
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2))
    module[2].register_full_backward_hook(lambda _module, inputs, _outputs: (inputs[0] * -2,))
    module[0].weight.register_hook(lambda gradient: gradient.tril())
    trains_alike(export(module, torch.randn(4, 3)), module, torch.randn(5, 3))


@pytest.mark.parametrize(
    "function",
    [
        functional.relu,
        functional.relu6,
        functional.hardtanh,
        functional.hardsigmoid,
        functional.hardswish,
        functional.leaky_relu,
        functional.elu,
        functional.softplus,
        functional.mish,
        functional.logsigmoid,
        torch.abs,
        lambda x: x.clamp(-1, 3),
        lambda x: x.clamp(min=0),
        lambda x: x.clamp_max(0),
        lambda x: x.maximum(x.flip(0)),
        lambda x: x.abs().amax(0),
        lambda x: x.abs().max(0).values,
        lambda x: (x * 0).norm(),
        lambda x: (x * 0).std(),
        lambda x: x.prod(),
        lambda x: x.cumprod(0),
        lambda x: x**2 + x**3 + x**0,
        lambda x: functional.max_pool1d((x * 0)[None], 3),
    ],
)
def test_kinks_and_ties_have_pytorchs_gradients(function):
    x = torch.tensor([-100, -6, -3, -1, 0, 1, 3, 6, 100.0], requires_grad=True)
    module = Net(lambda _, x: function(x))
    trains_alike(export(module, x, dynamic={}), module, x)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4, padding_idx=0)
        self.recurrent = nn.GRU(4, 4, batch_first=True)
        self.norm = nn.BatchNorm1d(4)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(4, 9, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, tokens):
        if self.training:
            self.calls = self.calls + 1
        states = self.recurrent(self.table(tokens))[0]
        return {"logits": self.head(self.dropout(self.norm(states.mean(1))))}


def test_the_program_has_the_modules_names_and_both_modes():
    module = Classifier().eval()
    module.norm.bias.requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    program = export(module, torch.ones(1, 3, dtype=torch.int64))
    assert not module.training
    close(module.state_dict(), before)
    assert [x.name for x in program.parameters] == [name for name, _ in module.named_parameters()]
    assert program.is_frozen("norm.bias") and not program.is_frozen("norm.weight")
    assert (
        repr([*program.inputs, *program.outputs])
        == "[tokens: i64[batch,length], logits: f32[batch,9]]"
    )
    assert [op.name for op in program.ops].count("scan") == 1

    tokens = torch.randint(9, (6, 5))
    function = gc.Function(program.copy())
    assert function.run(tokens)[0].tolist() != function.run(tokens)[0].tolist()
    module.dropout.p = 0
    trains_alike(export(module, tokens), module, torch.randint(9, (4, 7)))


def test_it_trains_with_no_python_model(tmp_path):
    module = nn.Sequential(
        nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4)
    )
    gc.save(export(module, torch.randn(2, 4)), tmp_path / "model.json")
    x = torch.randn(256, 4)
    gc.save_tensors({"input": x, "labels": x.argmax(1)}, tmp_path / "rows.npz")
    files = [tmp_path / name for name in ("model.json", "rows.npz", "tuned.json")]
    gc.fine_tune(*files, loss="cross_entropy", epochs=20, rate=0.02, verbose=False)
    tuned = gc.load(files[2])
    module.load_state_dict(
        {name: torch.from_dlpack(tuned.state(name)) for name in module.state_dict()}
    )
    assert (module.eval()(x).argmax(1) == x.argmax(1)).float().mean() > 0.9


def test_a_size_that_python_branches_on_is_never_left_free():
    module = Net(lambda _, x: x * 2 if x.shape[1] % 2 else x * 3)
    assert export(module, torch.ones(2, 5)).inputs[0].shape == ("batch", 5)
    with pytest.raises(gc.Error, match="depends on the size of dim 1"):
        export(module, torch.ones(2, 5), dynamic={"input0": [1]})

    class Doubling(nn.Module):
        def forward(self, x):
            return x * 2 if len(x) < 8 else x

    function = gc.Function(export(Doubling(), torch.ones(4)))
    assert "len" not in globals()
    assert function.eval(torch.ones(7))[0].tolist() == [2] * 7
    with pytest.raises(gc.Error, match="batch must be from 0 to 7"):
        function.eval(torch.ones(8))


def test_what_it_cannot_translate_is_named():
    with pytest.raises(gc.Error, match=r"cannot export the Net: .*aten\.lgamma"):
        export(Net(lambda _, x: x.lgamma()), torch.ones(2))
    with pytest.raises(gc.Error, match="branches on the elements"):
        export(Net(lambda _, x: x if x.sum() > 0 else -x), torch.ones(2))


def test_the_module_is_left_as_it_was():
    shared = nn.Linear(3, 3)
    module = nn.Sequential(shared, nn.Tanh(), shared)
    trains_alike(export(module, torch.randn(4, 3)), module, torch.randn(5, 3))

    module = Net(lambda m, x: x * m.w + m.cache.setdefault(0, torch.arange(3.0)), w=weight(3))
    module.cache = {}
    program = export(module, torch.randn(4, 3))
    assert not module.cache
    trains_alike(program, module, torch.randn(5, 3))


def test_a_weight_is_found_in_a_list_and_a_view_of_one_is_refused():
    module = Net(lambda m, x: x * m.w * m.held[0], w=weight(3))
    module.held = [module.w]
    trains_alike(export(module, torch.randn(4, 3)), module, torch.randn(5, 3))
    module.held = [module.w.detach()[:1]]
    with pytest.raises(gc.Error, match="keeps a view of w"):
        export(module, torch.randn(4, 3))


def test_an_example_with_one_row_gets_its_own_result():
    module = Net(lambda m, x: (x * m.w).squeeze().softmax(0), w=weight(3))
    trains_alike(export(module, torch.randn(1, 3)), module, torch.randn(1, 3))
    with pytest.raises(gc.Error, match="whether dim 0 of input0 is 1"):
        export(module, torch.randn(1, 3), dynamic={"input0": [0]})
    assert export(nn.Linear(3, 2), torch.randn(1, 3)).inputs[0].shape == ("batch", 3)


@pytest.mark.parametrize(
    ("start", "write", "message"),
    [
        (torch.zeros(3), lambda m, x: setattr(m.state, "data", x.mean(0)), "assigns to"),
        (None, lambda m, x: setattr(m, "state", x.mean(0)), "creates its buffer state"),
        (torch.tensor(0), lambda m, x: setattr(m, "state", x.mean()), "dtype of its buffer state"),
    ],
)
def test_a_write_that_the_program_would_lose_is_refused(start, write, message):
    module = Net(lambda m, x: (write(m, x), x * 2)[1])
    module.register_buffer("state", start)
    with pytest.raises(gc.Error, match=message):
        export(module, torch.randn(4, 3))
