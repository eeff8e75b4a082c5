"""`Client`: a store that `deltos serve` is serving."""

from collections.abc import Mapping
from typing import Any

import httpx

from ...model.errors import InvalidInput, Unavailable
from ...operations.base import Operation, to_json
from ..methods import MemoryMethods, R
from .protocol import PREFIX, error_from, path_of, result_type


class Client(MemoryMethods):
    """`Memory`'s methods, results and errors, over HTTP, for whoever the token stands for.

    Unlike `Memory`, a search of a store that is unavailable raises. Safe to share between threads.
    Use it in a `with` block, or call `close`.
    """

    def __init__(self, url: str, token: str, *, timeout: float = 70.0) -> None:
        try:
            base = httpx.URL(url.strip().rstrip("/").removesuffix(PREFIX))  # as `serve` prints it
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{url!r} is not a URL: {error}") from None
        if base.scheme not in ("http", "https"):
            raise InvalidInput(f"{url!r} must start with http:// or https://")
        if not (token.strip() and token.strip().isprintable() and token.isascii()):
            raise InvalidInput("a token is one line of ASCII")
        self._http = httpx.Client(
            base_url=base,
            headers={"authorization": f"Bearer {token.strip()}"},
            timeout=timeout,
            # A proxy from the environment has no business with this machine's own memory.
            trust_env=base.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def close(self) -> None:
        self._http.close()

    def run(self, command: str, /, **arguments: object) -> Any:
        """Run any command that is served, such as `"facts"`, and return its JSON."""
        return self._post(command, arguments).json()

    def status(self) -> dict[str, Any]:
        report: dict[str, Any] = self.run("status")
        return report

    def _invoke(self, operation: Operation[Any, R], /, **arguments: object) -> R:
        answer = self._post(operation.name, arguments)
        result: R = result_type(operation).validate_json(answer.content)
        return result

    def _post(self, command: str, arguments: Mapping[str, object]) -> httpx.Response:
        try:
            response = self._http.post(path_of(command), json=to_json(arguments))
        except httpx.HTTPError as error:
            raise Unavailable(f"no answer from {self._http.base_url}: {error}") from error
        if response.is_success and "json" in response.headers.get("content-type", ""):
            return response
        try:
            failure = error_from(**response.json()["error"])
        except (ValueError, KeyError, TypeError):
            failure = Unavailable(
                f"{response.url} answered {response.status_code}, and not as Deltos does"
            )
        raise failure
