"""Bodies that only a real HTTP server can deliver."""

from http.client import HTTPConnection

import pytest

pytestmark = pytest.mark.slow

JSON = {"Content-Type": "application/json"}


def test_a_chunked_body_is_read_and_an_empty_one_changes_nothing(live):
    route = f"vms/{live.vms['bob']}/"
    assert live.admin.http.patch(route, content=iter([b'{"agentless"', b": true}"]), headers=JSON).json()["agentless"]
    empty_form = live.admin.http.patch(route, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert (empty_form.status_code, live.admin.http.patch(route, headers=JSON).status_code) == (415, 400)
    assert live.admin.call("GET", route)["agentless"]
    live.admin.call("PATCH", route, agentless=False)
    live.admin.await_agents()


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_of_more_than_256_kib_is_refused(live, is_chunked):
    def send(size):
        body = b'{"agentless": false}'.ljust(size)
        return live.admin.http.patch(
            f"vms/{live.vms['bob']}/", content=iter([body]) if is_chunked else body, headers=JSON
        )

    assert send(256 * 1024).status_code == 200
    refused = send(256 * 1024 + 1)
    assert (refused.status_code, refused.json()["detail"]) == (
        413,
        "The request is larger than 256 KiB, and nothing was done.",
    )


@pytest.mark.parametrize(("path", "limit"), [("/accounts/login/", 256), ("/manage/people/import/", 3072)])
def test_a_large_upload_is_refused_before_any_of_it_is_sent(live, path, limit):
    connection = HTTPConnection(live.server.url.removeprefix("http://"), timeout=30)
    connection.request("POST", path, headers={"Content-Length": str(10**10)})
    response = connection.getresponse()
    assert (response.status, f"larger than {limit} KiB" in response.read().decode()) == (413, True)
