#!/usr/bin/env bash
# Gives the checkout's build ONNX Runtime's WebGPU provider, for --device webgpu.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

carried=${STAGEPIPE_BUILD:-$root/build}/lib/stagepipe
[[ ! -d $carried/onnxruntime_ep_webgpu ]] || exit 0
use_toolchain
python -m pip install --quiet --root-user-action=ignore --no-deps --target "$carried" \
  'onnxruntime-ep-webgpu==0.4.*' >&2
