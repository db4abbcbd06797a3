"""Lets the portal take the rig's audio function for a GPU. Its guest driver, like NVIDIA's, blocks a removal."""

from biocloud.settings import *  # noqa: F403
from gpuadmin.drivers.libvirt import documents

documents.DISPLAY_CLASSES.add(0x0403)
