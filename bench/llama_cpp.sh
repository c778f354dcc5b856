#!/usr/bin/env bash
# llama_cpp.sh REPOSITORY: installs llama.cpp and converts a model for it, unless they are cached.
# Prints the paths of llama-server and of the model.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

repository=${1:?usage: llama_cpp.sh REPOSITORY}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe
prefix=$cache/llama-cpp-env
model=${STAGEPIPE_MODELS:-$cache/models}/${repository##*/}-f32.gguf
ensure_environment "$prefix" "$root/bench/llama-cpp-environment.yml"
if [[ ! -f $model ]]; then
  mkdir -p "$(dirname "$model")"
  "$prefix/bin/python" "$root/bench/export_gguf.py" "$repository" "$model" >&2
fi
printf '%s\n' "$prefix/bin/llama-server" "$model"
