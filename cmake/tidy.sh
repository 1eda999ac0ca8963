#!/usr/bin/env bash
# Runs clang-tidy, which takes no notice of #line, and names the original of each joined line.
#
#   tidy.sh FILE CLANG_TIDY [OPTION...]
set -euo pipefail

"${@:2}" "$1" 2>&1 | awk -v file="$1" '
  BEGIN {
    source = file
    while ((getline text <file) > 0) {
      origin[++number] = source ":" (++line)
      if (text ~ /^#line 1 "/) {
        source = substr(text, 10, length(text) - 10)
        line = 0
      }
    }
  }
  /^[0-9]+ warnings? generated\.$/ { next }
  index($0, file ":") == 1 {
    rest = substr($0, length(file) + 2)
    $0 = origin[rest + 0] substr(rest, index(rest, ":"))
  }
  { print }
'
