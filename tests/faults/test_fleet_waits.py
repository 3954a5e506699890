"""The ways out of a line that only time opens."""

import time

from testbed.waiting import wait_until


def test_waiter_goes_without_a_slot_when_it_needs_what_is_left_of_its_hook(cluster, fleet):
    holder, waiter = fleet.add_busy(), fleet.add()
    pod = cluster.add_pod("web", waiter.node, owner="web", grace=5)
    fleet.line_up(holder)
    holder.daemon.wait_for_log("holding lifecycle hook")
    fleet.autoscaling.add_hook(heartbeat_timeout=30, global_timeout=25)

    fleet.terminate(waiter)
    fleet.wait_for_hooks(waiter)

    assert "waiting for a fleet slot" in waiter.daemon.log
    assert "going ahead without a fleet slot" in waiter.daemon.log
    assert pod.reason == "EvictionByEvictionAPI"
    assert fleet.hook(holder) == "waiting"


def test_killed_waiter_is_passed(fleet):
    holder, dead, waiter = (fleet.add_busy() for _ in range(3))
    fleet.line_up(holder, dead, waiter)

    dead.daemon.kill()
    fleet.finish(holder)

    fleet.wait_for_turn(waiter, timeout=40)
    assert fleet.holders() == [waiter.node]


def test_blocked_holder_yields_its_slot_but_one_whose_pod_is_stopping_does_not(fleet, group):
    fleet.configure(group_by="line")
    slow, behind_slow = (fleet.add_busy(labels={"line": "slow"}) for _ in range(2))
    stuck, behind_stuck = (
        fleet.add(labels={"line": "stuck"}),
        fleet.add_busy(labels={"line": "stuck"}),
    )
    blocked = group.add_blocked_pod(stuck.node)
    fleet.line_up(slow, behind_slow)
    began = time.time()
    fleet.terminate(stuck)
    stuck.daemon.wait_for_log("is blocked by", 30)
    fleet.terminate(behind_stuck)

    fleet.wait_for_turn(behind_stuck, timeout=360)

    assert time.time() - began >= 300
    assert "the fleet slot goes to the next node" in stuck.daemon.log
    assert blocked.told_at is None
    assert not fleet.has_begun(behind_slow)
    assert fleet.holders("group.slow") == [slow.node]

    group.cluster.remove_budget("db")
    wait_until(lambda: blocked.gone_at, 30, "the drain that yielded to go on")
    fleet.wait_for_hooks(stuck)
