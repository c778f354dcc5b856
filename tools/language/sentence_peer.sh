#!/usr/bin/env bash
# Runs sentence_peer.py with these arguments, after installing the libraries that it compares with.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/toolchain.sh"

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe/language-env
ensure_environment "$prefix" "$root"/tools/language/{environment.yml,requirements.txt}
[[ -d $prefix/sentences ]] || "$prefix/bin/python" -m venv --system-site-packages "$prefix/sentences"
"$prefix/sentences/bin/python" -m pip install --quiet sentence-transformers fastembed >&2
exec "$prefix/sentences/bin/python" -W ignore "$root/tools/language/sentence_peer.py" "$@"
