"""How soon the controller starts replacements, how it keeps up with many, and its memory."""

import json
import time
from collections.abc import Iterator
from itertools import cycle
from statistics import median

from bench import bare
from bench.queue_mode import FLOOR_CONNECTIONS, NODES, add_nodes
from bench.rig import PATIENCE, Rig, mebibytes, spot_seen
from bench.table import Row, against_floor, at_most
from testbed.drainlock.controller import Controller, surge_settings
from testbed.kubernetes import manifests, rights
from testbed.kubernetes.api import Json, collection_path
from testbed.kubernetes.pretend_kubelet import PodRecord, wait_until_told
from testbed.kubernetes.release import release_patch
from testbed.waiting import wait_until

DEPLOYMENTS = "/apis/apps/v1/deployments"
NO_WARMUP = surge_settings(surge_warmup="0s")
BURST = 'rebalance.action = "drain"\n' + surge_settings(surge_warmup="0s", surge_timeout="10m")


def surge_latency(rig: Rig) -> Iterator[Row]:
    """From the poll that gets a spot notice until a watch shows the replacement's creation.

    Each trial has a new daemon, and a Deployment of one replica behind a Service. The time includes
    the cordon, the offer, the controller's reads, the release and the ReplicaSet's own work.
    """
    _start_controller(rig)
    delays = [_surge_one_node(rig, f"trial-{trial}", 1) for trial in range(rig.size(20, 3))]
    case = f"spot notice seen to the replacement's creation, median of {len(delays)}"
    spread = f"from {min(delays):.3f} to {max(delays):.3f} s"
    yield at_most(case, 0.5, median(delays), "s", 3, spread)


def surge_burst(rig: Rig) -> Iterator[Row]:
    """Notices reach the daemons of 100 nodes at once. Each node has 30 pods.

    They are rebalance recommendations that are set to drain, with no fleet limit. A spot notice
    would end every wait within two minutes, however far behind the control plane is.

    Every pod is a Deployment's only one, which costs drainlock the most reads. They are in 30
    namespaces, each with a Service that selects them all: in one, the controller manager would take
    most of the time. Replacements are ready as soon as they are bound, and there is no warm-up. The
    time runs from the notices until a watch shows the last old pod told to stop.

    The floor is taken before, on 100 other nodes: the same releases are sent bare over 32 open
    connections, under the same admission policy, and then the evictions of whichever pods have a
    ready replacement. Both include the real scheduler, and share the cores with the 100 daemons
    and their stand-ins for IMDS.
    """
    count, each = rig.size(100, 4), rig.size(30, 5)
    controller = _install_controller(rig)
    rig.fleet.configure(max_concurrent=0, max_zones=0)
    members = [rig.fleet.add(labels={"pool": "real"}, config=BURST) for _ in range(count)]
    rig.fleet.wait_until_started(*members)
    floor = _burst_floor(rig, count, each)
    # Only now, or it would undo the floor's releases, which belong to no drain.
    controller.start()

    nodes = [member.node for member in members]
    old = _fill(rig, "real", nodes, each, _add_namespaces(rig, "real", each))
    began = time.time()
    for member in members:
        member.imds.rebalance()
    wait_until_told(*old, timeout=PATIENCE * 2)

    seconds = max(pod.told_at or 0 for pod in old) - began
    peak = mebibytes(controller.replicas[0].process, "VmHWM")
    case = f"surge of {count} nodes of {each} pods at once, last eviction"
    yield against_floor(case, 2, seconds, floor, f"controller's peak {peak:.0f} MiB")
    ready = _replacements_ready(rig, old)
    early = sum(ready.get(pod.app, float("inf")) > (pod.told_at or 0) for pod in old)
    yield at_most("there, pods evicted before their replacement was ready", 0, early)


def controller_idle(rig: Rig) -> Iterator[Row]:
    """VmRSS of the leader at 5,000 Nodes as in `queue-idle`, and then with 20,000 pods on them.

    The first figure is read 10 s after it leads. For the growth, a node of 30 Deployments is surged
    before the pods are made and another afterwards, in their namespace. It is that of VmHWM, so a
    list that is read and dropped counts too.
    """
    count, each, pods = rig.size(5000, 200), rig.size(4, 2), rig.size(30, 12)
    nodes = add_nodes(rig, count)
    process = _start_controller(rig).replicas[0].process
    time.sleep(rig.size(10, 2))
    case = f"controller, idle at {count:,} nodes: memory"
    peak = f"peak {mebibytes(process, 'VmHWM'):.1f} MiB"
    yield at_most(case, 64, mebibytes(process), "MiB", 1, peak)

    _surge_one_node(rig, "before", pods)
    before = mebibytes(process, "VmHWM")
    rig.add_pods(nodes, each, app="stays", ready=False)
    _surge_one_node(rig, "after", pods)
    growth = mebibytes(process, "VmHWM") - before
    yield at_most(
        f"there, growth with {count * each:,} pods on nodes that stay", 2, growth, "MiB", 1
    )


def _install_controller(rig: Rig) -> Controller:
    rig.fleet.apply()
    return rig.stack.enter_context(Controller(rig.cluster, rig.daemons.install))


def _start_controller(rig: Rig) -> Controller:
    controller = _install_controller(rig)
    controller.start()
    return controller


def _surge_one_node(rig: Rig, pool: str, pods: int) -> float:
    """Returns the seconds from the daemon's first sight of the notice to the first new pod."""
    member = rig.fleet.add(labels={"pool": pool}, config=NO_WARMUP)
    rig.wait_until_started(member)
    old = _fill(rig, pool, [member.node], pods, [rig.cluster.namespace])
    api, path = rig.cluster.api, rig.cluster.pods_path
    version = api.get(f"{path}?limit=1")["metadata"]["resourceVersion"]

    member.imds.spot(120)
    next(event for event in api.watch(path, version) if event["type"] == "ADDED")
    delay = time.time() - spot_seen(member.imds)

    member.daemon.wait_for_log("ended, drained", PATIENCE)
    assert all(pod.released_at for pod in old), "a pod was evicted without a surge"
    member.daemon.kill()
    return delay


def _add_namespaces(rig: Rig, pool: str, count: int) -> list[str]:
    names = [f"{pool}-{number}" for number in range(count)]
    for name in names:
        rig.cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    return names


def _fill(
    rig: Rig, pool: str, nodes: list[str], each: int, namespaces: list[str]
) -> list[PodRecord]:
    """Give each node so many Deployments' ready pods, then add as many nodes for replacements."""
    room = {"status": {"allocatable": {"pods": str(each)}}}
    bare.send(rig.control_plane, (("PATCH", f"{NODES}/{node}/status", room) for node in nodes))
    options = manifests.PodOptions(labels={"pool": pool}, spec={"nodeSelector": {"pool": pool}})
    names = [f"{pool}-{number}" for number in range(len(nodes) * each)]
    objects = [manifests.controller("Deployment", name, {}, options) for name in names]
    objects += [manifests.service(pool, {"pool": pool}) for _ in namespaces]
    for manifest, namespace in zip(objects, cycle(namespaces)):
        manifest["metadata"] |= {"namespace": namespace, "labels": {"pool": pool}}
    bare.send(rig.control_plane, (("POST", collection_path(it), it) for it in objects))

    def available() -> bool:
        deployments = _by_name(rig, f"{DEPLOYMENTS}?labelSelector=pool={pool}")
        return all(deployments[name]["status"].get("availableReplicas") for name in names)

    wait_until(available, PATIENCE * 2, "the Deployments", 0.2 + len(names) / 300)
    for _ in nodes:
        rig.cluster.add_node({"pool": pool})
    return [pod for it in namespaces for pod in rig.kubelet.records(it) if pod.node in nodes]


def _burst_floor(rig: Rig, count: int, each: int) -> float:
    nodes = [rig.cluster.add_node({"pool": "floor"}) for _ in range(count)]
    old = _fill(rig, "floor", nodes, each, _add_namespaces(rig, "floor", each))
    cordon = {"spec": {"unschedulable": True}}
    bare.send(rig.control_plane, (("PATCH", f"{NODES}/{node}", cordon) for node in nodes))
    kubeconfig = rights.operator_identity(rig.cluster).kubeconfig
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    pods, deployments = _by_name(rig, "/api/v1/pods"), _by_name(rig, DEPLOYMENTS)
    releases = [("PATCH", p.path, release_patch(pods[p.name], deployments[p.app])) for p in old]

    began = bare.send(rig.control_plane, releases, token, FLOOR_CONNECTIONS)
    waiting = {pod.app: pod for pod in old}

    def evict_those_replaced() -> bool:
        due = [waiting.pop(app) for app in _replacements_ready(rig, old) if app in waiting]
        evictions = [bare.eviction(pod.path, pod.uid) for pod in due]
        bare.send(rig.control_plane, evictions, token)
        return not waiting

    wait_until(evict_those_replaced, PATIENCE * 2, "the replacements", 0.5)
    wait_until_told(*old, timeout=PATIENCE)
    return max(pod.told_at or 0 for pod in old) - began


def _replacements_ready(rig: Rig, old: list[PodRecord]) -> dict[str, float]:
    """When each Deployment first had a ready pod other than these."""
    uids = {pod.uid for pod in old}
    namespaces = {pod.namespace for pod in old}
    records = (pod for it in namespaces for pod in reversed(rig.kubelet.records(it)))
    return {pod.app: pod.ready_at for pod in records if pod.ready_at and pod.uid not in uids}


def _by_name(rig: Rig, path: str) -> dict[str, Json]:
    return {it["metadata"]["name"]: it for it in rig.cluster.api.items(path)}
