import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from biocloud.environment import POOL_SIZE
from tests.support.server import Server


def describe_itself(provider, url):
    body = json.dumps({"issuer": url, "authorization_endpoint": url, "token_endpoint": url})
    with provider.accept()[0] as call:
        call.recv(65536)
        call.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


@pytest.mark.slow
def test_sign_ins_that_wait_on_their_provider_leave_the_database_to_others(tmp_path, postgres):
    with socket.create_server(("127.0.0.1", 0)) as provider, Server(tmp_path) as server, ThreadPoolExecutor(20) as pool:
        provider.settimeout(60)
        url = f"http://127.0.0.1:{provider.getsockname()[1]}"
        server.environment |= {"DATABASE_URL": postgres.new_database(), "no_proxy": "*", "BIOCLOUD_OIDC_ISSUER": url}
        server.environment |= {"BIOCLOUD_OIDC_CLIENT_ID": "lab", "BIOCLOUD_OIDC_CLIENT_SECRET": "secret"}
        token = server.add_users("alice")["alice"]
        server.start()
        pool.submit(describe_itself, provider, url)
        browsers = [server.client() for _ in range(POOL_SIZE + 1)]
        states = [httpx.URL(one.get("/accounts/oidc/").headers["Location"]).params["state"] for one in browsers]
        waiting = [
            pool.submit(one.get, f"/accounts/oidc/callback/?code=x&state={state}")
            for one, state in zip(browsers, states, strict=True)
        ]
        with ExitStack() as calls:
            for _ in browsers:
                calls.enter_context(provider.accept()[0])
            assert server.api(token).list("gpus/") == []
            assert not any(one.done() for one in waiting)
        assert {one.result().status_code for one in waiting} == {302}
