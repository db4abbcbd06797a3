"""How the API reads requests and pages its lists."""

import json
from collections.abc import Mapping
from typing import IO, Any

from knox.auth import TokenAuthentication
from rest_framework import exceptions
from rest_framework.pagination import CursorPagination
from rest_framework.parsers import JSONParser
from rest_framework.request import Request

BODY_LIMIT = 64 * 1024


class BearerAuthentication(TokenAuthentication):  # type: ignore[misc]
    def authenticate(self, request: Request) -> Any:
        # Knox lets the UnicodeDecodeError escape.
        if not request.headers.get("Authorization", "").isascii():
            raise exceptions.AuthenticationFailed("Invalid token.")
        return super().authenticate(request)


class BoundedJSONParser(JSONParser):
    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        body = stream.read(BODY_LIMIT + 1)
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
        if cursor is not None and cursor.position is not None and not str(cursor.position).isdecimal():
            raise exceptions.NotFound(self.invalid_cursor_message)
        return cursor


class NewestFirst(OldestFirst):
    ordering = "-pk"
