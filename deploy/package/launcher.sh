#!/bin/sh
# Stands in for one of Open MPI's programs in the archive, and tells it where the archive now is.
self=$(readlink -f "$0")
prefix=${self%/bin/*}
export OPAL_PREFIX="$prefix" PMIX_PREFIX="$prefix" PRTE_PREFIX="$prefix"
exec "$prefix/launchers/${0##*/}" "$@"
