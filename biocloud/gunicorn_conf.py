"""gunicorn's settings, as `manage.py serve` uses them."""

from uvicorn_worker import UvicornWorker


class Worker(UvicornWorker):  # type: ignore[misc]
    # Browsers send nothing on our socket, so there is no reason to buffer much.
    CONFIG_KWARGS = {**UvicornWorker.CONFIG_KWARGS, "lifespan": "on", "ws_max_size": 4096}


wsgi_app = "biocloud.asgi:application"
# gunicorn's own ASGI worker waits out its whole timeout on one open socket, and never calls disconnect().
worker_class = "biocloud.gunicorn_conf.Worker"
# The in-memory channel layer and the scheduler both live in this one process.
workers = 1
graceful_timeout = 10
loglevel = "warning"
control_socket_disable = True
