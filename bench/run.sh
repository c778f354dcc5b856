#!/usr/bin/env bash
# Measures everything in docs/performance.md, on a machine that is otherwise idle. The emulated
# cluster needs root. Exits with 1 if a target is missed. `bench/run.sh NAME [ARGUMENT...]` runs only
# bench/NAME.py.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

"$root/deploy/build.sh" test_ops session_bench kernels_bench only_avx2 bare_server tokenizer_driver _native
use_toolchain
cd "$root"
export PYTHONPATH=$root/tests/support:$root/build/python
if (($# > 0)); then exec python "bench/$1.py" "${@:2}"; fi

status=0
measure() {
  echo "== $*"
  "$@" || status=1
}

measure python bench/compare.py
measure python bench/emulated.py --svg docs/scaling.svg
measure python bench/generation.py
measure python bench/generation.py --model smollm2_1.7b --rounds 1 --no-rpc
measure python bench/emulated_generation.py
measure python bench/products.py
if [[ $(uname -m) == x86_64 ]]; then measure python bench/products.py --avx2; fi
for name in mixture sources one_stream emulated_speculation floating repository python_front text tokenizing throughput overhead overload cluster memory balance planning; do measure python "bench/$name.py"; done
for model in bert-base resnet-50; do measure build/tests/session_bench "$(bench/export_models.sh "$model")"; done
exit "$status"
