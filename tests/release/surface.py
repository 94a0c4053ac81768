"""The names that the tool and the Python package have today, and the format of the frozen lists."""

import re
import subprocess

import gradcut


def output_of(*command):
    return subprocess.check_output(command, text=True)


def tool_flags(tool):
    """Returns the triples ("tool", command, flag)."""
    listing = output_of(tool, "--help").lower().split("subcommands:")[1]
    found = set()
    for command in re.findall(r"(?m)^  (\w+)", listing):
        options = re.findall(r"(?m)^ +((?:-\S+, +)*-\S+)", output_of(tool, command, "--help"))
        flags = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(options))
        found |= {("tool", command, flag) for flag in flags}
    return found


def python_names():
    """Returns the triples ("Python", package or class, name)."""

    def public(owner):
        return [name for name in vars(owner) if not name.startswith("_")]

    found = {("Python", "gradcut", name) for name in public(gradcut)}
    for name in public(gradcut):
        if isinstance(member := getattr(gradcut, name), type):
            found |= {("Python", f"gradcut.{name}", inner) for inner in public(member)}
    return found


def read_rows(path):
    """Returns the words of each line of a frozen list."""
    return [line.split() for line in path.read_text().splitlines()]
