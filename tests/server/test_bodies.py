"""Bodies that only a real HTTP server can deliver."""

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
