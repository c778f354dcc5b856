#!/usr/bin/env bash
# variant.sh mpich|threads|coverage [PYTEST_ARGUMENT...]: runs the tests on another kind of build.
set -euo pipefail
# shellcheck source=deploy/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/toolchain.sh"

use_toolchain
cd "$root"
variant=${1:-}
export STAGEPIPE_BUILD=$root/build-$variant
reports=$STAGEPIPE_BUILD/reports
units=.
systems=(tests/system)
case $variant in
  mpich)
    export STAGEPIPE_MPICH=$root/.toolchain-mpich
    ensure_environment "$STAGEPIPE_MPICH" tests/mpich-environment.yml
    ;;
  threads)
    export TSAN_OPTIONS="ignore_noninstrumented_modules=1 report_thread_leaks=0 log_path=$reports/race"
    # These parts of Open MPI place or patch memory in ways that the sanitizer forbids.
    export PMIX_MCA_gds=hash OMPI_MCA_memory=^patcher UCX_MEM_EVENTS=no
    units='links|Threads'
    # The sanitizer's own memory would break the tests of budgets.
    systems=(tests/system/test_{generation,lifecycle,protocol,recovery,scaling,sequences,serving}.py
      -k 'not (automatic_replicas or passes_over)')
    ;;
  coverage)
    # The counters make each process too large for the tight budgets of these.
    systems+=(-k 'not (automatic_replicas or does_not_fit_does_fit or fit_only_alone or passes_over)')
    ;;
  *)
    echo "usage: tests/variant.sh mpich|threads|coverage [PYTEST_ARGUMENT...]" >&2
    exit 2
    ;;
esac
shift

cmake --preset "$variant" --log-level=WARNING
cmake --build "$STAGEPIPE_BUILD" --parallel "$(nproc)"
if [[ $variant == mpich ]]; then "$STAGEPIPE_BUILD/bin/stagepipe" --version | grep MPICH; fi
rm -rf "$reports" && mkdir "$reports"
find "$STAGEPIPE_BUILD" -name '*.gcda' -delete
status=0
ctest --test-dir "$STAGEPIPE_BUILD" -R "$units" --output-on-failure --no-tests=error --parallel 2 || status=1
python -m pytest -m "not full" --numprocesses 3 --dist loadfile "${systems[@]}" "$@" || status=1

if compgen -G "$reports/race.*" >/dev/null; then
  grep --no-filename '^SUMMARY' "$reports"/race.* | sort | uniq -c
  echo "error: ThreadSanitizer's reports are in $reports" >&2
  status=1
fi
if [[ $variant == coverage ]]; then
  python -m gcovr "$STAGEPIPE_BUILD" --filter '(?!tests|bench|build|examples)[a-z]+/' \
    --gcov-executable gcov --gcov-ignore-parse-errors all -j 2 \
    --merge-lines --txt "$reports/lines.txt" --print-summary
  echo "the lines that never ran are in $reports/lines.txt"
fi
exit "$status"
