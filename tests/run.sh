#!/usr/bin/env bash
# Sets up, builds and tests. --full adds the slow suites: pretrained models, ONNX's own, huge ones.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

case "$*" in
  "") selection=(-m "not full") ;;
  --full) selection=(--no-loadscope-reorder) && export STAGEPIPE_FULL=1 ;;
  *)
    echo "usage: tests/run.sh [--full]" >&2
    exit 2
    ;;
esac

"$root/deploy/build.sh" all
use_toolchain
cd "$root"
ctest --test-dir build --output-on-failure --no-tests=error --parallel 2
python -m pytest --numprocesses 3 --dist loadfile "${selection[@]}" # They mostly wait.
