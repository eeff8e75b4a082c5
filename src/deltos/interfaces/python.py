"""`Memory`: a store, for programs. Each method runs the operation of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..hosts import host_of
from ..model.records import Condition
from ..model.results import Block, Recalled
from ..operations import facts, forgetting, history, recall, records, storage
from ..operations.base import RequestContext, to_json
from ..operations.history import Undone
from ..operations.listings import FactRow
from ..retrieval.typed_search import Found
from ..runtime.engine import Engine
from ..store.backup import Restoration
from ..store.ledger import LedgerPlacement
from . import commands

StrPath = str | PathLike[str]
When = datetime | str | None


class Memory:
    """Acts as the operator, who sees everything. Pass `peer=` to see only what one person may.

    Safe to share between threads. Use it in a `with` block, or call `close`. Failures raise a
    `DeltosError`, except that a search answers with the status `unavailable`. Further keyword
    arguments are the command line's flags, with `_` for `-`.
    """

    def __init__(self, ctx: RequestContext) -> None:
        self._ctx = ctx

    @classmethod
    def open(
        cls,
        path: StrPath,
        *,
        ledger: StrPath | None = None,
        witness: StrPath | None = None,
        strict: bool | None = None,
    ) -> Self:
        """Open the store at `path`, creating it if need be. The store remembers the options."""
        engine = Engine(Path(path), host_of(Path(path)))
        placement = LedgerPlacement(
            Path(ledger) if ledger else None, Path(witness) if witness else None, strict
        )
        engine.store(create=True, placement=None if placement == LedgerPlacement() else placement)
        return cls(RequestContext(engine))

    def close(self) -> None:
        self._ctx.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()

    def run(self, command: str, /, **arguments: object) -> Any:
        """Run any command but `serve` and `mcp`, and return what `--json` would print."""
        warnings: list[str] = []
        ctx = replace(self._ctx, warn=warnings.append)
        return to_json(commands.find_for_python(command).invoke(ctx, arguments), warnings)

    # Finding

    def recall(
        self,
        query: str,
        *,
        peer: str | None = None,
        limit: int = 10,
        now: When = None,
        **more: object,
    ) -> Recalled:
        """The best matches, ranked, with no threshold of relevance."""
        return recall.recall(self._ctx, query=query, peer=peer, limit=limit, now=now, **more)

    def context(
        self, query: str, *, peer: str | None = None, now: When = None, **more: object
    ) -> Block:
        """What a first turn with this prompt would be given."""
        return recall.context(self._ctx, query=query, peer=peer, now=now, **more)

    def search(
        self,
        query: str,
        *,
        as_of: When = None,
        conditions: Mapping[str, Condition] | None = None,
        kinds: Sequence[str] = (),
        **more: object,
    ) -> Found:
        """Whole records within a budget, with every exclusion listed: `typed-search`."""
        return records.typed_search(
            self._ctx, query=query, as_of=as_of, condition=conditions or {}, kind=kinds, **more
        )

    def read(self, ref: str, **more: object) -> records.Reading:
        """One exact version, or the reason why it is not served."""
        return records.read(self._ctx, ref=ref, **more)

    def validate(self, refs: Sequence[str], **more: object) -> records.Verdicts:
        return records.validate(self._ctx, refs=refs, **more)

    def explain(self, ref: str, **more: object) -> history.Explanation:
        return history.explain(self._ctx, ref=ref, **more)

    def history(self, ref: str | None = None, **more: object) -> list[history.ChangesetRow]:
        return history.history(self._ctx, ref=ref, **more)

    # Writing

    def remember(self, content: str, *, peer: str | None = None, **more: object) -> FactRow:
        """Save a fact about `peer`, by default the owner: `fact add`."""
        return facts.add_fact(self._ctx, content=content, peer=peer, **more)

    def put(
        self,
        text: str,
        *,
        name: str | None = None,
        expected_version: str | None = None,
        derives: Sequence[str] = (),
        aliases: Sequence[str] = (),
        preconditions: Mapping[str, Condition] | None = None,
        **more: object,
    ) -> records.Written:
        """Write a version of a typed record, on condition that you know the current one."""
        return records.put(
            self._ctx,
            text=text,
            name=name,
            expected_version=expected_version,
            derives=derives,
            alias=aliases,
            precondition=preconditions or {},
            **more,
        )

    def learn(self, lesson: str, *, trace: str, feedback: str, **more: object) -> records.Lesson:
        return records.learn(self._ctx, lesson=lesson, trace=trace, feedback=feedback, **more)

    # Taking back

    def correct(self, ref: str, text: str, **more: object) -> facts.Revised:
        return facts.correct(self._ctx, ref=ref, text=text, **more)

    def retract(self, ref: str, **more: object) -> facts.Revised:
        return facts.retract(self._ctx, ref=ref, **more)

    def forget(
        self, *what: str, erase: bool = False, apply: bool = False, **more: object
    ) -> forgetting.Forgotten:
        """Refs, or a description. Without `apply`, it only previews."""
        return forgetting.forget(self._ctx, what=what, erase=erase, apply=apply, **more)

    def undo(self, changeset: int | str, *, apply: bool = False) -> Undone:
        return history.undo(self._ctx, changeset=changeset, apply=apply)

    # Keeping

    def index(self) -> storage.Indexed:
        """Fetch the embedding model if need be, and embed what is pending."""
        return storage.index(self._ctx)

    def backup(self, file: StrPath) -> storage.BackedUp:
        return storage.backup(self._ctx, file=Path(file))

    def restore(self, file: StrPath, *, apply: bool = False) -> Restoration:
        return storage.restore(self._ctx, file=Path(file), apply=apply)

    def verify(self) -> storage.Verified:
        return storage.verify(self._ctx)
