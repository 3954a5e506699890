"""What the daemon posts to webhooks, and how they are tried beforehand."""

import json
import time

from testbed.network import CLOSED_PORT
from testbed.paths import ROOT

NTH_TEMPLATE = ROOT / "tests/samples/nth/slack.tmpl"
HOSTILE = 'a "quote" \\ <!channel> $(id)\nwarning: forged \x1b[31mred\x9b0m'


def test_each_format_and_route_delivers(instance, receiver, tmp_path):
    url_file = tmp_path / "url"
    url_file.write_text(f"{receiver.url}/from-file\n")
    receiver.statuses = {"/flaky": [503, 429], "/refusing": [404]}
    instance.add_pod("web")
    instance.start(f"""
        webhook = [
            {{ url = "{receiver.url}/slack", headers = {{ Authorization = "Bearer key" }} }},
            {{ url = "{receiver.url}/json", format = "json" }},
            {{ url = "{receiver.url}/nth", template_file = "{NTH_TEMPLATE}", when = ["end"] }},
            {{ url = "http://hooks.invalid/far", proxy = "{receiver.url}" }},
            {{ url_file = "{url_file}" }},
            {{ url = "{receiver.url}/flaky", when = ["start"] }},
            {{ url = "{receiver.url}/refusing", when = ["start"] }},
            {{ url = "{receiver.url}/alarm", when = ["forced_or_failed"] }},
        ]""")
    instance.wait_for_condition()

    instance.imds.spot(120)
    report = instance.wait_for_end()

    started, ended = sorted(
        receiver.wait_for_json("/slack", 2), key=lambda it: "ended" in it["text"]
    )
    assert started["text"].startswith(f"{instance.node}: spot interruption (terminate): drain")
    assert "1 pod evicted, 0 forced" in ended["text"]
    headers = receiver.posts("/slack")[0].headers
    assert (headers["Authorization"], headers["Content-Type"]) == ("Bearer key", "application/json")
    posts = {post["event"]: post["incident"] for post in receiver.wait_for_json("/json", 2)}
    assert (posts["start"]["id"], posts["end"]) == (report["id"], report)
    [message] = receiver.wait_for_json("/nth", 1)
    assert message["text"] == f"Spot Itn on {instance.node}"
    fields = {field["title"]: field["value"] for field in message["attachments"][0]["fields"]}
    assert fields["Machine"] == f"{instance.imds.instance_id} (m6i.large)"
    assert fields["1 pods"] == "web"
    for path, count in {"http://hooks.invalid/far": 2, "/from-file": 2, "/flaky": 3}.items():
        assert len(receiver.wait_for(path, count)) == count
    assert (len(receiver.posts("/refusing")), receiver.posts("/alarm")) == (1, [])


def test_forced_pod_sets_off_the_webhook_for_forced_or_failed(instance, receiver):
    instance.add_blocked_pod("web", grace=4)
    instance.imds.spot(9)
    webhook = f'url = "{receiver.url}/alarm"\nwhen = ["forced_or_failed"]'
    instance.start(f'cluster_name = "<!here>"\ndrain.margin = "1s"\n[[webhook]]\n{webhook}')

    [alarm] = receiver.wait_for_json("/alarm", 1)

    web = f"{instance.cluster.namespace}/web"
    assert f"1 forced; forced: {web} (budget {web})" in alarm["text"]
    assert f"[cluster &lt;!here&gt;, instance {instance.imds.instance_id}, " in alarm["text"]


def test_distant_maintenance_and_a_worse_notice_are_posted_once_also_to_a_slow_receiver(
    instance, receiver
):
    receiver.delays["/slow"] = 6
    instance.imds.maintenance(7 * 86400, description=HOSTILE)
    daemon = instance.start(f"""
        webhook = [
            {{ url = "{receiver.url}/json", format = "json" }},
            {{ url = "{receiver.url}/slow", when = ["start"] }},
            {{ url = "{receiver.url}/kind", when = ["start"], template = '"{{{{ .Kind }}}}"' }},
        ]""")
    [scheduled] = receiver.wait_for_json("/json", 1)
    assert HOSTILE in scheduled["text"] and "not before" in scheduled["text"]
    assert scheduled["text"].count(instance.imds.instance_id) == 1
    assert scheduled["incident"]["node"] == instance.node
    receiver.wait_for("/slow", 1)
    receiver.wait_for("/kind", 1)

    daemon.kill()
    instance.imds.rebalance()
    daemon.start()
    receiver.wait_for("/slow", 2)
    answered_at = time.time() + 6
    receiver.wait_for("/kind", 2)
    instance.add_pod("web", shutdown=1)
    instance.imds.spot(120)
    instance.wait_for_end()
    time.sleep(max(0, answered_at + 1 - time.time()))

    posts = receiver.wait_for_json("/json", 4)
    assert [post["event"] for post in posts] == ["scheduled", "start", "worse", "end"]
    assert posts[2]["text"].startswith("now also spot interruption (terminate): drain")
    kinds = ["SCHEDULED_EVENT", "REBALANCE_RECOMMENDATION", "SPOT_ITN"]
    assert receiver.wait_for_json("/kind", 3) == kinds
    assert len(receiver.posts("/slow")) == 3


def test_distant_maintenance_is_not_announced_as_a_drain_by_a_node_that_observes(
    instance, receiver
):
    instance.imds.maintenance(7 * 86400)
    instance.start(f"""
        mode = "observe"
        webhook = [{{ url = "{receiver.url}/json", format = "json" }}]""")
    [scheduled] = receiver.wait_for_json("/json", 1)
    assert "only observes" in scheduled["text"] and scheduled["incident"]["mode"] == "observe"


def test_trial_reaches_every_webhook_and_doctor_names_a_missing_url_file(
    instance, receiver, tmp_path
):
    url_file = tmp_path / "url"
    receiver.statuses["/s3cret"] = [404]
    daemon = instance.start(f"""
        webhook = [
            {{ url = "{receiver.url}/s3cret", when = ["forced_or_failed"], format = "json" }},
            {{ url_file = "{url_file}", template_file = "{NTH_TEMPLATE}", when = ["end"] }},
        ]""")
    instance.wait_for_condition()

    def doctors_finding():
        findings = json.loads(daemon.cli("doctor", "--json").stdout)["findings"]
        [finding] = [it for it in findings if it["check"] == "webhooks"]
        assert "s3cret" not in json.dumps(finding)
        return finding

    finding = doctors_finding()
    assert finding["level"] == "warn" and str(url_file) in finding["detail"]
    failed = daemon.cli("config", "test-webhooks", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["reason"]) == (1, "unreachable")
    refused, unread = json.loads(failed.stdout)["webhooks"]
    assert "404" in refused["error"] and str(url_file) in unread["error"]
    assert "s3cret" not in failed.stdout + failed.stderr

    url_file.write_text(f"\ufeff{receiver.url}/s3cret-in-file\r\n")
    assert doctors_finding()["level"] == "ok"
    passed = daemon.cli("config", "test-webhooks")
    assert (passed.returncode, passed.stdout) == (0, "ok    webhook[0]\nok    webhook[1]\n")
    assert [post["event"] for post in receiver.wait_for_json("/s3cret", 2)] == ["test", "test"]
    assert "a test by" in json.dumps(receiver.wait_for_json("/s3cret-in-file", 1))


def test_broken_webhooks_hold_the_machine_briefly_and_never_show_their_secrets(instance, receiver):
    receiver.hanging.add("/s3cret")
    pod = instance.add_pod("web")
    instance.group.add_hook()
    instance.scale_in()
    daemon = instance.start(f"""
        [[webhook]]
        url = "{receiver.url}/s3cret"
        headers = {{ Authorization = "s3cret" }}
        [[webhook]]
        url = "http://user:s3cret@127.0.0.1:{CLOSED_PORT}/s3cret"
        [[webhook]]
        url = "https://s3cret.invalid/s3cret"
        proxy = "http://user:s3cret@127.0.0.1:{CLOSED_PORT}"
        template = '"s3cret"'
        [[command]]
        when = "before"
        run = ["false", "--token=s3cret"]
        [[command]]
        when = "after"
        run = ["curl --user me:s3cret"]
        """)

    # Waiting for the hanging one to give up would take 30 s.
    assert instance.wait_for_hook().time < pod.told_at + 8
    assert receiver.posts("/s3cret")
    for number in (1, 2):
        daemon.wait_for_log(rf"webhook\[{number}\] was not told", 30)
    shown = [daemon.cli("config", "show", *flags).stdout for flags in ([], ["--json"])]
    assert all("(hidden)" in text for text in shown)
    assert "command curl (hidden) cannot be started" in daemon.log
    doctor = daemon.cli("doctor", "--json")
    assert "s3cret" not in "".join([daemon.log, *shown, doctor.stdout, doctor.stderr])


def test_hostile_description_stays_text_everywhere(instance, receiver):
    instance.imds.maintenance(60, description=HOSTILE)
    daemon = instance.start(f"""
        [[webhook]]
        url = "{receiver.url}/slack"
        [[webhook]]
        url = "{receiver.url}/template"
        template = '{{"bare": "{{{{ .Description }}}}", "encoded": {{{{ toJson .Description }}}}}}'
        """)
    detail = f"scheduled system-reboot ({HOSTILE})"

    assert instance.wait_for_end()["notices"][0]["detail"] == detail
    assert receiver.wait_for_json("/template", 1)[0] == {"bare": detail, "encoded": detail}
    slack = json.dumps(receiver.wait_for_json("/slack", 2))
    assert "&lt;!channel&gt;" in slack
    commands = [("status",), ("history",), ("status", "--json"), ("history", "--json")]
    [event] = [it["message"] for it in instance.events() if it["reason"] == "ScheduledEvent"]
    for text in [daemon.log, event, *(daemon.cli(*command).stdout for command in commands)]:
        assert "forged" in text
        assert not any(code in text for code in ("\x1b", "\x9b", "\nwarning: forged")), text
