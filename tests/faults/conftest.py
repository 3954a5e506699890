"""Fixtures for the faults that need no machine."""

from testbed.api_proxy import api_proxy
from testbed.instance import instance

__all__ = ["api_proxy", "instance"]
