"""An untrained ONNX model, and rows on which it should learn which of three numbers is largest."""

import json
import random
import struct
import subprocess


def run(*command, **options):
    """Returns all that it printed."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, f"{command}: {done.stdout}"
    return done.stdout


def write(tool, folder):
    """Writes model.onnx and rows.csv."""
    draw = random.Random(0)
    weights = [draw.gauss(0, 0.1) for _ in range(9)]
    header = json.dumps({"w": {"dtype": "F32", "shape": [3, 3], "data_offsets": [0, 36]}}).encode()
    (folder / "model.safetensors").write_bytes(
        struct.pack("<Q", len(header)) + header + struct.pack("<9f", *weights)
    )
    rows = {"dtype": "f32", "shape": ["batch", 3]}
    program = {
        "format": "gradcut.program",
        "version": 1,
        "inputs": [
            {"name": "x", **rows},
            {"name": "w", "dtype": "f32", "shape": [3, 3], "role": "parameter"},
        ],
        "ops": [{"op": "matmul", "inputs": ["x", "w"], "outputs": [{"name": "logits", **rows}]}],
        "outputs": [{"name": "logits"}],
    }
    (folder / "model.json").write_text(json.dumps(program))
    run(tool, "convert", folder / "model.json", folder / "model.onnx")
    table = [[draw.gauss(0, 1) for _ in range(3)] for _ in range(300)]
    lines = [",".join(map(str, [*row, row.index(max(row))])) for row in table]
    (folder / "rows.csv").write_text("\n".join(["a,b,c,label", *lines]))


def accuracy(tool, folder, model):
    text = run(
        tool, "eval", model, "--data", folder / "rows.csv", "--loss", "cross_entropy", "--json"
    )
    return json.loads(text)["accuracy"]
