"""Taking hits into the store, where the gate and the ranking treat them like any other record.

A hit that the store has is left alone. One that was taken back here is listed for deletion.
"""

from collections.abc import Callable
from dataclasses import replace

from ...memory import facts
from ...model.people import ASSISTANT, OWNER, PeerKind, SessionInfo, Viewer
from ...model.records import Details, Draft, Kind, Record, Status
from ...model.refs import DEFAULT_WORKSPACE, record_id
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import ANY_STATUS
from ...store.validation import sanitised
from ...text.folding import normalise
from .contract import MAX_TEXT, Label, bounded
from .copies import Copies, State
from .documents import REPLY, SOURCE, is_taken_back
from .hits import Hit


class Intake:
    """For the hits of one search, which are all for the audience of `viewer`."""

    def __init__(self, change: Changeset, remote: str, viewer: Viewer, profile: str) -> None:
        self._change = change
        self._gate = change.gate
        self._copies = Copies(change.db, remote)
        self._viewer = viewer
        self._profile = profile

    def take(self, hit: Hit) -> None:
        listed = self._copies.like(hit.copy)
        if any(each.state is State.DOOMED or self._holds(each.name) for each in listed):
            return
        if hit.ref and self._settle_own(hit, hit.ref.record, hit.ref.version):
            return
        take: Callable[[Hit], tuple[Record | None, bool]]
        take = self._take_episode if hit.copy.label is Label.EPISODE else self._take_fact
        record, is_stale = take(hit)
        if is_stale:
            self._copies.add(record.name if record else "", hit.copy, State.DOOMED)
        elif record:
            self._copies.add(record.name.removesuffix(REPLY), hit.copy, State.HELD, record.basis)

    def _holds(self, name: str) -> bool:
        head = rows.head(self._gate.db, DEFAULT_WORKSPACE, name)
        return bool(head and head.text) or is_taken_back(self._gate, name)

    def _settle_own(self, hit: Hit, name: str, version: str) -> bool:
        """For a copy that another machine sent, or this one before it was restored."""
        gate = self._gate
        known = rows.by_version(gate.db, version)
        basis = known.basis if known else None
        if is_taken_back(gate, name, basis) or (hit.reply and is_taken_back(gate, name + REPLY)):
            self._copies.add(name, hit.copy, State.DOOMED)
            return True
        return self._holds(name)

    def _take_episode(self, hit: Hit) -> tuple[Record | None, bool]:
        """The record that stands for the hit, and whether any of it was taken back."""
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
        if twin := self._same_turn(halves[0], hit.reply):
            return twin, is_taken_back(self._gate, twin.name)
        self._open_session(hit, speaker)
        name = record_id(Kind.MESSAGE)
        stored = [
            self._change.put(replace(half, name=name if half.role == "user" else name + REPLY))
            for half in halves
        ]
        return stored[0], False

    def _take_fact(self, hit: Hit) -> tuple[Record | None, bool]:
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
        self._introduce(subject)
        return self._change.put(draft), False

    def _draft(self, hit: Hit, kind: Kind, text: str, author: str, role: str | None) -> Draft:
        draft = Draft(
            kind=kind,
            text=text,
            author=author,
            role=role,
            audience=self._viewer.audience,
            at=hit.at,
            session=hit.session,
            source=SOURCE,
            source_id=f"{hit.copy.participant[:16]}:{hit.copy.id}:{role or 'fact'}",
        )
        return sanitised(draft)

    def _speaker(self) -> str:
        """An episode does not say who spoke, which in a group may have been anyone."""
        return self._viewer.chat or self._viewer.person or OWNER

    def _introduce(self, handle: str) -> None:
        self._change.people.ensure(ASSISTANT)
        if handle == self._viewer.chat:
            self._change.people.ensure(handle, "Someone in this group", PeerKind.GROUP)

    def _was_forgotten(self, draft: Draft) -> bool:
        tombstones = self._change.tombstones
        # The same fact may be stated anew. The same words in the same session are the same turn.
        return bool(tombstones.by_origin(draft)) or any(
            draft.kind is Kind.MESSAGE or draft.at <= text_hash.forgotten_at
            for text_hash in tombstones.by_words(draft)
        )

    def _same_turn(self, first: Draft, reply: str) -> Record | None:
        """The other client stores a turn again before a compression, and an import may have it."""
        said = "session = ? AND kind = 'message' AND role = ? AND audience = ? AND standing = 0"
        for message in rows.select(self._gate.db, said, first.session, first.role, first.audience):
            if _is_same(message.text, first.text):
                answer = rows.head(self._gate.db, DEFAULT_WORKSPACE, message.name + REPLY)
                if answer is None or _is_same(answer.text, reply):
                    return message
        return None

    def _open_session(self, hit: Hit, speaker: str) -> None:
        people, audience = self._change.people, self._viewer.audience
        assert hit.session
        self._introduce(speaker)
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
    return normalise(bounded(stored)[:MAX_TEXT]) == normalise(sent[:MAX_TEXT])
