"""What the server and the client agree on: paths, result types, errors and limits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from ...model import errors
from ...model.errors import DeltosError
from ...model.results import Item, Recalled
from ...operations.base import BadParameter, Effect, Operation, RequestContext, parse
from ...text.quoting import shorten

PREFIX = "/v1"
DEFAULT_PORT = 8737


class Malformed(errors.InvalidInput):
    """The body is not one JSON object."""

    code = "malformed"


class Unauthorized(errors.Forbidden):
    """The token is missing, unknown or revoked."""

    code = "unauthorized"


class WrongMethod(errors.InvalidInput):
    """The route exists, and takes another HTTP method."""

    code = "method_not_allowed"


class TooSlow(errors.InvalidInput):
    """The body did not arrive in time."""

    code = "too_slow"


class TooLarge(errors.InvalidInput):
    """The body is larger than the server allows."""

    code = "too_large"


class Overloaded(errors.Unavailable):
    """Too many requests are waiting."""

    code = "overloaded"


class Internal(DeltosError):
    """A request failed through a fault in Deltos."""

    code = "internal"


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
    """Return an operation's route: `fact add` is at `/v1/fact/add`."""
    return f"{PREFIX}/{operation.replace(' ', '/')}"


@cache
def result_type(operation: Operation[Any, Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(operation.run)["return"])


def status_of(error: DeltosError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def error_body(error: DeltosError) -> dict[str, Any]:
    """Return an error as `--json` prints it."""
    return {"error": {"code": error.code, "message": str(error)}}


def error_from(code: str, message: str) -> DeltosError:
    """Rebuild the error that the server raised."""
    kind = next((each for each in _family(DeltosError) if each.code == code), DeltosError)
    return kind.__new__(kind, message)  # some kinds compose their message in `__init__`


def _family(kind: type[DeltosError]) -> Iterator[type[DeltosError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


@dataclass(frozen=True, slots=True)
class RequestLimits:
    """The most that one request may send and ask for."""

    body_bytes: int
    results: int
    #: The length of a context, and of each text that `recall` returns.
    chars: int

    def invoke(
        self, operation: Operation[Any, Any], ctx: RequestContext, arguments: Mapping[str, object]
    ) -> Any:
        """Run an operation. An argument above a limit is refused, and a default is lowered."""
        # `invoke` must refuse such a call for what it is, whatever its arguments.
        is_refused = ctx.read_only and operation.effect is not Effect.READS
        if is_refused or self._by_parameter().keys().isdisjoint(operation.params.model_fields):
            return operation.invoke(ctx, arguments)
        wanted = dict(parse(operation.params, arguments))
        if "budget" in wanted:
            wanted["budget"] = wanted["budget"] or ctx.settings.context_budget
        lowered = {
            n: limit for n, limit in self._by_parameter().items() if wanted.get(n, 0) > limit
        }
        for name, limit in lowered.items():
            if arguments.get(name) is not None:
                raise BadParameter(name, f"this server allows at most {limit:,}")
        result = operation.invoke(ctx, {**arguments, **lowered})
        if isinstance(result, Recalled):
            return replace(result, items=[self._cut(item) for item in result.items])
        return result

    def _by_parameter(self) -> dict[str, int]:
        return {
            "limit": self.results,
            "top_k": self.results,
            "budget": self.chars,
            "max_context_chars": self.chars,
        }

    def _cut(self, item: Item) -> Item:
        fits = len(item.text) <= self.chars
        return item if fits else replace(item, text=shorten(item.text, self.chars))


#: A record's text may be 1 MiB, and JSON's escapes can triple text that is not ASCII.
FULL = RequestLimits(body_bytes=4 << 20, results=1000, chars=1 << 20)
READ_ONLY = RequestLimits(body_bytes=16 << 10, results=20, chars=8000)
