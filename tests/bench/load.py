"""What many budgets, or many nodes, cost the API server."""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

from bench.rig import Rig, wait_at_most
from bench.table import Row, all_of, at_most
from testbed.aws.sqs import Sqs, moto
from testbed.drainlock import bad_day
from testbed.drainlock.node_group import NodeGroup
from testbed.drainlock.queue_mode import QueueMode
from testbed.kubernetes.audit import OPERATOR, Request, distinct_watches
from testbed.kubernetes.chart import queue_user
from testbed.kubernetes.tcp_proxy import TcpProxy

# The most requests in any one second: a process's burst of 150 and its 333 a second, rounded up.
CEILING = 500


def closed_budgets(rig: Rig) -> Iterator[Row]:
    """A spot notice for 110 pods, each under a closed budget of its own.

    All of the node's requests are counted in the audit log for 15 s, starting 3 s after the last
    pod was first refused.
    """
    count, seconds = rig.size(110, 40), rig.size(15, 5)
    pods, steady = bad_day.retry_closed_budgets(rig.add_instance(), count, seconds)
    assert steady and not any(pod.told_at for pod in pods), "the budgets were not being retried"
    case = f"{count} pods under {count} closed budgets, requests a second"
    yield at_most(case, 20, len(steady) / seconds, "", 1, f"peak {_peak_rate(steady)}")


def drain_group(rig: Rig) -> Iterator[Row]:
    """`drainlock drain` over 500 nodes of one pod each, of which the first never stops.

    The case ends 3 s after every node is cordoned and that pod is evicted, so the other nodes only
    wait for their turn. Connections are all that a TCP proxy accepted, and requests are from the
    audit log. The peak is the most that arrived within any one second.
    """
    count, proxy = rig.size(500, 60), rig.add_proxy()
    operator = rig.daemons.install(None, start=False, kubeconfig=proxy.kubeconfig(OPERATOR))
    turn = bad_day.drain_until_first_turn(NodeGroup(rig.cluster, operator), count)
    yield from _load(f"`drain` over {count} nodes", proxy, turn.requests)
    waiting = turn.waiting
    on_waiting = [request for request in turn.requests if request.name in waiting]
    patches = Counter(request.name for request in on_waiting if request.verb == "patch")
    beside = f"{len(on_waiting) / len(waiting):.1f} requests of any kind that name it"
    yield at_most("there, most patches of a waiting node", 1, max(patches.values()), beside=beside)


def queue_storm(rig: Rig) -> Iterator[Row]:
    """Spot warnings for 500 nodes of one pod each are sent to the queue at once.

    No pod stops, so all the drains overlap. The case ends 3 s after the last pod is told, or gives
    up after 90 s. It counts as `drain-group` does, from the replica's start.
    """
    count, proxy = rig.size(500, 60), rig.add_proxy()
    sqs = Sqs(rig.stack.enter_context(moto(rig.control_plane.directory / "moto.log")))
    queue = QueueMode(rig.cluster, rig.daemons.install, sqs, rig.fleet.autoscaling)
    pods = bad_day.warn_many_nodes(queue, proxy, count)
    wait_at_most(90, lambda: all(pod.told_at for pod in pods))
    time.sleep(3)
    requests = rig.control_plane.requests_by(queue_user(rig.cluster))
    yield from _load(f"queue mode, {count} spot warnings", proxy, requests)
    told = [pod.told_at for pod in pods if pod.told_at]
    patches = sum((r.verb, r.resource) == ("patch", "nodes") for r in requests)
    seconds = max(told) - min(told) if told else math.nan
    beside = f"within {seconds:.1f} s; {patches / count:.1f} patches a node"
    yield all_of("there, pods told", count, len(told), beside)


def _load(case: str, proxy: TcpProxy, requests: list[Request]) -> Iterator[Row]:
    assert proxy.accepted and requests, "nothing went through the proxy"
    yield at_most(f"{case}: connections", 8, proxy.accepted, beside=f"{proxy.most_open:,} at once")
    watches = sum(request.verb == "watch" for request in requests)
    distinct = len(distinct_watches(requests))
    yield at_most("there, watches", 12, distinct, beside=f"{watches} with repeats")
    beside = f"{len(requests):,} in all"
    yield at_most("there, most requests in a second", CEILING, _peak_rate(requests), beside=beside)


def _peak_rate(requests: list[Request]) -> int:
    """The most that arrived within any one second."""
    times = sorted(request.time for request in requests)
    return max(bisect_left(times, start + 1) - index for index, start in enumerate(times))
