"""The daemon works with whatever kubelet has, whenever kubelet gets it."""

import json

import pytest

from testbed.instance import PATIENCE
from testbed.waiting import wait_until


def assert_drains(instance):
    pod = instance.add_pod("web")
    instance.imds.spot(120)
    report = instance.wait_for_end()
    assert (report["outcome"], report["node"]) == ("drained", instance.node)
    assert [(request.name, request.code) for request in instance.evictions()] == [(pod.name, 201)]


@pytest.mark.parametrize("credential", ["token", "certificate", "exec"])
def test_kubeconfig_that_appears_late_is_used(instance, control_plane, credential):
    daemon = instance.start(kubeconfig=None)
    instance.wait_for_polls(1)
    assert instance.requests() == []

    control_plane.kubeconfig(instance.node, credential, path=daemon.kubeconfig)

    instance.wait_for_condition()
    assert_drains(instance)


def test_rotated_certificate_is_used_without_a_restart(instance, cluster, control_plane, tmp_path):
    current = tmp_path / "kubelet-client-current.pem"

    def rotate(node):
        bundle, link = tmp_path / f"{node}.pem", tmp_path / "link"
        bundle.write_text("".join(p.read_text() for p in control_plane.issue_certificate(node)))
        link.symlink_to(bundle)
        link.replace(current)

    # The first certificate is in another name, so that the audit log tells the two apart.
    former = cluster.new_node_name()
    rotate(former)
    user = {"client-certificate": str(current), "client-key": str(current)}
    kubeconfig = control_plane.kubeconfig(instance.node, user)
    instance.start(kubeconfig=kubeconfig, env={"NODE_NAME": instance.node})
    wait_until(lambda: control_plane.requests(former), PATIENCE, "the first certificate's use")

    rotate(instance.node)

    assert_drains(instance)


def test_plugin_is_run_again_when_its_token_is_refused(instance, control_plane, tmp_path):
    version, reply = "client.authentication.k8s.io/v1beta1", tmp_path / "reply"

    def grant(token):
        status = {"token": token}
        reply.write_text(json.dumps({"apiVersion": version, "status": status}))

    grant("revoked-token")
    user = {"exec": {"apiVersion": version, "command": "cat", "args": [str(reply)]}}
    daemon = instance.start(kubeconfig=control_plane.kubeconfig(instance.node, user))
    daemon.wait_for_log("the credentials were refused")

    grant(control_plane.token(instance.node))

    assert_drains(instance)
    assert "revoked-token" not in daemon.log
    assert control_plane.token(instance.node) not in daemon.log
