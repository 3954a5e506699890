"""Measures drainlock against its targets. `make bench` runs it; each case states its method."""
