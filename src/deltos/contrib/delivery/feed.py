"""What an outside index must add and remove to mirror one workspace.

The journal only says which versions to look at. What is said of each is how it stands now, so
any page can be applied twice, and an old cursor never brings withdrawn text back.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from ...interfaces.cli.output import say, table
from ...interfaces.python import Memory, context_of
from ...model.errors import Forbidden, InvalidInput
from ...model.people import Audience
from ...model.records import Kind, Record, Refusal
from ...model.refs import Ref
from ...model.results import Item
from ...operations.base import (
    InWorkspace,
    Positional,
    ReadsFiles,
    RequestContext,
    operation,
)
from ...operations.files import json_rows, read_text
from ...retrieval.items import present
from ...store import journal
from ...store.gate import Gate
from ...store.journal import (
    JournalPosition,
    affected_refs,
    current_versions,
    has_position,
    latest_position,
)
from ...text.folding import storable
from ...text.quoting import one_line, shorten

#: A page ends early once its texts have this many characters.
PAGE_CHARS = 16_000_000
_CHANGESETS_A_PAGE = 1000
_MAX_LIST_BYTES = 256 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Upsert:
    """A version that the index must hold."""

    ref: Ref
    kind: Kind
    text: str
    at: datetime
    audience: Audience


@dataclass(frozen=True, slots=True)
class Removal:
    """A version that the index must not hold, and why."""

    ref: Ref
    reason: Refusal | Literal["not_searchable"]


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedPage:
    """The next changes for an index to apply, and the cursor to go on from."""

    #: Empty the index before applying this page: it begins a listing of everything.
    reset: bool
    upserts: list[Upsert]
    removals: list[Removal]
    #: Keep it once the page is applied.
    cursor: str
    more: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexRepair:
    """How an index differs from the store. It is applied like a page."""

    held: int
    upserts: list[Upsert]
    removals: list[Removal]
    #: More is missing than `upserts` holds. Apply these, and reconcile again.
    more: bool


@dataclass(frozen=True, slots=True)
class FeedCursor:
    """A reader's place in the feed, which it is given as one opaque string."""

    workspace: str
    #: The history that the reader has seen: its replica, and its last changeset with its time.
    replica: str
    tip: int
    tip_at: int
    #: Every changeset up to this one has been given.
    done: int
    #: The last ref that was given of the next one, if a page ended inside it.
    within: str = ""
    #: While what the store holds is first being listed: the last version id looked at.
    listed: int = -1

    @classmethod
    def start(cls, gate: Gate, workspace: str) -> Self:
        """Return the cursor of a reader who has seen nothing yet."""
        replica, tip, at = latest_position(gate)
        return cls(workspace, replica, tip, at, done=tip, listed=0)

    @property
    def position(self) -> JournalPosition:
        return JournalPosition(self.replica, self.tip, self.tip_at)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            values = json.loads(urlsafe_b64decode(text + "=="))
            if [type(value) for value in values] != [field.type for field in fields(cls)]:
                raise ValueError(text)
            if any(isinstance(value, int) and abs(value) >= 1 << 63 for value in values):
                raise ValueError(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidInput(
                "that is no cursor of the feed; leave it out to start anew"
            ) from error
        return cls(*values)

    def __str__(self) -> str:
        packed = json.dumps(astuple(self), separators=(",", ":")).encode()
        return urlsafe_b64encode(packed).decode().rstrip("=")


class _Batch:
    def __init__(self, limit: int) -> None:
        self.changes: dict[str, Upsert | Removal] = {}
        self._limit = limit
        self._chars = 0

    def add(self, change: Upsert | Removal) -> None:
        self.changes[change.ref] = change
        self._chars += len(change.text) if isinstance(change, Upsert) else 0

    @property
    def is_full(self) -> bool:
        return len(self.changes) >= self._limit or self._chars >= PAGE_CHARS

    @property
    def upserts(self) -> list[Upsert]:
        return [change for change in self.changes.values() if isinstance(change, Upsert)]

    @property
    def removals(self) -> list[Removal]:
        return [change for change in self.changes.values() if isinstance(change, Removal)]


def next_page(gate: Gate, workspace: str, after: str | None, limit: int) -> FeedPage:
    """Return the changes that follow the cursor `after`. `gate` must be the operator's."""
    start = FeedCursor.start(gate, workspace)
    given = FeedCursor.parse(after) if after else None
    if given and given.workspace != workspace:
        raise InvalidInput(f"that cursor belongs to the workspace {given.workspace!r}")
    cursor = given if given and has_position(gate, given.position) else start
    batch = _Batch(limit)
    reached = (_list_current if cursor.listed >= 0 else _follow_journal)(gate, cursor, batch)
    return FeedPage(
        reset=cursor is start,
        upserts=batch.upserts,
        removals=batch.removals,
        cursor=str(replace(reached, tip=start.tip, tip_at=start.tip_at)),
        more=reached.listed >= 0 or reached.done < start.tip,
    )


def serve(gate: Gate, workspace: str, refs: Iterable[str]) -> list[Item]:
    """Return those of an index's hits that the gate serves, in their order."""
    found = (_by_whole_ref(gate, workspace, Ref(ref)) for ref in dict.fromkeys(refs))
    return [present(gate, served) for record in found if record and (served := gate.passed(record))]


def compare_index(gate: Gate, workspace: str, refs: Iterable[str], limit: int) -> IndexRepair:
    """Read the whole workspace to find the held refs that must go, and `limit` that are missing."""
    held = dict.fromkeys(map(Ref, refs))
    missing, wanted, more = _Batch(limit), set(), False
    for record in current_versions(gate, workspace):
        if isinstance(change := _change(gate, record), Removal):
            continue
        if change.ref in held:
            wanted.add(change.ref)
        elif missing.is_full:
            more = True
        else:
            missing.add(change)
    stale = (_change_of_ref(gate, workspace, ref) for ref in held if ref not in wanted)
    removals = [change for change in stale if isinstance(change, Removal)]
    return IndexRepair(held=len(held), upserts=missing.upserts, removals=removals, more=more)


def _list_current(gate: Gate, cursor: FeedCursor, batch: _Batch) -> FeedCursor:
    """Fill `batch` from what the store holds. Changes made meanwhile follow from the journal."""
    for record in current_versions(gate, cursor.workspace, cursor.listed):
        if batch.is_full:
            return replace(cursor, listed=record.id - 1)
        if isinstance(change := _change(gate, record), Upsert):
            batch.add(change)
    return replace(cursor, listed=-1)


def _follow_journal(gate: Gate, cursor: FeedCursor, batch: _Batch) -> FeedCursor:
    """Fill `batch` from the changesets after `cursor`, and return how far that went."""
    done, within = cursor.done, cursor.within
    for entry in journal.after(gate, done, _CHANGESETS_A_PAGE):
        for ref in sorted(affected_refs(gate, entry, cursor.workspace)):
            if ref > within:
                if batch.is_full:
                    return replace(cursor, done=done, within=within)
                batch.add(_change_of_ref(gate, cursor.workspace, ref))
                within = str(ref)
        done, within = entry.id, ""
    return replace(cursor, done=done, within=within)


def _by_whole_ref(gate: Gate, workspace: str, ref: Ref) -> Record | None:
    """Return exactly the version that an index holds, and never a newer one of that name."""
    found = gate.by_versions([storable(ref.version)])
    return next((r for r in found if (r.ref, r.workspace) == (ref, workspace)), None)


def _change_of_ref(gate: Gate, workspace: str, ref: Ref) -> Upsert | Removal:
    if record := _by_whole_ref(gate, workspace, ref):
        return _change(gate, record)
    if ref.workspace != workspace:
        return Removal(ref, Refusal.UNKNOWN_REF)
    return Removal(ref, gate.absence(workspace, ref.record, ref.version))


def _change(gate: Gate, record: Record) -> Upsert | Removal:
    """Return what an index must do about `record`.

    The passing of time is no change, so what is not valid now stays, to be refused as a hit.
    """
    if refusal := gate.refusal(record, any_time=True):
        return Removal(record.ref, refusal)
    if not record.details.searchable:
        return Removal(record.ref, "not_searchable")
    return Upsert(
        ref=record.ref, kind=record.kind, text=record.text, at=record.at, audience=record.audience
    )


class FeedPageParams(InWorkspace):
    """The workspace that an index mirrors, and the size of a page."""

    limit: int = Field(500, ge=1, le=10_000, description="How many records at most")


class ChangesParams(FeedPageParams):
    """The parameters of `changes`."""

    cursor: str | None = Field(None, description="From the last page; without it, list everything")


@operation("changes", for_viewers=True)
def changes(ctx: RequestContext, params: ChangesParams) -> FeedPage:
    """List what an outside index must add and remove. Any page can be applied twice."""
    if not ctx.viewer.is_operator:  # which it still is when it is confined to a workspace
        raise Forbidden("the feed holds everyone's records, so it cannot be read as one person")
    with ctx.read() as gate:
        return next_page(gate, ctx.workspace(params.workspace), params.cursor, params.limit)


class ReconcileParams(ReadsFiles, FeedPageParams):
    """The parameters of `reconcile`."""

    file: Annotated[Path | None, Positional()] = Field(
        None, description="The refs that the index holds, one a line or a JSON list; - for stdin"
    )
    ref: list[str] = Field([], description="A ref that the index holds")


@operation("reconcile")
def reconcile(ctx: RequestContext, params: ReconcileParams) -> IndexRepair:
    """Compare an outside index with the store: what it must remove, and what it lacks."""
    refs = [*params.ref, *(_listed(params.file) if params.file else ())]
    with ctx.read() as gate:
        return compare_index(gate, ctx.workspace(params.workspace), refs, params.limit)


def _listed(path: Path) -> list[str]:
    text = read_text(path, _MAX_LIST_BYTES)
    if text.lstrip().startswith(("[", '"')):
        found = json_rows(text, path)
    else:
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        found = [(f"{path}, line {number}", line) for number, line in lines if line]
    refs = []
    for where, ref in found:
        if not (isinstance(ref, str) and "/" in ref and "@" in ref and " " not in ref):
            raise InvalidInput(f"{where}: expected a whole ref, as `deltos changes` gives it")
        refs.append(ref)
    return refs


class Feed:
    """The changes to one workspace of `memory`, for everyone's records.

    An index only proposes. Pass its hits through `serve`, which knows who is asking.
    """

    def __init__(self, memory: Memory, *, workspace: str | None = None) -> None:
        self._ctx = context_of(memory)
        self._workspace = workspace

    def pages(self, cursor: str | None = None, *, limit: int = 500) -> Iterator[FeedPage]:
        """Yield the pages from `cursor` up to the present. There is always at least one."""
        while True:
            page = changes(self._ctx, cursor=cursor, limit=limit, workspace=self._workspace)
            yield page
            if not page.more:
                return
            cursor = page.cursor

    def serve(self, refs: Iterable[str], *, peer: str | None = None) -> list[Item]:
        """Return those of `refs` that may be served now, in order, with their stored text."""
        with self._ctx.as_peer(peer).read() as gate:
            return serve(gate, self._ctx.workspace(self._workspace), refs)

    def reconcile(self, refs: Iterable[str], *, limit: int = 500) -> IndexRepair:
        """Return what an index must remove and what it lacks, given every ref that it holds."""
        return reconcile(self._ctx, ref=list(refs), limit=limit, workspace=self._workspace)


def show_page(page: FeedPage) -> None:
    if page.reset:
        say("Empty the index first: this begins a listing of everything.", "yellow")
    _differences(page)
    say(f"\n{'More follows' if page.more else 'Up to date'}. Go on with: --cursor {page.cursor}")


def show_repair(repair: IndexRepair) -> None:
    if not (repair.upserts or repair.removals):
        say(f"The index agrees with the store ({repair.held:,} refs).")
        return
    _differences(repair)
    if repair.more:
        say("\nMore is missing. Add these, then reconcile again.", "yellow")


def _differences(page: FeedPage | IndexRepair) -> None:
    table(
        ("Do", "Ref", "Text or reason"),
        [
            *(("remove", removal.ref, removal.reason) for removal in page.removals),
            *(
                ("upsert", each.ref, shorten(one_line(each.text[:400]), 80))
                for each in page.upserts
            ),
        ],
    )
