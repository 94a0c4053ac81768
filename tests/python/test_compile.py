"""The back end, and wrapped modules. `scripts/test --frameworks` installs PyTorch."""

import copy
import gc as collector
import io
import subprocess
import sys
import weakref
from pathlib import Path

import gradcut as gc
import pytest

torch = pytest.importorskip("torch")
bridge = pytest.importorskip("gradcut.torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
pytree = pytest.importorskip("torch.utils._pytree")
nn, functional, wrap = torch.nn, torch.nn.functional, bridge.wrap
close = torch.testing.assert_close
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()
    bridge.report(clear=True)


class Net(nn.Module):
    def __init__(self, forward, **members):
        super().__init__()
        self.compute = forward
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs, **named):
        return self.compute(self, *inputs, **named)


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def compiled(function, **options):
    return torch.compile(function, backend="gradcut", **options)


def leaves(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def step(model, inputs, named):
    def own(x):
        return x.detach().clone().requires_grad_(x.requires_grad)

    inputs, named = pytree.tree_map_only(torch.Tensor, own, (inputs, named))
    model.zero_grad()
    outputs = leaves(model(*inputs, **named))
    sum((y * y.detach().cos()).sum() for y in outputs if y.requires_grad).backward()
    given = leaves((inputs, named))
    gradients = [x.grad for x in (*given, *model.parameters())]
    return outputs, given, gradients, list(model.buffers())


def agrees(module, *inputs, through=wrap, is_whole=True, **named):
    """Outputs, changed inputs, gradients and buffers are eager mode's. Returns both models."""
    theirs, ours = copy.deepcopy(module), through(module)
    close(step(ours, inputs, named), step(theirs, inputs, named), rtol=1e-4, atol=1e-5)
    report = bridge.report()
    assert report.programs > 0 and report.is_whole == is_whole, str(report)
    return ours, theirs


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, seed):
        return -seed.clamp(-0.5, 0.5)


def with_no_grad(m, x):
    y = x * m.w
    with torch.no_grad():
        scale = y.abs().max()
        y.clamp_(-0.5, 0.5)
    return y / scale


def with_hook(m, x):
    y = x * m.w
    y.register_hook(lambda seed: seed * 3)
    return y.sin()


def with_clipped_weight(m, x):
    with torch.no_grad():
        m.w.clamp_(-0.3, 0.3)
    return (x * m.w).sin()


GRADIENT_FLOWS = {
    "detach": lambda m, x: m.w * m.w.detach() * x,
    "data": lambda m, x: m.w * (m.w * x).data,
    "straight through": lambda m, x: (y := m.w * x) + (y.round() - y).detach(),
    "custom function": lambda m, x: Reverse.apply(m.w * x).sin(),
    "no_grad": with_no_grad,
    "clipped weight": with_clipped_weight,
    "checkpoint": lambda m, x: checkpoint(lambda y: (y * m.w).sin().exp(), x, use_reentrant=False),
    "writes to views": lambda m, x: (y := x * m.w, y[:, 1].mul_(2), y.t()[0].zero_())[0],
}


@pytest.mark.parametrize("through", [wrap, compiled])
@pytest.mark.parametrize("name", GRADIENT_FLOWS)
def test_gradients_flow_as_in_eager_mode(name, through):
    agrees(
        Net(GRADIENT_FLOWS[name], w=weight(3)),
        torch.randn(4, 3, requires_grad=True),
        through=through,
    )


def test_hooks_run_even_if_they_are_added_later():
    x = torch.randn(4, 3)
    ours, theirs = agrees(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2)), x)
    for model in (ours.module, theirs):
        model[0].register_forward_hook(lambda _module, _inputs, y: y * 2)
        model[1].register_full_backward_hook(lambda _module, inputs, _outputs: (inputs[0] * 5,))
    close(step(ours, [x], {}), step(theirs, [x], {}))
    module = Net(with_hook, w=weight(3))
    close(step(wrap(copy.deepcopy(module)), [x], {}), step(module, [x], {}))


def test_layers_keep_their_training_rules():
    agrees(
        nn.Embedding(5, 2, padding_idx=1, scale_grad_by_freq=True), torch.tensor([1, 1, 0, 3, 3])
    )
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4, momentum=0.3), nn.ReLU6(inplace=True)
    x = torch.randn(3, 2, 6, 6)
    ours, theirs = agrees(nn.Sequential(*layers, nn.BatchNorm2d(4).eval()), x)
    close(step(ours.eval(), [x], {}), step(theirs.eval(), [x], {}), rtol=1e-4, atol=1e-5)


def test_it_takes_keywords_and_nested_arguments_and_sees_attributes_change():
    def forward(m, pair, *, extra, mode):
        y = m.w * pair[0] / m.temperature + extra["shift"]
        return {"y": y * pair[1] if mode == "scaled" else y, "none": None}

    pair, extra = [torch.randn(2, 3), 2], {"shift": torch.randn(3)}
    ours, theirs = agrees(
        Net(forward, w=weight(3), temperature=1.0), pair, extra=extra, mode="scaled"
    )
    for temperature in (0.5, 0.25, 0.1, 3.0):
        ours.module.temperature = theirs.temperature = temperature
        close(
            *(step(model, [pair], {"extra": extra, "mode": "scaled"}) for model in (ours, theirs))
        )
    assert bridge.report().programs == 2


def test_a_new_size_costs_no_new_trace():
    def forward(m, x):
        rows = x.flatten(0, 1)[1:] * m.w
        return torch.cat([rows, rows[::2]]).mean(0) / x.shape[1], rows.shape[0]

    module = Net(forward, w=weight(3))
    ours, theirs = agrees(module, x := torch.randn(4, 2, 3))
    assert vars(x) == {}
    for shape, programs in [((7, 2, 3), 1), ((2, 2, 3), 1), ((3, 5, 3), 2), ((9, 4, 3), 2)]:
        x = torch.randn(shape)
        close(step(ours, [x], {}), step(theirs, [x], {}))
        assert ours(x)[1] == theirs(x)[1]
        assert bridge.report().programs == programs


def test_numbers_that_vary_are_arguments():
    def function(x, start, count):
        return x[start : start + 2].sum(0) * start + x[start] + torch.ones(count, 1)

    ours = compiled(function, dynamic=True)
    for start, count in [(2, 3), (3, 4), (4, 2)]:
        x = torch.randn(8, 5, requires_grad=True)
        seen, want = (f(x, start, count) for f in (ours, function))
        close(seen, want)
        close(*(torch.autograd.grad(y.square().sum(), x) for y in (seen, want)))
    assert bridge.report().is_whole and bridge.report().programs == 1


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(3, 4, bias=False, proj_size=2, batch_first=True),
        lambda: nn.GRU(3, 4, 2, batch_first=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu", batch_first=True),
    ],
)
def test_recurrent_layers_run_as_loops_of_any_length(layer):
    ours, theirs = agrees(layer(), torch.randn(2, 5, 3, requires_grad=True))
    for shape in [(3, 6, 3), (4, 9, 3), (2, 3, 3)]:
        x = torch.randn(shape, requires_grad=True)
        close(step(ours, [x], {}), step(theirs, [x], {}), rtol=1e-4, atol=1e-5)
    assert bridge.report().is_whole and bridge.report().programs == 2
    assert not torch._dynamo.config.allow_rnn


def test_random_ops_follow_the_seed_and_repeat_under_checkpointing():
    def noisy(x):
        mixed = functional.scaled_dot_product_attention(x, x, x, dropout_p=0.3)
        return functional.dropout(mixed, 0.5) + torch.rand_like(x) * x

    ours, x = compiled(noisy), torch.randn(2, 2, 16, 8, requires_grad=True)

    def seeded(function, seed):
        torch.manual_seed(seed)
        y = function(x)
        return y, torch.autograd.grad(y.square().sum(), x)

    first = seeded(ours, 1)
    close(seeded(ours, 1), first)
    assert not torch.equal(seeded(ours, 2)[0], first[0]) and not torch.equal(ours(x), ours(x))
    for is_reentrant in (False, True):
        torch.manual_seed(1)
        y = checkpoint(ours, x, use_reentrant=is_reentrant)
        x.grad = None
        y.square().sum().backward()
        close((y, (x.grad,)), first)

    inside = compiled(lambda x: checkpoint(nn.Dropout(0.5), x, use_reentrant=False))
    ones = torch.ones(999, requires_grad=True)
    close(torch.autograd.grad((y := inside(ones)).sum(), ones)[0], y)
    assert 400 < (y == 0).sum() < 600 and bridge.report().is_whole


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (torch.rand_like, 0.5, 12**-0.5),
        (lambda x: torch.rand_like(x, dtype=torch.bfloat16), 0.496, 12**-0.5),
        (lambda x: torch.randn_like(x, dtype=torch.float64), 0, 1),
        (lambda x: torch.normal(x + 1, 2.0), 1, 2),
        (lambda x: x.clone().uniform_(-1, 3), 1, 4 * 12**-0.5),
        (lambda x: x.clone().exponential_(2), 0.5, 0.5),
        (lambda x: torch.bernoulli(x + 0.2), 0.2, 0.4),
        (lambda x: x.clone().bernoulli_(0.8), 0.8, 0.4),
        (lambda x: torch.randint(3, 7, x.shape), 4.5, 1.25**0.5),
        (lambda x: functional.dropout(x + 1, 0.2), 1, 0.5),
    ],
)
def test_random_ops_have_their_distributions(draw, mean, deviation):
    drawn = compiled(lambda x: draw(x))(torch.zeros(40_000)).double()
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.025 * deviation)
    assert bridge.report().is_whole


def test_writes_to_inputs_and_views_of_them_are_seen_outside():
    def function(x, counter, w):
        counter += 1
        x.mul_(w).add_(1)
        y = x.exp() * 1
        return x.t(), y, y[0], y, w

    def outcome(f):
        w, counter = torch.linspace(-1, 1, 3).requires_grad_(), torch.zeros(())
        x = torch.ones(2, 3) * w.exp()
        results = f(x, counter, w)
        assert results[1] is results[3] and results[4] is w
        results[2].mul_(2), results[0][0].add_(1)
        return results, x, counter, torch.autograd.grad(results[1].sum() + x.sum(), w)

    close(outcome(compiled(function)), outcome(function))
    assert bridge.report().is_whole and bridge.report().programs == 1


def test_inputs_that_share_memory_are_right():
    def function(a, b):
        a.add_(1)
        return a * b

    ours, x = compiled(function), torch.zeros(3)
    close(ours(torch.zeros(3), torch.zeros(3)), x)
    close(ours(x, x[:]), torch.ones(3))


def test_an_output_may_be_changed_before_backward():
    x = torch.randn(3, requires_grad=True)
    compiled(torch.tanh)(x).mul_(2).sum().backward()
    close(x.grad, 2 / x.detach().cosh() ** 2)


def test_an_op_that_is_missing_runs_in_pytorch_between_two_programs():
    def forward(m, x):
        y = torch.lgamma(m.first(x).exp() + 1)
        with torch.no_grad():
            scale = torch.fft.rfft(y).abs().mean()
        return m.last(y / scale).tanh()

    ours, theirs = agrees(
        Net(forward, first=nn.Linear(3, 4), last=nn.Linear(4, 2)), torch.randn(5, 3), is_whole=False
    )
    report = bridge.report()
    assert "aten.lgamma" in str(report) and "fft_rfft: a tensor is torch.complex64" in str(report)
    assert report.programs >= 2 and not report.graph_breaks
    x = torch.randn(8, 3)
    close(step(ours, [x], {}), step(theirs, [x], {}))
    assert bridge.report().programs == report.programs


def test_a_shape_that_depends_on_data_is_left_to_pytorch():
    def forward(m, x):
        y = x * m.w
        return (y[y > 0].sum() * y).sin()

    agrees(
        Net(forward, w=weight(3)),
        torch.randn(5, 3),
        through=lambda m: compiled(m, fullgraph=True),
        is_whole=False,
    )


def test_the_report_has_graph_breaks_and_frames_that_were_given_up():
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    compiled(broken)(torch.ones(2))
    often = compiled(lambda x, text: x + len(text), recompile_limit=2)
    for text in ("a", "bb", "ccc"):
        often(torch.ones(2), text)
    report = bridge.report(clear=True)
    assert len(report.graph_breaks) == 1 and "test_compile.py" in report.graph_breaks[0]
    assert len(report.skipped_frames) == 1 and "recompile limit" in report.skipped_frames[0]
    assert bridge.report() == bridge.Report()


def test_an_unused_output_adds_nothing_and_its_weights_get_no_gradient():
    module = Net(lambda m, x: (m.used * x, (m.idle * x).sqrt()), used=weight(2), idle=weight(2))
    x = torch.zeros(2, requires_grad=True)
    wrap(module)(x)[0].sum().backward()
    close(x.grad, module.used.detach())
    assert module.idle.grad is None


def test_retain_graph_and_second_derivatives():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    source = torch.randn(5, 3, requires_grad=True)

    def penalised(model):
        x = source.sin()
        y = model(x).square().sum()
        first = torch.autograd.grad(y, x, retain_graph=True)
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return first, torch.autograd.grad(y + slope.square().sum(), [source, *model.parameters()])

    close(penalised(wrap(copy.deepcopy(module))), penalised(module), rtol=1e-4, atol=1e-4)
    y = wrap(module)(source).sum()
    y.backward()
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()
    with pytest.raises(RuntimeError, match="random numbers"):
        torch.autograd.grad(wrap(nn.Dropout())(source).sum(), source, create_graph=True)


def test_what_cannot_be_right_raises():
    module, x = nn.Linear(3, 3), torch.randn(2, 3, requires_grad=True)
    y = wrap(module)(x).sum()
    with torch.no_grad():
        module.weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()
    table = wrap(nn.Embedding(3, 2))
    for index in (3, -1):
        with pytest.raises(gc.Error, match="out of range"):
            table(torch.tensor([0, index]))


def test_forward_mode_autocast_and_inference_mode():
    module, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)), torch.randn(4, 8)
    ours = wrap(module)
    with torch.inference_mode():
        close(ours(x), module(x))
    with torch.autocast("cpu"):
        seen, want = ours(x), module(x)
    close(seen, want, rtol=0.03, atol=0.03)
    slopes = (torch.autograd.grad(y.float().sum(), module[0].weight) for y in (seen, want))
    close(*slopes, rtol=0.05, atol=0.05)
    dual = torch.autograd.forward_ad
    with dual.dual_level():
        close(*(dual.unpack_dual(model(dual.make_dual(x, x))).tangent for model in (ours, module)))


def test_saved_tensor_hooks_may_copy_what_is_saved():
    module, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(2, 3)
    ours = wrap(copy.deepcopy(module))
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        close(step(ours, [x], {}), step(module, [x], {}))


def test_no_weight_or_gradient_is_copied():
    module = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 5, 5, requires_grad=True)
    y, made = wrap(module)(x), []
    module.weight.register_hook(lambda gradient: made.append(gradient.data_ptr()))
    # A write that autograd cannot see reaches backward only if the tape has the weight itself.
    module.weight.data.zero_()
    y.sum().backward()
    assert not x.grad.any() and made == [module.weight.grad.data_ptr()]
    assert y.stride() == module(x).stride()


def test_dropping_a_graph_frees_its_tape():
    x = torch.randn(4, 3) * weight(3)
    x += wrap(Net(lambda m, x: x.exp().exp() + m.w, w=weight(3)))(x)
    memory = weakref.ref(x.untyped_storage())
    del x
    collector.collect()
    assert memory() is None


def test_a_wrapper_can_be_copied_and_saved():
    x = torch.randn(4, 3)
    ours, theirs = agrees(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), x)
    file = io.BytesIO()
    torch.save(ours, file)
    file.seek(0)
    want = step(theirs, [x], {})
    for other in (copy.deepcopy(ours), torch.load(file, weights_only=False)):
        close(step(other, [x], {}), want, rtol=1e-4, atol=1e-5)
    assert ours.module[1].num_batches_tracked == 1


def test_many_wrappers_do_not_use_up_each_others_traces():
    for width in range(2, 14):
        wrap(nn.Linear(2, width))(torch.ones(3, 2))
    assert bridge.report() == bridge.Report(programs=12)


def test_the_example_of_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec((ROOT / "docs/torch.md").read_text().split("```python")[1].split("```")[0], {})
    assert bridge.report() == bridge.Report(programs=2)


def test_the_entry_point_needs_no_import(tmp_path):
    record = tmp_path / "gradcut-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: gradcut\nVersion: 0\n")
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["gradcut"]
    (record / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ngradcut = {target}\n")
    check = (
        "import torch, sys; torch.compile(torch.sin, backend='gradcut')(torch.ones(2));"
        "assert sys.modules['gradcut.torch'].report().programs == 1"
    )
    subprocess.run([sys.executable, "-c", check], check=True, cwd=tmp_path)


def test_a_weight_may_be_given_other_data_before_backward():
    module, x = nn.Linear(8, 8), torch.randn(2, 8, requires_grad=True)
    want = module.weight.detach().sum(0).expand(2, 8)
    y = wrap(module)(x)
    module.weight.data = torch.zeros(8, 8)
    reusing_its_memory = [torch.full((8, 8), 1e6) for _ in range(50)]
    y.sum().backward()
    close(x.grad, want)
    del reusing_its_memory

    y = wrap(module)(x)
    module.weight.untyped_storage().resize_(4096)
    with pytest.raises(RuntimeError, match="storage resized"):
        y.sum().backward()


def test_a_changed_input_is_noticed_under_saved_tensor_hooks():
    module, x = Net(lambda m, x: (x + m.w).relu().sum(), w=weight(64)), torch.randn(128, 64)
    with torch.autograd.graph.save_on_cpu():
        y = compiled(module)(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_sliced_and_expanded_outputs_have_their_strides():
    def function(x):
        return (x * 2)[:, 0], (x + 1).sum(0).expand(5, 4)

    x = torch.randn(3, 4)
    close(compiled(function)(x), function(x), check_stride=True)


def test_inputs_may_overlap_without_sharing_a_storage():
    memory = torch.zeros(6).numpy()
    x, y = torch.from_numpy(memory[:4]), torch.from_numpy(memory[2:])
    assert compiled(lambda x, y: (x.add_(1), y * 1)[1])(x, y).tolist() == [1, 1, 0, 0]


def test_a_view_of_a_weight_may_be_written_under_no_grad():
    def clip(x):
        with torch.no_grad():
            x.clamp_(-1, 1)
        return x * 2

    w = nn.Parameter(torch.tensor([3.0, -3.0, 3.0]))
    assert compiled(clip)(w[:2]).tolist() == [2, -2]
    assert w.tolist() == [1, -1, 3]

    plain = torch.tensor([3.0, -3.0, 3.0])
    assert compiled(clip)(plain[:2].requires_grad_()).tolist() == [2, -2]
    assert plain.tolist() == [1, -1, 3]


def test_batched_gradients_and_weights_that_thaw_after_forward():
    x = torch.randn(3)
    jacobian = torch.autograd.functional.jacobian
    close(jacobian(compiled(lambda x: x.sin() * 2), x, vectorize=True), (2 * x.cos()).diag())

    module = nn.Linear(3, 1).requires_grad_(False)
    y = compiled(nn.Sequential(module, nn.Tanh()))(x.requires_grad_())
    module.requires_grad_(True)
    torch.autograd.grad(y, x, create_graph=True)[0].sum().backward()
    assert module.weight.grad is None


def test_the_gradient_of_an_inner_output_is_whole_or_refused():
    def features_and_loss(x, breaks):
        features = x * 2
        if breaks:
            torch._dynamo.graph_break()
        return features, features.sin().sum()

    x = torch.randn(3, requires_grad=True)
    features, loss = compiled(features_and_loss)(x, False)
    features.retain_grad()
    with pytest.raises(RuntimeError, match="graph_break"):
        loss.backward()
    features, loss = compiled(features_and_loss)(x, True)
    features.retain_grad()
    loss.backward()
    close(features.grad, (2 * x).cos())
