#!/usr/bin/env bash
# run.sh SECONDS [request|frame|model|tokenizer|chat_template]...: fuzzes each target for that long, under ASan and UBSan.
# Only the sources that read the input are instrumented; the rest comes from the usual build.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/toolchain.sh"

seconds=${1:?usage: tests/fuzz/run.sh SECONDS [request|frame|model|tokenizer|chat_template]...}
shift
(($# > 0)) || set -- request frame model tokenizer chat_template
[[ -e $root/build/lib/libstagepipe.so ]] || "$root/deploy/build.sh"
ensure_environment "$root/.toolchain-lint" "$root/.ci/environment.yml"
cd "$root"

declare -A sources=(
  [request]="server/kserve/infer_request server/kserve/json_tensor server/kserve/infer_reply
    server/kserve/classification server/kserve/generate_request server/kserve/json_body server/http/compression
    tensor/value tensor/pool"
  [frame]="link/envelope link/frame link/receive_buffers base/correlation_id tensor/pool"
  [model]="model/wire_scan model/external_data model/not_onnx model/walk model/facts model/tensor_proto"
  [tokenizer]="text/tokenizer/*.cpp text/stop_strings"
  [chat_template]="text/template/*.cpp text/reply_reader text/tool_call"
)
clang=("$root/.toolchain-lint/bin/clang++-22" -std=c++23 -O1 -g1 -w "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all "--sysroot=$("$toolchain/bin/g++" -print-sysroot)"
  "--gcc-install-dir=$(dirname "$("$toolchain/bin/g++" -print-libgcc-file-name)")"
  -DNDEBUG -DONNX_ML=1 -DONNX_NAMESPACE=onnx -I. -Iruntime/include -Ibuild/generated
  -isystem "$toolchain/include")

for target in "$@"; do
  folder=$root/build-fuzz/$target
  mkdir -p "$folder/corpus"
  cp -L build/lib/libstagepipe.so.0 "$folder"
  files=()
  for source in ${sources[$target]}; do files+=("${source%.cpp}.cpp"); done
  "${clang[@]}" "tests/fuzz/$target.cpp" "${files[@]}" -o "$folder/fuzzer" "$folder/libstagepipe.so.0" \
    -L"$toolchain/lib" -Wl,-rpath,"$folder:$toolchain/lib" -Wl,--allow-shlib-undefined \
    -Wl,--as-needed "$toolchain"/lib/libabsl_*.so -lprotobuf -lonnx_proto -lfmt -lsimdjson -lz \
    -lboost_json -lcrypto -lonig -lutf8proc
  "$toolchain/bin/python" tests/fuzz/seeds.py "$target" "$folder/corpus"
  # Protobuf's own library is not instrumented, so its containers cannot be checked.
  (cd "$folder" && ASAN_OPTIONS=detect_container_overflow=0 ./fuzzer -max_total_time="$seconds" \
    -max_len=8192 -timeout=20 -print_final_stats=1 corpus)
done
