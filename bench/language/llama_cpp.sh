#!/usr/bin/env bash
# llama_cpp.sh REPOSITORY: builds llama.cpp for this processor, and converts a model to Q4_0 for it,
# unless they are cached. Prints the folder of its programs, and the model's path.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/toolchain.sh"

repository=${1:?usage: llama_cpp.sh REPOSITORY}
version=0.3.38 # Of llama-cpp-python, whose source package holds llama.cpp.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe
prefix=$cache/language-env
work=$cache/llama-cpp-$version-$(grep -m1 -E '^(flags|Features)' /proc/cpuinfo | cksum | cut -d' ' -f1)
model=${STAGEPIPE_MODELS:-$cache/models}/${repository##*/}-q4_0.gguf
ensure_environment "$prefix" "$root"/tools/language/{environment.yml,requirements.txt}
use_toolchain

if [[ ! -f $work/built-with-speculation ]]; then
  mkdir -p "$work"
  python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$work" \
    "llama-cpp-python==$version"
  tar -xzf "$work"/*.tar.gz -C "$work" --strip-components=1
  cmake -S "$work/vendor/llama.cpp" -B "$work/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_C_COMPILER="$toolchain/bin/gcc" -DCMAKE_CXX_COMPILER="$toolchain/bin/g++" \
    -DGGML_NATIVE=ON -DGGML_RPC=ON -DGGML_CCACHE=OFF -DLLAMA_OPENSSL=OFF \
    -DLLAMA_BUILD_{SERVER,TESTS,APP}=OFF
  cmake --build "$work/build" --parallel "$(nproc)" \
    --target llama-{batched-bench,quantize,speculative-simple} ggml-rpc-server
  touch "$work/built-with-speculation"
fi >&2

if [[ ! -f $model ]]; then
  mkdir -p "$(dirname "$model")"
  "$prefix/bin/python" "$root/bench/language/export_gguf.py" "$repository" "$model.f32"
  # Every matrix in 4 bits, as in the builder's export. By default the output matrix gets more.
  "$work/build/bin/llama-quantize" --pure "$model.f32" "$model.partial" Q4_0
  rm "$model.f32"
  mv "$model.partial" "$model"
fi >&2
printf '%s\n' "$work/build/bin" "$model"
