#!/bin/sh
# Stops the service on removal, which dpkg calls "remove" and rpm "0", but not on an upgrade.
set -e

if { [ "$1" = remove ] || [ "$1" = 0 ]; } && [ -d "${DPKG_ROOT:-}/run/systemd/system" ]; then
  systemctl disable --now ringproxy.service
fi
