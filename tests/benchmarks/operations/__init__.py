"""Faults under load, live updates at scale, and a server's footprint, on the simulator."""
