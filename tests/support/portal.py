from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.server import Server


@contextmanager
def portal_on(uri, directory):
    """A new portal with the host's first GPU enabled. Alice owns vm1, and Bob vm2."""
    with Server(directory) as server:
        tokens = server.add_users("admin", "alice", "bob")
        server.start()
        added = server.manage("add_host", "lab", uri)
        assert added.stdout.startswith("Added lab, with"), added.stderr
        apis = {name: server.api(token) for name, token in tokens.items()}
        yield SimpleNamespace(server=server, vms=apis["admin"].enrol(vm1="alice", vm2="bob"), **apis)
        assert "Traceback" not in server.output()
