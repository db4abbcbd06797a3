"""On a busy machine, an emulated Xen guest stands still for 20 s or more while it scans its PCI bus."""

from biocloud.settings import *  # noqa: F403
from gpuadmin.agent import link
from tests.rig import XEN_PATIENCE

vars(link).update(XEN_PATIENCE)
