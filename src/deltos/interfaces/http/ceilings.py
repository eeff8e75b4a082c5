"""The most that one request may send and ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...model.results import Item, Recalled
from ...operations.base import BadParameter, Operation, RequestContext, parse
from ...text.quoting import shorten


@dataclass(frozen=True, slots=True)
class Ceilings:
    body_bytes: int
    results: int
    #: Of a context, and of each text that `recall` returns.
    chars: int

    def invoke(
        self, operation: Operation[Any, Any], ctx: RequestContext, arguments: Mapping[str, object]
    ) -> Any:
        """Asking for more than a ceiling is refused. A default above one is lowered to it."""
        if self._by_parameter().keys().isdisjoint(operation.params.model_fields):
            return operation.invoke(ctx, arguments)
        wanted = dict(parse(operation.params, arguments))
        if "budget" in wanted:
            wanted["budget"] = wanted["budget"] or ctx.settings.context_budget
        lowered = {n: most for n, most in self._by_parameter().items() if wanted.get(n, 0) > most}
        for name, most in lowered.items():
            if arguments.get(name) is not None:
                raise BadParameter(name, f"this server allows at most {most:,}")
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
FULL = Ceilings(body_bytes=4 << 20, results=1000, chars=1 << 20)
READ_ONLY = Ceilings(body_bytes=16 << 10, results=20, chars=8000)
