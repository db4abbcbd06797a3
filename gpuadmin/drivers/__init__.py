"""One small interface to a virtualisation host, with a libvirt and a simulated implementation."""
