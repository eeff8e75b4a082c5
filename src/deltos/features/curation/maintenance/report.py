"""What a run did, told to a reader who may not be allowed to see all of it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice

from ....model.people import Audience
from ....model.records import Kind, Record, Refusal, Status
from ....model.refs import DEFAULT_WORKSPACE, Ref
from ....store.gate import Gate
from .. import approval
from ..applying import Applied
from ..approval import State, Waiting
from ..revisions import WORDING
from .agenda import Task
from .marks import Mode

_MAX_WAITING = 50
_FACT_VERBS = {
    Status.ACTIVE: "learned",
    Status.CANDIDATE: "proposed",
    Status.SUPERSEDED: "superseded",
    Status.RETRACTED: "retracted",
}


@dataclass(frozen=True, slots=True)
class Skip:
    task: Task
    why: str
    #: It may quote the packet.
    detail: str | None = None


@dataclass(slots=True)
class Log:
    """Everything, as the run goes."""

    mode: Mode
    run: str
    calls: int = 0
    written: dict[str, Record] = field(default_factory=dict)
    changesets: list[int] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    stopped: str | None = None
    failed: bool = False

    def note(self, task: Task, applied: Applied) -> None:
        self.written |= {record.name: record for record in applied.written if _verb(record)}
        self.changesets += filter(None, [applied.changeset])
        self.waiting += applied.waiting
        self.links += applied.outcome.links
        self.skips += [Skip(task, why) for why in applied.outcome.skipped]


@dataclass(frozen=True, slots=True)
class Changed:
    what: str
    about: str | None
    text: str
    ref: Ref | None


@dataclass(frozen=True, slots=True)
class Skipped:
    task: str
    why: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    mode: Mode
    model_calls: int
    #: Of every change, also those that `changed` leaves out as someone else's.
    counts: dict[str, int]
    changed: list[Changed]
    skipped: list[Skipped]
    waiting: list[Waiting]
    #: How many more things wait, which only the terminal shows.
    waiting_elsewhere: int
    #: Why the run ended with work left. The next one goes on from there.
    stopped: str | None
    #: Whether the model could not be reached.
    failed: bool
    #: Whether anything happened that is worth a message.
    has_news: bool
    run: str | None
    undo: str | None


def report(log: Log, reader: Gate, operator: Gate) -> Report:
    """Text is given only where `reader` may see it. Questions hold names alone, and always go."""

    def may_see(audience: str | None) -> bool:
        return reader.admits(Audience(audience or ""), DEFAULT_WORKSPACE)

    def is_forgotten(record: Record) -> bool:
        return operator.absence(record.workspace, record.name, None) is Refusal.SOURCE_REVOKED

    records = list(log.written.values())
    counts = Counter(str(_verb(record)) for record in records) + Counter(linked=len(log.links))
    changed = [Changed("linked", None, link, None) for link in log.links]
    changed += [
        Changed(str(_verb(r)), r.subject and reader.people.person(r.subject), r.text, r.ref)
        for r in records
        if may_see(r.audience) and not is_forgotten(r)
    ]
    matters = approval.waiting(operator, candidates=False)
    waiting = [approval.describe(operator, matter) for matter in matters]
    if log.mode is not Mode.APPLY:
        # These were rolled back, so they have no id to answer to.
        stored = {each.text for each in waiting}
        would = {each.text: each for each in log.waiting if each.text not in stored}
        waiting += [replace(each, id="") for each in would.values()]
    seen = (each for each in waiting if each.state is State.QUESTION or may_see(each.audience))
    shown = list(islice(seen, _MAX_WAITING))
    return Report(
        mode=log.mode,
        model_calls=log.calls,
        counts=dict(counts),
        changed=changed,
        skipped=[
            Skipped(
                s.task.label,
                f"{s.why} ({s.detail})" if s.detail and may_see(s.task.audience) else s.why,
            )
            for s in log.skips
        ],
        waiting=shown,
        waiting_elsewhere=len(waiting) - len(shown),
        stopped=log.stopped,
        failed=log.failed,
        has_news=bool(counts or log.skips or log.waiting or log.changesets),
        run=log.run if log.changesets else None,
        undo=f"deltos undo {log.run} --apply" if log.changesets else None,
    )


def _verb(record: Record) -> str | None:
    """`None` for what is not worth a line: a moved card line, or what is listed as waiting."""
    if record.kind is Kind.CARD:
        if record.status is Status.SUPERSEDED:
            return "taken off the card"
        return "put on the card" if record.basis == record.version else None
    if record.kind is Kind.SUMMARY:
        return "summarised" if record.status is Status.ACTIVE else None
    return None if record.source == WORDING else _FACT_VERBS.get(record.status)
