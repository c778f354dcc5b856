#!/usr/bin/env bash
# Sets up .toolchain/ and builds build/bin/stagepipe. Arguments name further targets to build.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

use_toolchain
cd "$root"
# A build folder is only good for the toolchain that it was configured with.
if ! cmp --silent "$toolchain/.stamp" build/.stamp; then
  rm -rf build
  cmake --preset release --log-level=WARNING >&2
  cp "$toolchain/.stamp" build/.stamp
fi
cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target stagepipe "$@" >&2
