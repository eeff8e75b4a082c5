"""The OpenAPI description, made from the operations' own parameters and results."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from ...model.release import VERSION
from ...operations.base import Operation
from .protocol import PREFIX, path_of, result_type

Schema = dict[str, Any]

_FAILURES = {
    400: "The body is not one JSON object",
    401: "The token is missing, unknown or revoked",
    403: "The token does not allow this",
    404: "Nothing of that name that this token may see",
    408: "The body took too long to arrive",
    409: "The store has moved on",
    413: "The body is too large",
    422: "A parameter is wrong, or above a ceiling",
    429: "Too many requests are waiting",
    503: "The store is unavailable; nothing is known of its contents",
}
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": _TEXT, "message": _TEXT},
        }
    },
}
_STATUS = {
    "type": "object",
    "required": ["status"],
    "properties": {"status": {"enum": ["ok", "attention"]}},
    "description": "The operator also gets all that `deltos status --json` prints.",
}


@cache
def describe(operations: tuple[Operation[Any, Any], ...]) -> Schema:
    wanted: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = []
    for each in operations:
        wanted.append((each.name, "validation", TypeAdapter(each.params)))
        wanted.append((each.name, "serialization", result_type(each)))
    schemas, shared = TypeAdapter.json_schemas(wanted, ref_template="#/components/schemas/{model}")
    paths = {
        path_of(each.name): {
            "post": {
                "operationId": each.name.replace(" ", "_").replace("-", "_"),
                "summary": each.summary,
                "description": each.help + ("" if each.for_viewers else "\n\nOperator only."),
                "tags": [each.effect.name.lower()],
                "requestBody": {"required": True, **_json(schemas[each.name, "validation"])},
                "responses": _responses(schemas[each.name, "serialization"]),
            }
        }
        for each in operations
    }
    paths[f"{PREFIX}/status"] = {
        "get": {
            "operationId": "status",
            "summary": "Say whether the store can be served.",
            "tags": ["reads"],
            "responses": _responses(_STATUS),
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Deltos", "version": VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": {**shared.get("$defs", {}), "Error": _ERROR},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _responses(result: Schema) -> Schema:
    error = _json({"$ref": "#/components/schemas/Error"})
    failures = {str(code): {"description": why, **error} for code, why in _FAILURES.items()}
    return {"200": {"description": "What `--json` prints", **_json(result)}, **failures}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
