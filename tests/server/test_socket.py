import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.server import PASSWORD
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def sign_in(server, username):
    client = server.client()
    client.get("/accounts/login/")
    form = {"username": username, "password": PASSWORD, "csrfmiddlewaretoken": client.cookies["csrftoken"]}
    assert client.post("/accounts/login/", data=form).status_code == 302
    return client


def open_socket(server, session, origin, path="/live/"):
    cookie = {"Cookie": f"biocloud_session={session}"} if session else {}
    return connect(server.url.replace("http", "ws") + path, origin=origin, additional_headers=cookie, proxy=None)


def test_only_a_signed_in_page_of_our_own_gets_a_socket(live):
    server = live.server
    session = sign_in(server, "alice").cookies["biocloud_session"]
    for attempt in [
        (None, server.url),
        ("made-up-session-key", server.url),
        (session, "http://elsewhere.example"),
        (session, "http://127.0.0.1:1"),
        (session, "null"),
        (session, None),
        (session, server.url, "/no-such-socket/"),
    ]:
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(server, *attempt)
    with open_socket(server, session, server.url) as socket:
        everything = socket.recv(30)
    assert all(f'<section id="{name}"' in everything for name in ("gpus", "mine", "queue"))


def test_changes_are_pushed_until_the_user_signs_out(live):
    client = sign_in(live.server, "bob")
    with open_socket(live.server, client.cookies["biocloud_session"], live.server.url) as socket:
        socket.send("anything")
        alices = live.alice.call("POST", "reservations/", vm=live.vms["alice"], duration="1h", label="Alice's secret")
        bobs = live.bob.reserve(live.vms["bob"])
        pushed = []
        wait_for(lambda: pushed.append(socket.recv(30)) or "1st in the queue" in pushed[-1], "Bob's position")
        live.alice.release(alices)
        wait_for(lambda: pushed.append(socket.recv(30)) or 'data-state="active"' in pushed[-1], "Bob's GPU")
        live.bob.await_state(live.bob.release(bobs), "finished")
        assert "secret" not in "".join(pushed)

        client.post("/accounts/logout/", data={"csrfmiddlewaretoken": client.cookies["csrftoken"]})
        with pytest.raises(ConnectionClosed, match="4401"):
            wait_for(lambda: socket.recv(30) and False, "the socket to close")
