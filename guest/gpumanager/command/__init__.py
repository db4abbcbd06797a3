"""The `biocloud` command."""
