"""Taking back turns that the user undid, and returning those that were taken back wrongly.

A turn is undone only on proof: the host's signal, or the host's own history. Hosts share no
message ids with Deltos, so turns are compared by their text. The same prompt recurs ("yes",
"continue"), and some turns are never stored, so a single match says nothing about position.
Occurrences are counted instead, and in doubt a turn stays.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from ..model.records import LIVE_SOURCE, Kind, Record, Status
from ..store import impressions, journal
from ..store.changeset import Changeset
from ..store.gate import Gate, Selection
from ..text.folding import normalise
from .turns import INTERJECTION

#: The most turns that one undo can take back.
MAX_UNDO_TURNS = 60
_COMPARED_CHARS = 300
#: From this length, a prompt or a reply is unlikely to recur by chance.
_DISTINCTIVE_PROMPT, _DISTINCTIVE_REPLY = 20, 40


@dataclass(frozen=True, slots=True)
class TurnText:
    """A turn's normalised prompt and the start of its reply, with its records if it is stored."""

    prompt: str
    reply: str
    records: tuple[Record, ...] = ()

    @classmethod
    def of(cls, prompt: str, reply: str, records: tuple[Record, ...] = ()) -> Self:
        opening = normalise(reply[: 4 * _COMPARED_CHARS])[:_COMPARED_CHARS]
        return cls(normalise(prompt), opening, records)

    def has_prompt_of(self, stored: "TurnText") -> bool:
        """Compare prompts, allowing for a speaker's label or a merged message in this one."""
        if len(stored.prompt) > _DISTINCTIVE_PROMPT:
            return stored.prompt[:_COMPARED_CHARS] in self.prompt
        return self.prompt == stored.prompt or self.prompt.endswith(f"] {stored.prompt}")

    def has_text_of(self, stored: "TurnText") -> bool:
        """Compare whole turns. A long reply is enough, since a host may rewrite a prompt."""
        return self.reply == stored.reply and (
            len(stored.reply) > _DISTINCTIVE_REPLY or self.has_prompt_of(stored)
        )


@dataclass(frozen=True, slots=True)
class HostHistory:
    """The turns of one conversation in the host's own database."""

    kept: list[TurnText]
    undone: list[TurnText]

    def marks_undone(self, turn: TurnText, stored: Sequence[TurnText]) -> bool:
        """Say whether the host undid `turn`, which is one of `stored`."""
        if _by_text(self.undone, turn):
            return _by_text(self.kept, turn) < _by_text(stored, turn)
        return bool(_by_prompt(self.undone, turn)) and not holds(self.kept, turn, stored)


def holds(history: Sequence[TurnText], turn: TurnText, stored: Sequence[TurnText]) -> bool:
    """Say whether `history` has `turn` as often as `stored` does, by its text or by its prompt."""
    return any(count(history, turn) >= count(stored, turn) for count in (_by_text, _by_prompt))


def stored_turns(gate: Gate, session: str, source: str = LIVE_SOURCE) -> list[TurnText]:
    """Return the latest turns that no compaction has touched, the oldest first."""
    selection = Selection(
        kinds=[Kind.MESSAGE],
        session=session,
        source=source,
        after_id=impressions.compacted_through(gate, session),
        newest_first=True,
        limit=2 * MAX_UNDO_TURNS,
    )
    # A turn that was returned has a new id, which no longer tells its place.
    return _paired(m for m in reversed(gate.select(selection)) if m.version == m.basis)


def marked_undone(stored: Sequence[TurnText], history: HostHistory) -> list[TurnText]:
    """Return the turns at the end of `stored` that the host's database marks as undone."""
    end = len(stored)
    while end and history.marks_undone(stored[end - 1], stored[:end]):
        end -= 1
    return list(stored[end:])


def cut_from(stored: Sequence[TurnText], live: Sequence[TurnText]) -> list[TurnText]:
    """Return the turns at the end of `stored` that were cut from the host's message list.

    The turn before them must be in that list. A list that shares nothing with the store may
    be partial, or another conversation's, and proves nothing.
    """
    for end in range(len(stored), 0, -1):
        if holds(live, stored[end - 1], stored[:end]):
            return list(stored[end:]) if _by_text(live, stored[end - 1]) else []
    return []


def take_back(change: Changeset, session: str, turns: Iterable[TurnText]) -> None:
    """Mark `turns` as undone. They stay in history unserved, as do the facts that rest on them."""
    _set_status(change, (m for turn in turns for m in turn.records), Status.ACTIVE, Status.UNDONE)
    impressions.expire(change, session)


def bring_back(change: Changeset, messages: Iterable[Record]) -> None:
    """Serve undone `messages` again, and with them the facts that rest on them."""
    _set_status(change, messages, Status.UNDONE, Status.ACTIVE)


def taken_back_without_proof(gate: Gate) -> dict[str, list[TurnText]]:
    """Return, by session, the undone turns whose changeset names no proof, as in release 0.1."""
    found: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    undone = Selection(kinds=[Kind.MESSAGE], statuses=[Status.UNDONE], source=LIVE_SOURCE)
    for message in gate.scan(undone):
        entry = journal.that_wrote(gate, message)
        if message.session and entry and entry.actor == "capture" and entry.reason is None:
            found[message.session][entry.id].append(message)
    return {
        session: [
            turn
            for turns in map(_paired, changesets.values())
            if not _was_retried(gate, turns)
            for turn in turns
        ]
        for session, changesets in found.items()
    }


def still_in_history(
    gate: Gate, session: str, undone: Sequence[TurnText], history: HostHistory
) -> list[TurnText]:
    """Return those of the `undone` turns that the host's database has kept."""
    served = _paired(gate.scan(Selection(kinds=[Kind.MESSAGE], session=session)))
    found: list[TurnText] = []
    for turn in undone:
        stored = [*served, *found, turn]
        if holds(history.kept, turn, stored) and not history.marks_undone(turn, stored):
            found.append(turn)
    return found


def _was_retried(gate: Gate, turns: Sequence[TurnText]) -> bool:
    """Say whether a retry replaced this turn by another with its prompt.

    A host may keep both in its history.
    """
    if len(turns) != 1:
        return False
    last = turns[0].records[-1]
    following = Selection(kinds=[Kind.MESSAGE], session=last.session, after_id=last.id, limit=1)
    return any(normalise(m.text) == turns[0].prompt for m in gate.select(following))


def _paired(messages: Iterable[Record]) -> list[TurnText]:
    by_name = {message.name: message for message in messages}
    added = defaultdict(list)
    for name in [name for name in by_name if INTERJECTION in name]:
        added[name.partition(INTERJECTION)[0]].append(by_name.pop(name))
    return [
        TurnText.of(
            m.text, reply.text if reply else "", (m, *added[m.name], *filter(None, [reply]))
        )
        for m in by_name.values()
        if m.role == "user"
        for reply in [by_name.get(f"{m.name}-reply")]
    ]


def _set_status(change: Changeset, messages: Iterable[Record], old: Status, new: Status) -> None:
    for message in messages:
        if (head := change.gate.head(message)) and head.status is old:
            change.revise(head, status=new)


def _by_text(turns: Sequence[TurnText], stored: TurnText) -> int:
    return sum(turn.has_text_of(stored) for turn in turns)


def _by_prompt(turns: Sequence[TurnText], stored: TurnText) -> int:
    return sum(turn.has_prompt_of(stored) for turn in turns)
