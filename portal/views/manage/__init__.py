"""The administrator's dashboard."""
