"""Adds up the cases in Meson's test logs, and prints "N passed, N failed"."""

import json
import re
import sys
from pathlib import Path

SUMMARY = re.compile(r"test cases: *\d+ \| *(\d+) passed \| *(\d+) failed")
PYTHON_SUMMARY = re.compile(r"^(\d+) passed", re.MULTILINE)


def main() -> int:
    passed = failed = 0
    for log in map(Path, sys.argv[1:]):
        if not log.exists():  # the build failed
            failed += 1
            continue
        for line in log.read_text().splitlines():
            test = json.loads(line)
            if test["result"] == "SKIP":
                print(f"skipped: {test['name']}")
                continue
            summary = SUMMARY.search(test["stdout"] or "")
            good, bad = map(int, summary.groups()) if summary else (int(test["result"] == "OK"), 0)
            if cases := PYTHON_SUMMARY.search(test["stdout"] or ""):
                good = int(cases[1])
            passed += good
            # A crash, or a sanitizer's report at exit, fails a program without failing a case.
            # So does a filter that selects no case.
            failed += max(bad, test["result"] != "OK" or good == 0)
    print(f"{passed} passed, {failed} failed")
    return 0 if passed > 0 and failed == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
