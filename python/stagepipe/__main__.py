"""The command `stagepipe`: this process becomes the program that the package carries."""

import os
import sys
from typing import NoReturn

from ._native import program


def main() -> NoReturn:
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
