"""Checks that `if (value)` does not compile, and that the message says what to use.

Usage: truth_test.py INCLUDE_FOLDER COMPILER...
"""

import subprocess
import sys


def compiled(body):
    source = f"#include <gradcut/ops.hpp>\nint f(const gradcut::Value& x) {{ {body} }}"
    command = [*sys.argv[2:], "-std=c++20", "-fsyntax-only", "-I", sys.argv[1], "-x", "c++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


assert compiled("return (x > 0).defined();").returncode == 0
refused = compiled("if (x > 0) return 1; return 0;")
assert refused.returncode != 0
assert "use where() or cond()" in refused.stderr, refused.stderr
