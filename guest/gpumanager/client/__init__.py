"""The Python client. It needs only the standard library."""
