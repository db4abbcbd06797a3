"""What drf-spectacular cannot see for itself."""

import re
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema

from portal.api.fields import Query, Strict

MOMENT = {"type": ["string", "null"], "format": "date-time"}
PROBLEM = {
    "type": "object",
    "description": "RFC 9457 problem details. A refused request has changed nothing.",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
        "errors": {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}},
        "earliest_start": MOMENT,
        "latest_end": MOMENT,
    },
}
PROBLEMS = {
    "400": "Bad input.",
    "401": "No valid token.",
    "403": "Not yours to do.",
    "404": "It does not exist, or you may not see it.",
    "409": "It does not fit the lab's present state.",
    "415": "The body is not JSON.",
    "429": "Too many requests. See Retry-After.",
}


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "portal.api.plumbing.BearerAuthentication"
    name = "token"
    priority = 1

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class LabSchema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        view: Any = self.view
        return [view.filters] if view.action == "list" and view.filters is not Query else []

    def get_serializer_name(self, serializer: Any, direction: str) -> str:
        """Generated clients name their classes after these."""
        return re.sub("(Input|Output|Shape)$", "", type(serializer).__name__)

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation: Any = super().get_operation(*args, **kwargs)
        if operation is None:
            return None
        if "requestBody" in operation:
            operation["requestBody"]["required"] = True
        for parameter in operation.get("parameters", ()):
            if parameter["in"] == "path":
                parameter["schema"] = {"type": "integer", "minimum": 0}
        content = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for status, description in PROBLEMS.items():
            if status != "415" or "requestBody" in operation:
                operation["responses"][status] = {"description": description, "content": content}
        return operation

    def _map_basic_serializer(self, serializer: Any, direction: str) -> Any:
        schema = super()._map_basic_serializer(serializer, direction)  # type: ignore[no-untyped-call]
        if direction == "response":
            schema["required"] = sorted(schema["properties"])
        elif isinstance(serializer, Strict):
            schema["additionalProperties"] = False
        return schema


def add_problem(result: dict[str, Any], **_: object) -> dict[str, Any]:
    result["components"]["schemas"]["Problem"] = PROBLEM
    return result
