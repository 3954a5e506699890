"""`drainlock plan` forecasts the next drain."""

import json

from testbed.drainlock.instance import pods_of
from testbed.kubernetes import rights
from testbed.kubernetes.admission import NAME


def test_plan_changes_nothing_and_names_the_pods_that_the_drain_finds_blocked(
    instance, cluster, admission
):
    cluster.add_daemon_set("agent")
    blocked = [instance.add_blocked_pod("db"), instance.add_pod("kafka")]
    admission.denied.add("kafka")
    scratch = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
    instance.add_pod("cache", owner="cache", grace=600, spec=scratch)
    instance.add_pod("spare")
    cluster.add_budget("spare", min_available=0)
    daemon = instance.install()
    before = cluster.pods(), cluster.node(instance.node)

    plan = instance.ask("plan", "--deadline", "65s")
    text = daemon.cli("plan").stdout

    assert (cluster.pods(), cluster.node(instance.node)) == before
    assert all("dryRun=All" in request.uri for request in instance.evictions())
    pods = pods_of(plan["nodes"][0])
    forecast = {name: pod["refused_by"] for name, pod in pods.items() if pod["fate"] == "blocked"}
    assert forecast == {"db": f"budget {cluster.namespace}/db", "kafka": f"webhook {NAME}"}
    assert pods["db"]["forced_after_seconds"] == 30
    assert pods["cache"]["grace_cut_to_seconds"] == 60
    assert pods["cache"]["local_data_lost"] == ["scratch"]
    assert (pods["cache"]["not_replaced"], pods["spare"]["not_replaced"]) == (False, True)
    assert [pod["stays"] for pod in pods.values() if pod["fate"] == "stays"] == ["daemon_set"]
    assert f"{instance.node}, with 2m: 4 pods to drain, 2 blocked" in text
    assert all(caveat in text for caveat in plan["unknown"])
    assert "with 1h" in daemon.cli("plan", "--kind=lifecycle").stdout

    instance.imds.spot(120)
    daemon.start()
    for pod in blocked:
        instance.wait_until_blocked(pod)
    daemon.wait_for_log("/spare is gone")
    found = pods_of(instance.ask("status")["incident"])
    assert {name: pod["refused_by"] for name, pod in found.items() if pod["refused"]} == forecast


def test_plan_without_a_kubeconfig_fails_with_advice(instance):
    result = instance.install(kubeconfig=None).cli("plan")

    assert result.returncode == 1
    assert "there is no kubeconfig; run as root on a node" in result.stderr


def test_fleet_mode_that_cannot_be_read_is_warned_of(instance, api_proxy):
    daemon = instance.install(kubeconfig=api_proxy.kubeconfig(instance.node))
    for command in ("plan", "status"):
        assert daemon.cli(command, "--node", instance.node).stderr == ""
        api_proxy.once["/api/v1/namespaces/kube-system/configmaps/drainlock-fleet"] = (503, "busy")
        assert "may set another mode: busy" in daemon.cli(command, "--node", instance.node).stderr


def test_plan_without_the_right_to_evict_could_not_tell(cluster, drainlock):
    node = cluster.add_node()
    cluster.add_pod("web", node)
    identity = rights.operator_identity(cluster, without=("create", "pods/eviction"))
    operator = drainlock(None, start=False, kubeconfig=identity.kubeconfig)

    text = operator.cli("plan", "--node", node)
    result = operator.cli("plan", "--node", node, "--json")

    assert (text.returncode, result.returncode) == (1, 1)
    assert "1 pod to drain, 0 blocked; could not tell for 1" in text.stdout
    assert "deleted after" not in text.stdout
    plan = json.loads(result.stdout)
    [pod] = plan["nodes"][0]["pods"]
    assert (pod["fate"], pod["forced_after_seconds"]) == ("unknown", None)
    assert plan["reason"] == "forbidden" and "could not tell" in plan["error"]
