"""Forgetting and erasing, and removing records by age or by kind without forgetting them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..memory import bulk_removal, forgetting
from ..memory.bulk_removal import PlanStep, Whole
from ..memory.forgetting import ForgetPlan, Targets
from ..memory.mentions import Description, Mention, clauses_saying, described, last_turns, span_of
from ..model import time
from ..model.errors import AmbiguousDescription, Forbidden, InvalidInput, NotFound, UnknownRef
from ..model.people import OPERATOR
from ..model.records import CONVERSATIONAL, TYPED, Kind, Record, VersionState
from ..model.refs import Ref
from ..retrieval.restating import Sayings
from ..session.turns import replay_spool
from ..store import ungated
from ..store.backup import back_up_automatically
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..text.quoting import shorten
from .base import Effect, InWorkspace, Name, Positional, Previewed, RequestContext, operation

_LISTED, _SURVIVORS_LISTED = 50, 20


class ForgetParams(Previewed, InWorkspace):
    """The parameters of `forget`."""

    what: Annotated[list[str], Positional()] = Field(
        [], max_length=200, description="Refs, or a description in several words"
    )
    about: str | None = Field(None, description="Whatever holds these words; refs add to it")
    all: bool = Field(False, description="Take every match, even if they state different things")
    last: int | None = Field(
        None, ge=1, le=200, description="The last turns of a conversation; refs add to them"
    )
    through: Name | None = Field(None, description="All turns from the first given ref to this one")
    person: Name | None = Field(None, description="All that this person said, and all about them")
    session: Name | None = Field(None, description="A whole conversation, or with --last its end")
    peer: Name | None = Field(None, description="Act as this person, on what they own")
    erase: bool = Field(False, description="Also remove the bytes from every file; no undo")
    plan: Name | None = Field(
        None, description="A preview's `plan`; if it has changed since, preview it again"
    )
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
    #: In a preview: what is kept of a message of which only `text` goes.
    remainder: str | None = None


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
    #: What is doubtful: memories that may say the same, and stay unless they are named too.
    similar: list[Affected] = field(default_factory=list)
    #: Copies that Deltos cannot reach, and how to remove them.
    out_of_reach: list[str]
    erasure: Literal["done", "pending"] | None = None
    changeset: int | None = None
    run: str | None = None
    #: Names what this takes. Given with `apply`, it makes sure that nothing else is taken.
    plan: str | None = None
    #: The plan given was out of date, so nothing was forgotten and this is a new preview.
    has_changed: bool = False
    #: How many doubtful memories there are, of which `similar` lists the first.
    doubtful: int = 0


@operation("forget", Effect.DESTROYS, for_viewers=True)
def forget(ctx: RequestContext, params: ForgetParams) -> Forgotten:
    """Never serve something again: the record, its words, their echoes and all derived from it.

    It stays forgotten through re-import, restore and sync.
    """
    p = params
    is_whole = p.person or (p.session and not p.last)
    is_described = p.about or _is_in_words(p)
    named = is_described or (p.what and not p.last)  # Refs may add to the last turns.
    ways = [way for way in (named, p.person, p.session or p.last) if way]
    if len(ways) != 1 or (p.through and (not p.what or is_described or p.last)):
        raise InvalidInput(
            "name what to forget in one way: refs or a description, the last turns, a ref and "
            "--through another, a person, or a session"
        )
    ctx = ctx.as_peer(p.peer)
    replay_spool(ctx.store, ctx.settings)  # so that no waiting turn escapes
    result = _forget_all(ctx, p) if is_whole else _forget(ctx, p)
    if result.mode != "dry-run" and p.erase:
        return replace(result, erasure="pending" if ctx.store.erasure_pending() else "done")
    return result


class _PlanChanged(Exception):
    """Rolls back a forgetting that would take something other than what was previewed."""


def _forget(ctx: RequestContext, params: ForgetParams) -> Forgotten:
    session, retriever = ctx.session, ctx.engine.retriever()
    try:
        with ctx.write("erase" if params.erase else "forget", apply=params.apply) as change:
            asking = session.evidence(change) if session else []
            found = forgetting.plan(change, _targets(ctx, change.gate, params, asking), retriever)
            if params.apply and params.plan not in (None, found.digest):
                raise _PlanChanged
            taken = forgetting.carry_out(
                change, found, erase=params.erase, event_id=params.event_id
            )
            result = _result(ctx, change.gate, params, found, taken)
    except _PlanChanged:
        return replace(_forget(ctx, params.model_copy(update={"apply": False})), has_changed=True)
    if session and params.apply:
        cuts = [found.roots[each.id][0] for each in asking if each.id in found.roots]
        session.note_forgetting(cuts[0].remainder if cuts else None)
    return replace(result, changeset=change.id)


def _is_in_words(params: ForgetParams) -> bool:
    return any(len(each.split()) > 1 for each in params.what)


def _targets(
    ctx: RequestContext, gate: Gate, params: ForgetParams, asking: list[Record]
) -> Targets:
    p, workspace = params, ctx.workspace(params.workspace)
    request = Targets(asking=asking, erase=p.erase)
    in_words = _is_in_words(p)
    text = " ".join(filter(None, [*p.what, p.about])) if in_words else p.about
    try:
        named = [] if in_words else [gate.locate(ref, workspace) for ref in p.what]
    except UnknownRef as error:  # a mistyped ref must not pass for a description
        raise UnknownRef(f"{error}. To forget whatever holds a word, use --about") from None
    if p.last:
        session = p.session or (ctx.session.id if ctx.session else None)
        if session is None:
            raise InvalidInput("say with --session whose last turns are meant")
        named += last_turns(gate, session, p.last, asking)
    if p.through:
        named[:1] = span_of(gate, named[0], gate.locate(p.through, workspace))
    if not text:
        return replace(request, named=named)
    retriever = ctx.engine.retriever()
    description = Description(
        text=text, workspace=workspace, in_every_copy=p.erase, takes_all=p.all, asking=asking
    )
    # Beside a description, a ref means only the clauses that it describes.
    found = [clauses_saying(record, Sayings.of([text]), retriever) for record in named]
    try:
        found += described(gate, description, retriever)
    except (NotFound, AmbiguousDescription):
        if not found:
            raise
    return replace(request, found=found)


def _result(
    ctx: RequestContext, gate: Gate, params: ForgetParams, found: ForgetPlan, taken: list[Record]
) -> Forgotten:
    latest = {(record.workspace, record.name): record for record in taken}.values()
    roots = {mention.record.name: (mention, why) for mention, why in found.roots.values()}
    seen = [record for record in latest if gate.sees(record)]
    items = [roots.get(r.name) or (Mention(r), "derived from it") for r in seen[:_LISTED]]
    doubtful = [mention for mention in found.doubtful if gate.sees(mention.record)]
    spared = [Mention(fact) for fact in found.spared if gate.sees(fact)]
    notes = _out_of_reach(ctx, gate, seen, params.erase)
    if any(record.kind in CONVERSATIONAL for record in seen):
        notes.append("A later reply that only hints at it, in other words, may remain.")
        if ungated.has_pruned(gate):
            notes.append(
                "Pruned messages have no words to compare. If one said it, a backup or a remote "
                "may still hold it; forgetting its whole session reaches those."
            )
    return Forgotten(
        mode=params.mode,
        erase=params.erase,
        count=len(seen),
        items=[_affected(mention, why, shown=not params.apply) for mention, why in items],
        spared=[_affected(each, "from the same words") for each in spared[:_SURVIVORS_LISTED]],
        similar=[_affected(each, "may say the same") for each in doubtful[:_SURVIVORS_LISTED]],
        out_of_reach=notes,
        plan=found.digest,
        doubtful=len(doubtful),
    )


def _forget_all(ctx: RequestContext, params: ForgetParams) -> Forgotten:
    if ctx.viewer != OPERATOR:
        raise Forbidden("only the operator can forget a whole person or session")
    with ctx.read() as gate:
        if params.person:
            whole = Whole.of_person(gate, params.person, params.workspace)
        else:
            whole = Whole.of_session(gate, params.session or "")
    names: set[tuple[str, str]] = set()
    first: list[tuple[Mention, str]] = []
    spared: dict[str, Mention] = {}
    doubtful: dict[str, Mention] = {}

    def run_step(change: Changeset, step: PlanStep | None) -> None:
        if step is None:
            bulk_removal.unlist(change, whole, erase=params.erase)
            return
        found = step(change)
        roots = {mention.record.name: (mention, why) for mention, why in found.roots.values()}
        for record in reversed(forgetting.carry_out(change, found, erase=params.erase)):
            if (record.workspace, record.name) not in names and len(first) < _LISTED:
                first.append(roots.get(record.name) or (Mention(record), "derived from it"))
            names.add((record.workspace, record.name))
        spared.update((fact.name, Mention(fact)) for fact in found.spared)
        doubtful.update((each.record.name, each) for each in found.doubtful)
        ctx.progress("Forgetting", len(names), None)

    meta = ctx.change_meta("erase" if params.erase else "forget", apply=params.apply)
    steps = chain(
        bulk_removal.steps_for(ctx.store, whole, ctx.engine.retriever(), erase=params.erase), [None]
    )
    run = ctx.store.write_each(meta, steps, run_step)
    with ctx.read() as gate:
        notes = _out_of_reach(ctx, gate, [mention.record for mention, _ in first], params.erase)
    kept, unsure = (
        [e for e in found.values() if (e.record.workspace, e.record.name) not in names]
        for found in (spared, doubtful)
    )
    return Forgotten(
        mode=params.mode,
        erase=params.erase,
        count=len(names),
        items=[_affected(mention, why, shown=not params.apply) for mention, why in first],
        spared=[_affected(each, "about someone else") for each in kept[:_SURVIVORS_LISTED]],
        similar=[_affected(each, "may say the same") for each in unsure[:_SURVIVORS_LISTED]],
        out_of_reach=notes,
        run=run if params.apply else None,
        doubtful=len(unsure),
    )


def _affected(mention: Mention, why: str, *, shown: bool = True) -> Affected:
    record = mention.record
    if not shown or record.state is VersionState.FORGOTTEN:
        return Affected(record.ref, record.kind, record.at, why, None)
    text, remainder = shorten(mention.text, 160), shorten(mention.remainder, 160)
    return Affected(record.ref, record.kind, record.at, why, text, remainder or None)


def _out_of_reach(
    ctx: RequestContext, gate: Gate, taken: Sequence[Record], erase: bool
) -> list[str]:
    from ..store.sync_state import remotes  # not with the provider, which loads this module

    notes = ctx.engine.host.other_copies(gate, taken)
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
    pages = bulk_removal.older_than(ctx.store, time.now() - timedelta(days))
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
    pages = bulk_removal.of_kinds(
        ctx.store, _TARGETS[params.target], ctx.workspace(params.workspace)
    )
    return Removed(params.mode, _drop_pages(ctx, "reset", pages, params.apply), backup)


def _drop_pages(
    ctx: RequestContext, action: str, pages: Iterable[list[Record]], apply: bool
) -> int:
    count = 0

    def drop(change: Changeset, page: list[Record]) -> None:
        nonlocal count
        change.drop(page, pruning=True)
        count += sum(record.state is VersionState.CURRENT for record in page)
        ctx.progress("Removing", count, None)

    ctx.store.write_each(ctx.change_meta(action, apply=apply), pages, drop)
    return count
