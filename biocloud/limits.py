"""Refuses a body that is too large before reading it. Django would first spool any amount to disk."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

LARGEST_BODY = 256 * 1024
# A file of 1 MiB, beside the one that was previewed.
LARGEST_BODY_AT = {"/manage/people/import/": 3 * 1024**2}

Application = Callable[[Any, Any, Any], Awaitable[None]]


def bounded(application: Application) -> Application:
    async def call(scope: Any, receive: Any, send: Any) -> None:
        limit, received = LARGEST_BODY_AT.get(scope["path"], LARGEST_BODY), 0
        declared = dict(scope["headers"]).get(b"content-length", b"0")
        if len(declared) > 18 or int(declared) > limit:
            await _refuse(scope["path"], limit, send)
            return

        async def receive_within_limit() -> Any:
            """A chunked body declares no length."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
            await _refuse(scope["path"], limit, send)
            return {"type": "http.disconnect"}

        await application(scope, receive_within_limit, send)

    return call


async def _refuse(path: str, limit: int, send: Any) -> None:
    detail = f"The request is larger than {limit // 1024} KiB, and nothing was done."
    kind, body = b"text/plain", detail
    if path.startswith("/api/"):
        problem = {"type": "about:blank", "title": "Content Too Large", "status": 413, "detail": detail}
        kind, body = b"application/problem+json", json.dumps(problem)
    await send({"type": "http.response.start", "status": 413, "headers": [(b"content-type", kind)]})
    await send({"type": "http.response.body", "body": body.encode()})
