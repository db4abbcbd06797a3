"""Who gets which GPUs, and when. Pure functions: no Django, no clock, no I/O."""
