"""Fixtures for tests against the control plane alone."""

from testbed.admission import admission
from testbed.instance import instance
from testbed.receiver import receiver

__all__ = ["admission", "instance", "receiver"]
