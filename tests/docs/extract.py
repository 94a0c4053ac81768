"""Turns each C++ example of some Markdown files into a test case.

Usage: extract.py OUTPUT.cpp PAGE.md...
"""

import re
import sys
from pathlib import Path

PRELUDE = """#include <atomic>
#include <cmath>
#include <iostream>
#include <thread>

#include "support/support.hpp"

namespace nn = gc::nn;
namespace onnx = gc::onnx;
"""


def main() -> None:
    parts = [PRELUDE]
    for page in map(Path, sys.argv[2:]):
        text = page.read_text()
        for block in re.finditer(r"^```cpp\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1)) + 1
            body = re.sub(r"^(#include|namespace) .*", "", block[1], flags=re.MULTILINE)
            parts.append(
                f'TEST_CASE("the example at {page.name}:{line} runs") {{\n'
                'const TemporaryFolder folder;\nstd::filesystem::current_path(folder / "");\n'
                f'const auto example = [] {{\n#line {line} "{page}"\n{body}}};\n'
                "CHECK_NOTHROW(example());\n}\n"
            )
    Path(sys.argv[1]).write_text("\n".join(parts))


if __name__ == "__main__":
    main()
