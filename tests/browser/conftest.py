import pytest

from gpuadmin.drivers.simulated.host import SimulatedHost
from tests.support.browser import Visitor
from tests.support.portal import portal_on

URI = "sim://lab?gpus=1&vms=2&plug_ms=0"


@pytest.fixture
def portal(tmp_path):
    with portal_on(URI, tmp_path) as portal:
        portal.hardware = SimulatedHost(URI, portal.server.data_dir / "simulator")
        yield portal


@pytest.fixture
def alice(browser, portal):
    return Visitor(browser, portal.server.url, "alice")


@pytest.fixture
def bob(browser, portal):
    return Visitor(browser, portal.server.url, "bob")


@pytest.fixture
def admin(browser, portal):
    return Visitor(browser, portal.server.url, "admin")
