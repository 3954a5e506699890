# shellcheck shell=bash
# Sourced by the other scripts: where things are, and how to talk to the user.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=$root/.cache
mkdir -p "$cache"

# Debian leaves ip and mkfs.ext4 off an ordinary user's PATH.
export PATH=$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

die() {
    echo "error: $*" >&2
    exit 1
}

# Runs that share a checkout take turns at filling its cache.
lock_cache() {
    exec 9>"$cache/$1.lock"
    flock --wait 1800 9 || die "another run has held $cache/$1.lock for 30 minutes"
}

# The kernel's, Rust's and rpm's name for an architecture that Debian and OCI call amd64 or arm64.
cpu_of() {
    case $1 in
    amd64) echo x86_64 ;;
    arm64) echo aarch64 ;;
    *) die "the architecture must be amd64 or arm64, not '$1'" ;;
    esac
}

crate_version() { sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$root/Cargo.toml"; }

# The time to stamp on what is packaged, so that one commit always gives the same archives.
source_date() {
    echo "${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2>/dev/null || date +%s)}"
}

reproducible_tar() {
    tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$(source_date)" "$@"
}
