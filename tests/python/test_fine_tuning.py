"""Objectives, heads and whole jobs."""

import gradcut as gc
import numpy as np
import pytest

ROWS = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
LABELS = ROWS[:, :3].argmax(1)


def classifier(dtype=np.float32):
    random = np.random.default_rng(1)
    program = gc.Program()
    x = program.input("x", gc.f16 if dtype == np.float16 else gc.f32, ["batch", 4])
    first = program.parameter("first", random.normal(size=(4, 8)).astype(dtype))
    last = program.parameter("last", random.normal(size=(8, 3)).astype(dtype))
    program.output("shares", gc.softmax(gc.tanh(x @ first) @ last))
    return program


def shares_of(program):
    return gc.Function(program).eval(ROWS)[0].numpy()


@pytest.fixture
def files(tmp_path):
    gc.save(classifier(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=ROWS, labels=LABELS)
    return tmp_path / "model.onnx", tmp_path / "data.npz", tmp_path / "tuned.onnx"


def test_the_loss_of_a_model_that_ends_in_a_softmax_is_that_of_its_logits(files):
    expected = -np.log(shares_of(classifier())[np.arange(96), LABELS]).mean()
    objective = gc.make_objective(classifier(), {"x": ROWS, "labels": LABELS}, "cross_entropy")
    assert gc.evaluate(*objective)["loss"] == pytest.approx(expected, rel=1e-5)
    assert gc.evaluate_file(*files[:2], loss="cross_entropy")["loss"] == pytest.approx(
        expected, rel=1e-5
    )


def test_a_job_trains_what_is_not_frozen_and_keeps_the_softmax(files, capsys):
    history = gc.fine_tune(*files, loss="cross_entropy", epochs=30, rate=0.05, freeze="first")
    assert "wrote" in capsys.readouterr().out
    assert history.records[-1].training["accuracy"] > 0.8
    tuned = gc.load(files[2])
    assert np.array_equal(tuned.state("first").numpy(), classifier().state("first").numpy())
    assert shares_of(tuned).sum(1) == pytest.approx(1, rel=1e-5)


def test_a_wrong_option_is_named_and_no_input_is_written_over(files):
    with pytest.raises(TypeError, match="did you mean epochs"):
        gc.fine_tune(*files, loss="cross_entropy", epoch=2)
    with pytest.raises(TypeError, match="rate cannot be 'high'"):
        gc.fine_tune(*files, loss="cross_entropy", rate="high")
    with pytest.raises(gc.Error, match="is the data"):
        gc.fine_tune(*files, loss="cross_entropy", log=files[1])


def test_a_head_replaces_the_last_layer():
    model = gc.add_head(classifier(), 5)
    assert model.state("head.weight").numpy().shape == (5, 8)
    assert [value.name for value in model.parameters] == ["first", "head.weight", "head.bias"]


def test_the_best_epoch_has_the_highest_accuracy():
    program, data = gc.make_objective(classifier(), {"x": ROWS, "y": LABELS}, "cross_entropy")
    history = gc.train(
        program, data, gc.Adam(rate=0.03), epochs=8, validation=data, monitor="accuracy"
    )
    accuracies = [record.validation["accuracy"] for record in history.records if record.validation]
    assert accuracies[0] < max(accuracies)
    assert history.best_epoch == 1 + np.argmax(accuracies)


def test_float16_weights_learn_as_float32_ones_do():
    losses = []
    for dtype in (np.float32, np.float16):
        objective = gc.make_objective(classifier(dtype), {"x": ROWS, "y": LABELS}, "cross_entropy")
        gc.train(*objective, gc.Adam(rate=0.01), epochs=20)
        losses.append(gc.evaluate(*objective)["loss"])
    assert losses[0] < 1
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
