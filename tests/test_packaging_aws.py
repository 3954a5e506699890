"""packaging/aws is valid, and its copies of the policy and of the hook agree."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from cfnlint.decode import cfn_yaml  # type: ignore[import-untyped]

AWS = Path(__file__).parent.parent / "packaging/aws"
GROUP_ARN = "arn:aws:autoscaling:REGION:ACCOUNT:autoScalingGroup:*:autoScalingGroupName/GROUP"
LEAST_GRANTS = {
    ("autoscaling:DescribeAutoScalingInstances", "*"),
    ("autoscaling:DescribeLifecycleHooks", "*"),
    ("autoscaling:RecordLifecycleActionHeartbeat", GROUP_ARN),
    ("autoscaling:CompleteLifecycleAction", GROUP_ARN),
}
HOOK = ("drainlock", "GROUP", "autoscaling:EC2_INSTANCE_TERMINATING", 300, "CONTINUE")

# The real provider checks the resources; the mock answers for the account, with the placeholders
# of iam-policy.json.
PLAN_WITHOUT_AWS = """
mock_provider "aws" {
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_data "aws_region" { defaults = { region = "REGION" } }
  mock_data "aws_caller_identity" { defaults = { account_id = "ACCOUNT" } }
}

run "plan" {
  command = plan
  variables {
    autoscaling_group_name = "GROUP"
    node_role_name         = "ROLE"
  }
}
"""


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
    """Evaluates CloudFormation's Ref and Fn::Sub."""
    if isinstance(node, list):
        return [resolve(item, values) for item in node]
    if not isinstance(node, dict):
        return node
    if "Ref" in node:
        return values[node["Ref"]]
    if "Fn::Sub" in node:
        text = node["Fn::Sub"]
        for name, value in values.items():
            text = text.replace(f"${{{name}}}", value)
        return text
    return {key: resolve(value, values) for key, value in node.items()}


@pytest.fixture(scope="module")
def terraform_module(tmp_path_factory: pytest.TempPathFactory) -> Path:
    provider = shutil.which("terraform-provider-aws")
    assert provider, "terraform-provider-aws is not on PATH: run scripts/setup"
    module = tmp_path_factory.mktemp("terraform")
    shutil.copytree(AWS / "terraform", module, dirs_exist_ok=True)
    (module / "plan.tftest.hcl").write_text(PLAN_WITHOUT_AWS)
    # An override needs no `tofu init`, and so no registry.
    directory = json.dumps(str(Path(provider).resolve().parent))
    (module / "tofurc").write_text(
        f'provider_installation {{\n dev_overrides {{ "hashicorp/aws" = {directory} }}\n}}\n'
    )
    return module


def test_the_json_policy_is_the_least() -> None:
    assert grants(json.loads((AWS / "iam-policy.json").read_text())) == LEAST_GRANTS


def test_the_template_passes_cfn_lint() -> None:
    findings = run(
        "cfn-lint", "--include-checks=I", "--format=json", "--", AWS / "cloudformation.yaml"
    )
    assert json.loads(findings) == []


def test_the_template_makes_the_least_policy_and_the_hook() -> None:
    values = {
        "AWS::Partition": "aws",
        "AWS::Region": "REGION",
        "AWS::AccountId": "ACCOUNT",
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


def test_the_terraform_module_is_formatted() -> None:
    assert run("tofu", "fmt", "-check", "-diff", AWS / "terraform") == ""


def test_the_terraform_module_is_valid(terraform_module: Path) -> None:
    report = json.loads(tofu(terraform_module, "validate", "-json"))
    # The only warning allowed is the one about the override, which names no file.
    assert [d for d in report["diagnostics"] if "range" in d] == []


def test_the_terraform_module_plans_the_least_policy_and_the_hook(terraform_module: Path) -> None:
    events = map(json.loads, tofu(terraform_module, "test", "-json", "-verbose").splitlines())
    [plan] = [event["test_plan"] for event in events if event["type"] == "test_plan"]
    changes = sorted(plan["resource_changes"], key=lambda change: change["type"])
    hook, policy = (change["change"]["after"] for change in changes)
    assert (policy["role"], grants(json.loads(policy["policy"]))) == ("ROLE", LEAST_GRANTS)
    assert (
        hook["name"],
        hook["autoscaling_group_name"],
        hook["lifecycle_transition"],
        hook["heartbeat_timeout"],
        hook["default_result"],
    ) == HOOK
