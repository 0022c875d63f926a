#!/usr/bin/env bash
# Runs every fuzz target in turn, since go test takes only one at a time.
# Usage: scripts/fuzz.sh TIME PACKAGE...
set -euo pipefail

time=${1:?usage: $0 TIME PACKAGE...}
shift

# go test -list prints a package's targets, and then "ok PACKAGE".
go test -list '^Fuzz' "$@" |
  awk '/^Fuzz/ { targets[n++] = $1 } /^ok/ { while (n) print $2, targets[--n] }' |
  while read -r package target; do
    echo "$package $target"
    go test -run '^$' -fuzz "^$target\$" -fuzztime "$time" "$package"
  done
