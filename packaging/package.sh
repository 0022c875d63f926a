#!/usr/bin/env bash
# Makes the .deb and the .rpm from an unpacked Linux archive. scripts/dist.sh runs it.
# Usage: packaging/package.sh ARCHIVE-DIRECTORY VERSION GOARCH OUTPUT-DIRECTORY
set -euo pipefail

from=$1 version=${2#v} arch=$3 out=$4
packaging=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree
umask 022

# Both formats sort 1.2.3~rc1 before 1.2.3, and give a hyphen another meaning.
version=$(tr - '~' <<<"$version")

# put MODE DIRECTORY FILE...
put() {
  mkdir -p "$tree/$2"
  install -m "$1" "${@:3}" "$tree/$2"
}
put 755 usr/bin "$from/ringproxy" "$from/proxyctl"
put 644 usr/lib/systemd/system "$from/configs/ringproxy.service"
put 644 etc/ringproxy "$packaging/ringproxy.yaml"
put 600 etc/ringproxy "$packaging/ringproxy.env"
put 644 usr/share/fish/vendor_completions.d "$from"/completions/*.fish
put 644 usr/share/zsh/site-functions "$from"/completions/_*
mkdir -p "$tree"/usr/{lib/sysusers.d,share/bash-completion/completions,share/doc/ringproxy}
install -m 644 "$packaging/sysusers.conf" "$tree/usr/lib/sysusers.d/ringproxy.conf"
for program in ringproxy proxyctl; do
  install -m 644 "$from/completions/$program.bash" "$tree/usr/share/bash-completion/completions/$program"
done
cp -R "$from/docs" "$from/configs" "$from/CHANGELOG.md" "$tree/usr/share/doc/ringproxy"

case $arch in
  amd64) machine=x86_64 ;;
  arm64) machine=aarch64 ;;
  *) machine=$arch ;;
esac
rpmbuild --quiet -bb --target "$machine-linux" --define "version $version" --define "packaging $packaging" \
  --define "tree $tree" --define "_topdir $work/rpm" --define "_dbpath $work/db" \
  --define "_binary_payload w6.gzdio" "$packaging/ringproxy.spec" >/dev/null
mv "$work"/rpm/RPMS/*/*.rpm "$out"

mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}
size=$(du -sk "$tree" | cut -f1)
mkdir "$tree/DEBIAN"
printf 'Version: %s\nArchitecture: %s\nInstalled-Size: %s\n' "$version" "$arch" "$size" |
  cat "$packaging/control" - >"$tree/DEBIAN/control"
printf '/etc/ringproxy/%s\n' ringproxy.yaml ringproxy.env >"$tree/DEBIAN/conffiles"
install -m 755 "$packaging/postinstall.sh" "$tree/DEBIAN/postinst"
install -m 755 "$packaging/preremove.sh" "$tree/DEBIAN/prerm"
dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$out" >/dev/null
