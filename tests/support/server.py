"""A real `manage.py serve`, on loopback, with a data directory of its own."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.waiting import wait_for

ROOT = Path(__file__).resolve().parents[2]
PASSWORD = "a-password-for-tests"

# Quicker than one command for each user and each token.
ADD_USERS = """
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import call_command
call_command("migrate", verbosity=0)
password = make_password({password!r})
for name in {names!r}:
    User.objects.create(username=name, password=password, is_staff=name == "admin")
    call_command("create_token", name)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, directory, *options):
        self.data_dir = directory / "data"
        self.log = directory / "server.log"
        self.environment = os.environ | {
            "BIOCLOUD_DATA_DIR": str(self.data_dir),
            "DJANGO_SETTINGS_MODULE": "biocloud.settings",
        }
        self.url = "http://127.0.0.1:0"
        self._options = options
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def manage(self, *arguments, timeout=180, **environment):
        command = [sys.executable, ROOT / "manage.py", *arguments]
        return subprocess.run(
            command, env=self.environment | environment, capture_output=True, text=True, timeout=timeout
        )

    def add_users(self, *names):
        """Returns an API token for each."""
        done = self.manage("shell", "-v0", "-c", ADD_USERS.format(password=PASSWORD, names=names))
        assert done.returncode == 0, done.stderr
        return dict(zip(names, done.stdout.split(), strict=True))

    def set_policy(self, **seconds):
        changes = ", ".join(f"{name}=timedelta(seconds={value})" for name, value in seconds.items())
        script = f"from datetime import timedelta; Policy.current(); Policy.objects.update({changes})"
        done = self.manage("shell", "-c", script)
        assert done.returncode == 0, done.stderr

    def start(self, healthy=True):
        """A restart keeps the port."""
        command = [sys.executable, ROOT / "manage.py", "serve", "--bind", self.url.removeprefix("http://")]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, *self._options], env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

        def address():
            assert self._process.poll() is None, self.output()
            return re.search(r" is at (http://\S+)/", self.output())

        self.url = wait_for(address, "the server's address", timeout=120)[1]
        with self.client() as client:
            wait_for(lambda: client.get("/healthz").is_success == healthy, "the health check")
        return self

    def stop(self):
        self._process.terminate()
        return self._process.wait(30)

    def signal(self, number):
        """To gunicorn and its worker."""
        os.killpg(self._process.pid, number)

    def kill(self):
        if self._process is not None and self._process.poll() is None:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
            self._process.wait()

    def output(self):
        return self.log.read_text()

    def client(self):
        return httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def signed_in(self, username):
        client = self.client()
        client.get("/accounts/login/")
        form = {"username": username, "password": PASSWORD, "csrfmiddlewaretoken": client.cookies["csrftoken"]}
        assert client.post("/accounts/login/", data=form).status_code == 302
        client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
        return client

    def api(self, token, keep_alive=False):
        return Api(self.url, token, keep_alive)


class Api:
    def __init__(self, url, token, keep_alive=False):
        self.token = token
        self.http = httpx.Client(
            base_url=f"{url}/api/v1/",
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=30,
            # A kept connection would be dead after a restart of the server.
            limits=httpx.Limits(max_keepalive_connections=int(keep_alive)),
        )

    def call(self, method, route, **body):
        response = self.http.request(method, route, json=body or None)
        assert response.is_success, response.text
        return response.json()

    def list(self, route):
        return self.call("GET", route)["results"]

    def reserve(self, vm, duration="1h", **options):
        return self.call("POST", "reservations/", vm=vm, duration=duration, **options)

    def release(self, reservation):
        return self.call("POST", f"reservations/{reservation['id']}/release/")

    def await_state(self, reservation, state, pause=0.05):
        def reached():
            current = self.call("GET", f"reservations/{reservation['id']}/")
            assert current["state"] != "failed" or state == "failed", current["reason"]
            return current if current["state"] == state else None

        return wait_for(reached, f"reservation {reservation['id']} to be {state}", timeout=180, pause=pause)

    def gpu(self, address=None):
        return next(gpu for gpu in self.list("gpus/") if address in (None, gpu["address"]))

    def change_gpu(self, address, **changes):
        return self.call("PATCH", f"gpus/{self.gpu(address)['id']}/", **changes)

    def await_gpu(self, address, state):
        wait_for(lambda: self.gpu(address)["state"] == state, f"the GPU to be {state}", timeout=90)

    def enrol(self, address, **owners):
        """As an administrator: enables one GPU, and gives out VMs by name. Returns each owner's VM id."""
        wait_for(lambda: self.list("gpus/"), "discovery")
        self.change_gpu(address, enabled=True)
        ids = {vm["name"]: vm["id"] for vm in self.list("vms/")}
        for name, owner in owners.items():
            self.call("PATCH", f"vms/{ids[name]}/", owner=owner)
        return {owner: ids[name] for name, owner in owners.items()}

    def await_agents(self):
        wait_for(lambda: all(vm["agent"] == "connected" for vm in self.list("vms/") if vm["owner"]), "the agents")
