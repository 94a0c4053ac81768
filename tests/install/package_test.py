"""Builds the library afresh in the three other ways that users may. It takes a quarter of an hour.

It installs what has been committed.
"""

import shutil
import sys
import tempfile
import unittest
from pathlib import Path

import problem
from problem import run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TRAINING = """
import pathlib, sys
import gradcut as gc
model = gc.load("model.onnx")
objective = model.copy()
objective.clear_outputs()
labels = objective.input("labels", gc.i64, ["batch"])
objective.output("loss", gc.cross_entropy(objective.value("logits"), labels))
x = gc.Random(0).normal([256, 3])
finder = gc.Program()
finder.output("labels", gc.argmax(finder.constant(x)))
data = {"x": x, "labels": gc.Function(finder).eval()[0]}
gc.train(objective, data, gc.Adam(rate=0.03), epochs=20)
gc.save(model, "tuned.onnx", like="model.onnx")
for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
    if any(name in line for name in ["libtbb", "libhwy", "libfmt", "libgradcut"]):
        assert sys.prefix in line, line
for name in ["_core.pyi", "nn.pyi", "torch/_rules/shapes.py"]:
    assert pathlib.Path(gc.__file__).parent.joinpath(name).exists(), name
"""


class Packages(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check_installing(self, requirement):
        run(sys.executable, "-m", "venv", self.folder / "clean")
        python, tool = (self.folder / "clean/bin" / name for name in ["python", "gradcut"])
        run(python, "-m", "pip", "install", requirement)
        problem.write(tool, self.folder)
        self.assertEqual(run(python, "-c", TRAINING, cwd=self.folder), "")
        self.assertGreater(problem.accuracy(tool, self.folder, self.folder / "tuned.onnx"), 0.9)

    def test_a_wheel(self):
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", self.folder, ROOT)
        self.check_installing(next(self.folder.glob("gradcut-*.whl")))

    def test_from_git(self):
        self.check_installing(f"git+{ROOT.as_uri()}")

    def test_as_a_subproject(self):
        source = shutil.copytree(HERE / "consumer", self.folder / "consumer")
        run("git", "clone", ROOT, source / "subprojects/gradcut")
        build = self.folder / "build"
        run("meson", "setup", build, source, "--force-fallback-for=gradcut", "--buildtype=plain")
        run("ninja", "-C", build)
        tool = ROOT / "build/programs/gradcut"
        problem.write(tool, self.folder)
        run(build / "tune", self.folder / "model.onnx", self.folder / "tuned.onnx")
        self.assertGreater(problem.accuracy(tool, self.folder, self.folder / "tuned.onnx"), 0.9)


if __name__ == "__main__":
    unittest.main()
