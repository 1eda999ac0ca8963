#!/usr/bin/env bash
# Installs what is missing on Debian 12 or Ubuntu 24.04. Uses sudo if it has anything to do.
#
#   deploy/install-deps.sh [GROUP...]     default: build cuda
#
#   build   the compiler and the libraries
#   cuda    NVRTC, cuBLAS and CUDA's headers, from NVIDIA's wheels, unless CUDA 13 is there
#   tests   the linters, and the programs that the tests run
set -euo pipefail

readonly build_packages=(
  ca-certificates cmake dpkg-dev file g++ ninja-build pkg-config protobuf-compiler
  protobuf-compiler-grpc python3-dev python3-venv
  libabsl-dev libarchive-dev libasio-dev libcli11-dev libcurl4-openssl-dev libfmt-dev
  libgmock-dev libgrpc++-dev libgtest-dev liblz4-dev libprotobuf-dev libpugixml-dev
  librocksdb-dev libssl-dev libtomlplusplus-dev libxxhash-dev libzstd-dev
  prometheus-cpp-dev zlib1g-dev
)
test_packages=(
  bubblewrap ccache clang clang-format-14 clang-tidy fuse3 git libclang-rt-dev libfuse3-dev
  openssl procps redis-server shellcheck strace systemd zstd
)
# Ubuntu has Chromium only as a snap, so the tests of the report's pages are skipped there.
if grep -qsx ID=debian /etc/os-release; then test_packages+=(chromium-headless-shell); fi
readonly cuda_wheels='cuda-toolkit[nvrtc,cublas,cudart,crt,cccl]==13.0.*'
readonly cuda_dir=/opt/kerncache/cuda

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
  local package missing=()
  for package; do
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>&1) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  if ! command -v apt-get >/dev/null; then
    echo "$0: this system has no apt-get; install its equivalents of: ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

has_cuda() {
  local root
  for root in "${CUDAToolkit_ROOT:-}" /usr/local/cuda "$cuda_dir"; do
    if [[ -n $root && -e $root/include/nvrtc.h ]] &&
      compgen -G "$root/lib*/libnvrtc.so.13" >/dev/null &&
      compgen -G "$root/lib*/libcublasLt.so.13" >/dev/null; then
      return 0
    fi
  done
  return 1
}

install_cuda() (
  install_packages ca-certificates python3-venv
  echo "Installing NVRTC and cuBLAS into $cuda_dir"
  umask 022
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  python3 -m venv "$work/venv"
  "$work/venv/bin/pip" install --quiet --target "$work/wheels" "$cuda_wheels"
  # Copied, so that root owns what the daemon loads; then renamed, so that it is never half there.
  as_root mkdir -p "$(dirname "$cuda_dir")"
  as_root cp -rT "$work/wheels/nvidia/cu13" "$cuda_dir.new"
  as_root mv -T "$cuda_dir.new" "$cuda_dir"
)

(($# > 0)) || set -- build cuda
for group; do
  case $group in
    build) install_packages "${build_packages[@]}" ;;
    cuda) if ! has_cuda; then install_cuda; fi ;;
    tests) install_packages "${test_packages[@]}" ;;
    *)
      echo "usage: $0 [build] [cuda] [tests]" >&2
      exit 2
      ;;
  esac
done
