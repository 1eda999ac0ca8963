#!/usr/bin/env bash
# Installs what is missing, builds, lints, and runs every test that this machine can.
#
#   tests/run.sh [STEP...]     default: style build tidy ctest sanitize pytest
#
# All of the steps run even if one fails, unless that one is the build.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/kerncache
readonly sources=(client common deploy kernels server tests)
export PATH=$cache/venv/bin:$PATH:$cache/seaweedfs/bin

install() {
  deploy/install-deps.sh build cuda tests
  [[ -x $cache/venv/bin/pip ]] || python3 -m venv "$cache/venv"
  "$cache/venv/bin/pip" install --quiet --requirement tests/requirements.txt --editable client/python
  # The S3 tier's tests run against SeaweedFS, and are skipped without it.
  if command -v micromamba >/dev/null && ! command -v weed >/dev/null; then
    micromamba create --quiet -y -p "$cache/seaweedfs" -c conda-forge seaweedfs
  fi
}

check() {
  printf '\n== %s\n' "$*"
  local start=$SECONDS
  "$@" || failed+=("$*")
  printf '== %d s\n' $((SECONDS - start))
}

# The version is fixed because each formats a little differently.
format_cpp() {
  find "${sources[@]}" -regex '.*\.\(cc\|h\|cu\|cuh\)' -exec clang-format-14 --dry-run --Werror {} +
}

check_shell() {
  find .ci "${sources[@]}" -regex '.*\(\.sh\|\.ci/run\|/debian/p[a-z]*\)' -exec shellcheck {} +
}

check_types() (cd client/python && mypy)

build() { cmake --preset release >/dev/null && cmake --build --preset release "$@"; }

sanitize() {
  cmake --preset sanitize >/dev/null && cmake --build --preset sanitize &&
    ctest --preset sanitize --parallel "$(nproc)"
}

(($# > 0)) || set -- style build tidy ctest sanitize pytest
for step; do
  if [[ ! $step =~ ^(style|build|tidy|ctest|sanitize|pytest)$ ]]; then
    echo "usage: $0 [style] [build] [tidy] [ctest] [sanitize] [pytest]" >&2
    exit 2
  fi
done

install
failed=()
for step; do
  case $step in
    style)
      check format_cpp
      check check_shell
      check ruff check .
      check ruff format --check .
      check check_types
      ;;
    build) build --target all ;;
    tidy) check build --target tidy -- -k 0 ;;
    ctest) check ctest --preset release --parallel "$(nproc)" ;;
    sanitize) check sanitize ;;
    # Tests in one file share fixtures and the build directory, and the slow files come early.
    pytest) check pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder ;;
  esac
done

if ((${#failed[@]} > 0)); then
  printf '\nFailed:\n' >&2
  printf '  %s\n' "${failed[@]}" >&2
  exit 1
fi
printf '\nAll passed in %d s.\n' "$SECONDS"
