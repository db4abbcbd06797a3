import re
import stat

import pytest
from django.core.management import CommandError, call_command

from tests.support.server import Server

pytestmark = pytest.mark.slow


def test_the_first_run_says_what_to_do_next_and_stops_cleanly(tmp_path):
    with Server(tmp_path) as server:
        printed = server.start().output()
        assert f"{server.url}/setup/" in printed
        page = server.client().get("/", follow_redirects=True)
        assert "has no administrator yet" in page.text
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]
        assets = re.findall(r'"(/static/[^"]+)"', page.text)
        assert {server.client().get(asset).status_code for asset in assets} == {200}
        assert server.stop() == 0
    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o700


def test_a_busy_port_is_named(live):
    with pytest.raises(CommandError, match="Address already in use"):
        call_command("serve", "--bind", live.server.url.removeprefix("http://"))


@pytest.mark.parametrize("bind", ["8000", "127.0.0.1", "127.0.0.1:http", "127.0.0.1:99999"])
def test_a_malformed_address_is_explained(bind):
    with pytest.raises(CommandError, match="--bind takes HOST:PORT"):
        call_command("serve", "--bind", bind)


def test_the_demo_listens_only_on_loopback(tmp_path):
    refused = Server(tmp_path).manage("serve", "--demo", "--bind", "0.0.0.0:0")
    assert refused.returncode == 1
    assert "listens only on loopback" in refused.stderr
