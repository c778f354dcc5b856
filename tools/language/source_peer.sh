#!/usr/bin/env bash
# source_peer.sh KIND NAME: runs source_peer.py, after installing the libraries that it compares with.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")

folder=$("$here/export.sh" "$2-optimum")
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/stagepipe/language-env
[[ -d $prefix/sources ]] || "$prefix/bin/python" -m venv --system-site-packages "$prefix/sources"
"$prefix/sources/bin/python" -m pip install --quiet ctranslate2 soundfile soxr >&2
PYTHONPATH=$prefix/optimum exec "$prefix/sources/bin/python" -W ignore "$here/source_peer.py" "$1" "$2" "$folder"
