"""A program against the Python API of the first release. Usage: program.py FILES"""

import sys
import tempfile
from pathlib import Path

import gradcut as gc
import numpy as np

files = Path(sys.argv[1])

program = gc.Program()
x = program.input("x", gc.f32, ["batch", 2])
w = program.parameter("w", np.array([[3], [4]], np.float32))
program.output("y", gc.relu(x[:, ::-1] @ w) ** 2)
function = gc.Function(program, device="cpu", threads=1, seed=0)
outputs, tape = function.forward(x=np.array([[2, 1]], np.float32))
assert np.from_dlpack(outputs["y"]).tolist() == [[121]]
assert np.from_dlpack(tape.backward(retain=True)["x"]).tolist() == [[88, 66]]
assert np.from_dlpack(tape.backward(np.full((1, 1), 2, np.float32))["w"]).tolist() == [[44], [88]]
forward, backward = gc.split(gc.append_backward(program))
assert {value.name for value in backward.outputs} == {"x.grad", "w.grad"}

try:
    function.eval(np.zeros((1, 3), np.float32))
except gc.Error:
    pass
else:
    sys.exit("a wrong shape was taken")

rows = dict(np.load(files / "rows.npz"))
model = gc.load(files / "model.onnx", freeze=["*.bias"])
objective = model.copy()
objective.clear_outputs()
labels = objective.input("labels", gc.i64, ["batch"])
objective.output("loss", gc.cross_entropy(objective.value("logits"), labels))
before = gc.evaluate(objective, rows)["loss"]
gc.Function(gc.training_step(objective, gc.RMSprop(rate=0.01), clip_norm=1.0)).run(**rows)
history = gc.train(
    objective,
    rows,
    gc.AdamW(rate=0.03),
    epochs=30,
    batch=8,
    decay=gc.CosineDecay(),
    validation=rows,
)
assert history.records[-1].validation["loss"] < before / 2

with tempfile.TemporaryDirectory() as folder:
    gc.save(model, Path(folder) / "tuned.onnx", like=files / "model.onnx")
    tuned = gc.load(Path(folder) / "tuned.onnx")
    logits = np.from_dlpack(gc.Function(tuned).eval(rows["x"])[0])
assert (logits.argmax(1) == rows["labels"]).mean() > 0.8
