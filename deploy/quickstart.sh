#!/usr/bin/env bash
# Sets up, builds, and serves a real sentence model on 3 MPI ranks, from download to memory report.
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
exec 3<"$scratch/ready"
if ! read -r _ url <&3; then
  echo "error: the server did not start; its reason is above" >&2
  exit 1
fi

heading "Which sentences are closest?"
python "$root/examples/sentences.py" --url "$url" --name sentences \
  --model "$model" --tokenizer "$tokenizer"

heading "Each rank's memory"
"$stagepipe" report --url "$url"
"$stagepipe" stop --url "$url"
wait "$server"
server=

heading "Now serve your own model"
cat <<NEXT
  $stagepipe plan  your-model.onnx --ranks 4
  $stagepipe serve your-model.onnx --ranks 4
  curl http://127.0.0.1:8000/v2/models/your-model

Add --hostfile FILE to spread the ranks over several machines. README.md has the rest.
NEXT
