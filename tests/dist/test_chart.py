"""Helm and the image's own pods, on a running node with a real kubelet and containerd."""

import base64
import json

import pytest

from testbed.kubernetes.helm_release import Release
from testbed.machine import node_files
from testbed.machine.host_state import DelayLocks, installed_files
from testbed.machine.machine import LOCKS, Machine
from testbed.machine.packages import Packages
from testbed.machine.workloads import Workloads
from testbed.waiting import wait_until

# Emulation makes each pod's start dear.
PATIENCE = 600
URL = "https://chat.example.com/HIDDEN"
# The hook's pod has a network of its own.
NETWORK = {
    "cniVersion": "0.3.1",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}],
}


@pytest.fixture
def machine(cluster, tmp_path, show_on_failure):
    packages = Packages(tmp_path)
    assert packages.is_static, "the image needs a static binary: name one in DRAINLOCK_BINARY"
    archive = packages.add_image()
    packages.add("deb", "/var/tmp")
    files = {"/etc/cni/net.d/10-pods.conflist": json.dumps(NETWORK)}
    machine = Machine(cluster, tmp_path, packages.tree, files=files)
    show_on_failure("journal", machine.report)
    try:
        machine.start()
        machine.run(f"ctr --namespace k8s.io images import {archive}", timeout=PATIENCE)
        yield machine
    finally:
        machine.close()


def values(budget):
    settings = {kind: {"action": "ignore"} for kind in node_files.IMDS_KINDS}
    settings["shutdown"] = {"budget": budget}
    webhook = {"url_file": "/etc/drainlock/secrets/chat/url", "when": ["forced_or_failed"]}
    return {
        "settings": settings | {"webhook": [webhook]},
        "secrets": ["chat"],
        # The node has no kube-proxy, so no pod can reach the API server.
        "controller": {"replicas": 0},
        "env": [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}],
    }


# One test, since the node takes longer to boot than any of its steps.
def test_helm_installs_upgrades_and_removes_the_daemon_of_a_running_node(cluster, machine):
    metadata = {"name": "chat", "namespace": cluster.namespace}
    data = {"url": base64.b64encode(URL.encode()).decode()}
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    with Workloads() as workloads, Release(cluster) as release:
        pod = cluster.add_pod("web", machine.name, wait=False, spec=workloads.spec(2))
        workloads.wait_until_running(pod)
        before = installed_files(machine)

        check_that_a_gpu_in_use_leaves_the_host_alone(cluster, machine, release)
        check_that_a_new_node_with_bad_settings_runs_in_the_defaults(cluster, machine, release)
        check_that_it_installs(cluster, machine, release)
        locks = DelayLocks(machine)
        check_that_an_upgrade_changes_a_setting(machine, release)
        check_that_a_bad_setting_changes_nothing(cluster, machine, release)
        assert "" not in locks.seen()

        release.apply("--wait", timeout=PATIENCE, **values("88s"), uninstall=True)
        release.uninstall()
        assert installed_files(machine) == before
        assert machine.locks() == [] and locks.seen()[-1] == ""
        assert protection(cluster, machine) is None

        check_that_it_yields_to_a_package_and_to_the_hosts_variables(cluster, machine, release)
        release.apply("--wait", "--no-hooks", timeout=PATIENCE, **values("2m"))
        [container] = cluster.pods()["web"]["status"]["containerStatuses"]
        assert container["restartCount"] == 0 and workloads.callbacks(pod).told is None
        assert not cluster.is_cordoned(machine.name)
        machine.press_power_button()
        machine.wait_for_power_off(PATIENCE)

    assert cluster.is_cordoned(machine.name)
    assert pod.reason == "EvictionByEvictionAPI"
    assert workloads.callbacks(pod).finished < machine.powering_down()


def protection(cluster, machine):
    conditions = cluster.node(machine.name)["status"]["conditions"]
    return next((it["status"] for it in conditions if it["type"] == "ShutdownProtected"), None)


def budget(machine):
    return json.loads(machine.run("drainlock status --json"))["budget_seconds"]


def wait_until_unready(cluster, release, why):
    def has_said_why():
        events = cluster.api.items(f"/api/v1/namespaces/{cluster.namespace}/events")
        pods = {it["metadata"]["uid"] for it in release.pods("installer")}
        messages = [it["message"] for it in events if it["involvedObject"].get("uid") in pods]
        return any("Readiness" in it and why in it for it in messages)

    wait_until(has_said_why, PATIENCE, f"the pod to say {why}", 2)
    assert not release.pods("installer")[0]["status"]["containerStatuses"][0]["ready"]


def check_that_a_gpu_in_use_leaves_the_host_alone(cluster, machine, release):
    before = installed_files(machine)
    machine.run("mknod /dev/nvidia0 c 1 3")
    machine.run("systemd-run --unit=cri-containerd-gpu sh -c 'exec sleep 900 </dev/nvidia0'")
    release.apply("--no-hooks", **values("77s"))
    wait_until_unready(cluster, release, "reloadWithGpus")
    assert installed_files(machine) == before

    release.uninstall()
    wait_until(lambda: not release.pods("installer"), PATIENCE, "the pod to go", 2)
    machine.run("systemctl stop cri-containerd-gpu; rm /dev/nvidia0")


def check_that_a_new_node_with_bad_settings_runs_in_the_defaults(cluster, machine, release):
    release.apply("--no-hooks", **values("3s"))
    wait_until_unready(cluster, release, '"3s"')
    assert machine.locks() == LOCKS and budget(machine) == 120


def check_that_it_installs(cluster, machine, release):
    release.apply("--wait", timeout=PATIENCE, **values("77s"))

    assert machine.locks() == LOCKS and budget(machine) == 77
    wait_until(lambda: protection(cluster, machine) == "True", PATIENCE, "the condition", 1)
    holders = machine.run(f"grep -rl {URL} /etc/drainlock | xargs stat --format '%a %U'")
    assert holders.splitlines() == ["600 root"]


def check_that_an_upgrade_changes_a_setting(machine, release):
    def reloads():
        return [it for it in machine.journal("systemd") if it.message.startswith("Reloading")]

    before = reloads()
    release.apply("--wait", timeout=PATIENCE, **values("88s"))

    assert budget(machine) == 88
    assert reloads() == before


def check_that_a_bad_setting_changes_nothing(cluster, machine, release):
    def state():
        return machine.unit("MainPID"), machine.run("grep -r '' /etc/drainlock")

    before, [pod] = state(), release.pods("installer")
    with pytest.raises(RuntimeError, match="pre-upgrade hooks failed"):
        release.apply("--wait", timeout=PATIENCE, **values("2s"))
    [check] = release.pods("settings-check")
    assert "shutdown.budget" in json.dumps(check["status"]["containerStatuses"])
    assert release.pods("installer")[0]["metadata"]["uid"] == pod["metadata"]["uid"]

    # As under a tool that runs no hooks.
    release.apply("--no-hooks", **values("2s"))
    wait_until_unready(cluster, release, '"2s"')
    assert state() == before


def check_that_it_yields_to_a_package_and_to_the_hosts_variables(cluster, machine, release):
    machine.run("dpkg --install /var/tmp/*.deb", timeout=PATIENCE)
    before = installed_files(machine)
    release.apply("--no-hooks", **values("77s"))
    wait_until_unready(cluster, release, "installed as a package")
    assert installed_files(machine) == before and budget(machine) == 120

    machine.write("/etc/drainlock/environment", "DRAINLOCK_SHUTDOWN__BUDGET=99s\n")
    machine.run("dpkg --remove drainlock", timeout=PATIENCE)
    wait_until_unready(cluster, release, "remove DRAINLOCK_SHUTDOWN__BUDGET")
    assert budget(machine) == 99
    machine.run("rm /etc/drainlock/environment")
