#!/usr/bin/env bash
# Installs what is missing, builds, lints, and runs every test that this machine can.
#
#   tests/run.sh [STEP...]     default: build style tidy ctest pytest newest sanitize
#   tests/run.sh releases      tests the plug-ins on each supported torch, or on those in $RELEASES
#   tests/run.sh newest        the core of those tests on the newest torch alone
#   tests/run.sh wheel         builds the wheel and tests it, which needs micromamba
#   tests/run.sh tools         installs JAX, FlashInfer, DeepGEMM and Helion, and tests with them
#   tests/run.sh engines       the same with vLLM, SGLang, their compilers and MagiCompiler
#
# All of the steps run even if one fails, unless that one is the build. So that no core idles,
# Python's packages are installed, and the sanitizers' programs built, behind the earlier steps.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/kerncache
readonly sources=(client common deploy kernels server tests)
readonly oldest_torch=2.8
# Tests often wait, so there are more workers than cores. support/schedule.py gives the order.
readonly pytest=(pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder)
export PATH=$cache/venv/bin:$PATH:$cache/seaweedfs/bin
# uv compiles no bytecode. Python does, for the few modules that are used, if it may keep it.
unset PYTHONDONTWRITEBYTECODE

# Takes a virtual environment and pip's arguments.
install_into() {
  # uv is much the faster, but does not read pip's configuration.
  uv pip install --quiet --cache-dir "$cache/uv" --system-certs --python "$@" ||
    pip --quiet --python "$1" install "${@:2}"
}

install_tools() {
  [[ -x $cache/venv/bin/pip ]] || python3 -m venv "$cache/venv"
  [[ -x $cache/venv/bin/uv ]] || pip install --quiet uv
  install_into "$cache/venv" --requirement tests/requirements.txt --editable client/python
  if [[ ! -e $cache/venv/warm ]]; then
    python -c 'import grpc, pytest, torch._inductor.compile_fx, torch._inductor.codegen.cpp'
    touch "$cache/venv/warm"
  fi
  # The S3 tier's tests run against SeaweedFS, and are skipped without it.
  if command -v micromamba >/dev/null && ! command -v weed >/dev/null; then
    micromamba create --quiet -y -p "$cache/seaweedfs" -c conda-forge seaweedfs
  fi
}

# Starts a function in a process group of its own. Its output is kept until `finish`.
start() {
  set -m
  "$1" >"$logs/$1" 2>&1 </dev/null &
  started[$1]=$!
  set +m
}

# Waits for what `start` started, unless that has been done, and returns its status.
finish() {
  [[ -v started[$1] ]] || return 0
  local status=0
  wait "${started[$1]}" || status=$?
  unset "started[$1]"
  cat "$logs/$1"
  return "$status"
}

stop() {
  [[ -v started[$1] ]] || return 0
  kill -- "-${started[$1]}" 2>/dev/null || true
  while pgrep --pgroup "${started[$1]}" --runstates D,R,S >/dev/null; do sleep 0.1; done
  finish "$1" &>/dev/null || true
}

clean_up() {
  for name in "${!started[@]}"; do stop "$name"; done
  rm -rf "$logs"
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
  find .ci cmake "${sources[@]}" -regex '.*\(\.sh\|\.ci/run\|/debian/p[a-z]*\)' -exec shellcheck {} +
}

check_types() (cd client/python && mypy)

build() { cmake --preset release >/dev/null && cmake --build --preset release "$@"; }

build_sanitized_when_idle() {
  nice -n 19 cmake --preset sanitize && nice -n 19 cmake --build --preset sanitize --parallel 1
}

sanitize() {
  stop build_sanitized_when_idle # On a busy machine it would never end.
  cmake --preset sanitize >/dev/null && cmake --build --preset sanitize &&
    ctest --preset sanitize --parallel "$(nproc)"
}

test_wheel() {
  deploy/wheel.sh && build --target programs || return
  local wheel=(dist/kerncache-*.whl) target status=0
  WHEEL=${wheel[0]} UV_CACHE_DIR=$cache/uv pytest -raP tests/wheel || status=$?

  # Some tests copy a program away from its libraries, and run it as another user.
  target=$(mktemp -d) && chmod 755 "$target" &&
    pip install --quiet --no-deps --target "$target" "${wheel[0]}" &&
    "$cache/wheel-toolchain/bin/patchelf" --force-rpath --set-rpath "$target/libexec/kerncache" \
      "$target"/bin/* &&
    KERNCACHE_BIN_DIR=$target/bin pytest --numprocesses 3 --dist loadgroup \
      tests/{server,compatibility,client/cli} || status=$?
  rm -rf "$target"
  return "$status"
}

test_tools() {
  build --target programs &&
    pip install --quiet --no-deps --upgrade --target "$cache/tools" -r tests/requirements-tools.txt &&
    PYTHONPATH=$cache/tools pytest tests/e2e/test_{build_tools,jax_and_helion}.py \
      tests/client/python/test_hooks.py
}

# First with the compilers that vLLM pins, and then with newer ones in front of those.
test_engines() {
  local venv=$cache/engines
  [[ -x $venv/bin/python ]] || python3 -m venv --without-pip "$venv"
  install_into "$venv" --requirement tests/requirements-engines.txt --editable client/python &&
    install_into "$venv" --no-deps --target "$venv/newer" -r tests/requirements-kernels.txt &&
    "$venv/bin/python" -m pytest tests/e2e/test_{jit,vllm}.py &&
    PYTHONPATH=$venv/newer "$venv/bin/python" -m pytest tests/e2e/test_jit.py
}

# It needs Python 3.12. It is not on PyPI, so MAGI_COMPILER must name it as pip would take it.
test_magi_compiler() {
  local prefix=$cache/magi-compiler
  if [[ -z ${MAGI_COMPILER:-} ]]; then echo "skipped: MAGI_COMPILER is not set" && return; fi
  [[ -x $prefix/bin/python ]] || micromamba create --quiet -y -p "$prefix" -c conda-forge python=3.12
  install_into "$prefix" 'torch==2.11.*' astor depyf graphviz pydantic-settings \
    --requirement tests/requirements-releases.txt --editable client/python &&
    install_into "$prefix" --no-deps "$MAGI_COMPILER" &&
    "$prefix/bin/python" -m pytest tests/e2e/test_frameworks.py -k magi
}

# Prints the minor releases of torch on PyPI, from the newest down to the oldest that is supported.
torch_releases() {
  pip index versions torch 2>/dev/null | sed -n 's/^Available versions: //p' |
    grep -oP '\d+\.\d+(?=\.\d)' | uniq | sed "/^$oldest_torch\$/q"
}

test_release() {
  local venv=$cache/releases/$1 other=$cache/venv/bin/python
  # A test upgrades a job from the usual torch to this one.
  if grep -q "^torch==$1\." tests/requirements.txt; then other=; fi
  [[ -x $venv/bin/python ]] || python3 -m venv --without-pip "$venv"
  install_into "$venv" "torch==$1.*" --requirement tests/requirements-releases.txt \
    --editable client/python &&
    OTHER_PYTHON=$other PATH=$venv/bin:$PATH \
      "${pytest[@]}" -m "$marks" tests/{client/python,e2e,server/tuner}
}

test_releases() {
  if (($# == 0)); then failed+=("listing the releases of torch"); fi
  build --target programs
  for release; do check test_release "$release"; done
}

(($# > 0)) || set -- build style tidy ctest pytest newest sanitize
for step; do
  if [[ ! $step =~ ^(style|build|tidy|ctest|sanitize|pytest|newest|releases|wheel|tools|engines)$ ]]; then
    echo "usage: $0 [build|style|tidy|ctest|pytest|newest|sanitize|releases|wheel|tools|engines]..." >&2
    exit 2
  fi
done

deploy/install-deps.sh build cuda tests
declare -A started=()
logs=$(mktemp -d)
trap clean_up EXIT
start install_tools
if [[ " ${*:2} " == *" sanitize "* ]]; then start build_sanitized_when_idle; fi

failed=()
for step; do
  if [[ $step =~ ^(style|pytest|newest|releases|wheel|tools|engines)$ ]]; then finish install_tools; fi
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
    pytest) check "${pytest[@]}" ;;
    newest | releases)
      read -rd '' -a releases <<<"${RELEASES:-$(torch_releases)}" || true
      marks=every_release
      if [[ $step == newest ]]; then releases=("${releases[@]:0:1}") marks+=" and not long"; fi
      test_releases "${releases[@]}"
      ;;
    wheel) check test_wheel ;;
    tools) check test_tools ;;
    engines)
      build --target programs
      check test_engines
      check test_magi_compiler
      ;;
  esac
done
finish install_tools

if ((${#failed[@]} > 0)); then
  printf '\nFailed:\n' >&2
  printf '  %s\n' "${failed[@]}" >&2
  exit 1
fi
printf '\nAll passed in %d s.\n' "$SECONDS"
