"""What an operator can learn of a node, during an incident and after it."""

import json
import re
import stat

from testbed.aws.imds import SPOT


def test_status_follows_the_daemon_from_absent_to_idle_to_draining(instance):
    pod = instance.add_blocked_pod("web")
    daemon = instance.install()
    absent = daemon.cli("status")
    assert absent.returncode == 1
    assert "the daemon is not running" in absent.stderr

    daemon.start()
    condition = instance.wait_for_condition()
    idle = instance.ask("status")
    # There is no logind here to hold a shutdown.
    assert (idle["node"], idle["protected"], idle["incident"]) == (instance.node, False, None)
    assert (condition["status"], condition["reason"]) == ("False", "NoLock")
    assert condition["message"].startswith(f"drainlock {idle['version']}, mode enforce")
    assert stat.S_IMODE((daemon.runtime_directory / "drainlock.sock").stat().st_mode) == 0o600

    instance.imds.spot(120)
    instance.wait_until_blocked(pod)
    line = rf"spot: draining, 0 of 1 pod gone, 1 blocked by budget {pod.namespace}/web; \S+ left"
    assert re.search(line, daemon.cli("status").stdout)


def test_status_of_a_selector_says_why_each_node_is_not_covered(instance, cluster, drainlock):
    group = {"group": cluster.namespace}
    cluster.patch_node(instance.node, {"metadata": {"labels": group}})
    bare, covered, rebooted = (cluster.add_node(group) for _ in range(3))
    cluster.add_node()
    condition = {"type": "ShutdownProtected", "status": "True", "reason": "LocksHeld"}
    conditions = [condition | {"message": "drainlock 9.9.9, mode enforce, boot first"}]
    for node, boot in ((covered, "first"), (rebooted, "second")):
        status = {"conditions": conditions, "nodeInfo": {"bootID": boot}}
        cluster.api.patch(f"/api/v1/nodes/{node}/status", {"status": status})
    instance.start('mode = "observe"')
    instance.wait_for_condition()
    operator, command = drainlock(None, start=False), ("status", "-l", f"group={cluster.namespace}")

    nodes = json.loads(operator.cli(*command, "--json").stdout)["nodes"]

    assert {node["node"]: (node["protected"], node["reason"]) for node in nodes} == {
        instance.node: (False, "Observing"),
        bare: (False, "NoDaemon"),
        covered: (True, "LocksHeld"),
        rebooted: (False, "NotStartedSinceBoot"),
    }
    assert "1 of 4 nodes protected" in operator.cli(*command).stdout


def test_history_outlives_the_daemon_and_a_torn_file_costs_only_itself(instance):
    daemon = instance.install()
    assert daemon.cli("history").stdout == "no incidents\n"
    daemon.state_directory.rmdir()
    assert "pass --node" in daemon.cli("history").stdout
    assert "pass --node" in daemon.cli("history", "--json").stderr
    daemon.state_directory.mkdir()
    pod = instance.add_pod("first", grace=40)
    instance.imds.spot(120)
    daemon.start()
    first = instance.wait_for_end()
    instance.imds.clear(SPOT)
    instance.wait_until_restored()
    instance.add_pod("second")
    instance.imds.spot(120)
    second = instance.wait_for_end(2)
    daemon.kill()
    assert instance.ask("history")["incidents"] == [first, second]
    assert instance.ask("history", "--last", "1")["incidents"] == [second]

    newest = max((daemon.state_directory / "history").iterdir())
    newest.write_bytes(newest.read_bytes()[:100])

    assert instance.ask("history")["incidents"] == [first]
    result = daemon.cli("history")
    assert re.search(rf"{pod.namespace}/first +gone +\+\S+ +40s of 40s +\+\S+", result.stdout)
    assert f"instance {instance.imds.instance_id}" in result.stdout
    assert f"warning: {newest} cannot be read" in result.stderr
