"""Pretrained models as ONNX files."""

import subprocess
from pathlib import Path

from server import ROOT


def exported(name: str) -> Path:
    """By its name in export_models.py. Exports it unless it is cached already."""
    script = ROOT / "bench" / "export_models.sh"
    return Path(subprocess.check_output([script, name], text=True).strip())


def language_model(name: str) -> Path:
    """By its name in export.py. Exports it unless it is cached already."""
    script = ROOT / "tools" / "language" / "export.sh"
    return Path(subprocess.check_output([script, name], text=True).strip())
