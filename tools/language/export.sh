#!/usr/bin/env bash
# export.sh NAME...: exports language models (export.py has the names) unless they are cached
# already, and prints their folders. The cache is $STAGEPIPE_MODELS, or ~/.cache/stagepipe/models.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/toolchain.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe
models=${STAGEPIPE_MODELS:-$cache/models}
mkdir -p "$models"
prefix=$cache/language-env
for name in "$@"; do
  if [[ -d $models/$name ]]; then continue; fi
  ensure_environment "$prefix" "$root"/tools/language/{environment.yml,requirements.txt}
  overlay=
  if [[ $name == *-optimum || $name == *-encoder ]]; then
    overlay=$prefix/optimum
    [[ -d $overlay ]] || "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore \
      --no-deps --target "$overlay" --requirement "$root/tools/language/optimum-requirements.txt" >&2
  fi
  PYTHONPATH=$overlay "$prefix/bin/python" -W ignore "$root/tools/language/export.py" "$models" "$name" >&2
done
printf '%s\n' "${@/#/$models/}"
