"""The API under /api/v1/, which docs/api.md describes. It holds no rules."""
