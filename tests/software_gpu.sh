#!/usr/bin/env bash
# Installs the WebGPU provider and Mesa's software driver, unless they are there, and prints that
# driver's manifest, for VK_DRIVER_FILES.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

exec 9<"${BASH_SOURCE[0]}"
flock 9 # Several test files may ask at once.
"$root/deploy/webgpu.sh"
ensure_environment "$root/.toolchain-vulkan" "$root/tests/vulkan-environment.yml"
echo "$root"/.toolchain-vulkan/share/vulkan/icd.d/lvp_icd.*.json
