#!/bin/sh
# Prints the version of this checkout: v1.2.3 at a tag, v1.2.3+4.gCOMMIT four commits after it, and with
# "dirty" added if files have changed. Prints nothing outside git.
set -eu
cd "$(dirname "$0")/.."
[ -e .git ] && commit=$(git rev-parse --short=12 HEAD 2>/dev/null) || exit 0

if tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then
  since=$(git rev-list --count "$tag..HEAD")
else
  tag=v0.0.0 since=$(git rev-list --count HEAD)
fi
dirty=
[ -z "$(git status --porcelain)" ] || dirty=.dirty

if [ "$since$dirty" = 0 ]; then echo "$tag"; else echo "$tag+$since.g$commit$dirty"; fi
