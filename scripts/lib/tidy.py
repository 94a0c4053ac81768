"""Runs clang-tidy on every source file, skipping those that passed with the same inputs.

Usage: tidy.py CLANG_TIDY BUILD_FOLDER CACHE_FOLDER

A pass is recorded under a hash of the tool's version, its settings, the compile command, and the
text of the file and of every header of the project that it reaches.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
PRECOMPILED = re.compile(r" -fpch-preprocess| -include(-pch)? \S+")
ROOTS = [Path(name) for name in ["include", "src", "programs", "python", "tests"]]
ON_MPI = [Path("programs/mpi/module.cpp"), Path("tests/distributed/mpi_test.cpp")]


def reached_from(source: Path) -> list[Path]:
    found = [source]
    for path in found:
        for included in INCLUDE.findall(path.read_text()):
            candidates = (root / included for root in [path.parent, *ROOTS])
            found += [file for file in candidates if file.is_file() and file not in found]
    return found


def main() -> int:
    tool, build, cache = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([tool, "--version"], text=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    for entry in entries:
        entry["command"] = PRECOMPILED.sub("", entry["command"])
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(entries))
    commands = {(build / entry["file"]).resolve(): entry["command"] for entry in entries}
    sources = sorted(source for root in ROOTS for source in root.rglob("*.cpp"))

    def passes(source: Path) -> bool:
        if source.resolve() not in commands and ("cuda" in source.parts or source in ON_MPI):
            return True  # some are built only with the toolkit or MPI, and one only without
        if source.resolve() not in commands:
            print(f"{source} is not part of the build")
            return False
        settings = [folder / ".clang-tidy" for folder in source.parents]
        texts = [path.read_text() for path in settings + reached_from(source) if path.exists()]
        key = hashlib.sha256(json.dumps([version, commands[source.resolve()], texts]).encode())
        record = cache / key.hexdigest()
        if not record.exists():
            command = [tool, "--quiet", "-p", str(database), str(source)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            record.touch()
        return True

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = list(pool.map(passes, sources)).count(False)
    print(f"clang-tidy: {len(sources)} files, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
