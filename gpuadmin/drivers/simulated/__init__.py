"""A simulated host, for the demo and for quick tests."""
