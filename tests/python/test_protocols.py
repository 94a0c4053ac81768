"""Tensors, Results and Programs behave as Python expects."""

import copy
import inspect
import math
import pickle
import re

import gradcut as gc
import numpy as np
import pytest
from test_core import classifier, computed, normal

COPIES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


def test_a_tensor_converts_as_an_array_does():
    assert not gc.zeros([1]) and gc.Tensor([[0.5]])
    with pytest.raises(ValueError, match="ambiguous"):
        bool(gc.ones([2]))
    large = 2**62 + 1
    assert gc.Tensor(large).item() == large and int(gc.Tensor([2.7])) == 2
    assert [10, 20][gc.Tensor(1)] == 20 and gc.Tensor(True).item() is True
    assert f"{gc.Tensor(0.125):.2e}" == "1.25e-01"
    assert repr(gc.Tensor([[1, 2]])) == "Tensor(i64[1,2] {1, 2})"
    assert gc.Tensor([[1, 2.5], [3, 4]]).tolist() == [[1, 2.5], [3, 4]]
    assert gc.Tensor([0.1], np.float64).item() == 0.1 and gc.Tensor([[], []]).shape == (2, 0)
    for ragged in ([[1], [2, 3]], [1, [2]], [[1], 2], [[], [1]]):
        with pytest.raises(ValueError, match="equal lengths"):
            gc.Tensor(ragged)
    with pytest.raises(TypeError, match="not str"):
        gc.Tensor("1")


@pytest.mark.parametrize(
    "text",
    [
        "a[1]",
        "a[-1, ::2]",
        "a[::-1, 3:1:-1]",
        "a[2:1]",
        "a[..., None]",
        "a[i]",
        "a * 2 - a[0] / 4",
        "1 - abs(a) ** 2",
        "a == a[0]",
        "divmod(a, 0.75)[1]",
        "divmod(7, i + 1)[0]",
        "list(a)[2]",
    ],
)
def test_a_tensors_operators_and_slices_are_numpys(text):
    arrays = normal(3, 4), np.array([2, 0])
    function = eval("lambda a, i: " + text)
    np.testing.assert_allclose(function(*map(gc.Tensor, arrays)), function(*arrays), rtol=1e-5)


def test_a_tensor_is_a_container():
    array = np.arange(6.0).reshape(2, 3)
    tensor = gc.Tensor(array)
    assert (len(tensor), tensor.ndim, tensor.size) == (2, 2, 6)
    assert 4 in tensor and 7 not in tensor and "4" not in tensor
    assert np.shares_memory(tensor[1, ::2].numpy(), array)
    assert isinstance(tensor + array, np.ndarray) and tensor in {tensor}
    with pytest.raises(IndexError):
        tensor[2]
    with pytest.raises(TypeError):
        len(tensor[0, 0])


@pytest.mark.parametrize("copied", COPIES)
def test_copies_are_whole_and_share_nothing(copied):
    tensor = gc.Tensor(normal(3, 4).T).to(gc.bf16)
    assert copied(tensor).tolist() == tensor.tolist() and copied(tensor).dtype == gc.bf16
    program, x = classifier(), normal(2, 3)
    program.freeze("first")
    program.set_metadata("licence", "none")
    other, want = copied(program), gc.Function(program).eval(x)
    program.state("last").copy_from(np.zeros((8, 3)))
    assert gc.Function(other).eval(x)["logits"].tolist() == copied(want)["logits"].tolist()
    assert other.is_frozen("first") and other.metadata == {"licence": "none"}
    gradients = copied(gc.Function(other).forward(x)[1].backward())
    assert gradients["first"] is None and gradients.keys() == ["x", "first", "last"]
    assert repr(copied(gc.SGD(0.5, nesterov=True))) == repr(gc.SGD(rate=0.5, nesterov=True))


def test_results_are_a_sequence_and_a_mapping():
    program = gc.Program()
    x, n = program.input("x", np.float64, [2]), program.input("n", "int32", [])
    program.output("sum", x + n)
    program.output("product", x * n)
    function = gc.Function(program)
    for results in [function([1, 2], 3), function([1, 2], n=3), function({"x": [1, 2], "n": 3})]:
        total, product = results
        assert (total.tolist(), product.tolist()) == ([4, 5], [3, 6])
    assert "sum" in results and "x" not in results and 0 not in results
    assert list(dict(results)) == ["sum", "product"] == [name for name, _ in results.items()]
    assert results.get("other", 7) == 7 and len(results[1:]) == 1
    assert repr(results) == "Results('sum': f64[2] {4, 5}, 'product': f64[2] {3, 6})"
    for kind in (KeyError, gc.Error):
        with pytest.raises(kind, match="sum"):
            results["summ"]
    with pytest.raises(TypeError, match="x is given twice"):
        function([1, 2], x=[1, 2], n=3)
    with pytest.raises(gc.Error, match="must be i32"):
        function([1, 2], 2.5)


def test_a_program_is_a_container_of_its_ops():
    program = classifier()
    assert "first" in program and 3 not in program and program["x"].shape == ("batch", 3)
    assert [op.name for op in program][-1] == "matmul" and len(program) == len(program.ops)
    assert gc.Program() and copy.copy(program).state("first").numpy().base is not None
    assert repr(program).startswith("<Program (x: f32[batch,3]) -> (logits: f32[batch,3])")


def test_dtypes_are_numpys_too():
    assert gc.zeros(2, np.dtype("int16")).dtype is gc.i16 and gc.ones([1]).to(float).dtype is gc.f64
    assert gc.f32 == np.float32 and gc.f32 != np.float64 and np.dtype(gc.u8) == np.uint8
    assert len({gc.f32, gc.f64, gc.f32}) == 2
    for unknown in (np.complex64, "i8", np.dtype(">f4")):
        with pytest.raises(TypeError):
            gc.zeros([1], unknown)


@pytest.mark.parametrize(
    "text",
    [
        "m.sum(a, axis=(0, 2), keepdims=True)",
        "m.max(a, axis=())",
        "a.mean(axis=-1) + a.T.sum(axis=0).T",
        "m.argmax(a, axis=None)",
        "m.argmin(a, axis=1, keepdims=True)",
        "m.squeeze(a[:1], axis=0)",
        "m.flip(a, axis=1)",
        "m.cumsum(a)",
        "a.reshape(6, -1).astype(np.float64)",
        "m.einsum('ijk,ijk->j', a, a)",
        "divmod(a, 0.3)[0] + divmod(2, a)[1]",
        "m.stack([a, a])[len(a) - 1]",
    ],
)
def test_functions_take_numpys_keywords(text):
    x, function = normal(2, 3, 4), eval("lambda m, a: " + text)
    seen = computed(lambda a: function(gc, a), x)
    np.testing.assert_allclose(seen, function(np, x), rtol=1e-4, atol=1e-6)


def test_round_floor_and_ceil():
    x = np.float32([0.5, 1.5, -2.5, 12.345, 160])
    for digits in (None, 1, -1):
        np.testing.assert_allclose(
            computed(lambda a, n=digits: round(a, n), x), x.round(digits or 0)
        )
    assert math.floor(gc.Tensor(x)).tolist() == np.floor(x).tolist()
    assert round(gc.Tensor(0.26), 1).item() == pytest.approx(0.3)


def public_members(space, prefix):
    for name, member in vars(space).items():
        if name.startswith("_") or isinstance(member, gc.DType) or inspect.ismodule(member):
            continue
        yield prefix + name, member
        is_plain_class = inspect.isclass(member) and not hasattr(member, "__members__")
        yield from public_members(member, f"{prefix}{name}.") if is_plain_class else ()


def test_every_public_name_has_a_docstring():
    def has_text(name, member):
        lines = (member.__doc__ or "").splitlines()
        signature = re.compile(rf"(\d+\. ``)?({name.rpartition('.')[2]})?\(|Overloaded function|$")
        return not all(map(signature.match, lines))

    members = [*public_members(gc, ""), *public_members(gc.nn, "nn.")]
    assert len(members) > 300
    assert [name for name, member in members if not has_text(name, member)] == []
