"""Calls stagepipe's tokenizer, through tests/text/tokenizer_driver.cpp."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from server import BUILD

INVALID, DOES_NOT_FIT, UNSUPPORTED = 1, 3, 6


def ask(file: Path, requests: Iterable[list[Any]]) -> list[Any]:
    """An answer for each request, or only one if the file is refused. An error is a dict."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    words = [BUILD / "tests" / "tokenizer_driver", file]
    printed = subprocess.check_output(words, input=lines.encode())
    return [json.loads(line.decode()) for line in printed.splitlines()]
