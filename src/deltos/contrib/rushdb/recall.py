"""Searching RushDB within a turn's budget, and storing the hits as local records.

Once stored, a hit meets the gate and the ranking like any other record, and one that comes too
late is there for the next turn. A hit that the store has is left alone. One that was taken back
here is queued for deletion.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from ...features.sync.remotes import Checkpoint
from ...features.sync.worker import back_off
from ...hosts.hermes.envelopes import clean
from ...memory import facts
from ...model.errors import InvalidInput, RemoteFailure, StoreBusy
from ...model.people import ASSISTANT, OWNER, PeerKind, SessionInfo, Viewer
from ...model.records import Details, Draft, Kind, Record, Status
from ...model.refs import DEFAULT_WORKSPACE, Ref, check_name, record_id
from ...model.time import aware
from ...runtime import incidents
from ...runtime.engine import Engine
from ...store import rushdb_copies, sync_state, ungated
from ...store.changeset import Changeset
from ...store.gate import ANY_STATUS
from ...store.rushdb_copies import CopyKey, CopyState
from ...store.sync_state import DeadLetter, Direction
from ...store.validation import sanitised
from ...text.folding import normalise
from .client import MAX_TEXT, REF, Json, RushClient, RushLabel, RushScope, truncate
from .push import REPLY, SOURCE, is_taken_back
from .remote import RushAccount

#: How long a turn waits, and how long the search may go on without it.
BUDGET_SECONDS = 0.3
SEARCH_SECONDS = 2.0

_DURING = "RushDB recall"
_MAX_RUNNING = 2
_MAX_REPORTED = 100


@dataclass(frozen=True, slots=True)
class RushSearch:
    """One prompt to search for, and who is asking."""

    account: RushAccount
    viewer: Viewer
    platform: str
    profile: str
    prompt: str

    @property
    def scope(self) -> RushScope:
        return RushScope.of(self.viewer.audience, self.platform, self.profile, self.account.salt)


class SearchScheduler:
    """Runs one store's searches, two at a time. No turn waits for one while RushDB is failing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[RushSearch, threading.Event] = {}
        self._last: RushSearch | None = None
        self._failures = 0
        self._not_before = 0.0
        self._is_healthy = True

    def recall(self, engine: Engine, search: RushSearch) -> None:
        """Start a search, and wait for it for no longer than `BUDGET_SECONDS`."""
        done = self._start(engine, search)
        if done and self._is_healthy:
            done.wait(BUDGET_SECONDS)

    def warm(self, engine: Engine, search: RushSearch) -> None:
        """Search for a finished turn's prompt if that was not done: the next is likely related."""
        if search != self._last:
            self._start(engine, search)

    def _start(self, engine: Engine, search: RushSearch) -> threading.Event | None:
        with self._lock:
            if search in self._running:
                return self._running[search]
            if len(self._running) >= _MAX_RUNNING or time.monotonic() < self._not_before:
                return None
            self._last = search
            done = self._running[search] = threading.Event()
        engine.background.start(f"rushdb-{id(done)}", partial(self._run, engine, search))
        return done

    def _run(self, engine: Engine, search: RushSearch) -> None:
        try:
            fetch(engine, search)
            self._failures, self._is_healthy = 0, True
        except StoreBusy:
            self._last = None
        except Exception as error:  # reported under one name, whichever search it was
            self._failures, self._is_healthy = self._failures + 1, False
            self._not_before = time.monotonic() + back_off(self._failures)
            incidents.record(engine.path, _DURING, error)
        finally:
            with self._lock:
                self._running.pop(search).set()


def fetch(engine: Engine, search: RushSearch) -> None:
    """Store what RushDB finds for the prompt. Raises `RemoteFailure`."""
    store, scope = engine.store(create=True), search.scope
    failure: RemoteFailure | None = None
    with RushClient(search.account, SEARCH_SECONDS) as client:
        query = client.query(search.prompt)
        for label in RushLabel:
            try:
                found = client.search(scope, label, query)
            except RemoteFailure as error:  # One label may lack an index while the other has one.
                if failure:
                    raise
                failure = error
                continue
            if found:
                _store_hits(Checkpoint(store, search.account.name), search, label, found)
    if failure:
        incidents.record(engine.path, _DURING, failure)
    engine.embed_soon()


def _store_hits(
    checkpoint: Checkpoint, search: RushSearch, label: RushLabel, found: list[object]
) -> None:
    reported = len(checkpoint.dead_letters())
    with checkpoint.store.write(checkpoint.change_meta, timeout=SEARCH_SECONDS) as change:
        writer = _HitWriter(change, checkpoint.remote, search.viewer, search.profile)
        for each in found:
            try:
                if hit := _parse_hit(label, search.scope, each):
                    writer.store(hit)
            except InvalidInput as error:
                key = each.get("__id") if isinstance(each, dict) else None
                if reported < _MAX_REPORTED:
                    letter = DeadLetter(Direction.IN, f"{label} {ascii(key)[:80]}", str(error))
                    sync_state.add_dead_letter(change, checkpoint.remote, letter, 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class RushHit:
    """A turn or a fact that a search found, after validation."""

    key: CopyKey
    at: datetime
    #: A fact, or what the person said.
    text: str
    reply: str = ""
    session: str | None = None
    is_about_user: bool = True
    #: Set if a Deltos store put it there.
    ref: Ref | None = None


def _parse_hit(label: RushLabel, scope: RushScope, found: object) -> RushHit | None:
    """Validate a hit, giving `None` for an inactive fact. Raises `InvalidInput` if malformed."""
    if not isinstance(found, dict):
        raise InvalidInput("it is not a JSON object")
    if any(found.get(name) != value for name, value in scope.fields.items()):
        raise InvalidInput("it lies outside the scope that was searched")
    key = CopyKey(label, _name(found, label.id_field), scope.participant)
    ref = Ref(_name(found, REF, limit=4096)) if found.get(REF) else None
    if label is RushLabel.EPISODE:
        return RushHit(
            key=key,
            at=_timestamp(found, "observedAt"),
            text=_text(found, "userText", "user"),
            reply=_text(found, "assistantText", "assistant"),
            session=_name(found, "externalSessionId"),
            ref=ref,
        )
    if found.get("active") is not True:
        return None
    if not (text := _text(found, "text", "assistant")):
        raise InvalidInput("its text is empty")
    at, about_user = _timestamp(found, "validFrom"), found.get("kind") != "memory"
    return RushHit(key=key, at=at, text=text, is_about_user=about_user, ref=ref)


def _string(found: Json, name: str, default: str | None = None) -> str:
    value = found.get(name, default)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)  # RushDB is asked to guess types, and may take "42" for a number
    if not isinstance(value, str):
        raise InvalidInput(f"its {name} is missing, or is not text")
    return value


def _name(found: Json, name: str, limit: int = 256) -> str:
    return check_name(_string(found, name), f"its {name}", limit)


def _text(found: Json, name: str, role: str) -> str:
    return clean(truncate(_string(found, name, "" if name == "assistantText" else None)), role)


def _timestamp(found: Json, name: str) -> datetime:
    try:
        at = datetime.fromisoformat(_string(found, name))
    except ValueError:
        raise InvalidInput(f"its {name} is not a time") from None
    if not 1900 <= at.year < 9000:
        raise InvalidInput(f"its {name} is out of range")
    return aware(at)


class _HitWriter:
    """Stores the hits of one search, which are all for the audience of `viewer`."""

    def __init__(self, change: Changeset, remote: str, viewer: Viewer, profile: str) -> None:
        self._change = change
        self._gate = change.gate
        self._remote = remote
        self._viewer = viewer
        self._profile = profile

    def store(self, hit: RushHit) -> None:
        tracked = rushdb_copies.with_key(self._gate, self._remote, hit.key)
        if any(each.state is CopyState.TO_DELETE or self._holds(each.name) for each in tracked):
            return
        if hit.ref and self._is_known_copy(hit, hit.ref.record, hit.ref.version):
            return
        store: Callable[[RushHit], tuple[Record | None, bool]]
        store = self._store_episode if hit.key.label == RushLabel.EPISODE else self._store_fact
        record, is_stale = store(hit)
        if is_stale:
            self._track(record.name if record else "", hit.key, CopyState.TO_DELETE)
        elif record:
            self._track(record.name.removesuffix(REPLY), hit.key, CopyState.STORED, record.basis)

    def _track(self, name: str, key: CopyKey, state: CopyState, basis: str | None = None) -> None:
        rushdb_copies.add(self._change, self._remote, name, key, state, basis)

    def _holds(self, name: str) -> bool:
        head = ungated.head(self._gate, DEFAULT_WORKSPACE, name)
        return bool(head and head.text) or is_taken_back(self._gate, name)

    def _is_known_copy(self, hit: RushHit, name: str, version: str) -> bool:
        """Say whether a copy that a Deltos store sent stands for a record that is known here.

        It came from another machine, or from this one before a restore. If the record was taken
        back, the copy is queued for deletion.
        """
        gate = self._gate
        known = ungated.by_version(gate, version)
        basis = known.basis if known else None
        if is_taken_back(gate, name, basis) or (hit.reply and is_taken_back(gate, name + REPLY)):
            self._track(name, hit.key, CopyState.TO_DELETE)
            return True
        return self._holds(name)

    def _store_episode(self, hit: RushHit) -> tuple[Record | None, bool]:
        """Return the record that stands for the hit, and whether any of it was taken back."""
        speaker = self._speaker()
        halves = [
            self._draft(hit, Kind.MESSAGE, text, author, role)
            for text, author, role in (
                (hit.text, speaker, "user"),
                (hit.reply, ASSISTANT, "assistant"),
            )
            if text
        ]
        if not halves or any(self._was_forgotten(half) for half in halves):
            return None, bool(halves)
        if duplicate := self._same_turn(halves[0], hit.reply):
            return duplicate, is_taken_back(self._gate, duplicate.name)
        self._open_session(hit, speaker)
        name = record_id(Kind.MESSAGE)
        stored = [
            self._change.put(replace(half, name=name if half.role == "user" else name + REPLY))
            for half in halves
        ]
        return stored[0], False

    def _store_fact(self, hit: RushHit) -> tuple[Record | None, bool]:
        subject = self._speaker() if hit.is_about_user else ASSISTANT
        draft = replace(
            self._draft(hit, Kind.FACT, hit.text, ASSISTANT, None),
            subject=subject,
            observer=ASSISTANT,
            status=facts.screened(hit.text, Status.ACTIVE),
            details=Details(category="user_profile" if hit.is_about_user else "agent_memory"),
        )
        if self._was_forgotten(draft):
            return None, True
        if earlier := self._change.by_origin(draft):
            return earlier, is_taken_back(self._gate, earlier.name, earlier.basis)
        gate, audience = self._gate, draft.audience
        if same := facts.identical(gate, draft.text, subject, audience, statuses=ANY_STATUS):
            is_stale = same.status in (Status.SUPERSEDED, Status.RETRACTED, Status.UNDONE)
            if not is_stale or hit.at <= same.written:
                return same, is_stale
        self._ensure_peers(subject)
        return self._change.put(draft), False

    def _draft(self, hit: RushHit, kind: Kind, text: str, author: str, role: str | None) -> Draft:
        draft = Draft(
            kind=kind,
            text=text,
            author=author,
            role=role,
            audience=self._viewer.audience,
            at=hit.at,
            session=hit.session,
            source=SOURCE,
            source_id=f"{hit.key.participant[:16]}:{hit.key.id}:{role or 'fact'}",
        )
        return sanitised(draft)

    def _speaker(self) -> str:
        """Return the person, or the group as a whole, since an episode does not say who spoke."""
        return self._viewer.chat or self._viewer.person or OWNER

    def _ensure_peers(self, handle: str) -> None:
        self._change.people.ensure(ASSISTANT)
        if handle == self._viewer.chat:
            self._change.people.ensure(handle, "Someone in this group", PeerKind.GROUP)

    def _was_forgotten(self, draft: Draft) -> bool:
        tombstones = self._change.tombstones
        # The same fact may be stated anew. The same words in the same session are the same turn.
        return bool(tombstones.by_origin(draft)) or any(
            draft.kind is Kind.MESSAGE or draft.at <= match.forgotten_at
            for match in tombstones.by_words(draft)
        )

    def _same_turn(self, first: Draft, reply: str) -> Record | None:
        """Find this turn if it is stored already, by an import or from another copy.

        `rushdb-hermes-memory` stores a turn a second time before a compression.
        """
        for message in ungated.messages_by_role(
            self._gate, first.session, first.role, first.audience
        ):
            if _is_same(message.text, first.text):
                answer = ungated.head(self._gate, DEFAULT_WORKSPACE, message.name + REPLY)
                if answer is None or _is_same(answer.text, reply):
                    return message
        return None

    def _open_session(self, hit: RushHit, speaker: str) -> None:
        people, audience = self._change.people, self._viewer.audience
        assert hit.session
        self._ensure_peers(speaker)
        people.open_session(
            SessionInfo(
                id=hit.session,
                audience=audience,
                created_at=hit.at,
                updated_at=hit.at,
                profile_id=self._profile,
                scope="group" if self._viewer.chat else "private",
            )
        )
        if self._viewer.chat is None:
            people.join(hit.session, speaker, audience, at=hit.at)


def _is_same(stored: str, sent: str) -> bool:
    return normalise(truncate(stored)[:MAX_TEXT]) == normalise(sent[:MAX_TEXT])
