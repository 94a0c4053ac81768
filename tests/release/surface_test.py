"""No name of a release has gone, and nothing that it froze has been edited.

Usage: surface_test.py TOOL LIBRARY [--list]

With --list, it prints today's names, for a release to freeze as `names.txt`.
"""

import hashlib
import re
import subprocess
import sys
import unittest
from pathlib import Path

import gradcut

TOOL, LIBRARY = sys.argv.pop(1), sys.argv.pop(1)
HERE = Path(__file__).resolve().parent


def printed(*command):
    return subprocess.check_output(command, text=True)


def commands():
    listing = printed(TOOL, "--help").lower().split("subcommands:")[1]
    for command in re.findall(r"^  (\w+)", listing, re.MULTILINE):
        options = re.findall(r"(?m)^ +((?:-\S+, +)*-\S+)", printed(TOOL, command, "--help"))
        yield " ".join(["tool", command, *re.findall(r"--[\w-]+", " ".join(options))])


def private_members():
    """Pairs of a class and a function that only its private part declares."""
    for header in (HERE.parents[1] / "include").rglob("*.hpp"):
        for owner, body in re.findall(
            r"(?ms)^(?:class|struct) (\w+)[^;{]*\{(.*?)^\};", header.read_text()
        ):
            outer, _, inner = body.partition("\n private:")
            hidden, shown = (
                set(re.findall(r"(?m)^  (?=[^ /])[^(\n]*?(\w+)\(", part)) for part in (inner, outer)
            )
            yield from ((owner, name) for name in hidden - shown)


def symbols():
    """Of the C API, and of C++ outside its inner namespaces."""
    scopes = {}
    private = set(private_members())
    for line in printed("nm", "-DC", "--defined-only", LIBRARY).splitlines():
        found = re.fullmatch(r"\S+ T (gradcut[\w:]*)(?:\[abi.*|\(.*|@.*)?", line)
        if found and not re.search("::(detail|ir|runtime)::", found[1]):
            scope, _, name = found[1].rpartition("::")
            if (scope.rpartition("::")[2], name) not in private:
                scopes.setdefault(f"C++ {scope}" if scope else "C gradcut.h", set()).add(name)
    for scope, names in scopes.items():
        yield " ".join([scope, *sorted(names)])


def python_names():
    def public(owner):
        return [name for name in sorted(vars(owner)) if not name.startswith("_")]

    yield " ".join(["Python gradcut", *public(gradcut)])
    for name in public(gradcut):
        if isinstance(member := getattr(gradcut, name), type) and public(member):
            yield " ".join([f"Python gradcut.{name}", *public(member)])


def surface():
    """Each line is a language, a scope, and the names in that."""
    return sorted([*commands(), *symbols(), *python_names()])


def names_in(lines):
    return {(*words[:2], name) for words in map(str.split, lines) for name in words[2:]}


class Releases(unittest.TestCase):
    def test_every_name_is_still_there(self):
        today = names_in(surface())
        for release in HERE.glob("v*"):
            frozen = names_in((release / "names.txt").read_text().splitlines())
            self.assertGreater(len(frozen), 500)
            self.assertEqual(frozen - today, set())

    def test_nothing_frozen_has_been_edited(self):
        digest = hashlib.sha256()
        for path in sorted(path for path in (HERE / "v1").rglob("*") if path.is_file()):
            digest.update(path.relative_to(HERE).as_posix().encode() + path.read_bytes())
        self.assertEqual(
            digest.hexdigest(), "758f89673c16e878d8aff0ad80edc3964764829cf45a544711959935c50d1a66"
        )


if __name__ == "__main__":
    if "--list" in sys.argv:
        print("\n".join(surface()))
    else:
        unittest.main()
