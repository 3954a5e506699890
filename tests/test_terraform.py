"""The drain-node-group module, applied by OpenTofu to the stand-ins in tests/terraform."""

import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

STAND_INS = Path(__file__).parent / "terraform"
MODULE = Path(__file__).parent.parent / "packaging/terraform/drain-node-group"
STEP = 'module.drain["general"].terraform_data.drain'
GROUP = 'module.eks.module.node_group["general"].terraform_data.group[0]'
GROUP_LABEL = "eks.amazonaws.com/nodegroup"


@dataclass
class Apply:
    succeeded: bool
    events: list[dict[str, Any]]
    calls: list[list[str]]
    # For each drain, the groups whose nodes it selected.
    drained: list[set[str]]

    def position(self, event: str, action: str, address: str) -> int:
        [index] = [
            index
            for index, e in enumerate(self.events)
            if e["type"] == event
            and (e["hook"]["action"], e["hook"]["resource"]["addr"]) == (action, address)
        ]
        return index

    def errors(self) -> str:
        return "\n".join(
            e["diagnostic"]["detail"] for e in self.events if e["type"] == "diagnostic"
        )


class Project:
    """A configuration with the pools `general` and `batch`. Renaming a group replaces it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.groups: dict[str, dict[str, Any]] = {
            "general": {"name": "blue"},
            "batch": {"name": "jobs"},
        }
        self.drain: dict[str, Any] = {"drainlock_path": str(directory / "drainlock")}
        # The labels of one node of each group there has been, and of two that no drain may touch.
        self.nodes = {
            "unlabelled": {GROUP_LABEL: "other"},
            "unmanaged": {"drainlock/pool": "general"},
        }
        self.calls = directory / "calls.jsonl"
        shutil.copytree(STAND_INS, directory, dirs_exist_ok=True)
        shutil.copytree(MODULE, directory / MODULE.name)
        (directory / "tofurc").touch()
        self.tofu("init")

    def start(self, *arguments: str, drain: str = "succeeds") -> subprocess.Popen[str]:
        variables = {"groups": self.groups, "drain": self.drain}
        (self.directory / "terraform.tfvars.json").write_text(json.dumps(variables))
        self.calls.write_text("")
        return subprocess.Popen(
            ["tofu", *arguments],
            cwd=self.directory,
            env={
                "PATH": os.environ["PATH"],
                "TF_CLI_CONFIG_FILE": "tofurc",
                "DRAIN_OUTCOME": drain,
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def tofu(self, *arguments: str) -> str:
        process = self.start(*arguments)
        output = finish(process)
        assert process.returncode == 0, output
        return output

    def apply(self, *options: str, drain: str = "succeeds", **general: Any) -> Apply:
        """Applies, after changing the `general` group's settings."""
        self.groups["general"].update(general)
        self.nodes |= {
            group["name"]: {"drainlock/pool": pool, GROUP_LABEL: group["name"]}
            for pool, group in self.groups.items()
        }
        process = self.start("apply", "-auto-approve", "-json", *options, drain=drain)
        events = [json.loads(line) for line in finish(process).splitlines()]
        calls = [json.loads(line) for line in self.calls.read_text().splitlines()]
        drained = [selected_groups(call, self.nodes) for call in calls if call[0] == "drain"]
        return Apply(process.returncode == 0, events, calls, drained)

    def interrupt_in_mid_drain(self) -> None:
        process = self.start("apply", "-auto-approve", drain="hangs")
        deadline = time.monotonic() + 30
        while not self.calls.read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        output = finish(process)
        assert self.calls.read_text(), output

    def existing_groups(self) -> set[str]:
        """Deposed and tainted ones too."""
        resources = json.loads(self.tofu("state", "pull"))["resources"]
        groups = [i for r in resources if r["name"] == "group" for i in r["instances"]]
        return {group["attributes"]["triggers_replace"]["value"] for group in groups}


def finish(process: subprocess.Popen[str]) -> str:
    try:
        return process.communicate(timeout=60)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise


def selected_groups(call: list[str], nodes: dict[str, dict[str, str]]) -> set[str]:
    [selector] = [a.removeprefix("--selector=") for a in call if a.startswith("--selector=")]
    return {
        name for name, labels in nodes.items() if all(meets(labels, t) for t in selector.split(","))
    }


def meets(labels: dict[str, str], term: str) -> bool:
    if "!=" in term:
        key, value = term.split("!=")
        return labels.get(key) != value
    if "=" in term:
        key, value = term.split("=")
        return labels.get(key) == value
    return term in labels


@pytest.fixture
def new_project(tmp_path: Path) -> Project:
    return Project(tmp_path)


@pytest.fixture
def project(new_project: Project) -> Project:
    first = new_project.apply()
    assert first.succeeded, first.errors()
    return new_project


def assert_held_until_a_drain_succeeds(project: Project, old: set[str], *options: str) -> None:
    failed = project.apply(*options, drain="fails")
    assert (failed.succeeded, failed.drained) == (False, [old])
    assert project.existing_groups() >= old

    retried = project.apply()
    assert (retried.succeeded, retried.drained) == (True, [old])
    assert project.existing_groups() == {group["name"] for group in project.groups.values()}


def test_the_module_is_formatted() -> None:
    check = subprocess.run(["tofu", "fmt", "-check", "-diff", MODULE], timeout=60, check=False)
    assert check.returncode == 0


def test_a_first_apply_drains_nothing(new_project: Project) -> None:
    first = new_project.apply()
    assert first.succeeded, first.errors()
    assert first.calls == [["--version"], ["--version"]]


def test_only_the_old_group_is_drained_between_create_and_destroy(project: Project) -> None:
    replaced = project.apply(name="green")
    assert (replaced.succeeded, replaced.drained) == (True, [{"blue"}])
    assert (
        replaced.position("apply_complete", "create", GROUP)
        < replaced.position("apply_start", "create", STEP)
        < replaced.position("apply_complete", "create", STEP)
        < replaced.position("apply_start", "delete", GROUP)
    )
    assert project.existing_groups() == {"green", "jobs"}


def test_a_failed_drain_keeps_the_old_group_through_every_retry(project: Project) -> None:
    failed = project.apply(name="green", drain="fails")
    assert not failed.succeeded
    assert "web-0 is blocked" in failed.errors()
    assert project.existing_groups() == {"blue", "green", "jobs"}
    assert_held_until_a_drain_succeeds(project, {"blue"})


def test_replacing_again_after_a_failure_drains_both_old_groups(project: Project) -> None:
    assert not project.apply(name="green", drain="fails").succeeded
    project.groups["general"]["name"] = "red"
    assert_held_until_a_drain_succeeds(project, {"blue", "green"})


def test_a_new_group_that_fails_leaves_the_old_one_undrained_and_guarded(project: Project) -> None:
    failed = project.apply(name="green", broken=True)
    assert (failed.succeeded, failed.calls) == (False, [])
    assert "blue" in project.existing_groups()

    project.groups["general"]["broken"] = False
    assert_held_until_a_drain_succeeds(project, {"blue"})


def test_an_interrupted_drain_is_tried_again(project: Project) -> None:
    project.groups["general"]["name"] = "green"
    project.interrupt_in_mid_drain()
    assert_held_until_a_drain_succeeds(project, {"blue"})


def test_replacing_the_step_recovers_from_a_killed_apply(project: Project) -> None:
    assert not project.apply(name="green", drain="fails").succeeded
    # What a kill can leave: the old group deposed, and the step saved as if it had finished.
    project.tofu("untaint", STEP)
    assert_held_until_a_drain_succeeds(project, {"blue"}, f"-replace={STEP}")


def test_untainting_the_step_gives_up_the_drain(project: Project) -> None:
    assert not project.apply(name="green", drain="fails").succeeded
    project.tofu("untaint", STEP)
    abandoned = project.apply()
    assert (abandoned.succeeded, abandoned.calls) == (True, [])
    assert project.existing_groups() == {"green", "jobs"}


def test_a_group_without_create_before_destroy_inherits_it(new_project: Project) -> None:
    group = new_project.directory / "node-group/main.tf"
    before, after = group.read_text().split("create_before_destroy = true")
    group.write_text(before + after)
    assert new_project.apply().succeeded

    assert not new_project.apply(name="green", drain="fails").succeeded
    assert_held_until_a_drain_succeeds(new_project, {"blue"})


def test_returning_to_the_first_name_drains(project: Project) -> None:
    assert project.apply(name="green").drained == [{"blue"}]
    assert project.apply(name="blue").drained == [{"green"}]


def test_groups_replaced_together_are_each_drained(project: Project) -> None:
    project.groups["batch"]["name"] = "tasks"
    replaced = project.apply(name="green")
    assert sorted(replaced.drained, key=sorted) == [{"blue"}, {"jobs"}]
    assert project.existing_groups() == {"green", "tasks"}


def test_nothing_but_a_replacement_drains(project: Project) -> None:
    assert project.apply(name="green").succeeded
    unchanged = project.apply()
    resized = project.apply(size=5)
    project.drain["timeout"] = "2h"
    retuned = project.apply()
    destroyed = project.apply("-destroy")
    for result in (unchanged, resized, retuned, destroyed):
        assert (result.succeeded, result.calls) == (True, [])


def test_the_defaults_pin_the_cluster_and_force_nothing(project: Project) -> None:
    [[command, _selector, *options]] = project.apply(name="green").calls
    assert command == "drain"
    assert options == [
        "--parallel=1",
        "--timeout=1h",
        "--context=arn:aws:eks:us-west-2:123456789012:cluster/demo",
    ]


def test_values_reach_the_command_as_data(project: Project) -> None:
    awkward = 'it\'s "$(echo a)" `echo b`; $HOME *'
    program = (project.directory / "drainlock").rename(project.directory / "drain lock")
    project.drain = {
        "drainlock_path": str(program),
        "parallel": 3,
        "timeout": "1h 30m",
        "schedule_timeout": "20m",
        "allow_empty": True,
        "force": True,
        "kubeconfig": awkward,
        "context": "--force",
    }
    [[_command, _selector, *options]] = project.apply(name="green").calls
    assert options == [
        "--parallel=3",
        "--timeout=1h 30m",
        "--schedule-timeout=20m",
        "--allow-empty",
        "--force",
        f"--kubeconfig={awkward}",
        "--context=--force",
    ]


def test_a_missing_drainlock_keeps_the_old_group(project: Project) -> None:
    (project.directory / "drainlock").unlink()
    assert not project.apply(name="green").succeeded
    assert project.existing_groups() == {"blue", "green", "jobs"}


@pytest.mark.parametrize("labels", [{}, {"drainlock/pool": ""}, {"drainlock/pool": "a,b"}])
def test_a_bad_pool_label_is_refused_before_any_change(
    project: Project, labels: dict[str, str]
) -> None:
    refused = project.apply(name="green", labels=labels)
    assert not refused.succeeded
    assert "drainlock/pool" in refused.errors()
    assert project.existing_groups() == {"blue", "jobs"}
