"""The host's end of the agent protocol, which docs/agent.md describes."""
