"""The build backend: scikit-build-core's, after setting up the toolchain."""

import os
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist

__all__ = ["build_sdist", "build_wheel"]

ROOT = Path(__file__).resolve().parents[2]
SET_UP = """set -euo pipefail
    source deploy/toolchain.sh
    use_toolchain
    ensure_environment "$root/.toolchain-package" deploy/package/environment.yml"""


def build_wheel(*arguments: Any, **options: Any) -> str:
    # These are pip's, for this process alone, and would mislead the toolchain's own pip.
    for name in list(os.environ):
        if name.startswith(("PYTHONPATH", "_PYPROJECT_HOOKS_", "PEP517_", "PIP_BUILD_TRACKER")):
            del os.environ[name]
    subprocess.run(["bash", "-c", SET_UP], cwd=ROOT, check=True)
    tools = [str(ROOT / folder / "bin") for folder in (".toolchain", ".toolchain-package")]
    os.environ["PATH"] = os.pathsep.join([*tools, os.environ["PATH"]])
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    return str(build.build_wheel(*arguments, **options))
