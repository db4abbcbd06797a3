"""How the API reads requests and pages its lists."""

import json
import re
from typing import Any

from knox.auth import TokenAuthentication
from knox.crypto import hash_token
from knox.models import AuthToken
from rest_framework import exceptions
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request

from gpuadmin import precompiled

BODY_LIMIT = 64 * 1024
ID = "[0-9]{1,18}"

_lasting_token = precompiled.instances(
    lambda digest: AuthToken.objects.filter(digest=digest, expiry=None).select_related("user")
)


class BearerAuthentication(TokenAuthentication):  # type: ignore[misc]
    def authenticate(self, request: Request) -> Any:
        # Knox lets the UnicodeDecodeError escape.
        if not request.headers.get("Authorization", "").isascii():
            raise exceptions.AuthenticationFailed("Invalid token.")
        return super().authenticate(request)

    def authenticate_credentials(self, token: bytes) -> Any:
        """One quick query for a token that is good and never expires. Knox sees to every other."""
        for stored in _lasting_token(hash_token(token.decode())):
            return self.validate_user(stored)
        return super().authenticate_credentials(token)


def read_json_object(request: Request) -> dict[str, Any]:
    """Not `request.data`, which has no bound, and takes a chunked body for none and an empty one for a form."""
    media_type = request.content_type.partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise exceptions.UnsupportedMediaType(media_type)
    body = request.read(BODY_LIMIT + 1)
    if len(body) > BODY_LIMIT:
        raise exceptions.ParseError(f"The body is larger than {BODY_LIMIT // 1024} KiB.")
    try:
        parsed = json.loads(body)
    except RecursionError:
        raise exceptions.ParseError("The body is nested too deeply.") from None
    except ValueError as error:
        raise exceptions.ParseError(f"The body is not valid JSON: {error}.") from error
    if not isinstance(parsed, dict):
        raise exceptions.ParseError("The body must be a JSON object.")
    return parsed


class OldestFirst(CursorPagination):
    """A cursor, so that rows added meanwhile are neither skipped nor repeated."""

    ordering = "pk"
    page_size = 100

    def decode_cursor(self, request: Request) -> Any:
        cursor = super().decode_cursor(request)
        # DRF would hand any text to the database as an id.
        if cursor is not None and cursor.position is not None and not re.fullmatch(ID, str(cursor.position)):
            raise exceptions.NotFound(self.invalid_cursor_message)
        return cursor


class NewestFirst(OldestFirst):
    ordering = "-pk"
