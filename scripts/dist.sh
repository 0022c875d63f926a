#!/usr/bin/env bash
# Builds an archive for each target, and for Linux a .deb and an .rpm too. `make dist` runs it.
# Usage: scripts/dist.sh VERSION DIRECTORY OS/ARCH...
set -euo pipefail

version=$1
if [[ ! $version =~ ^v[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]]; then
  echo "The version is \"$version\". Run this in a git checkout, or as: make dist VERSION=v1.2.3" >&2
  exit 2
fi
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2
cd "$(dirname "$0")/.."
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022

make -s build VERSION="$version" BIN="$stage/host"
mkdir "$stage/completions"
for program in ringproxy proxyctl; do
  "$stage/host/$program" completion bash >"$stage/completions/$program.bash"
  "$stage/host/$program" completion zsh >"$stage/completions/_$program"
  "$stage/host/$program" completion fish >"$stage/completions/$program.fish"
done

mkdir "$stage/out"
for target in "$@"; do
  os=${target%/*} arch=${target#*/}
  name=ringproxy_${version#v}_${os}_$arch
  echo "Building $name"
  GOOS=$os GOARCH=$arch make -s build VERSION="$version" BIN="$stage/$name"
  cp -R "$stage/completions" configs docs CHANGELOG.md "$stage/$name"
  COPYFILE_DISABLE=1 tar -C "$stage" --owner=root:0 --group=root:0 -czf "$stage/out/$name.tar.gz" "$name"
  if [[ $os == linux ]]; then packaging/package.sh "$stage/$name" "$version" "$arch" "$stage/out"; fi
done

(cd "$stage/out" && { sha256sum -- * 2>/dev/null || shasum -a 256 -- *; } >"$out/SHA256SUMS")
mv "$stage"/out/* "$out"
cat "$out/SHA256SUMS"
