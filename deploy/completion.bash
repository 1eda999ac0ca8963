# shellcheck shell=bash disable=SC1090
source <(kerncache completion bash)
