#!/usr/bin/env bash
# Exports pretrained BERT-base and ResNet-50 to the model cache, unless they are there already,
# and prints their paths. The cache is $STAGEPIPE_MODELS, or ~/.cache/stagepipe/models.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe
models=${STAGEPIPE_MODELS:-$cache/models}
if [[ ! -f $models/bert-base.onnx || ! -f $models/resnet-50.onnx ]]; then
  ensure_environment "$cache/export-env" "$root/bench/export-environment.yml"
  "$cache/export-env/bin/python" -W ignore "$root/bench/export_models.py" "$models" >&2
fi
printf '%s\n' "$models/bert-base.onnx" "$models/resnet-50.onnx"
