"""Getting one usable JSON answer out of a language model that the host provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ...model.errors import DeltosError, InvalidInput
from ...text.folding import storable
from ...text.json_reader import JsonReader, as_object
from ...text.quoting import shorten

T = TypeVar("T")

Message = dict[str, str]
#: Chat messages in, the reply's text out. Raises `ModelUnavailable`.
Model = Callable[[Sequence[Message]], str]

_LONGEST_REPLY = 200_000
_LONGEST_REPEATED = 6000


class BadReply(DeltosError):
    code = "bad_reply"


class OutOfCalls(DeltosError):
    code = "out_of_calls"


@dataclass(slots=True)
class ModelExchange:
    """Counts the calls, and stops at `most_calls`."""

    model: Model
    max_calls: int
    calls: int = 0

    @property
    def calls_left(self) -> int:
        return self.max_calls - self.calls

    def request(self, messages: Sequence[Message], accept: Callable[[dict[str, Any]], T]) -> T:
        """`accept` raises `InvalidInput` to send the reply back, which happens once."""
        reply = self._ctx(messages)
        try:
            return accept(_parsed(reply))
        except InvalidInput as error:
            complaint = f"That was refused: {error}. Send the whole JSON object again, corrected."
        said = shorten(reply, _LONGEST_REPEATED).strip() or "(nothing)"
        repair = [{"role": "assistant", "content": said}, {"role": "user", "content": complaint}]
        reply = self._ctx([*messages, *repair])
        try:
            return accept(_parsed(reply))
        except InvalidInput as error:
            raise BadReply(f"the model's reply was refused twice: {error}") from error

    def _ctx(self, messages: Sequence[Message]) -> str:
        if self.calls_left <= 0:
            raise OutOfCalls(f"the cap of {self.max_calls} model calls was reached")
        self.calls += 1
        return storable(self.model(messages)[:_LONGEST_REPLY])


def _parsed(reply: str) -> dict[str, Any]:
    return as_object(JsonReader("the reply").reply(reply), "the reply")
