#!/usr/bin/env bash
# A batch job on four nodes, with a rank on each:
#
#   STAGEPIPE_HOME=/path/to/checkout sbatch slurm-job.sh MODEL INPUT_FOLDER OUTPUT_FOLDER [OPTION...]
#
# Every node needs the checkout, built, at that path. Only the first node reads the model and the
# inputs. Slurm starts the job again if a node fails, and the loop does if a rank does; --resume
# then skips the inputs that have an output. If home folders are shared or small, give --weight-cache-dir a
# folder on each node's own disk.
#
#SBATCH --job-name=stagepipe
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

home=${STAGEPIPE_HOME:?set it to the checkout of stagepipe}

for attempt in 1 2 3; do
  status=0
  "$home/.toolchain/bin/mpirun" --bind-to none --stdin none \
    "$home/build/bin/stagepipe" run "$1" --input "$2" --output "$3" --resume "${@:4}" ||
    status=$?
  # Done, bad input, and too large: another attempt would end the same way.
  case $status in 0 | 2 | 3) break ;; esac
  echo "attempt $attempt ended with status $status" >&2
done
exit "$status"
