import pytest

from tests.support.portal import portal_on


@pytest.fixture(scope="package")
def live(tmp_path_factory):
    """One real server for all these tests. Each leaves its GPU free."""
    with portal_on("sim://lab?gpus=1&vms=2&plug_ms=0", tmp_path_factory.mktemp("live")) as portal:
        yield portal
