from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from tests.support.portal import portal_on
from tests.support.sockets import narrow_connection, queue_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
# About 20 fill every buffer on the way.
CHANGES = 60


@contextmanager
def home_page(server, **options):
    cookie = {"Cookie": f"biocloud_session={server.signed_in('bob').cookies['biocloud_session']}"}
    address = server.url.replace("http", "ws") + "/live/"
    options |= {"origin": server.url, "additional_headers": cookie, "ping_interval": None, "close_timeout": 0}
    with connect(address, proxy=None, **options) as socket:
        yield socket


def stalled_page(server):
    return home_page(server, sock=narrow_connection(server.url), max_queue=1)


def read_until_it_shows(page, reservation_id):
    """Every reservation that its queue showed on the way."""
    shown = set()
    wait_for(lambda: shown.update(queue_in(page.recv(60)) or ()) or reservation_id in shown, "the queue", pause=0)
    return shown


def change_the_queue(portal, page, times):
    """Each request is the only one waiting. The next is made once the page has shown it, and the last one stays."""
    asked = [portal.alice.reserve(portal.vms["alice"])]
    for _ in range(times):
        asked.append(portal.bob.reserve(portal.vms["bob"]))
        read_until_it_shows(page, asked[-1]["id"])
        if len(asked) <= times:
            portal.bob.release(asked[-1])
    return [one["id"] for one in asked[1:]]


@pytest.fixture
def portal(tmp_path):
    with portal_on("sim://lab?gpus=1&vms=2&plug_ms=0", tmp_path) as portal:
        yield portal


def test_a_page_that_stops_reading_holds_up_no_other_and_then_skips_to_the_present(portal):
    with stalled_page(portal.server) as stalled, home_page(portal.server) as reading:
        asked = change_the_queue(portal, reading, CHANGES)
        caught_up = read_until_it_shows(stalled, asked[-1])
    assert caught_up.isdisjoint(asked[-10:-1])


def test_a_page_that_stops_reading_does_not_keep_the_server_from_stopping_in_good_order(portal):
    with stalled_page(portal.server), home_page(portal.server) as reading:
        change_the_queue(portal, reading, CHANGES)
        assert portal.server.stop() == 0
    assert "This scheduler has stopped." in portal.server.output()
