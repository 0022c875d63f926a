#!/usr/bin/env bash
# Gets Debian packages without adding a service to the machine. scripts/install-deps.sh runs it.
#
#   scripts/debian.sh unpack PROGRAM=PACKAGE...
#     Unpacks the packages, and those that they need and the machine lacks, in .tools/debian, and puts a
#     launcher for each program in .tools/bin. It needs no root, and runs none of a package's scripts.
#     A library has no program, and is given as =PACKAGE.
#   scripts/debian.sh install PACKAGE...
#     Installs, as root, the compilers and interpreters that work only in their usual place. It refuses
#     if any package that they would bring has a service.
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
tree=$tools/debian
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# apt keeps its lists and downloads in our folder. Its hooks are for the machine's own, and some start a daemon.
mkdir -p "$work"/{lists,archives}/partial
cat >"$work/apt.conf" <<END
Dir::State::Lists "$work/lists";
Dir::Cache "$work";
Dir::Cache::Archives "$work/archives";
APT::Sandbox::User "$(id -un)";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
apt=(apt-get -c "$work/apt.conf" -qq -y)

download() {
  "${apt[@]}" -o Debug::NoLocking=true update
  "${apt[@]}" -o Debug::NoLocking=true install --download-only "$@"
}

# write_launcher PROGRAM makes .tools/bin/PROGRAM, which runs the unpacked program with the unpacked libraries.
write_launcher() {
  local program=$1 folder path='' settings='' file=$1 options=''
  if [[ $program == php ]]; then file=php.default; fi
  # Chromium's own launcher, in usr/bin, names absolute paths.
  for folder in usr/bin usr/sbin bin sbin usr/lib/chromium; do
    if is_unpacked "$tree/$folder/$file"; then path=$folder/$file; fi
  done
  if [[ -z $path ]]; then
    echo "The packages that were unpacked in $tree have no program $program." >&2
    exit 1
  fi
  # shellcheck disable=SC2016 # The launcher expands these.
  case $program in
    rpm*) settings='RPM_CONFIGDIR="$tree/usr/lib/rpm"' ;;
    systemd-analyze) settings='SYSTEMD_UNIT_PATH="$tree/lib/systemd/system:$tree/usr/lib/systemd/system:"' ;;
    chromium) settings='FONTCONFIG_FILE="$tree/fonts.conf"' ;;
    php) options=$(php_options) ;;
  esac
  cat >"$work/launcher" <<END
#!/bin/sh
tree=\${0%/*}/../debian
export LD_LIBRARY_PATH="$(library_path)" $settings
exec "\$tree/$path" $options "\$@"
END
  install -m 755 "$work/launcher" "$tools/bin/$program"
}

# php_options prints the options that make PHP load its extensions and libraries from the tree.
php_options() {
  local extension folders=("$tree"/usr/lib/php/[0-9]*/memcached.so)
  local folder=\$tree${folders[-1]#"$tree"}
  printf '%s' "-n -d extension_dir=\"${folder%/*}\""
  for extension in igbinary msgpack memcached ctype tokenizer xml simplexml xmlwriter; do printf ' -d extension=%s' $extension; done
}

# is_unpacked PATH succeeds for a program, unless it is a link that leads out of the tree.
is_unpacked() { [[ -x $1 && $(readlink "$1") != /* ]]; }

# library_path prints the folders of shared libraries, with those that systemd and PulseAudio keep to themselves.
library_path() {
  local folder path=''
  for folder in "$tree"/{usr/,}lib/*-linux-gnu*/{,systemd,pulseaudio}; do
    if [[ -d $folder ]]; then path+=:\$tree${folder#"$tree"}; fi
  done
  echo "${path#:}"
}

unpack() {
  local packages package program
  mapfile -t packages < <(printf '%s\n' "${@#*=}" | sort -u)
  echo "Unpacking in $tree: ${packages[*]}"
  # A package may be installed although its program is not on the PATH.
  download --reinstall "${packages[@]}"
  mkdir -p "$tree" "$tools/bin"
  for package in "$work"/archives/*.deb; do
    # The C library must be the one that goes with the machine's loader.
    if [[ $package != */libc6_* ]]; then dpkg-deb --extract "$package" "$tree"; fi
  done
  # Chromium needs a font, and the machine may have none.
  cat >"$tree/fonts.conf" <<END
<fontconfig>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
END
  for program in "${@%%=*}"; do
    if [[ -n $program ]]; then write_launcher "$program"; fi
  done
}

# has_service FILE succeeds if the package has something that systemd, init or cron would run.
has_service() {
  dpkg-deb --fsys-tarfile "$1" | tar -t >"$work/files" || exit
  grep -Eq '^\./(etc/(init\.d|cron\.[a-z]+)|(etc|lib|usr/lib)/systemd/(system|user))/.' "$work/files"
}

install_without_services() {
  local package as_root=()
  echo "Installing with apt-get, as root: $*"
  download "$@"
  for package in "$work"/archives/*.deb; do
    if [[ -f $package ]] && has_service "$package"; then
      echo "Nothing was installed, because ${package##*/} has a service. Install these as you see fit, and try again: $*" >&2
      exit 1
    fi
  done
  if ((EUID != 0)); then as_root=(sudo); fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --no-download --no-remove "$@"
}

case ${1:-} in
  unpack) unpack "${@:2}" ;;
  install) install_without_services "${@:2}" ;;
  *)
    echo "usage: $0 unpack PROGRAM=PACKAGE... | install PACKAGE..." >&2
    exit 2
    ;;
esac
