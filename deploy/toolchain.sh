# shellcheck shell=bash
# Sourced by the other scripts: makes conda environments with whatever installer the machine has.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
toolchain=$root/.toolchain
export ORT_DISABLE_TELEMETRY=1 # For the Python tools. The program sets it for itself.

create_with_rattler() {
  local venv status=0
  venv=$(mktemp -d)
  if python3 -m venv "$venv" >/dev/null 2>&1 &&
    "$venv/bin/python" -m pip install --quiet py-rattler pyyaml >/dev/null 2>&1; then
    "$venv/bin/python" "$root/deploy/install_environment.py" "$1" "$2" || status=$?
  else
    echo "error: install micromamba, mamba or conda (or python3 with venv), then run this again" >&2
    status=1
  fi
  rm -rf "$venv"
  return "$status"
}

create_environment() {
  local conda
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --override-channels -c conda-forge --prefix "$1" --file "$2"
  elif conda=$(command -v mamba || command -v conda); then
    CONDA_ALWAYS_YES=true "$conda" env create --quiet --prefix "$1" --file "$2"
  else
    create_with_rattler "$1" "$2"
  fi
}

# ensure_environment PREFIX ENVIRONMENT_FILE [PIP_REQUIREMENTS]
# Does nothing if PREFIX is complete, was made from these files, and has not been moved.
ensure_environment() {
  local prefix=$1 stamp
  stamp=$({ echo "$prefix" && cat "${@:2}"; } | cksum)
  if [[ -f $prefix/.stamp && $(<"$prefix/.stamp") == "$stamp" ]]; then return; fi
  echo "installing $prefix from conda-forge" >&2
  rm -rf "$prefix"
  create_environment "$prefix" "$2" >&2
  if (($# > 2)); then
    PYTHONNOUSERSITE=1 "$prefix/bin/python" -m pip install --quiet --no-warn-script-location \
      --root-user-action=ignore --requirement "$3" >&2
  fi
  echo "$stamp" >"$prefix/.stamp"
}

# fetch_xgrammar PREFIX FOLDER: unpacks its makers' source package there, with that environment's
# pip. No current build of it can be linked from C++.
fetch_xgrammar() {
  local version=0.2.9
  if [[ -f $2/.$version ]]; then return; fi
  rm -rf "$2" && mkdir -p "$2"
  PYTHONNOUSERSITE=1 "$1/bin/python" -m pip download --quiet --no-deps --no-binary xgrammar \
    --dest "$2" "xgrammar==$version" >&2
  tar -xzf "$2/xgrammar-$version.tar.gz" -C "$2" --strip-components=1 --no-same-owner
  touch "$2/.$version"
}

# Puts the toolchain first on PATH, installing it if need be.
use_toolchain() {
  ensure_environment "$toolchain" "$root/environment.yml" "$root/deploy/requirements.txt"
  fetch_xgrammar "$toolchain" "$toolchain/share/xgrammar"
  export PATH=$toolchain/bin:$PATH PYTHONNOUSERSITE=1
}
