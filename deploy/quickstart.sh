#!/usr/bin/env bash
# Installs what is missing, builds, and shows a cold and then a warm torch.compile worker on a
# private daemon, and a tuned GEMM if there is a GPU. The daemon and its data are gone afterwards.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly venv=${XDG_CACHE_HOME:-$HOME/.cache}/kerncache/venv

step() { printf '\n== %s\n' "$*"; }

# Every worker starts with empty local caches, so only the daemon can warm it.
run_worker() {
  TORCHINDUCTOR_CACHE_DIR=$work/$1/inductor TRITON_CACHE_DIR=$work/$1/triton \
    kerncache run -- python tests/workloads/worker.py
}

clean_up() {
  kill "$daemon" 2>/dev/null && wait "$daemon"
  rm -rf "$work"
}

step "Installing what is missing (the first time, several gigabytes)"
deploy/install-deps.sh build cuda
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
# tests/run.sh uses this environment too, so both must ask for the same torch.
"$venv/bin/pip" install --quiet --constraint tests/requirements.txt torch numpy \
  --editable client/python

step "Building"
cmake --preset release >/dev/null
cmake --build --preset release --target programs
export PATH=$PWD/build/release/bin:$venv/bin:$PATH

step "Starting a private daemon"
unset "${!KERNCACHE_@}"
work=$(mktemp -d /tmp/kerncache-quickstart.XXXXXX)
kerncached --data-dir "$work/data" --runtime-dir "$work/run" 2>"$work/log" &
daemon=$!
trap 'set +e; clean_up' EXIT
export KERNCACHE_ENDPOINT=unix:$work/run/grpc.sock
kerncache status --wait 60s || {
  cat "$work/log" >&2
  exit 1
}

step "A cold worker compiles, and fills the cache"
run_worker cold

step "A second worker starts warm"
run_worker warm

step "kerncache stats"
kerncache stats

if [[ -e /dev/nvidiactl ]]; then
  step "kerncache tune 4096x4096x4096"
  kerncache tune 4096x4096x4096 || echo "No GEMM was tuned. Caching works all the same."
else
  step "There is no GPU here, so no GEMM is tuned"
fi

step "For your own jobs"
cat <<END
export PATH=$PWD/build/release/bin:\$PATH
pip install $PWD/client/python
kerncache run -- python train.py

docs/walkthrough.md shows more. To run it as a service for all users, see docs/install.md.
END
