#!/usr/bin/env bash
# install.sh mpi4py|torch: installs a peer's environment unless it is cached, and prints its folder.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/toolchain.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe
case ${1:-} in
  mpi4py)
    prefix=$cache/peers-env
    ensure_environment "$prefix" "$root"/bench/peers/{environment.yml,requirements.txt}
    ;;
  torch)
    prefix=$cache/export-env
    ensure_environment "$prefix" "$root/bench/export-environment.yml"
    ;;
  *)
    echo "usage: install.sh mpi4py|torch" >&2
    exit 2
    ;;
esac
echo "$prefix"
