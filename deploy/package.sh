#!/usr/bin/env bash
# Builds, in dist/, a wheel; a conda channel with stagepipe in it; and an archive that runs from any
# folder without conda. Prints their paths. With the argument `wheel`, it builds only that.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

dist=$root/dist
tools=$root/.toolchain-package
ensure_environment "$tools" "$root/deploy/package/environment.yml"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

case "$*" in
  "" | wheel) ;;
  *) echo "usage: deploy/package.sh [wheel]" >&2 && exit 2 ;;
esac

"$tools/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch/plain" "$root" >&2
rm -f "$dist"/stagepipe-*.whl
# It has its libraries already, so this only checks them, and names the oldest system that will do.
PATH=$tools/bin:$PATH auditwheel repair -z 9 --exclude libmpi.so.40 --wheel-dir "$dist" "$scratch"/plain/*.whl >&2
if [[ $* == wheel ]]; then echo "$dist"/stagepipe-*.whl && exit; fi

# The other two carry ONNX Runtime's library and licence, from its makers' wheel.
"$tools/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps --target "$scratch/wheel" \
  "$(grep -o '^onnxruntime==[0-9.]*' "$root/deploy/requirements.txt")" >&2
export STAGEPIPE_ONNXRUNTIME=$scratch/wheel/onnxruntime STAGEPIPE_XGRAMMAR=$scratch/xgrammar
fetch_xgrammar "$tools" "$STAGEPIPE_XGRAMMAR"

PATH=$PATH:$tools/bin "$tools/bin/rattler-build" build --recipe "$root/deploy/package/recipe.yaml" \
  --channel conda-forge --output-dir "$scratch/channel" --package-format conda:10 >&2
rm -rf "$dist/channel" && mkdir -p "$dist/channel"
cp -r "$scratch"/channel/{noarch,linux-*} "$dist/channel"

"$tools/bin/micromamba" create --yes --always-copy --root-prefix "$scratch/mamba" \
  ${SSL_CERT_FILE:+--ssl-verify "$SSL_CERT_FILE"} \
  --override-channels -c "file://$dist/channel" -c conda-forge --prefix "$scratch/prefix" stagepipe >&2
read -r _ version _ < <("$scratch/prefix/bin/stagepipe" --version)
name=stagepipe-$version-linux-$(uname -m)
mv "$scratch/prefix" "$scratch/$name"
cd "$scratch/$name"

mv bin "$scratch/programs"
mkdir bin launchers licences
mv "$scratch/programs/stagepipe" bin
for program in mpirun mpiexec prterun prted prte ompi_info; do
  mv "$scratch/programs/$program" launchers
  cp "$root/deploy/package/launcher.sh" "bin/$program"
done
grep -hoP '"extracted_package_dir": "\K[^"]+' conda-meta/*.json | while read -r folder; do
  if [[ -d $folder/info/licenses ]]; then cp -r "$folder/info/licenses" "licences/${folder##*/}"; fi
done
rm -rf conda-meta sbin libexec share/{doc,info,man} lib/pkgconfig
find include lib/cmake -mindepth 1 -maxdepth 1 ! -name stagepipe -exec rm -rf {} +
find lib -name '*.a' -delete
tar -C "$scratch" --owner=0 --group=0 -czf "$scratch/archive" "$name"
mv "$scratch/archive" "$dist/$name.tar.gz"
printf '%s\n' "$dist/channel" "$dist/$name.tar.gz" "$dist"/stagepipe-*.whl
