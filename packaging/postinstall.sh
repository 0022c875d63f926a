#!/bin/sh
# Makes the service's user. Nothing is started: a new proxy has no topology yet, and the proxies of a
# cluster should be restarted one at a time.
set -e

if command -v systemd-sysusers >/dev/null; then
  systemd-sysusers ${DPKG_ROOT:+"--root=$DPKG_ROOT"} ringproxy.conf
fi
if [ -d "${DPKG_ROOT:-}/run/systemd/system" ]; then
  systemctl daemon-reload
fi
