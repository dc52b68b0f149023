#!/bin/sh
# numba reads a cache only from a folder that it can write to, and the image's own is read-only.
set -e
mkdir -p "$NUMBA_CACHE_DIR"
cp -R /opt/neurorad/kernels/. "$NUMBA_CACHE_DIR"
exec neurorad "$@"
