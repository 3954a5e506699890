"""A state folder that cannot be used, and inputs far beyond their size limits."""

import json

import pytest

from testbed.imds import SPOT

MIB = 1 << 20
MEMORY_CAP = ["prlimit", f"--data={128 * MIB}"]


def make_huge(file):
    with file.open("wb") as sparse:
        sparse.truncate(4096 * MIB)


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        ('mount -t tmpfs -o ro none "$0"', "Read-only file system"),
        ('mount -t tmpfs -o size=4k none "$0"; echo > "$0/filler"', "No space left"),
    ],
    ids=["read-only", "full"],
)
def test_unusable_state_folder_is_logged_once_and_stops_no_drain(instance, spoil, error):
    daemon = instance.install()
    script = f'{spoil}; exec "$@"'
    daemon.launcher = ["unshare", "--mount", "sh", "-ec", script, str(daemon.state_directory)]
    daemon.start()

    instance.assert_drains()
    daemon.wait_for_log(f"cannot add to the history.*{error}")
    assert daemon.log.count("cannot write") == 1
    findings = json.loads(daemon.cli("doctor", "--json").stdout)["findings"]
    assert [it["level"] for it in findings if it["check"] == "state"] == ["warn"]


@pytest.mark.parametrize(
    "content",
    [b'{"version": 1, "boot_id": "a', b"\0" * 4096, b'{"version": 99}', b"[" * 100_000],
    ids=["torn", "zeros", "later-format", "nested"],
)
def test_corrupt_state_is_set_aside_and_the_drain_happens(instance, content):
    daemon = instance.install()
    (daemon.state_directory / "state.json").write_bytes(content)
    daemon.start()

    instance.assert_drains()
    assert daemon.log.count("starting afresh") == 1
    assert (daemon.state_directory / "state.unreadable").read_bytes() == content


def test_claim_is_still_undone_when_the_state_is_lost(instance):
    daemon = instance.start()
    instance.assert_drains()
    daemon.kill()
    (daemon.state_directory / "state.json").write_text("garbled")
    instance.imds.clear(SPOT)

    daemon.start()

    instance.wait_until_restored()
    assert not instance.is_cordoned()


def test_huge_state_file_and_imds_reply_fit_under_a_memory_cap(instance):
    daemon = instance.install()
    daemon.launcher = MEMORY_CAP
    make_huge(daemon.state_directory / "state.json")
    instance.imds.set(SPOT, bytes(256 * MIB))
    daemon.start()

    daemon.wait_for_log("state.json cannot be read: larger than the limit of 16384 KiB")
    daemon.wait_for_log("cannot read spot notices.*over 64 KiB")
    instance.assert_drains()


def test_huge_settings_and_templates_are_refused_under_a_memory_cap(instance, tmp_path):
    daemon, template = instance.install(), tmp_path / "template"
    daemon.launcher = MEMORY_CAP

    def fault():
        result = daemon.cli("config", "check", timeout=20)
        assert result.returncode == 2, result.stderr[-500:]
        return result.stderr

    make_huge(daemon.config_file)
    assert "larger than the limit of 1024 KiB" in fault()
    daemon.config_file.write_text("mode = " + "[" * 500_000)
    assert "line 1" in fault()

    daemon.config_file.write_text(f'[[webhook]]\nurl = "http://a"\ntemplate_file = "{template}"')
    make_huge(template)
    assert "larger than the limit of 64 KiB" in fault()
    doubling = '{{ $a := "aaaaaaaa" }}' + "{{ $a = print $a $a }}" * 40 + "{{ $a }}"
    squaring = '{{ $a := printf "%100000d" 1 }}{{ replace " " $a $a }}'
    for text in (
        doubling,
        squaring,
        '{{ printf "%999999999d" 1 }}',
        '{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}',
        "{{ " + "(" * 30_000 + "1" + ")" * 30_000 + " }}",
        "{{if 0}}" + "{{else if 0}}" * 4000 + "{{end}}",
    ):
        template.write_text(text)
        assert "template" in fault(), text[:60]
