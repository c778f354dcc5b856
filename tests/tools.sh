#!/usr/bin/env bash
# Installs the tools that the system tests drive, unless they are there, and prints their folder.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

tools=$root/.toolchain-test
ensure_environment "$tools" "$root"/tests/{environment.yml,requirements.txt}

# Without --platform, pip refuses the wheel where the glibc of the host is too old for it.
if [[ ! -x $tools/nvidia/perf_analyzer/bin/perf_analyzer ]]; then
  PYTHONNOUSERSITE=1 "$tools/bin/python" -m pip install --quiet --root-user-action=ignore \
    --upgrade --no-deps --platform manylinux_2_38_x86_64 --target "$tools/nvidia" \
    'perf-analyzer==2.60.*' >&2
fi
echo "$tools"
