"""The agent. It needs no network and no secret, and runs no command that the host names."""
