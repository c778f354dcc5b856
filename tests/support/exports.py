"""Pretrained models as ONNX files."""

import contextlib
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from server import ROOT


def exported(name: str) -> Path:
    """By its name in export_models.py. Exports it unless it is cached already."""
    script = ROOT / "bench" / "export_models.sh"
    return Path(subprocess.check_output([script, name], text=True).strip())


def language_model(name: str) -> Path:
    """By its name in export.py. Exports it unless it is cached already."""
    script = ROOT / "tools" / "language" / "export.sh"
    return Path(subprocess.check_output([script, name], text=True).strip())


@contextlib.contextmanager
def language_peer(name: str, kind: str, model: Path | str) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that asks tools/language/NAME_peer.py."""
    words = [str(ROOT / "tools" / "language" / f"{name}_peer.sh"), kind, str(model)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def ask(request: Any) -> Any:
            assert peer.stdin is not None and peer.stdout is not None
            print(json.dumps(request), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        yield ask
