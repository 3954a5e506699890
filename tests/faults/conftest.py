"""Fixtures for the long fault runs."""

from testbed.trials import trial

__all__ = ["trial"]
