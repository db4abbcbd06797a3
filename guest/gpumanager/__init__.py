"""BioCloud's part inside a VM."""

__version__ = "0.1.0"
