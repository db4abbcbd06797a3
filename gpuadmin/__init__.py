"""Hardware: hosts, GPUs, VMs, attachments and samples. Knows nothing of reservations."""
