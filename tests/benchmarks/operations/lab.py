"""A real server with many hosts, people and open pages."""

import json
import random
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from gpuadmin.drivers.simulated.host import SimulatedHost
from tests.support.server import Server
from tests.support.services import Postgres, Redis, scaled_out
from tests.support.waiting import wait_for

GPUS_A_HOST = 8
ADD_HOSTS = """
from django.core.management import call_command
call_command("migrate", verbosity=0)
for number, uri in enumerate({uris!r}):
    Host.objects.create(name=f"host{{number}}", uri=uri)
"""
ADD_PEOPLE = """
import json
from django.db import transaction
from django.test import Client
from django.utils import timezone
from portal.actions import tokens
people = []
with transaction.atomic():
    Gpu.objects.update(enabled=True)
    for vm in Vm.objects.order_by("host", "pk")[:{count}]:
        user, browser = User.objects.create(username=f"user{{vm.pk}}"), Client()
        Vm.objects.filter(pk=vm.pk).update(owner=user)
        browser.force_login(user)
        _, token = tokens.create_token(None, user, "benchmark", now=timezone.now())
        people.append([vm.host_id, vm.pk, browser.cookies["biocloud_session"].value, token])
print(json.dumps(people))
"""


@dataclass(eq=False)
class Person:
    host: int
    vm: int
    session: str
    token: str


class Lab:
    def __init__(self, server, people, hardware, postgres, redis):
        self.server, self.people, self.hardware, self.postgres, self.redis = server, people, hardware, postgres, redis
        # The server closes an idle connection after 2 s, perhaps just as it is used again.
        limits = httpx.Limits(keepalive_expiry=1)
        self._http = httpx.Client(base_url=f"{server.url}/api/v1/", trust_env=False, timeout=60, limits=limits)
        self.hosts = {}
        for person in people:
            self.hosts.setdefault(person.host, []).append(person)

    def call(self, person, method, route, **body):
        """None unless it was acknowledged."""
        try:
            headers = {"Authorization": f"Bearer {person.token}"}
            response = self._http.request(method, route, json=body or None, headers=headers)
        except httpx.TransportError:
            return None
        return response.json() if response.is_success else None

    def reserve(self, person):
        made = self.call(person, "POST", "reservations/", vm=person.vm, duration="2h")
        return made and made["id"]

    def release(self, person, reservation):
        return self.call(person, "POST", f"reservations/{reservation}/release/")

    def occupy(self, hosts):
        """Gives every GPU of these hosts a holder, and returns each with their reservation."""
        held = [(person, self.reserve(person)) for host in hosts for person in self.hosts[host][:GPUS_A_HOST]]

        def reporting():
            gpus = self.call(self.people[0], "GET", "gpus/?page_size=1000")["results"]
            return sum(gpu["utilization"] is not None for gpu in gpus)

        wait_for(lambda: reporting() == len(held), "every GPU to report", pause=1)
        return held

    @contextmanager
    def handing_over(self, held, seconds):
        """Every so often a holder gives a GPU up and asks again. Yields the ids of their new reservations."""
        acknowledged, stop, chance = [], threading.Event(), random.Random(0)

        def churn():
            while not stop.wait(seconds):
                person, reservation = held.pop(chance.randrange(len(held)))
                if reservation is None or self.release(person, reservation):
                    reservation = self.reserve(person)
                    acknowledged.extend(filter(None, [reservation]))
                held.append((person, reservation))

        thread = threading.Thread(target=churn, daemon=True)
        thread.start()
        try:
            yield acknowledged
        finally:
            stop.set()
            thread.join()


@contextmanager
def running_lab(hosts, people, workers=0, disk=None):
    """Scaled out if there are `workers`. The database is kept on `disk`."""
    uris = [f"sim://host{number}?gpus={GPUS_A_HOST}&vms={-(-people // hosts)}&plug_ms=300" for number in range(hosts)]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="biocloud-bench-")))
        postgres = stack.enter_context(Postgres(disk or "/tmp")) if workers else None
        redis = stack.enter_context(Redis()) if workers else None
        server = stack.enter_context(Server(directory, *(["--workers", str(workers)] if workers else [])))
        if workers:
            server.environment |= scaled_out(postgres, redis)
        elif disk:
            server.data_dir.symlink_to(stack.enter_context(tempfile.TemporaryDirectory(dir=disk)))
            (directory / "simulator").mkdir()
            (server.data_dir / "simulator").symlink_to(directory / "simulator")
        server.shell(ADD_HOSTS.format(uris=uris))
        hardware = [SimulatedHost(uri, server.data_dir / "simulator") for uri in uris]
        for host in hardware:
            with host.edit() as state:
                for vm in state.vms.values():
                    vm.workload = "basecalling"
        server.start()
        while server.shell("print(Host.objects.exclude(state='reachable').count())").strip() != "0":
            time.sleep(1)
        everyone = [Person(*row) for row in json.loads(server.shell(ADD_PEOPLE.format(count=people), timeout=600))]
        yield Lab(server, everyone, hardware, postgres, redis)
