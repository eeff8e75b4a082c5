"""Forgetting and erasing, and removing records by age or by kind without forgetting them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..memory import forgetting
from ..memory.forgetting import ForgetPlan, described, plan
from ..model import time
from ..model.errors import Forbidden, InvalidInput, UnknownRef
from ..model.people import OPERATOR
from ..model.records import TYPED, Kind, Record, VersionState
from ..model.refs import Ref
from ..session.turns import replay_spool
from ..store import ungated
from ..store.backup import back_up_automatically
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..text.quoting import shorten
from .base import Effect, InWorkspace, Name, Positional, Previewed, RequestContext, operation

_LISTED = 50


class ForgetParams(Previewed, InWorkspace):
    """The parameters of `forget`."""

    what: Annotated[list[str], Positional()] = Field(
        [], max_length=200, description="Refs, or a description in several words"
    )
    about: str | None = Field(None, description="Whatever holds these words")
    person: Name | None = Field(None, description="All that this person said, and all about them")
    session: Name | None = Field(None, description="A whole conversation")
    peer: Name | None = Field(None, description="Act as this person, on what they own")
    erase: bool = Field(False, description="Also remove the bytes from every file; no undo")
    event_id: Name | None = Field(
        None, description="Makes a retry harmless; it names this request alone"
    )


@dataclass(frozen=True, slots=True)
class Affected:
    """One record that a forgetting takes or leaves."""

    ref: Ref
    kind: Kind
    at: datetime
    why: str
    #: Given in a preview, and for what survives.
    text: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Forgotten:
    """What `forget` took, or would take."""

    mode: str
    erase: bool
    count: int
    #: The first of them, as far as the viewer may know of them.
    items: list[Affected]
    #: Other facts from the same words. They stay unless they are named too.
    spared: list[Affected] = field(default_factory=list)
    #: Memories that say something like it, and stay unless they are named too.
    similar: list[Affected] = field(default_factory=list)
    #: Copies that Deltos cannot reach, and how to remove them.
    out_of_reach: list[str]
    erasure: Literal["done", "pending"] | None = None
    changeset: int | None = None
    run: str | None = None


@operation("forget", Effect.DESTROYS, for_viewers=True)
def forget(ctx: RequestContext, params: ForgetParams) -> Forgotten:
    """Never serve something again: the record, its words, their echoes and all derived from it.

    It stays forgotten through re-import, restore and sync.
    """
    ways = [way for way in (params.what, params.about, params.person, params.session) if way]
    if len(ways) != 1:
        raise InvalidInput(
            "name what to forget in one way: refs, a description, a person or a session"
        )
    ctx = ctx.as_peer(params.peer)
    replay_spool(ctx.store, ctx.settings)  # so that no waiting turn escapes
    result = _forget_all(ctx, params) if params.person or params.session else _forget(ctx, params)
    if params.apply and params.erase:
        return replace(result, erasure="pending" if ctx.store.erasure_pending() else "done")
    return result


def _forget(ctx: RequestContext, params: ForgetParams) -> Forgotten:
    with ctx.write("erase" if params.erase else "forget", apply=params.apply) as change:
        gate = change.gate
        asking = ctx.session.withhold(change) if ctx.session else []
        found = _plan(change, params, ctx.workspace(params.workspace), asking)
        roots = [record for record, _ in found.roots.values()]
        if params.erase:
            roots += _forgotten_with(change, roots)
            if ctx.session and params.apply:
                ctx.session.guard.note_erased(gate, roots)
        taken = change.withdraw(
            roots, erase=params.erase, spared=found.spared, event_id=params.event_id
        )
        latest = list({(r.workspace, r.name): r for r in taken}.values())
        why = {record.name: reason for record, reason in found.roots.values()}
        seen = [record for record in latest if gate.sees(record)]
        result = Forgotten(
            mode=params.mode,
            erase=params.erase,
            count=len(seen),
            items=[
                _affected(r, why.get(r.name, "derived from it"), shown=not params.apply)
                for r in seen[:_LISTED]
            ],
            spared=_survivors(gate, found.spared, "from the same words"),
            similar=_survivors(gate, found.similar, "says something like it"),
            out_of_reach=_out_of_reach(ctx, gate, seen, params.erase),
        )
    return replace(result, changeset=change.id)


def _plan(
    change: Changeset, params: ForgetParams, workspace: str, asking: list[Record]
) -> ForgetPlan:
    in_words = any(len(each.split()) > 1 for each in params.what)
    if params.about or in_words:
        targets = described(change.gate, params.about or " ".join(params.what), workspace)
        return plan(change, targets, asking, as_sources=False)
    try:
        targets = [change.gate.locate(ref, workspace) for ref in params.what]
    except UnknownRef as error:  # a mistyped ref must not pass for a description
        raise UnknownRef(f"{error}. To forget whatever holds a word, use --about") from None
    return plan(change, targets, asking)


def _forgotten_with(change: Changeset, records: Sequence[Record]) -> list[Record]:
    """Return all that an earlier forgetting took with these records, to erase it too."""
    tombstone_refs = (change.tombstones.of(r.workspace, r.name) for r in records)
    return ungated.withdrawn_by(change.gate, {each.event for each in tombstone_refs if each})


def _forget_all(ctx: RequestContext, params: ForgetParams) -> Forgotten:
    if ctx.viewer != OPERATOR:
        raise Forbidden("only the operator can forget a whole person or session")
    if params.person:
        pages = forgetting.of_person(ctx.store, params.person, params.workspace)
    else:
        pages = forgetting.of_session(ctx.store, params.session or "")
    names: set[tuple[str, str]] = set()
    first: list[Record] = []

    def withdraw(change: Changeset, page: list[Record]) -> None:
        for record in reversed(change.withdraw(page, erase=params.erase)):
            if (record.workspace, record.name) not in names and len(first) < _LISTED:
                first.append(record)
            names.add((record.workspace, record.name))
        ctx.progress("Forgetting", len(names), None)

    meta = ctx.change_meta("erase" if params.erase else "forget", apply=params.apply)
    run = ctx.store.write_each(meta, pages, withdraw)
    with ctx.read() as gate:
        notes = _out_of_reach(ctx, gate, first, params.erase)
    return Forgotten(
        mode=params.mode,
        erase=params.erase,
        count=len(names),
        items=[_affected(record, "asked for", shown=not params.apply) for record in first],
        out_of_reach=notes,
        run=run if params.apply else None,
    )


def _affected(record: Record, why: str, *, shown: bool) -> Affected:
    readable = shown and record.state is not VersionState.FORGOTTEN
    return Affected(
        record.ref, record.kind, record.at, why, shorten(record.text, 160) if readable else None
    )


def _survivors(gate: Gate, records: Iterable[Record], why: str) -> list[Affected]:
    return [_affected(r, why, shown=True) for r in records if gate.sees(r)][:10]


def _out_of_reach(
    ctx: RequestContext, gate: Gate, taken: Sequence[Record], erase: bool
) -> list[str]:
    from ..store.sync_state import remotes  # not with the provider, which loads this module

    notes = ctx.engine.host.other_copies(taken)
    notes.append(
        "Backups and exports that you made still hold the text. Deltos will not serve it from a "
        "restored backup, but only deleting those files removes it."
    )
    if remotes(gate):
        notes.append(
            "Other machines and remotes learn of this at the next sync. If no agent is "
            "running here, run `deltos sync`."
        )
    if not erase:
        notes.append("The text stays in the database file, unserved, until it is erased (--erase).")
    return notes


class PruneParams(Previewed):
    """The parameters of `prune`."""

    older_than: int | None = Field(
        None, ge=0, le=36_500, description="Age in days; by default the retention_days setting"
    )


@dataclass(frozen=True, slots=True)
class Removed:
    """What `prune` or `reset` removed, or would remove."""

    mode: str
    count: int
    backup: Path | None = None


@operation("prune", Effect.DESTROYS)
def prune(ctx: RequestContext, params: PruneParams) -> Removed:
    """Remove old messages, except in open or pinned sessions. Facts made from them stay."""
    days = ctx.settings.retention_days if params.older_than is None else params.older_than
    if days is None:
        raise InvalidInput("give --older-than DAYS, or set retention_days")
    pages = forgetting.older_than(ctx.store, time.now() - timedelta(days))
    return Removed(params.mode, _drop_pages(ctx, "prune", pages, params.apply))


_TARGETS = {
    "messages": {Kind.MESSAGE},
    "facts": {Kind.FACT, Kind.CARD},
    "cards": {Kind.CARD},
    "summaries": {Kind.SUMMARY},
    "records": TYPED,
    "all": frozenset(Kind),
}


class ResetParams(Previewed, InWorkspace):
    """The parameters of `reset`."""

    target: Annotated[
        Literal["messages", "facts", "cards", "summaries", "records", "all"],
        Positional(also_flag=True),
    ] = Field(description="What to remove; `records` are the typed ones")


@operation("reset", Effect.DESTROYS)
def reset(ctx: RequestContext, params: ResetParams) -> Removed:
    """Start afresh with one kind of memory, or with all, after an automatic backup.

    People and what was forgotten are kept. What is removed can be imported again.
    """
    backup = back_up_automatically(ctx.store, "before-reset") if params.apply else None
    pages = forgetting.of_kinds(ctx.store, _TARGETS[params.target], ctx.workspace(params.workspace))
    return Removed(params.mode, _drop_pages(ctx, "reset", pages, params.apply), backup)


def _drop_pages(
    ctx: RequestContext, action: str, pages: Iterable[list[Record]], apply: bool
) -> int:
    count = 0

    def drop(change: Changeset, page: list[Record]) -> None:
        nonlocal count
        change.drop(page)
        count += sum(record.state is VersionState.CURRENT for record in page)
        ctx.progress("Removing", count, None)

    ctx.store.write_each(ctx.change_meta(action, apply=apply), pages, drop)
    return count
