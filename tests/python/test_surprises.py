"""Calls whose obvious meaning must be their meaning, or an error."""

from collections.abc import Callable

import gradcut as gc
import numpy as np
import pytest

X = np.array([-1.3, 0.7, 0.2, 2.9])
PLACES = np.arange(4)

Formula = Callable[[gc.Value], gc.Value]
FORMULAS: dict[str, tuple[Formula, np.ndarray]] = {
    "where": (lambda x: gc.where(x > 0, 0.1, 0.2), np.where(X > 0, 0.1, 0.2)),
    "arange": (lambda x: gc.arange_like(x) * 0.1, PLACES * 0.1),
    "division": (lambda x: gc.arange_like(x) / 3, PLACES / 3),
    "root": (lambda x: gc.sqrt(gc.arange_like(x)), np.sqrt(PLACES)),
    "power": (lambda x: 0.9 ** gc.arange_like(x), 0.9**PLACES),
    "mask": (lambda x: (x > 0) * np.float64(0.3), (X > 0) * 0.3),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("mixed", [False, True])
def test_numbers_have_all_their_digits_beside_float64(name: str, mixed: bool) -> None:
    formula, expected = FORMULAS[name]
    program = gc.Program()
    x = program.input("x", gc.f64, ["n"])
    if mixed:
        program.parameter("narrow", np.ones(1, np.float32))
    program.output("y", x * formula(x))
    np.testing.assert_allclose(gc.Function(program).eval(X)[0].numpy(), X * expected, rtol=1e-15)


@pytest.mark.parametrize("name", FORMULAS)
def test_numbers_do_not_widen_float32(name: str) -> None:
    x = gc.Program().input("x", gc.f32, ["n"])
    assert (x * FORMULAS[name][0](x)).dtype == gc.f32


def test_a_gradient_for_a_new_index_is_an_error_that_says_what_to_write() -> None:
    program = gc.Program()
    x = program.input("x", gc.f64, [2, 2])
    u = x[:, 0] * x[:, 1]
    with pytest.raises(gc.Error, match=r"test_surprises.py.*made after.*gradient\(y, x\)\[0\]"):
        gc.gradient(u, x[:, 0])
    program.output("slope", gc.gradient(u, x)[:, 0])
    assert list(gc.Function(program).eval(X.reshape(2, 2))[0].numpy()) == [0.7, 2.9]
