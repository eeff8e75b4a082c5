"""The methods that `Memory` and `Client` share. Each runs one operation."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike, fspath
from typing import Any, Self, TypeVar

from ..model.errors import DeltosError
from ..model.records import Condition
from ..model.results import Block, Recalled
from ..operations import facts, forgetting, history, recall, records, sessions
from ..operations.base import Operation
from ..operations.history import Undone
from ..operations.listings import FactRow
from ..retrieval.typed_search import Found

R = TypeVar("R")
When = datetime | str | None


class MemoryMethods(ABC):
    """A store as programs see it. A subclass says where the operations run.

    Further keyword arguments are the command line's flags, with `_` for `-`.
    """

    @abstractmethod
    def _invoke(self, operation: Operation[Any, R], /, **arguments: object) -> R:
        """Run an operation and return its typed result, or raise its `DeltosError`."""

    @abstractmethod
    def close(self) -> None:
        """Release the connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def session(
        self, id: str, *, peer: str | None = None, directory: str | PathLike[str] | None = None
    ) -> "Chat":
        """Begin or resume the conversation `id` with `peer`, by default the caller or the owner.

        `directory` is where the owner's agent works, and so names the present project.
        """
        return Chat(self, id, peer, fspath(directory) if directory else None)

    # Finding

    def recall(
        self,
        query: str,
        *,
        peer: str | None = None,
        limit: int | None = None,
        now: When = None,
        **more: object,
    ) -> Recalled:
        """Return the best matches, ten by default, with no threshold of relevance."""
        if limit is not None:  # A server lowers the default to its own limit, but refuses a number.
            more["limit"] = limit
        return self._invoke(recall.recall, query=query, peer=peer, now=now, **more)

    def context(
        self, query: str, *, peer: str | None = None, now: When = None, **more: object
    ) -> Block:
        """Return what a first turn with this prompt would be given."""
        return self._invoke(recall.context, query=query, peer=peer, now=now, **more)

    def search(
        self,
        query: str,
        *,
        as_of: When = None,
        conditions: Mapping[str, Condition] | None = None,
        kinds: Sequence[str] = (),
        **more: object,
    ) -> Found:
        """Find whole records within a budget, with every exclusion listed: `typed-search`."""
        return self._invoke(
            records.typed_search,
            query=query,
            as_of=as_of,
            condition=conditions or {},
            kind=kinds,
            **more,
        )

    def read(self, ref: str, **more: object) -> records.Reading:
        """Return one exact version, or the reason why it is not served."""
        return self._invoke(records.read, ref=ref, **more)

    def validate(self, refs: Sequence[str], **more: object) -> records.Verdicts:
        """Say of each ref whether it is still served."""
        return self._invoke(records.validate, refs=refs, **more)

    def explain(self, ref: str, **more: object) -> history.Explanation:
        """Trace a record to its author, its versions, its parents and its dependents."""
        return self._invoke(history.explain, ref=ref, **more)

    def history(self, ref: str | None = None, **more: object) -> list[history.ChangesetRow]:
        """List the latest changesets, or those that touched `ref`."""
        return self._invoke(history.history, ref=ref, **more)

    # Writing

    def remember(
        self,
        content: str,
        *,
        peer: str | None = None,
        applies_to: Sequence[str] = (),
        **more: object,
    ) -> FactRow:
        """Save a fact about `peer`, by default the owner: `fact add`.

        `applies_to` names the requests that it bears on, such as "recipe" for an allergy.
        """
        return self._invoke(
            facts.add_fact, content=content, peer=peer, applies_to=applies_to, **more
        )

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
        return self._invoke(
            records.put,
            text=text,
            name=name,
            expected_version=expected_version,
            derives=derives,
            alias=aliases,
            precondition=preconditions or {},
            **more,
        )

    def learn(self, lesson: str, *, trace: str, feedback: str, **more: object) -> records.Lesson:
        """Save a lesson, which goes if its trace or its feedback does."""
        return self._invoke(records.learn, lesson=lesson, trace=trace, feedback=feedback, **more)

    # Taking back

    def correct(self, ref: str, text: str, **more: object) -> facts.Revised:
        """Replace a record's text with a new version."""
        return self._invoke(facts.correct, ref=ref, text=text, **more)

    def end(
        self, ref: str, *, on: When = None, then: str | None = None, **more: object
    ) -> facts.Ended:
        """Say that a fact stopped being true `on` a date, by default now, and what held `then`."""
        return self._invoke(facts.end, ref=ref, on=on, then=then, **more)

    def retract(self, ref: str, **more: object) -> facts.Revised:
        """Mark a fact as untrue. It stays in history."""
        return self._invoke(facts.retract, ref=ref, **more)

    def forget(
        self, *what: str, erase: bool = False, apply: bool = False, **more: object
    ) -> forgetting.Forgotten:
        """Forget refs, or what a description finds. Without `apply`, it only previews."""
        return self._invoke(forgetting.forget, what=what, erase=erase, apply=apply, **more)

    def undo(self, changeset: int | str, *, apply: bool = False) -> Undone:
        """Reverse a changeset or a run. Without `apply`, it only previews."""
        return self._invoke(history.undo, changeset=changeset, apply=apply)


class Chat:
    """One conversation between a person and any host's model. Leaving a `with` block ends it.

    All its state is in the store, so another process can go on under the same id.
    """

    def __init__(
        self, memory: MemoryMethods, id: str, peer: str | None, directory: str | None = None
    ) -> None:
        self._memory, self._id, self._peer = memory, id, peer
        self._where = {"directory": directory} if directory else {}

    def context(self, prompt: str, **more: object) -> Block:
        """Return the block for a prompt, without what this conversation was given before."""
        return self._invoke(sessions.context, prompt=prompt, **self._where, **more)

    def cure(self, command: str, output: str) -> str:
        """Return one line on what cured this failure before, or "" if there is nothing new."""
        return self._invoke(sessions.cure, command=command, output=output, **self._where).text

    def record(
        self, prompt: str, reply: str, *, actions: Iterable[Mapping[str, object]] = ()
    ) -> sessions.RecordedTurn:
        """Store a finished turn, without its secrets, reasoning and recalled context.

        Each action has a `command` with its `output` and `exit_code`, or a changed `file`.
        """
        return self._invoke(
            sessions.record, prompt=prompt, reply=reply, actions=list(actions), **self._where
        )

    def rewind(self) -> sessions.RewoundTurn:
        """Take back the last recorded turn."""
        return self._invoke(sessions.rewind)

    def compact(self) -> None:
        """Say that the conversation so far has left the model's prompt."""
        self._invoke(sessions.compact)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A failure to end must not hide the error that is leaving the block.
        try:
            self._invoke(sessions.end)
        except DeltosError:
            if kind is None:
                raise

    def _invoke(self, operation: Operation[Any, R], /, **arguments: object) -> R:
        invoke = self._memory._invoke  # noqa: SLF001
        return invoke(operation, session=self._id, peer=self._peer, **arguments)
