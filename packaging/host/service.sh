# shellcheck shell=sh
# What every kind of package does to systemd. None of it may fail a package manager's transaction.

root=${DPKG_ROOT-}

# False in a chroot or an image build, where the next boot does the rest.
systemd_is_running() {
    [ -z "$root" ] && [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot
}

# Debian's image builders forbid starting services in this way.
may_start() {
    [ -x /usr/sbin/policy-rc.d ] || return 0
    /usr/sbin/policy-rc.d drainlock.service start || [ $? -ne 101 ]
}

reload_systemd() {
    journalctl ${root:+"--root=$root"} --update-catalog || true
    systemd_is_running || return 0
    systemctl daemon-reload || true
    # A logind that is not running reads its settings when it starts.
    systemctl kill --signal=HUP systemd-logind.service 2>/dev/null || true
}

# Never blocks on the job: during a boot it may be queued behind the unit that runs this script.
queue_job() {
    systemctl reset-failed drainlock.service 2>/dev/null || true
    systemctl --no-block "$1" drainlock.service || return 0
    case $(systemctl is-system-running) in initializing | starting) return 0 ;; esac
    for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
        [ -n "$(systemctl list-jobs --no-legend drainlock.service)" ] || break
        sleep 1
    done
    systemctl --quiet is-active drainlock.service ||
        echo "drainlock is installed but not running. See: journalctl --unit drainlock" >&2
}

after_install() {
    systemctl ${root:+"--root=$root"} --quiet --no-reload enable drainlock.service || true
    reload_systemd
    if systemd_is_running && may_start; then queue_job start; fi
}

# Leaves a service that was disabled or stopped as it is.
after_upgrade() {
    reload_systemd
    if systemd_is_running && may_start; then
        case $(systemctl is-active drainlock.service) in
        # A restart keeps the delay lock in systemd's store. A stop and a start would drop it.
        active | activating | failed) queue_job restart ;;
        esac
    fi
}

before_removal() {
    systemctl ${root:+"--root=$root"} --quiet --no-reload disable drainlock.service || true
    systemd_is_running || return 0
    systemctl stop drainlock.service drainlock-order.target || true
    systemctl reset-failed drainlock.service 2>/dev/null || true
}

after_removal() {
    rm -rf "$root/var/lib/drainlock"
    reload_systemd
    # kubelet raises logind's delay only when it starts, and only if it finds it too short.
    if systemd_is_running && systemd-inhibit --list 2>/dev/null | grep -q '^ *kubelet '; then
        echo "kubelet's graceful shutdown relied on drainlock's logind delay. Run: systemctl restart kubelet" >&2
    fi
}
