"""Uses the report in Chromium, with the mouse and the keys. Usage: report_test.py GRADCUT"""

import itertools
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import browser

TOOL = sys.argv.pop(1)
HOSTILE = '</script><img src=x onerror="alert(1)">&amp; <!-- \\ \' \x1b[31m'


def program(modules):
    """A chain with a product and a sine in each module."""
    matrix = {"dtype": "f32", "shape": [64, 64]}
    ops = []
    for (last, _), (name, module) in itertools.pairwise([("x", ""), *modules.items()]):
        for op, inputs, output in [
            ("matmul", [last, "w"], name + "_in"),
            ("sin", [name + "_in"], name),
        ]:
            ops.append(
                {
                    "op": op,
                    "inputs": inputs,
                    "outputs": [{"name": output, **matrix}],
                    "module": module,
                }
            )
    return {
        "format": "gradcut.program",
        "version": 1,
        "inputs": [{"name": name, **matrix} for name in "xw"],
        "ops": ops,
        "outputs": [{"name": list(modules)[-1]}],
    }


class Report(unittest.TestCase):
    def show(self, modules):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "model.json").write_text(json.dumps(program(modules)))
        report = folder / "report.html"
        subprocess.run(
            [TOOL, "report", folder / "model.json", "--output", report, "--seconds", "0.01"],
            check=True,
        )
        page = self.enterContext(browser.Browser())
        page.open(report)
        self.addCleanup(lambda: self.assertEqual(page.complaints, []))
        self.addCleanup(
            lambda: self.assertEqual(
                [url for url in page.requests if not url.startswith("data:")], [report.as_uri()]
            )
        )
        return page

    def test_it_opens_a_module_and_finds_a_value(self):
        page = self.show(
            {
                "a": "encoder.first",
                "b": "encoder.second",
                "c": "middle",
                "needle": "head.inner",
                "e": "head",
            }
        )
        self.assertEqual(page.texts(".box.forward .title"), ["encoder", "middle", "head"])
        self.assertCountEqual(page.texts(".box.backward .title"), ["encoder", "middle", "head"])
        self.assertGreaterEqual(len(page.texts(".crossing")), 3)

        page.click(".box.forward", "encoder")
        self.assertIn("Saved for backward", page.texts("#details")[0])
        page.click(".box.forward", "encoder", times=2)
        self.assertEqual(page.texts("#trail"), ["model / encoder"])
        self.assertEqual(page.texts(".box.forward .title"), ["first", "second"])

        page.type_into("#search", "NEEDLE_i")
        page.click("#matches .link", "needle_in")
        self.assertEqual(page.texts("#trail"), ["model / head / inner"])
        self.assertEqual(page.texts(".box.chosen .title"), ["matmul+sin"])
        self.assertIn("crosses to backward", page.texts("#details")[0])

        size = "document.querySelector('.box').getBoundingClientRect().width"
        before = page.evaluate(size)
        page.click("#zoom-in")
        self.assertGreater(page.evaluate(size), 1.2 * before)

        self.assertTrue(page.texts("#arena .saved.at-peak"))
        self.assertIn("needle_in", page.texts("#peak .link"))
        self.assertIn("matmul", page.texts("#by-op td div"))
        self.assertGreaterEqual(len(page.texts("#budget circle")), 2)

    def test_names_stay_text(self):
        page = self.show({HOSTILE: HOSTILE, "y": "other"})
        page.type_into("#search", "onerror")
        page.click("#matches .link")
        self.assertEqual(page.texts("#details h3")[0], HOSTILE)
        self.assertEqual(page.texts("img"), [])

    def test_a_crowd_of_ops_is_folded_into_parts(self):
        page = self.show({f"v{i}": "" for i in range(1000)})
        self.assertLess(len(page.texts(".box")), 100)
        page.type_into("#search", "v777")
        page.click("#matches .link", "v777")
        self.assertRegex(page.texts("#trail")[0], r"^model / part \d+ of 40")
        self.assertLess(len(page.texts(".box")), 100)


if __name__ == "__main__":
    if not browser.PROGRAM:
        print("skipped: Chromium is not installed")
        sys.exit(77)
    unittest.main()
