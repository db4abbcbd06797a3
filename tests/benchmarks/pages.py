"""How long each page and report takes, with 64 GPUs at work and a year of history."""

import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.pages import ADMINISTRATORS_PAGES, MEMBERS_PAGES
from tests.support.server import Server
from tests.support.waiting import wait_for

HOSTS, RESERVATIONS, WAITING, BOOKED, ROUNDS = 8, 100_000, 64, 48, 15


def run():
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        token = server.add_users("admin")["admin"]
        server.start()
        for number in range(HOSTS):
            assert (
                server.manage("add_host", f"gpu{number}", f"sim://gpu{number}?gpus=8&vms=8&plug_ms=0").returncode == 0
            )
        server.stop()
        print("Writing the history.", flush=True)
        _call(server, f"write({RESERVATIONS})")
        admin = server.start().api(token)
        wait_for(lambda: {host["state"] for host in admin.list("hosts/")} == {"reachable"}, "the hosts")
        _call(server, f"fill_the_present({WAITING}, {BOOKED})")
        wait_for(lambda: all(gpu["utilization"] is not None for gpu in admin.list("gpus/")), "every GPU to report")
        _call(server, "backdate_readings()")
        measure(server.signed_in("admin"))
        assert "Traceback" not in server.output(), server.output()


def measure(client):
    today = datetime.now(UTC).date()
    week, year = (f"first={today - timedelta(days=days)}&last={today}" for days in (6, 364))
    pages = [path for path in MEMBERS_PAGES + ADMINISTRATORS_PAGES if "reports" not in path]
    pages += [f"/calendar/entries/?{week}{host}" for host in ("&host=1", "")]
    pages += [f"/reservations/{pk}/{part}" for pk in (RESERVATIONS, RESERVATIONS + 1) for part in ("", "samples/")]
    pages += [f"/manage/audit/?{query}" for query in ("q=user7", "q=nowhere", "q=%2350000", "before=1000")]
    pages += [f"/manage/audit/?last={today - timedelta(days=days)}&q={q}" for days in (1, 300) for q in ("", "nowhere")]
    reports = [
        "/manage/reports/",
        *(
            f"/manage/reports/?{year}&by={by}{csv}"
            for by in ("person", "group", "gpu", "time")
            for csv in ("", "&csv=1")
        ),
    ]
    for title, paths in (("Pages", pages), ("Reports", reports)):
        seconds = {path: [] for path in paths}
        for _ in range(ROUNDS):
            for path in paths:
                began = time.perf_counter()
                assert client.get(path).status_code == 200, path
                seconds[path].append(time.perf_counter() - began)
        print(f"{title}: the median (and the longest) of {ROUNDS}, slowest first")
        for path in sorted(paths, key=lambda path: -statistics.median(seconds[path])):
            print(f"{statistics.median(seconds[path]) * 1000:6.0f} ms ({max(seconds[path]) * 1000:4.0f})  {path}")


def _call(server, call):
    server.shell(f"from tests.benchmarks import history; history.{call}", timeout=1800)
