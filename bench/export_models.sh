#!/usr/bin/env bash
# export_models.sh [NAME...]: exports pretrained models (by default bert-base and resnet-50; see
# export_models.py for the others) unless they are cached already, and prints their paths.
# The cache is $STAGEPIPE_MODELS, or ~/.cache/stagepipe/models.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe
models=${STAGEPIPE_MODELS:-$cache/models}
mkdir -p "$models"
(($# > 0)) || set -- bert-base resnet-50
for name in "$@"; do
  if [[ ! -f $models/$name.onnx ]]; then
    ensure_environment "$cache/export-env" "$root/bench/export-environment.yml"
    "$cache/export-env/bin/python" -W ignore "$root/bench/export_models.py" "$name" \
      "$models/$name.onnx" >&2
  fi
  echo "$models/$name.onnx"
done
