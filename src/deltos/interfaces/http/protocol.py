"""What the server and the client agree on: paths, result types and the form of an error."""

from collections.abc import Iterator
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from ...model import errors
from ...model.errors import DeltosError
from ...operations.base import Operation

PREFIX = "/v1"
DEFAULT_PORT = 8737


class Malformed(errors.InvalidInput):
    code = "malformed"


class Unauthorized(errors.Forbidden):
    code = "unauthorized"


class WrongMethod(errors.InvalidInput):
    code = "method_not_allowed"


class TooSlow(errors.InvalidInput):
    code = "too_slow"


class TooLarge(errors.InvalidInput):
    code = "too_large"


class Overloaded(errors.Unavailable):
    code = "overloaded"


_STATUSES: dict[type, int] = {
    Malformed: 400,
    Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    WrongMethod: 405,
    TooSlow: 408,
    errors.Conflict: 409,
    TooLarge: 413,
    errors.InvalidInput: 422,
    Overloaded: 429,
    DeltosError: 500,
    errors.MissingExtra: 501,
    errors.Unavailable: 503,
    errors.BadSettings: 503,  # the server's own, so no fault of the request
}


def path_of(operation: str) -> str:
    """`fact add` is at `/v1/fact/add`."""
    return f"{PREFIX}/{operation.replace(' ', '/')}"


@cache
def result_type(operation: Operation[Any, Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(operation.run)["return"])


def status_of(error: DeltosError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def error_body(error: DeltosError) -> dict[str, Any]:
    """As `--json` prints it."""
    return {"error": {"code": error.code, "message": str(error)}}


def error_from(code: str, message: str) -> DeltosError:
    """The error that the server raised."""
    kind = next((each for each in _family(DeltosError) if each.code == code), DeltosError)
    return kind.__new__(kind, message)  # some kinds compose their message in `__init__`


def _family(kind: type[DeltosError]) -> Iterator[type[DeltosError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
