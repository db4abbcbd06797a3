"""The driver for real hosts. Nothing outside this package imports libvirt."""
