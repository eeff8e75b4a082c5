"""The unattended run: peer review, learning, consolidation, card review and cues, by a model.

Each packet's patch is a changeset of its own, so a run can stop anywhere and the next resumes.
"""

import math
import sqlite3
import time as clock
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ...model import time
from ...model.errors import ModelUnavailable
from ...model.people import OPERATOR, Audience
from ...model.records import Kind, Record, Refusal, Status
from ...model.refs import DEFAULT_WORKSPACE, Ref, random_id
from ...store import curation_state
from ...store.changeset import ChangeMeta
from ...store.files import side_file
from ...store.gate import Gate
from ...store.store import Store
from .applying import PatchResult, apply_answer, apply_patch
from .approval import WaitingItem, WaitingState, describe, waiting_items
from .fact_review import is_confident
from .language_model import INSTRUCTIONS, BadReply, CallLimitReached, ModelExchange, packet_prompt
from .learning import CuePacket, LearningPacket
from .packets import Packet
from .patches import Editor, PatchRefused, StalePacket
from .peer_review import (
    is_proven,
    open_questions,
    peers_with_same_name,
)
from .revisions import CARD_WORDING_SOURCE
from .scheduling import (
    MaintenanceMode,
    MaintenanceProgress,
    MaintenanceTask,
    ProgressEntry,
    ProgressKind,
    TaskPlanner,
)

_MAX_WAITING = 50
_FACT_VERBS = {
    Status.ACTIVE: "learned",
    Status.CANDIDATE: "proposed",
    Status.SUPERSEDED: "superseded",
    Status.RETRACTED: "retracted",
}

#: Runs in which a packet's replies may be refused before it is passed over.
MAX_ATTEMPTS = 3
_MAX_OUTAGES = 2


@dataclass(frozen=True, slots=True)
class SkipEntry:
    """A task, or a part of its patch, that the run left out."""

    task: MaintenanceTask
    why: str
    #: It may quote the packet.
    detail: str | None = None


@dataclass(slots=True)
class RunLog:
    """All that a run has done so far, before it is filtered for a reader."""

    mode: MaintenanceMode
    run: str
    calls: int = 0
    written: dict[str, Record] = field(default_factory=dict)
    #: The facts that only gained cues, by name.
    cued: dict[str, Record] = field(default_factory=dict)
    changesets: list[int] = field(default_factory=list)
    waiting: list[WaitingItem] = field(default_factory=list)
    skips: list[SkipEntry] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    stopped: str | None = None
    failed: bool = False

    def note(self, task: MaintenanceTask, applied: PatchResult) -> None:
        written = {record.name: record for record in applied.written if _verb(record)}
        if isinstance(task.packet, CuePacket):
            self.cued |= {name: fact for name, fact in written.items() if name not in self.written}
        else:
            self.written |= written
        self.changesets += filter(None, [applied.changeset])
        self.waiting += applied.waiting
        self.links += applied.outcome.links
        self.skips += [SkipEntry(task, why) for why in applied.outcome.skipped]


@dataclass(frozen=True, slots=True)
class ReportedChange:
    """One change in a report."""

    what: str
    about: str | None
    text: str
    ref: Ref | None


@dataclass(frozen=True, slots=True)
class SkippedTask:
    """Something that a run left out, and why, in a report."""

    task: str
    why: str


@dataclass(frozen=True, slots=True, kw_only=True)
class MaintenanceReport:
    """What a run did, told to a reader who may not be allowed to see all of it."""

    mode: MaintenanceMode
    model_calls: int
    #: Of every change, also those that `changed` leaves out as someone else's.
    counts: dict[str, int]
    changed: list[ReportedChange]
    skipped: list[SkippedTask]
    waiting: list[WaitingItem]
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


def build_report(log: RunLog, reader: Gate, operator: Gate) -> MaintenanceReport:
    """Report a run, quoting only what `reader` may see, and questions, which hold only names."""

    def may_see(audience: str | None) -> bool:
        return reader.admits(Audience(audience or ""), DEFAULT_WORKSPACE)

    def is_forgotten(record: Record) -> bool:
        return operator.absence(record.workspace, record.name, None) is Refusal.SOURCE_REVOKED

    records = [(str(_verb(record)), record) for record in log.written.values()]
    records += [("given cues", fact) for fact in log.cued.values()]
    counts = Counter(verb for verb, _ in records) + Counter(linked=len(log.links))
    changed = [ReportedChange("linked", None, link, None) for link in log.links]
    changed += [
        ReportedChange(verb, r.subject and reader.people.person(r.subject), r.text, r.ref)
        for verb, r in records
        if may_see(r.audience) and not is_forgotten(r)
    ]
    found_items = waiting_items(operator, candidates=False)
    waiting = [describe(operator, item) for item in found_items]
    if log.mode is not MaintenanceMode.APPLY:
        # These were rolled back, so they have no id to answer to.
        stored = {each.text for each in waiting}
        would = {each.text: each for each in log.waiting if each.text not in stored}
        waiting += [replace(each, id="") for each in would.values()]
    seen = (
        each for each in waiting if each.state is WaitingState.QUESTION or may_see(each.audience)
    )
    shown = list(islice(seen, _MAX_WAITING))
    return MaintenanceReport(
        mode=log.mode,
        model_calls=log.calls,
        counts=dict(counts),
        changed=changed,
        skipped=[
            SkippedTask(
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
    """Name what happened to `record`, or return `None` for a moved line or what still waits."""
    if record.kind is Kind.CARD:
        if record.status is Status.SUPERSEDED:
            return "taken off the card"
        return "put on the card" if record.basis == record.version else None
    if record.kind is Kind.SUMMARY:
        return "summarised" if record.status is Status.ACTIVE else None
    if record.details.successor and record.status is Status.ACTIVE:
        return "ended"
    return None if record.source == CARD_WORDING_SOURCE else _FACT_VERBS.get(record.status)


class MaintenanceRun:
    """One run through all stages, until nothing is due or its calls or its time run out."""

    def __init__(
        self,
        store: Store,
        editor: Editor,
        exchange: ModelExchange,
        mode: MaintenanceMode,
        *,
        min_messages: int,
        max_minutes: float = math.inf,
        only_learning: bool = False,
        on_call: Callable[[int], None] = lambda calls: None,
    ) -> None:
        self._store = store
        self._editor = editor
        self._exchange = exchange
        self._min_messages = min_messages
        self._only_learning = only_learning
        self._on_call = on_call
        self._log = RunLog(mode, f"run_{random_id(10)}")
        self._intent = ChangeMeta(
            "maintain", "patch", run=self._log.run, dry_run=mode is not MaintenanceMode.APPLY
        )
        self._max_minutes = max_minutes
        self._deadline = clock.monotonic() + 60 * max_minutes
        self._tried: set[str] = set()
        self._outages = 0

    def run(self) -> RunLog:
        log = self._log
        with _run_lock(self._store) as is_alone:
            if not is_alone:
                log.stopped = "another run is in progress"
                return log
            planner = TaskPlanner(
                self._store, MaintenanceProgress(self._store, log.mode), self._min_messages
            )
            stages = [(planner.learning, 1)]
            if not self._only_learning:
                self._ask_about_same_names(planner)
                stages = [
                    (planner.peer_reviews, 4),
                    (planner.learning, 2),
                    (planner.consolidations, 2),
                    (planner.card_reviews, 2),
                ]
            # Cues change a fact that is in use, and there is no way to hold them for approval.
            if not self._editor.must_wait:
                stages.append((planner.cues, 1))
            # A stage gets only a share of the calls at a time, so a backlog starves no other.
            done = 1
            while done and not log.stopped:
                done = sum(self._run_stage(planner, stage, parts) for stage, parts in stages)
            if not (log.failed or self._only_learning):
                planner.progress.put((ProgressKind.RUN, "last", time.iso(time.now())))
        log.calls = self._exchange.calls
        return log

    def _run_stage(
        self, planner: TaskPlanner, stage: Callable[[], Iterator[MaintenanceTask]], parts: int
    ) -> int:
        """Do a stage's tasks with 1/`parts` of the calls that are left, and return how many."""
        exchange, log, done = self._exchange, self._log, 0
        until = exchange.calls + max(1, exchange.calls_left // parts)
        for task in () if log.stopped else stage():
            if task.key in self._tried:
                continue
            if clock.monotonic() > self._deadline:
                log.stopped = f"it has run for {self._max_minutes} minutes"
            if log.stopped or (task.packet and exchange.calls >= until):
                break
            self._tried.add(task.key)
            self._attempt(planner.progress, task)
            self._on_call(exchange.calls)
            done += 1
        return done

    def _attempt(self, progress: MaintenanceProgress, task: MaintenanceTask) -> None:
        log = self._log
        try:
            if task.packet:
                applied = self._request_patch(task.packet)
                log.note(task, applied)
                if isinstance(task.packet, LearningPacket):
                    progress.put(*_settled_by_learning(applied))
                self._outages = 0
        except CallLimitReached as error:
            log.stopped = str(error)
        except StalePacket as error:
            log.skips.append(SkipEntry(task, "it is tried again next time", str(error)))
        except ModelUnavailable as error:
            self._outages += 1
            log.failed = True
            log.skips.append(SkipEntry(task, f"{error}; it is tried again next time"))
            if self._outages >= _MAX_OUTAGES:
                log.stopped = "the model cannot be reached"
        except BadReply as error:
            failures = progress.number(ProgressKind.FAILURES, task.key) + 1
            progress.put((ProgressKind.FAILURES, task.key, str(failures)))
            consequence = "it is tried again next time"
            if failures >= MAX_ATTEMPTS:
                self._finish(progress, task)
                consequence = f"after {MAX_ATTEMPTS} runs it is passed over"
            log.skips.append(
                SkipEntry(task, f"the model gave no usable patch; {consequence}", str(error))
            )
        else:
            self._finish(progress, task)

    def _request_patch(self, packet: Packet | LearningPacket | CuePacket) -> PatchResult:
        store, intent, editor = self._store, self._intent, self._editor

        def accept(patch: dict[str, Any]) -> PatchResult:
            if isinstance(packet, Packet):
                applied = apply_patch(store, intent, editor, packet.review, patch, packet)
            else:
                applied = apply_answer(store, intent, lambda c: packet.apply(c, editor, patch))
            if applied.stale:
                raise StalePacket("memory has changed")
            if applied.errors:
                raise PatchRefused(*applied.errors)
            return applied

        if not isinstance(packet, Packet):
            return self._exchange.request(packet.prompt(), accept)
        body = {"schema": packet.review.schema("packet"), **packet.content}
        return self._exchange.request(
            packet_prompt(INSTRUCTIONS[packet.review].prompt, body), accept
        )

    def _finish(self, progress: MaintenanceProgress, task: MaintenanceTask) -> None:
        """Record a task as done, so that even one that got no patch holds up none after it."""
        if task.spans:
            with self._store.write(self._intent) as change:
                for span in task.spans:
                    curation_state.advance_reflection(change, *span)
            # The audience's next packet has the same key, and starts afresh.
            self._tried.discard(task.key)
            if progress.number(ProgressKind.FAILURES, task.key):
                progress.put((ProgressKind.FAILURES, task.key, "0"))
        progress.put(*task.on_success)

    def _ask_about_same_names(self, planner: TaskPlanner) -> None:
        """Ask the owner about each new account with a known name, whatever a model would say."""
        with self._store.read(OPERATOR) as gate:
            people, settings = gate.people, self._editor.settings
            scopes = [
                (peer.id, other)
                for peer in planner.new_peers(gate)
                for other in peers_with_same_name(people, peer)
                if not is_proven(people, settings, peer.id, other)
            ]
        if scopes:
            with self._store.write(self._intent) as change:
                for peer, other in scopes:
                    if (other, peer) not in scopes or peer > other:
                        curation_state.add_question(change, peer, other)
                self._log.waiting += [
                    describe(change.gate, each)
                    for each in open_questions(change.gate)
                    if each.asked_at == change.now
                ]


def _settled_by_learning(applied: PatchResult) -> Iterator[ProgressEntry]:
    """Yield the progress that keeps later stages from asking again about what was just learned."""
    for fact in (record for record in applied.written if record.kind is Kind.FACT):
        if fact.status is Status.ACTIVE and not applied.outcome.writes["cards_refused"]:
            yield ProgressKind.CARD, fact.basis, "seen"
        elif fact.status is Status.CANDIDATE and is_confident(fact):  # It waits in a plan.
            yield ProgressKind.CANDIDATE, fact.basis, "seen"


@contextmanager
def _run_lock(store: Store) -> Iterator[bool]:
    """Try to lock out other runs, with a file that the system unlocks if the process dies."""
    with closing(sqlite3.connect(side_file(store.path, "maintaining"), timeout=0)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            is_alone = True
        except sqlite3.OperationalError:
            is_alone = False
        yield is_alone
