#!/usr/bin/env bash
# Regenerates kerncache/v1/ from every .proto file. Use protoc 3.21, as in Debian 12 and Ubuntu
# 24.04: its output runs on protobuf 4 to 7, whereas later ones demand a runtime of their own age.
set -euo pipefail
cd "$(dirname "$0")"
protoc --proto_path=../../proto --python_out=. --pyi_out=. ../../proto/kerncache/v1/*.proto
