#!/usr/bin/env bash
# Builds dist/kerncache-*-manylinux_2_28_x86_64.whl, with a toolchain from conda-forge. Needs
# micromamba, but not root. A second run compiles only what has changed.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/kerncache/wheel-toolchain
readonly specification=deploy/wheel/environment.yml
readonly build=build/wheel

if ! cmp -s "$specification" "$toolchain/environment.yml"; then
  if ! command -v micromamba >/dev/null; then
    echo "$0: needs micromamba on PATH, to install a compiler and libraries from conda-forge" >&2
    exit 1
  fi
  rm -rf "$toolchain"
  micromamba create --quiet --yes --prefix "$toolchain" --file "$specification"
  cp "$specification" "$toolchain/environment.yml"
fi
# CMake remembers what it found in an earlier toolchain.
[[ $build/toolchain -nt $toolchain/environment.yml ]] || rm -rf "$build"
rm -rf "$build/plain"
mkdir -p "$build"
touch "$build/toolchain"

# Nothing may come from this machine's own libraries, whose glibc may be newer.
unset CFLAGS CPATH CPPFLAGS CXXFLAGS LDFLAGS LD_LIBRARY_PATH LIBRARY_PATH PKG_CONFIG_PATH PYTHONPATH
export PATH=$toolchain/bin:$PATH PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig
python -m pip wheel --verbose --no-build-isolation --no-deps --no-index --wheel-dir "$build/plain" \
  --config-settings "build-dir=$build/cmake" \
  --config-settings "cmake.toolchain-file=$PWD/deploy/wheel/toolchain.cmake" \
  --config-settings "cmake.define.TOOLCHAIN=$toolchain" .
python deploy/wheel/repair.py "$build"/plain/*.whl dist
