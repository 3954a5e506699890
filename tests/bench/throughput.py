"""How fast a node is emptied, beside the least that the API server needs."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bench import bare
from bench.rig import PATIENCE, Rig, mebibytes, spot_seen
from bench.table import Row, against_floor, at_most
from testbed.kubernetes.pretend_kubelet import wait_until_told
from testbed.kubernetes.tcp_proxy import TcpProxy

FLOOR_CONNECTIONS = 16


@dataclass
class Drain:
    seconds: float
    requests: int
    peak_memory: float = 0


def full_node(rig: Rig) -> Iterator[Row]:
    """A spot notice on a node of 110 ready pods: the median of five, each with a new daemon.

    The time runs from the poll that gets the notice to the API server's answer to the last
    eviction, by the audit log. Pods stop only after that, so no kubelet competes for the server.
    Requests are all of the node's until the incident has ended, and memory is VmHWM by then; both
    are the worst of the five.

    The floor alternates with those drains: the same evictions with the same identity over 16 open
    connections, from the first one's arrival to the last one's answer. `kubectl drain` runs once,
    timed from its first request.
    """
    pods = rig.size(110, 20)
    _warm_up(rig)
    floor, drains = _alternate(rig, pods, rounds=rig.size(5, 1))
    kubectl = _kubectl(rig, pods)
    yield _against_floor(pods, floor, drains, f"`kubectl drain` {kubectl.seconds:.1f} s")
    requests = max(drain.requests for drain in drains)
    case = "API requests for that drain"
    yield at_most(case, pods + 20, requests, beside=f"`kubectl drain` {kubectl.requests}")
    peak = max(drain.peak_memory for drain in drains)
    yield at_most("memory at the peak of that drain", 24, peak, "MiB", 1)


def huge_node(rig: Rig) -> Iterator[Row]:
    """As `full-node`, with 1,100 pods, one drain and one floor, and without `kubectl drain`."""
    pods = rig.size(1100, 110)
    _warm_up(rig)
    floor, [drain] = _alternate(rig, pods, rounds=1)
    cost = f"{drain.requests:,} requests, peak {drain.peak_memory:.1f} MiB"
    yield _against_floor(pods, floor, [drain], cost)


def round_trips(rig: Rig) -> Iterator[Row]:
    """As `full-node`, through a TCP proxy that adds round trips of 0, 20 and 100 ms.

    Each figure is the median of nine. The floor goes through the same proxy, over connections that
    are open already. The daemon has just started, so a connection that it keeps is open too.
    """
    pods, proxy = rig.size(110, 48), rig.add_proxy()
    _warm_up(rig)
    for milliseconds in (0, 20, 100):
        proxy.round_trip = milliseconds / 1000
        floor, drains = _alternate(rig, pods, rig.size(9, 1), proxy)
        seconds = median(drain.seconds for drain in drains)
        yield against_floor(
            f"{pods} pods at a round trip of {milliseconds} ms", 1.5, seconds, floor
        )


def _warm_up(rig: Rig) -> None:
    """So that neither the floor nor the daemon is the one that meets a cold server."""
    _floor(rig, 20, None)


def _alternate(
    rig: Rig, pods: int, rounds: int, proxy: TcpProxy | None = None
) -> tuple[float, list[Drain]]:
    results = [(_floor(rig, pods, proxy), _drainlock(rig, pods, proxy)) for _ in range(rounds)]
    return median(floor for floor, _ in results), [drain for _, drain in results]


def _against_floor(pods: int, floor: float, drains: list[Drain], more: str) -> Row:
    seconds = median(drain.seconds for drain in drains)
    return against_floor(f"{pods:,} pods, notice seen to last eviction", 1.5, seconds, floor, more)


def _floor(rig: Rig, count: int, proxy: TcpProxy | None) -> float:
    node = rig.add_node()
    pods = rig.add_pods([node], count)
    _let_controllers_settle()
    calls = [bare.eviction(pod.path, pod.uid) for pod in pods]
    port = proxy.port if proxy else None
    bare.send(rig.control_plane, calls, rig.control_plane.token(node), FLOOR_CONNECTIONS, port)
    evictions = rig.evictions(node, count)
    return max(eviction.answered for eviction in evictions) - evictions[0].time


def _drainlock(rig: Rig, count: int, proxy: TcpProxy | None) -> Drain:
    member = rig.add_member(proxy)
    pods = rig.add_pods([member.node], count)
    _let_controllers_settle()
    began = time.time()
    member.imds.spot(120)
    wait_until_told(*pods, timeout=PATIENCE)
    last = max(eviction.answered for eviction in rig.evictions(member.node, count))
    rig.finish(pods)
    member.daemon.wait_for_log("ended, drained", PATIENCE)
    # Its last Event follows the summary.
    time.sleep(0.5)
    requests = len(rig.requests(member.node, began))
    drain = Drain(
        last - spot_seen(member.imds), requests, mebibytes(member.daemon.process, "VmHWM")
    )
    member.daemon.kill()
    return drain


def _kubectl(rig: Rig, count: int) -> Drain:
    node = rig.add_node()
    pods = rig.add_pods([node], count)
    process = rig.start_kubectl_drain(node)
    wait_until_told(*pods, timeout=PATIENCE)
    last = max(eviction.answered for eviction in rig.evictions(node, count))
    rig.finish(pods)
    assert process.wait(PATIENCE) == 0, "kubectl drain failed"
    requests = rig.requests(node)
    return Drain(last - requests[0].time, len(requests))


def _let_controllers_settle() -> None:
    time.sleep(0.5)
