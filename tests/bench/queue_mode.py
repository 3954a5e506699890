"""`drainlock queue` in a large cluster, as the chart's service account, with moto's SQS."""

import json
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from bench import bare
from bench.rig import PATIENCE, Rig, mebibytes
from bench.table import Row, against_floor, at_most
from testbed.aws.sqs import Sqs, moto, sample
from testbed.drainlock.daemon import Daemon
from testbed.kubernetes import manifests
from testbed.kubernetes.api import Json
from testbed.kubernetes.chart import queue_kubeconfig
from testbed.kubernetes.pretend_kubelet import PodRecord, wait_until_told

NODES = "/api/v1/nodes"
FLOOR_CONNECTIONS = 32


def queue_burst(rig: Rig) -> Iterator[Row]:
    """Spot warnings for 100 nodes of 30 ready pods are sent to the queue at once, ten to a call.

    Both times run from the first call to SQS, so they include moto's own. They end when a watch
    shows the last cordon, and the last pod told to stop. No pod stops meanwhile. The floor is as
    many evictions from 100 other nodes, sent before with the same identity over 32 open
    connections, and is ended by the same watch.
    """
    count, each = rig.size(100, 10), rig.size(30, 5)
    kubeconfig = queue_kubeconfig(rig.cluster)
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    pods = rig.add_pods(add_nodes(rig, count), each)
    calls = [bare.eviction(pod.path, pod.uid) for pod in pods]
    began = bare.send(rig.control_plane, calls, token, FLOOR_CONNECTIONS)
    floor = _last_told(rig, pods) - began

    nodes = add_nodes(rig, count)
    pods = rig.add_pods(nodes, each)
    sqs, replica = _start(rig, kubeconfig)
    cordoned: dict[str, float] = {}
    version = rig.cluster.api.get(f"{NODES}?limit=1")["metadata"]["resourceVersion"]

    def note_cordons(version: str) -> None:
        # The API server ends a watch that falls behind.
        while len(cordoned) < count:
            for event in rig.cluster.api.watch(NODES, version, PATIENCE):
                node = event["object"]
                version = node["metadata"]["resourceVersion"]
                if node["spec"].get("unschedulable"):
                    cordoned.setdefault(node["metadata"]["name"], time.time())
                if len(cordoned) == count:
                    return

    watcher = threading.Thread(target=note_cordons, args=(version,), daemon=True)
    watcher.start()
    warnings = [sample("spot-warning.json", _instance(node)) for node in nodes]
    began = time.time()
    sqs.send(*warnings)
    drained = _last_told(rig, pods) - began
    watcher.join(PATIENCE)

    case = f"queue mode, {count} nodes of {each} pods at once"
    yield at_most(f"{case}: last cordon", 5, max(cordoned[node] for node in nodes) - began, "s", 1)
    peak = mebibytes(replica.process, "VmHWM")
    yield against_floor("there, last eviction", 2, drained, floor, f"peak {peak:.0f} MiB")


def queue_idle(rig: Rig) -> Iterator[Row]:
    """VmRSS of the leader, 10 s after it has listed 5,000 Nodes, with an empty queue.

    Each Node lists 30 images, as kubelet's do, which makes it about 8 kB of JSON.
    """
    count = rig.size(5000, 200)
    add_nodes(rig, count)
    _, replica = _start(rig, queue_kubeconfig(rig.cluster))
    replica.wait_for_log(f"for {count} nodes", PATIENCE)
    time.sleep(rig.size(10, 2))
    memory, peak = mebibytes(replica.process), mebibytes(replica.process, "VmHWM")
    case = f"queue mode, idle at {count:,} nodes: memory"
    yield at_most(case, 64, memory, "MiB", 1, f"peak {peak:.1f} MiB")


def _instance(node: str) -> str:
    return f"i-{node.removeprefix('node-'):0>17}"


def _node(name: str) -> Json:
    node = manifests.node(name, {}, _instance(name), "eu-west-1a")
    repository = "registry.example.com/team/service"
    node["status"]["images"] = [
        {
            "names": [f"{repository}-{n}@sha256:{n:064x}", f"{repository}-{n}:1.0"],
            "sizeBytes": 10**8,
        }
        for n in range(30)
    ]
    return node


def add_nodes(rig: Rig, count: int) -> list[str]:
    names = [rig.control_plane.new_node_name() for _ in range(count)]
    bare.send(rig.control_plane, (("POST", NODES, _node(name)) for name in names))
    return names


def _start(rig: Rig, kubeconfig: Path) -> tuple[Sqs, Daemon]:
    sqs = Sqs(rig.stack.enter_context(moto(rig.control_plane.directory / "moto.log")))
    options = {"kubeconfig": kubeconfig, "aws": rig.fleet.autoscaling.url, "env": sqs.env}
    replica = rig.daemons.install(None, "", False, **options)
    replica.subcommand = ("queue", "--queue-url", sqs.url)
    replica.start()
    replica.wait_for_log("leading", PATIENCE)
    return sqs, replica


def _last_told(rig: Rig, pods: list[PodRecord]) -> float:
    wait_until_told(*pods, timeout=PATIENCE)
    return max(pod.told_at or 0 for pod in pods)
