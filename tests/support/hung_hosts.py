"""Hosts that never answer."""

import socket
from contextlib import contextmanager

from gpuadmin.drivers.simulated.host import SimulatedHost
from tests.support.waiting import wait_for

ADD_HOST = """
from django.utils import timezone
from portal.actions import hardware
hardware.add_host(None, "deaf", {uri!r}, now=timezone.now())
"""


def add_simulated_host(portal, fault="hangs"):
    """Returns a function that turns the fault on or off. The host is named after it."""
    uri = f"sim://{fault}?gpus=2&vms=4&plug_ms=0"
    assert portal.server.manage("add_host", fault, uri).returncode == 0
    host = SimulatedHost(uri, portal.server.data_dir / "simulator")

    def set_hanging(hangs):
        with host.edit() as state:
            setattr(state, fault, hangs)

    return set_hanging


@contextmanager
def deaf_libvirtd():
    """Yields a function that adds a host on which real libvirt calls hang: its socket listens, and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        accepted = []

        def add_to(portal):
            uri = f"qemu+tcp://127.0.0.1:{listener.getsockname()[1]}/system"
            portal.server.shell(ADD_HOST.format(uri=uri))
            accepted.append(listener.accept()[0])
            wait_for(lambda: accepted[-1].recv(4096), "libvirt's first call")

        yield add_to
        for connection in accepted:
            connection.close()
