"""`Client`: a store that `deltos serve` is serving."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar

import httpx

from ...model.errors import InvalidInput, Unavailable
from ...model.records import Condition
from ...model.results import Block, Recalled
from ...operations import facts, forgetting, history, recall, records
from ...operations.base import Operation, to_json
from ...operations.listings import FactRow
from ...retrieval.typed_search import Found
from .protocol import PREFIX, error_from, path_of, result_type

R = TypeVar("R")
When = datetime | str | None


class Client:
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, command: str, /, **arguments: object) -> Any:
        """Run any command that is served, such as `"facts"`, and return its JSON."""
        return self._post(command, arguments).json()

    def status(self) -> dict[str, Any]:
        report: dict[str, Any] = self.run("status")
        return report

    def recall(self, query: str, *, now: When = None, **more: object) -> Recalled:
        return self._invoke(recall.recall, query=query, now=now, **more)

    def context(self, query: str, *, now: When = None, **more: object) -> Block:
        return self._invoke(recall.context, query=query, now=now, **more)

    def search(
        self,
        query: str,
        *,
        conditions: Mapping[str, Condition] | None = None,
        kinds: Sequence[str] = (),
        **more: object,
    ) -> Found:
        return self._invoke(
            records.typed_search, query=query, condition=conditions or {}, kind=kinds, **more
        )

    def read(self, ref: str, **more: object) -> records.Reading:
        return self._invoke(records.read, ref=ref, **more)

    def validate(self, refs: Sequence[str], **more: object) -> records.Verdicts:
        return self._invoke(records.validate, refs=refs, **more)

    def explain(self, ref: str, **more: object) -> history.Explanation:
        return self._invoke(history.explain, ref=ref, **more)

    def remember(self, content: str, **more: object) -> FactRow:
        return self._invoke(facts.add_fact, content=content, **more)

    def put(
        self,
        text: str,
        *,
        aliases: Sequence[str] = (),
        preconditions: Mapping[str, Condition] | None = None,
        **more: object,
    ) -> records.Written:
        return self._invoke(
            records.put, text=text, alias=aliases, precondition=preconditions or {}, **more
        )

    def learn(self, lesson: str, *, trace: str, feedback: str, **more: object) -> records.Lesson:
        return self._invoke(records.learn, lesson=lesson, trace=trace, feedback=feedback, **more)

    def correct(self, ref: str, text: str, **more: object) -> facts.Revised:
        return self._invoke(facts.correct, ref=ref, text=text, **more)

    def retract(self, ref: str, **more: object) -> facts.Revised:
        return self._invoke(facts.retract, ref=ref, **more)

    def forget(
        self, *what: str, erase: bool = False, apply: bool = False, **more: object
    ) -> forgetting.Forgotten:
        """Without `apply`, it only previews."""
        return self._invoke(forgetting.forget, what=what, erase=erase, apply=apply, **more)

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
