#!/usr/bin/env bash
# Installs the libraries of the suites in integration/clients, or lints those suites
# and, with the same tools, the dashboard.
# Usage: scripts/clients.sh install | install-node | lint
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.tools/python
cd "$root/integration/clients"

# Each installation keeps a copy of the list that it was made from.
install_node() {
  if cmp -s node/package-lock.json node/node_modules/.installed; then return; fi
  echo "Installing node-redis, ioredis and BullMQ in $PWD/node/node_modules"
  (cd node && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
  cp node/package-lock.json node/node_modules/.installed
}

install_python() {
  if cmp -s python/requirements.txt "$python/.installed"; then return; fi
  echo "Installing redis-py, RQ, Celery, mypy and ruff in $python"
  rm -rf "$python"
  if command -v micromamba >/dev/null; then
    sed 's/^redis=/redis-py=/' python/requirements.txt | xargs micromamba create -q -y -p "$python" -c conda-forge
  else
    python3 -m venv "$python"
    "$python/bin/pip" install -q -r python/requirements.txt
  fi
  cp python/requirements.txt "$python/.installed"
}

# On Debian, install-deps.sh has installed these as packages.
install_ruby() {
  if [[ $OSTYPE == darwin* ]] && ! ruby -r dalli -r rubocop -e '' 2>/dev/null; then
    echo "Installing Dalli and RuboCop with gem, for this user"
    gem install --user-install --bindir "$root/.tools/bin" 'dalli:~>3.0' minitest rubocop
  fi
}

# On Debian, install-deps.sh has unpacked the libraries of these two.
lint_php_and_java() {
  local share=$root/.tools/debian/usr/share classes=$root/.tools/java
  "$(PATH=$root/.tools/bin:$PATH command -v php)" -d include_path="$share/php" "$share/../bin/phpcs" -q --standard=PSR12 php
  javac -J-XX:TieredStopAtLevel=1 -Xlint:all -Werror -cp "$share/java/spymemcached.jar" -d "$classes" java/*.java
}

case ${1:-} in
  install)
    install_node &
    install_python
    install_ruby
    wait $!
    ;;
  install-node)
    install_node
    ;;
  lint)
    (cd node && npm run --silent lint)
    (PATH=$PWD/node/node_modules/.bin:$PATH && cd "$root/internal/observe/dashboard" && biome ci --error-on-warnings . && tsc)
    (cd python && "$python/bin/ruff" check --no-cache && "$python/bin/ruff" format --no-cache --check)
    (cd python && "$python/bin/mypy" --cache-dir "$python/.mypy" .)
    (cd ruby && rubocop --cache false --format quiet)
    if command -v apt-get >/dev/null; then lint_php_and_java; fi
    ;;
  *)
    echo "usage: $0 install | install-node | lint" >&2
    exit 2
    ;;
esac
