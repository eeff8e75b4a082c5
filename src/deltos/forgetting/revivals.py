"""A model still has forgotten words in its prompt. What it makes of them is not stored."""

from collections import defaultdict
from collections.abc import Sequence

from ..model.errors import SourceRevoked
from ..model.records import Content, Kind, Record
from ..store import rows
from ..store.gate import Gate
from ..store.tombstones import Tombstones
from ..text.terms import terms
from .statements import TopicTerms, topics_of

#: More than this is the forgetting of a whole person or session, which traces no echoes.
_MAX_TRACED = 20

_FORGOTTEN_HERE = """
    standing = 3 AND text <> '' AND id IN (
        SELECT v.id FROM tombstones t CROSS JOIN versions v USING (workspace, name)
        WHERE t.session = ?1
        UNION ALL
        SELECT v.id FROM showings s CROSS JOIN versions v ON v.version = s.item
        WHERE s.session = ?1)
    ORDER BY id DESC LIMIT 100"""
_STILL_SAID = """
    session = ? AND kind = 'message' AND role = 'user' AND standing = 0
    ORDER BY id DESC LIMIT 200"""


class RestatementGuard:
    """For one conversation. `prompt` is what the person has just said."""

    def __init__(self) -> None:
        #: Kept in no file, so it ends with the process.
        self._erased: list[TopicTerms] = []

    def note_erased(self, gate: Gate, records: Sequence[Record]) -> None:
        self._erased = self._erased + _stated_by(gate, records)

    def is_revival(self, gate: Gate, text: str, *, session: str, prompt: str) -> bool:
        return _revives(gate, text, self._erased + _forgotten_in(gate, session), session, prompt)

    def check_fact(self, gate: Gate, fact: Content, *, session: str, prompt: str) -> None:
        """The very words of a forgotten fact are refused in any conversation."""
        withdrawn = Tombstones(gate.db, gate.people).by_words(fact)
        if self.is_revival(gate, fact.text, session=session, prompt=prompt) or (
            withdrawn and _revives(gate, fact.text, topics_of(gate, fact), session, prompt)
        ):
            raise SourceRevoked(
                "this says something that was forgotten on request; leave that out. If the "
                "person has just said it again, save it in their own words"
            )


def subjects(withdrawn: Sequence[Record]) -> list[Record]:
    """What one withdrawal was about. A fact's evidence may also say things that may stay."""
    facts = [record for record in withdrawn if record.kind in (Kind.FACT, Kind.CARD)]
    found = facts or [record for record in withdrawn if record.role == "user"]
    return found if len({record.text for record in found}) <= _MAX_TRACED else []


def _forgotten_in(gate: Gate, session: str) -> list[TopicTerms]:
    """What was said in the session, or shown to it, and is now forgotten but not erased."""
    tombstones = Tombstones(gate.db, gate.people)
    by_withdrawal = defaultdict(list)
    for record in rows.select(gate.db, _FORGOTTEN_HERE, session):
        by_withdrawal[tombstones.of(record.workspace, record.name)].append(record)
    return [s for withdrawn in by_withdrawal.values() for s in _stated_by(gate, withdrawn)]


def _stated_by(gate: Gate, withdrawn: Sequence[Record]) -> list[TopicTerms]:
    return [s for record in subjects(withdrawn) for s in topics_of(gate, record)]


def _revives(
    gate: Gate, text: str, forgotten: Sequence[TopicTerms], session: str, prompt: str
) -> bool:
    """Whether `text` gives away more of something forgotten than the person has said anew."""
    found = frozenset(terms(text) if forgotten else ())
    given_away = [found & s.weights.keys() for s in forgotten if s.is_echoed_in(found)]
    if not given_away:
        return False
    earlier = (message.text for message in rows.select(gate.db, _STILL_SAID, session))
    said = [frozenset(terms(words)) for words in (prompt, *earlier)]
    return not all(any(echo <= words for words in said) for echo in given_away)
