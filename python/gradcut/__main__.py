"""The `gradcut` command, which is a native program that lies beside this file."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("gradcut"), ["gradcut", *sys.argv[1:]])


if __name__ == "__main__":
    main()
