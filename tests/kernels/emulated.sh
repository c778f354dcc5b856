#!/usr/bin/env bash
# On x86-64: runs the kernels' checks as other processors would, under Debian's qemu-user. Each must
# choose the set that it has, and NEON must give the bits that AVX2 gives.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/toolchain.sh"

"$root/deploy/build.sh" kernel_checks
cross=$root/.toolchain-arm
ensure_environment "$cross" "$root/tests/kernels/arm-environment.yml"
cd "$root"
"$cross/bin/aarch64-conda-linux-gnu-g++" -std=c++23 -O3 -ffp-contract=off -fno-trapping-math -I. \
  -march=armv8.2-a+dotprod -static-libstdc++ -static-libgcc -o build/tests/kernel_checks_arm \
  tests/kernels/checks.cpp kernels/*.cpp kernels/simd/*.cpp

old=$(qemu-x86_64 -cpu Nehalem build/tests/kernel_checks)
avx2=$(qemu-x86_64 -cpu Haswell build/tests/kernel_checks 2>/dev/null)
neon=$(qemu-aarch64 -cpu neoverse-n1 -L "$cross/aarch64-conda-linux-gnu/sysroot" build/tests/kernel_checks_arm)
printf '%s\n' "$old" "$avx2" "$neon"
[[ $old == portable* && $avx2 == avx2* && $neon == "${avx2/avx2/neon}" ]]
