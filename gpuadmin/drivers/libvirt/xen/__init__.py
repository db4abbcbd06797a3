"""Where Xen differs from KVM. docs/xen.md gives the reasons."""
