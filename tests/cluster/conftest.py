"""Fixtures for tests against the control plane alone."""

from testbed.admission import admission
from testbed.api_proxy import api_proxy
from testbed.instance import instance
from testbed.receiver import receiver

__all__ = ["admission", "api_proxy", "instance", "receiver"]
