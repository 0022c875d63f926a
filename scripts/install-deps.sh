#!/usr/bin/env bash
# Gets the programs that a make target needs and cannot find, saying so first. It never adds a service to
# the machine: servers and tools go in .tools, and only a missing compiler or interpreter is installed.
# Usage: scripts/install-deps.sh [test | lint | check | servers | flavours | releases | dist | bullmq | RELEASE]...    (default: test)
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$tools/bin:$PATH
golangci_version=2.12.2
# Debian packages to unpack, as PROGRAM=PACKAGE, and packages or formulae to install.
to_unpack=()
to_install=()
# What scripts/clients.sh is to do, if anything.
clients=

have() { command -v "$1" >/dev/null; }

# need PROGRAM DEBIAN-PACKAGE HOMEBREW-FORMULA; "-" where macOS does without.
need() {
  if have "$1"; then return; fi
  if [[ $OSTYPE != darwin* ]]; then
    to_unpack+=("$1=$2")
  elif [[ $3 != - ]]; then
    to_install+=("$3")
  fi
}

# need_language PROGRAM DEBIAN-PACKAGE HOMEBREW-FORMULA is need for what cannot run from another folder.
need_language() {
  if [[ $OSTYPE == darwin* ]]; then
    need "$@"
  elif ! have "$1"; then
    to_install+=("$2")
  fi
}

need_servers() {
  [[ -n ${RINGPROXY_TEST_REDIS:-} ]] || need redis-server redis-server redis
  [[ -n ${RINGPROXY_TEST_MEMCACHED:-} ]] || need memcached memcached memcached
  need nutcracker nutcracker -
  need ip iproute2 -
  need nft nftables -
}

# The race detector needs a C compiler, whose package only recommends the headers.
need_race() {
  if [[ $OSTYPE != darwin* ]] && ! gcc -E - <<<'#include <stdlib.h>' >/dev/null 2>&1; then to_install+=(gcc libc6-dev); fi
}

# What scripts/clients.sh builds on.
need_clients() {
  clients=install
  need_language npm npm node
  need_language ruby ruby ruby
  if [[ $OSTYPE != darwin* ]]; then
    ruby -r dalli -r minitest -e '' 2>/dev/null || to_install+=(ruby-dalli ruby-minitest)
    have micromamba || python3 -c 'import ensurepip' 2>/dev/null || to_install+=(python3-venv)
  fi
  if have apt-get; then need_sharding_clients; fi
}

# need_library FILE PACKAGE... unpacks Debian packages that have no program, unless FILE is in the tree.
need_library() {
  local package
  if [[ -e $tools/debian/$1 ]]; then return; fi
  for package in "${@:2}"; do to_unpack+=("=$package"); done
}

# The clients whose fleets the tests adopt, besides Dalli. Those tests use Debian's builds.
need_sharding_clients() {
  have javac || to_install+=(default-jdk-headless)
  need_library usr/share/java/spymemcached.jar libspymemcached-java
  need_library usr/lib/python3/dist-packages/pymemcache python3-pymemcache python3-memcache python3-six
  if ! have php; then
    to_unpack+=(php=php-cli '=php-memcached' '=php-codesniffer')
  elif php --ri memcached >/dev/null; then
    need_library usr/bin/phpcs php-codesniffer
  else
    echo "This machine's PHP lacks the extension memcached. Install php-memcached and try again." >&2
    exit 1
  fi
}

get_packages() {
  if ((${#to_install[@]} + ${#to_unpack[@]} == 0)); then return; fi
  if [[ $OSTYPE == darwin* ]] && have brew; then
    echo "Installing with Homebrew, which starts no service: ${to_install[*]}"
    brew install "${to_install[@]}"
  elif have apt-get; then
    if ((${#to_install[@]})); then "$(dirname "$0")/debian.sh" install "${to_install[@]}"; fi
    if ((${#to_unpack[@]})); then "$(dirname "$0")/debian.sh" unpack "${to_unpack[@]}"; fi
  else
    echo "Found neither apt-get nor Homebrew. Install these and try again: ${to_install[*]:-} ${to_unpack[*]%%=*}" >&2
    exit 1
  fi
}

need_golangci_lint() {
  # Version 1, which cannot read our settings, has no such command.
  if golangci-lint formatters --no-config >/dev/null 2>&1; then return; fi
  echo "Installing golangci-lint $golangci_version in $tools"
  mkdir -p "$tools/bin"
  if have micromamba; then
    micromamba create -q -y -p "$tools/conda" -c conda-forge "golangci-lint=$golangci_version"
    ln -sf ../conda/bin/golangci-lint "$tools/bin/"
  else
    GOBIN=$tools/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_version"
  fi
}

# need_flavour NAME VARIABLE PROGRAM VERSION installs one version of Redis or Valkey as .tools/bin/NAME,
# unless the environment VARIABLE names a program for it. A distribution has one version only.
need_flavour() {
  local name=$1 variable=$2 program=$3 version=$4
  if [[ -n ${!variable:-} || -x $tools/bin/$name ]]; then return; fi
  if ! have micromamba; then
    echo "The tests need $program $version, which this script installs from conda-forge with micromamba." >&2
    echo "Install micromamba and try again, or set $variable to such a program." >&2
    exit 1
  fi
  echo "Installing $program $version in $tools"
  mkdir -p "$tools/bin"
  micromamba create -q -y -p "$(cd "$tools" && pwd -P)/$name" --override-channels -c conda-forge "$program=$version"
  ln -sf "../$name/bin/$program" "$tools/bin/$name"
}

need_release() {
  case $1 in
    redis6) need_flavour redis6 RINGPROXY_TEST_REDIS6 redis-server 6.2 ;;
    redis7) need_flavour redis7 RINGPROXY_TEST_REDIS7 redis-server 7.0 ;;
    redis72) need_flavour redis72 RINGPROXY_TEST_REDIS72 redis-server 7.2 ;;
    redis74) need_flavour redis74 RINGPROXY_TEST_REDIS74 redis-server 7.4 ;;
    redis8) need_flavour redis8 RINGPROXY_TEST_REDIS8 redis-server 8 ;;
    valkey8) need_flavour valkey8 RINGPROXY_TEST_VALKEY8 valkey-server 8 ;;
    valkey) need_flavour valkey RINGPROXY_TEST_VALKEY valkey-server 9 ;;
    *)
      echo "There is no release $1. Pick from redis6, redis7, redis72, redis74, redis8, valkey8 and valkey." >&2
      exit 2
      ;;
  esac
}

need_flavours() {
  for release in redis6 redis7 redis8 valkey; do need_release $release; done
}

for target in "${@:-test}"; do
  case $target in
    test)
      need_servers
      need_flavours
      need_race
      need redis-benchmark redis-tools redis
      need redis-cli redis-tools redis
      need memccapable libmemcached-tools libmemcached
      need memcdump libmemcached-tools libmemcached
      need dpkg-deb dpkg -
      need rpmbuild rpm -
      need rpm rpm -
      need rpm2archive rpm2cpio -
      need systemd-analyze systemd -
      need systemd-sysusers systemd -
      need promtool prometheus prometheus
      need prometheus-redis-exporter prometheus-redis-exporter -
      [[ -n ${RINGPROXY_TEST_CHROMIUM:-} ]] || need chromium chromium -
      need_clients
      ;;
    dist)
      need dpkg-deb dpkg dpkg
      need rpmbuild rpm rpm
      ;;
    bullmq)
      need_language npm npm node
      clients=${clients:-install-node}
      ;;
    servers)
      need_servers
      ;;
    flavours)
      need_flavours
      ;;
    redis* | valkey*)
      need_release "$target"
      ;;
    releases)
      need_servers
      need_flavours
      need_race
      need memccapable libmemcached-tools libmemcached
      need memcdump libmemcached-tools libmemcached
      ;;
    lint)
      need_race
      need shellcheck shellcheck shellcheck
      need_language rubocop rubocop -
      need_clients
      need_golangci_lint
      ;;
    check)
      need_servers
      need_flavours
      need_golangci_lint
      ;;
    *)
      echo "usage: $0 [test | lint | check | servers | flavours | releases | dist | bullmq | RELEASE]..." >&2
      exit 2
      ;;
  esac
done

get_packages
if [[ -n $clients ]]; then "$(dirname "$0")/clients.sh" "$clients"; fi
