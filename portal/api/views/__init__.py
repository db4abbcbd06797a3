"""Each view reads a request, calls one action, and shapes the answer."""
