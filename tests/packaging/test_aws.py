"""packaging/aws is valid, and its Terraform and its CloudFormation make the same things."""

import copy
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from cfnlint.decode import cfn_yaml  # type: ignore[import-untyped]
from moto.events.models import EventPattern

from testbed.paths import ROOT

AWS = ROOT / "packaging/aws"
MESSAGES = ROOT / "tests/samples/sqs"
GROUP_ARN = "arn:aws:autoscaling:REGION:ACCOUNT:autoScalingGroup:*:autoScalingGroupName/GROUP"
LEAST_GRANTS = {
    ("autoscaling:DescribeAutoScalingInstances", "*"),
    ("autoscaling:DescribeLifecycleHooks", "*"),
    ("autoscaling:RecordLifecycleActionHeartbeat", GROUP_ARN),
    ("autoscaling:CompleteLifecycleAction", GROUP_ARN),
}
HOOK = ("drainlock", "GROUP", "autoscaling:EC2_INSTANCE_TERMINATING", 300, "CONTINUE")

QUEUE_ARN = "arn:aws:sqs:eu-west-1:000000000000:drainlock-CLUSTER"
RULE_ARN = "arn:aws:events:eu-west-1:000000000000:rule/ours"
QUEUE_GRANTS = {
    ("sqs:ReceiveMessage", QUEUE_ARN),
    ("sqs:DeleteMessage", QUEUE_ARN),
    ("sqs:ChangeMessageVisibility", QUEUE_ARN),
    ("autoscaling:DescribeLifecycleHooks", "*"),
    ("autoscaling:DescribeTags", "*"),
    ("autoscaling:RecordLifecycleActionHeartbeat", GROUP_ARN.replace("GROUP", "*")),
    ("autoscaling:CompleteLifecycleAction", GROUP_ARN.replace("GROUP", "*")),
}
ACCOUNT = {"AWS::Partition": "aws", "AWS::Region": "REGION", "AWS::AccountId": "ACCOUNT"}

# The real provider checks the resources; the mock answers for the account, with the placeholders
# of iam-policy.json.
MOCK_ACCOUNT = """
mock_provider "aws" {
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_data "aws_region" { defaults = { region = "REGION" } }
  mock_data "aws_caller_identity" { defaults = { account_id = "ACCOUNT" } }
}
"""
PLANS = {
    ".": """
run "plan" {
  command = plan
  variables {
    autoscaling_group_name = "GROUP"
    node_role_name         = "ROLE"
  }
}
""",
    "queue": f"""
override_resource {{
  target = aws_sqs_queue.notices
  values = {{ arn = "{QUEUE_ARN}", url = "URL" }}
}}
override_resource {{
  target = aws_sqs_queue.dead_letters
  values = {{ arn = "{QUEUE_ARN}-dead" }}
}}
override_resource {{
  target = aws_cloudwatch_event_rule.notices
  values = {{ arn = "{RULE_ARN}" }}
}}
run "plan" {{
  command = plan
  variables {{
    cluster_name = "CLUSTER"
    role_name    = "ROLE"
  }}
}}
""",
}


def run(*command: str | Path, **environment: str) -> str:
    env = {"PATH": os.environ["PATH"], **environment}
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tofu(module: Path, *arguments: str) -> str:
    return run("tofu", f"-chdir={module}", *arguments, TF_CLI_CONFIG_FILE=str(module / "tofurc"))


def grants(policy: dict[str, Any]) -> set[tuple[str, str]]:
    assert policy["Version"] == "2012-10-17"
    for statement in policy["Statement"]:
        assert set(statement) == {"Sid", "Effect", "Action", "Resource"}
        assert statement["Effect"] == "Allow"
    return {(action, s["Resource"]) for s in policy["Statement"] for action in s["Action"]}


def resolve(node: Any, values: dict[str, str]) -> Any:
    """Evaluates CloudFormation's Ref, Fn::GetAtt and Fn::Sub."""
    if isinstance(node, list):
        return [resolve(item, values) for item in node]
    if not isinstance(node, dict):
        return node
    if "Ref" in node:
        return values[node["Ref"]]
    if "Fn::GetAtt" in node:
        return values[".".join(node["Fn::GetAtt"])]
    if "Fn::Sub" in node:
        text = node["Fn::Sub"]
        for name, value in values.items():
            text = text.replace(f"${{{name}}}", value)
        return text
    return {key: resolve(value, values) for key, value in node.items()}


def terraform_module(folder: str, module: Path) -> Path:
    """Copies a module to where it can be planned."""
    provider = shutil.which("terraform-provider-aws")
    assert provider, "terraform-provider-aws is not on PATH: run scripts/setup"
    shutil.copytree(AWS / folder / "terraform", module, dirs_exist_ok=True)
    (module / "plan.tftest.hcl").write_text(MOCK_ACCOUNT + PLANS[folder])
    # An override needs no `tofu init`, and so no registry.
    directory = json.dumps(str(Path(provider).resolve().parent))
    (module / "tofurc").write_text(
        f'provider_installation {{\n dev_overrides {{ "hashicorp/aws" = {directory} }}\n}}\n'
    )
    return module


def planned(module: Path) -> dict[str, Any]:
    """Each resource by its address."""
    events = map(json.loads, tofu(module, "test", "-json", "-verbose").splitlines())
    [plan] = [event["test_plan"] for event in events if event["type"] == "test_plan"]
    return {change["address"]: change["change"]["after"] for change in plan["resource_changes"]}


@pytest.fixture(scope="module")
def queue_stack() -> dict[str, Any]:
    """The properties of each resource of the queue's template."""
    resources = cfn_yaml.load(str(AWS / "queue/cloudformation.yaml"))["Resources"]
    values = {
        **ACCOUNT,
        "ClusterName": "CLUSTER",
        "RoleName": "ROLE",
        "Notices": "URL",
        "Notices.Arn": QUEUE_ARN,
        "DeadLetters.Arn": f"{QUEUE_ARN}-dead",
        **{f"{name}.Arn": RULE_ARN for name in resources if name.endswith("Rule")},
    }
    return {name: resolve(resource["Properties"], values) for name, resource in resources.items()}


def test_the_json_policy_is_the_least() -> None:
    assert grants(json.loads((AWS / "iam-policy.json").read_text())) == LEAST_GRANTS


@pytest.mark.parametrize("folder", PLANS)
def test_the_template_passes_cfn_lint(folder: str) -> None:
    findings = run(
        "cfn-lint",
        "--include-checks=I",
        "--format=json",
        "--",
        AWS / folder / "cloudformation.yaml",
    )
    assert json.loads(findings) == []


def test_the_template_makes_the_least_policy_and_the_hook() -> None:
    values = {
        **ACCOUNT,
        "AutoScalingGroupName": "GROUP",
        "NodeRoleName": "ROLE",
    }
    resources = resolve(cfn_yaml.load(str(AWS / "cloudformation.yaml"))["Resources"], values)
    assert set(resources) == {"Policy", "Hook"}
    policy, hook = resources["Policy"]["Properties"], resources["Hook"]["Properties"]
    assert (policy["RoleName"], grants(policy["PolicyDocument"])) == ("ROLE", LEAST_GRANTS)
    assert (
        hook["LifecycleHookName"],
        hook["AutoScalingGroupName"],
        hook["LifecycleTransition"],
        hook["HeartbeatTimeout"],
        hook["DefaultResult"],
    ) == HOOK


@pytest.mark.parametrize("folder", PLANS)
def test_the_terraform_module_is_formatted(folder: str) -> None:
    assert run("tofu", "fmt", "-check", "-diff", AWS / folder / "terraform") == ""


@pytest.mark.parametrize("folder", PLANS)
def test_the_terraform_module_is_valid(folder: str, tmp_path: Path) -> None:
    report = json.loads(tofu(terraform_module(folder, tmp_path), "validate", "-json"))
    # The only warning allowed is the one about the override, which names no file.
    assert [d for d in report["diagnostics"] if "range" in d] == []


def test_the_terraform_module_plans_the_least_policy_and_the_hook(tmp_path: Path) -> None:
    plan = planned(terraform_module(".", tmp_path))
    hook, policy = (plan[address] for address in sorted(plan))
    assert (policy["role"], grants(json.loads(policy["policy"]))) == ("ROLE", LEAST_GRANTS)
    assert (
        hook["name"],
        hook["autoscaling_group_name"],
        hook["lifecycle_transition"],
        hook["heartbeat_timeout"],
        hook["default_result"],
    ) == HOOK


def test_queue_mode_may_do_the_least_and_only_to_its_own_groups(queue_stack) -> None:
    policy = copy.deepcopy(queue_stack["Policy"]["PolicyDocument"])
    conditions = {it["Sid"]: it.pop("Condition") for it in policy["Statement"] if "Condition" in it}
    assert grants(policy) == QUEUE_GRANTS
    assert conditions == {
        "HoldAndRelease": {"StringEquals": {"autoscaling:ResourceTag/drainlock/cluster": "CLUSTER"}}
    }


def test_only_the_rules_may_send_and_what_nobody_takes_is_set_aside(queue_stack) -> None:
    [statement] = queue_stack["Senders"]["PolicyDocument"]["Statement"]
    assert statement["Principal"] == {"Service": "events.amazonaws.com"}
    assert statement["Condition"] == {"ArnEquals": {"aws:SourceArn": [RULE_ARN] * 4}}
    assert queue_stack["Notices"]["RedrivePolicy"]["deadLetterTargetArn"] == f"{QUEUE_ARN}-dead"


def test_each_notice_matches_one_rule_and_other_events_none(queue_stack) -> None:
    patterns = [it["EventPattern"] for it in queue_stack.values() if "EventPattern" in it]

    def matches(event: Any) -> int:
        return sum(EventPattern.load(json.dumps(it)).matches_event(event) for it in patterns)

    bodies = {file.stem: json.loads(file.read_text()) for file in MESSAGES.glob("*.json")}
    events = {name: body for name, body in bodies.items() if "source" in body}
    state, health = events["state-running"], events["health-two-instances"]
    others = [
        events.pop("unknown-source"),
        state | {"detail": {"state": "pending"}},
        health | {"detail": health["detail"] | {"eventTypeCategory": "issue"}},
    ]
    events["launched"] = events["asg-launch"] | {"detail-type": "EC2 Instance Launch Successful"}

    assert {name: matches(event) for name, event in events.items()} == dict.fromkeys(events, 1)
    assert list(map(matches, others)) == [0, 0, 0]


def test_the_queues_terraform_plans_what_its_template_makes(queue_stack, tmp_path: Path) -> None:
    plan = planned(terraform_module("queue", tmp_path))
    for name, address in ("Notices", "notices"), ("DeadLetters", "dead_letters"):
        made, queue = queue_stack[name], plan[f"aws_sqs_queue.{address}"]
        assert queue["name"] == made["QueueName"]
        assert queue["message_retention_seconds"] == made["MessageRetentionPeriod"]
        assert queue["sqs_managed_sse_enabled"] is made["SqsManagedSseEnabled"] is True
    made, queue = queue_stack["Notices"], plan["aws_sqs_queue.notices"]
    assert json.loads(queue["redrive_policy"]) == made["RedrivePolicy"]
    assert queue["visibility_timeout_seconds"] == made["VisibilityTimeout"]

    for key in "spot", "state", "scaling", "health":
        made = queue_stack[f"{key.title()}Rule"]
        rule = plan[f'aws_cloudwatch_event_rule.notices["{key}"]']
        target = plan[f'aws_cloudwatch_event_target.queue["{key}"]']
        assert json.loads(rule["event_pattern"]) == made["EventPattern"]
        assert [(target["rule"], target["arn"])] == [
            (made["Name"], it["Arn"]) for it in made["Targets"]
        ]

    senders, policy = plan["aws_sqs_queue_policy.senders"], plan["aws_iam_role_policy.drainlock"]
    assert json.loads(senders["policy"]) == queue_stack["Senders"]["PolicyDocument"]
    assert json.loads(policy["policy"]) == queue_stack["Policy"]["PolicyDocument"]
    assert policy["role"] == queue_stack["Policy"]["RoleName"] == "ROLE"
