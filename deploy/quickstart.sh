#!/usr/bin/env bash
# Sets up, builds, and serves two real models over MPI ranks: a sentence model, and a language model.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

stagepipe=$root/build/bin/stagepipe
heading() { printf '\n== %s\n' "$1"; }

scratch=$(mktemp -d)
server=
clean_up() {
  if [[ -n $server ]] && kill "$server" 2>/dev/null; then wait "$server" || true; fi
  rm -rf "$scratch"
}
trap clean_up EXIT

wait_until_ready() {
  exec 3<"$scratch/ready"
  if ! read -r _ url <&3; then
    echo "error: the server did not start; its reason is above" >&2
    exit 1
  fi
}

stop_server() {
  "$stagepipe" stop --url "$url"
  wait "$server"
  server=
}

heading "Building stagepipe (a few minutes the first time)"
"$root/deploy/build.sh"
use_toolchain

heading "Getting Xenova/all-MiniLM-L6-v2"
python "$root/deploy/quickstart_model.py" "$scratch" >"$scratch/paths"
{ read -r model && read -r tokenizer; } <"$scratch/paths"
echo "$model"

heading "The plan"
"$stagepipe" plan "$model" --ranks 3 --memory 512MiB

heading "Serving it under mpirun on 3 ranks"
mkfifo "$scratch/ready"
# The variables let mpirun work as root, and on a machine that has no ssh.
OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_MCA_plm_ssh_agent=false \
  mpirun -n 3 --oversubscribe --bind-to none --stdin none --mca pml ob1 --mca btl self,sm \
  "$stagepipe" serve "$model" --name sentences --memory 512MiB --listen 127.0.0.1:0 \
  >"$scratch/ready" &
server=$!
wait_until_ready

heading "Which sentences are closest?"
python "$root/examples/sentences.py" --url "$url" --name sentences \
  --model "$model" --tokenizer "$tokenizer"

heading "Each rank's memory"
"$stagepipe" report --url "$url"
stop_server

heading "Exporting SmolLM2-135M-Instruct in 4 bits, with Microsoft's builder"
if [[ $model == "$scratch"/* ]] ||
  ! chat=$("$root/tools/language/export.sh" smollm2_135m-int4 2>"$scratch/export.log"); then
  [[ ! -f $scratch/export.log ]] || tail -n 3 "$scratch/export.log" >&2
  echo "It cannot be had here. Using a generated model instead, which writes nonsense." >&2
  chat=$scratch/generated-chat
  python "$root/deploy/quickstart_decoder.py" "$chat" "$tokenizer"
fi

heading "Serving it on 2 ranks"
"$stagepipe" serve "$chat" --name chat --ranks 2 --max-context 1024 --listen 127.0.0.1:0 \
  >"$scratch/ready" &
server=$!
wait_until_ready
question="What is the capital of France?"
printf '\n> %s\n' "$question"
"$stagepipe" chat --url "$url" --max-tokens 80 <<<"$question" 2>&1
stop_server

heading "Now serve your own model"
cat <<NEXT
  $stagepipe plan  your-model.onnx --ranks 4
  $stagepipe serve your-model.onnx --ranks 4
  curl http://127.0.0.1:8000/v2/models/your-model

A model with a tokenizer also answers OpenAI's clients, at http://127.0.0.1:8000/v1.
Add --hostfile FILE to spread the ranks over several machines. README.md has the rest.
NEXT
