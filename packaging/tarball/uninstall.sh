#!/bin/sh
# Removes what install.sh installed, and drainlock's state. Settings in /etc/drainlock stay.
set -eu
. packaging/host/service.sh

manifest=/usr/lib/drainlock/installed

if [ $# -ne 0 ]; then
    echo "usage: uninstall.sh" >&2
    exit 2
fi
if [ "$(id -u)" -ne 0 ]; then
    echo "error: run this as root" >&2
    exit 1
fi

installed=$(cat $manifest)
before_removal
rm $manifest
for path in $installed; do
    rmdir "$path" 2>/dev/null || [ -d "$path" ] || rm -f "$path"
done
after_removal
