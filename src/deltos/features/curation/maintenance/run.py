"""One run. Each packet's patch is a changeset of its own, so a run can stop anywhere."""

import json
import sqlite3
import time as clock
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from ....model import time
from ....model.errors import ModelUnavailable
from ....model.people import OPERATOR
from ....model.refs import random_id
from ....store.changeset import ChangeMeta
from ....store.erasure import side_file
from ....store.store import Store
from .. import identities, questions, reflection
from ..applying import Applied, apply_patch
from ..approval import describe
from ..dialogue import BadReply, ModelExchange, OutOfCalls
from ..editing import Editor
from ..instructions import INSTRUCTIONS
from ..packets import Packet
from ..patches import Refused, Stale
from .agenda import Agenda, Task
from .marks import Marks, Mode, Topic
from .report import Log, Skip

#: Runs in which a packet's replies may be refused before it is passed over.
ATTEMPTS = 3
#: Hermes kills a job's script after an hour.
MAX_SECONDS = 45 * 60
_MAX_OUTAGES = 2


class Run:
    def __init__(
        self,
        store: Store,
        editor: Editor,
        dialogue: ModelExchange,
        mode: Mode,
        *,
        min_messages: int,
        progress: Callable[[int], None] = lambda calls: None,
    ) -> None:
        self._store = store
        self._editor = editor
        self._dialogue = dialogue
        self._min_messages = min_messages
        self._progress = progress
        self._log = Log(mode, f"run_{random_id(10)}")
        self._intent = ChangeMeta(
            "maintain", "patch", run=self._log.run, dry_run=mode is not Mode.APPLY
        )
        self._deadline = clock.monotonic() + MAX_SECONDS
        self._tried: set[str] = set()
        self._outages = 0

    def go(self) -> Log:
        log = self._log
        with _alone(self._store) as is_alone:
            if not is_alone:
                log.stopped = "another run is in progress"
                return log
            agenda = Agenda(self._store, Marks(self._store, log.mode), self._min_messages)
            self._ask_about_namesakes(agenda)
            stages = (
                (agenda.peer_reviews, 4),
                (agenda.reflections, 2),
                (agenda.consolidations, 2),
                (agenda.card_reviews, 1),
            )
            # A stage gets only a share of the calls at a time, so a backlog starves no other.
            done = 1
            while done and not log.stopped:
                done = sum(self._work(agenda, stage, parts) for stage, parts in stages)
            if not log.failed:
                agenda.marks.put((Topic.RUN, "last", time.iso(time.now())))
        log.calls = self._dialogue.calls
        return log

    def _work(self, agenda: Agenda, stage: Callable[[], Iterator[Task]], parts: int) -> int:
        """Do a stage's tasks with one of `parts` of the calls left. Returns how many."""
        dialogue, log, done = self._dialogue, self._log, 0
        until = dialogue.calls + max(1, dialogue.calls_left // parts)
        for task in () if log.stopped else stage():
            if task.key in self._tried:
                continue
            if clock.monotonic() > self._deadline:
                log.stopped = f"it has run for {MAX_SECONDS // 60} minutes"
            if log.stopped or (task.packet and dialogue.calls >= until):
                break
            self._tried.add(task.key)
            self._attempt(agenda.marks, task)
            self._progress(dialogue.calls)
            done += 1
        return done

    def _attempt(self, marks: Marks, task: Task) -> None:
        log = self._log
        try:
            if task.packet:
                applied = self._consult(task.packet)
                log.note(task, applied)
                self._outages = 0
        except OutOfCalls as error:
            log.stopped = str(error)
        except Stale as error:
            log.skips.append(Skip(task, "it is tried again next time", str(error)))
        except ModelUnavailable as error:
            self._outages += 1
            log.failed = True
            log.skips.append(Skip(task, f"{error}; it is tried again next time"))
            if self._outages >= _MAX_OUTAGES:
                log.stopped = "the model cannot be reached"
        except BadReply as error:
            failures = marks.number(Topic.FAILURES, task.key) + 1
            marks.put((Topic.FAILURES, task.key, str(failures)))
            fate = "it is tried again next time"
            if failures >= ATTEMPTS:
                self._finish(marks, task)
                fate = f"after {ATTEMPTS} runs it is passed over"
            log.skips.append(Skip(task, f"the model gave no usable patch; {fate}", str(error)))
        else:
            self._finish(marks, task)

    def _consult(self, packet: Packet) -> Applied:
        def accept(patch: dict[str, Any]) -> Applied:
            applied = apply_patch(
                self._store, self._intent, self._editor, packet.review, patch, packet
            )
            if applied.stale:
                raise Stale("memory has changed")
            if applied.errors:
                raise Refused(*applied.errors)
            return applied

        body = {"schema": packet.review.schema("packet"), **packet.content}
        messages = [
            {"role": "system", "content": INSTRUCTIONS[packet.review].prompt},
            {"role": "user", "content": json.dumps(body, ensure_ascii=False)},
        ]
        return self._dialogue.request(messages, accept)

    def _finish(self, marks: Marks, task: Task) -> None:
        """A window that was passed without a patch must not hold up those after it."""
        if task.window:
            with self._store.write(self._intent) as change:
                reflection.advance(change, *task.window)
        marks.put(*task.marks)

    def _ask_about_namesakes(self, agenda: Agenda) -> None:
        """A new account with a known person's name is the owner's matter, whatever a model says."""
        with self._store.read(OPERATOR) as gate:
            people, settings = gate.people, self._editor.settings
            pairs = [
                (peer.id, other)
                for peer in agenda.new_peers(gate)
                for other in identities.namesakes(people, peer)
                if not identities.is_proven(people, settings, peer.id, other)
            ]
        if pairs:
            with self._store.write(self._intent) as change:
                for peer, other in pairs:
                    if (other, peer) not in pairs or peer > other:
                        questions.ask(change, peer, other)
                self._log.waiting += [
                    describe(change.gate, each)
                    for each in questions.open_questions(change.gate)
                    if each.asked_at == change.now
                ]


@contextmanager
def _alone(store: Store) -> Iterator[bool]:
    """A lock on a file of its own, which the system releases if the process is killed."""
    with closing(sqlite3.connect(side_file(store.path, "maintaining"), timeout=0)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            is_alone = True
        except sqlite3.OperationalError:
            is_alone = False
        yield is_alone
