#!/bin/sh
# Installs or upgrades drainlock from the directory that this script is in, and starts it.
set -eu
. packaging/host/service.sh

# The files and directories that installing has made, for upgrades and for uninstall.sh.
manifest=/usr/lib/drainlock/installed

refuse() {
    echo "error: $1" >&2
    exit 1
}

if [ $# -ne 0 ]; then
    echo "usage: install.sh    (to remove drainlock: /usr/lib/drainlock/uninstall.sh)" >&2
    exit 2
fi
[ "$(id -u)" -eq 0 ] || refuse "run this as root"
cpu=@CPU@
[ "$(uname -m)" = "$cpu" ] || refuse "this archive is for $cpu, and the machine is $(uname -m)"
command -v systemctl >/dev/null || refuse "drainlock needs systemd"
if dpkg-query --search /usr/bin/drainlock >/dev/null 2>&1 ||
    { [ -e /usr/bin/drainlock ] && rpm --query --file /usr/bin/drainlock >/dev/null 2>&1; }; then
    refuse "drainlock is installed as a package: upgrade or remove that instead"
fi

cd "$(dirname "$0")/files"
umask 022
previous=
[ ! -e $manifest ] || previous=$(cat $manifest)

installed=
for path in $(find . -mindepth 1 | cut -c 2-); do
    if [ -f ".$path" ]; then
        # By renaming, since the old binary may be running.
        cp ".$path" "$path.new"
        case $path in /usr/bin/* | *.sh) chmod 755 "$path.new" ;; *) chmod 644 "$path.new" ;; esac
        mv -f "$path.new" "$path"
    elif [ ! -d "$path" ]; then
        mkdir "$path"
    elif ! echo "$previous" | grep -qxF "$path"; then
        continue
    fi
    installed="$path $installed"
done
# Newest first, so that each directory comes after what is in it.
echo "$installed" | tr ' ' '\n' >$manifest

for path in $previous; do
    [ -e ".$path" ] || rmdir "$path" 2>/dev/null || [ -d "$path" ] || rm -f "$path"
done

if [ -n "$previous" ]; then after_upgrade; else after_install; fi
echo "drainlock @VERSION@ is installed. Once the node has joined its cluster, run: drainlock doctor"
