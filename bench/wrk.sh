#!/usr/bin/env bash
# Runs wrk, installing it unless it is cached already.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe/wrk-env
ensure_environment "$prefix" "$root/bench/wrk-environment.yml"
exec "$prefix/bin/wrk" "$@"
