"""Real Kubernetes parts, a real node and stand-ins for AWS, to run drainlock against."""
