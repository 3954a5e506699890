"""Many shutdowns in one boot: systemd, logind and the button are real, the power-off is not."""

import time
from pathlib import Path

from testbed import node_files
from testbed.cluster import Cluster
from testbed.journal import Entry
from testbed.machine import Machine
from testbed.pretend_kubelet import PodRecord
from testbed.waiting import wait_until

BUDGET = 45

_FORGET = """
systemctl stop drainlock
umount --quiet /usr/bin/drainlock
[ -L /run/systemd/system/systemd-logind.service ] && systemctl unmask --runtime systemd-logind
systemctl reset-failed
systemctl start systemd-logind
shutdown -c
rm -rf /var/lib/drainlock/*
"""


def _stub(action: str) -> node_files.Files:
    """A target that only logs that it was reached."""
    service = f"testbed-{action}.service"
    return {
        f"/etc/systemd/system/{action}.target": (
            "[Unit]\nDefaultDependencies=no\nStopWhenUnneeded=yes\n"
            f"Requires={service}\nAfter={service}\n"
        ),
        f"/etc/systemd/system/{service}": (
            "[Unit]\nDefaultDependencies=no\nStartLimitIntervalSec=0\n"
            "[Service]\nType=oneshot\nSyslogIdentifier=testbed-stub\n"
            f"ExecStart=/bin/echo {action}\n"
        ),
    }


def machine_for_trials(
    cluster: Cluster, directory: Path, staged: Path, suite: str, bus: str
) -> Machine:
    """Off until started. `bus` is dbus-daemon or dbus-broker."""
    broker = node_files.DBUS_BROKER if bus == "dbus-broker" else {}
    files = {**_stub("poweroff"), **_stub("reboot"), **broker, **node_files.NO_IMDS}
    config = f'[shutdown]\nbudget = "{BUDGET}s"\n'
    return Machine(cluster, directory, staged, config, containers=False, suite=suite, files=files)


class Trial:
    """Begins with a fresh daemon on an empty, schedulable node, whatever the last one left."""

    def __init__(self, machine: Machine, cluster: Cluster) -> None:
        self.machine = machine
        self.cluster = cluster
        machine.run(_FORGET)
        cluster.api.delete(cluster.pods_path, gracePeriodSeconds=0)
        unmarked = {"metadata": {"annotations": None}, "spec": {"unschedulable": None}}
        cluster.patch_node(machine.name, unmarked)
        machine.run("systemctl start drainlock")
        machine.wait_for_locks()
        self.pid = machine.unit("MainPID")
        self._began = time.time()

    def add_pod(self, seconds: float) -> PodRecord:
        """A pod that takes so long to stop, and is never cut short by its grace period."""
        name = f"pod-{len(self.cluster.records())}"
        return self.cluster.add_pod(name, self.machine.name, shutdown=seconds, grace=BUDGET)

    def signal(self, name: str) -> None:
        """Send the trial's first daemon a signal."""
        self.machine.run(f"kill -{name} {self.pid}")

    def crash_for_good(self) -> None:
        """Kill the daemon, and make each start after it fail."""
        self.machine.run(f"mount --bind /bin/false /usr/bin/drainlock && kill -KILL {self.pid}")

    def journal(self, identifier: str | None = None) -> list[Entry]:
        return [entry for entry in self.machine.journal(identifier) if entry.time > self._began]

    def incidents(self) -> set[str]:
        entries = self.journal("drainlock")
        return {entry.fields["INCIDENT"] for entry in entries if "INCIDENT" in entry.fields}

    def wait_for_power_off(self, action: str = "poweroff") -> float:
        """The time at which the machine would have begun to go."""
        entries = wait_until(
            lambda: self.journal("testbed-stub"), BUDGET + 30, "the power-off", 0.5
        )
        assert entries[0].message == action
        return entries[0].time

    def report(self) -> str:
        return "\n".join(
            f"{entry.time - self._began:6.2f} {entry.identifier}: {entry.message}"
            for entry in self.journal()
        )
