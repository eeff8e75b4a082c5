"""Recognising forgotten words when the assistant restates them, and keeping them out."""

from collections import defaultdict
from collections.abc import Sequence

from ..model.errors import SourceRevoked
from ..model.records import Content, Kind, Record
from ..retrieval.outdated import TopicTerms, topics_of
from ..store import ungated
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..text.terms import terms

#: More than this is the forgetting of a whole person or session, which traces no echoes.
_MAX_TRACED = 20


class RestatementGuard:
    """Keeps one conversation from storing again what was forgotten.

    In its methods, `prompt` is what the person has just said.
    """

    def __init__(self) -> None:
        #: Kept in no file, so it ends with the process.
        self._erased: list[TopicTerms] = []

    def note_erased(self, gate: Gate, records: Sequence[Record]) -> None:
        self._erased = self._erased + _stated_by(gate, records)

    def note_withheld(self, change: Changeset, message: Content) -> None:
        """Treat a message that was off the record, and so never stored, like an erased one."""
        self._erased = self._erased + topics_of(change.gate, message)

    def is_restatement(self, gate: Gate, text: str, *, session: str, prompt: str) -> bool:
        return _revives(gate, text, self._erased + _forgotten_in(gate, session), session, prompt)

    def check_fact(self, gate: Gate, fact: Content, *, session: str, prompt: str) -> None:
        """Raise if a new fact restates something forgotten.

        The very words of a forgotten fact are refused in any conversation.
        """
        withdrawn = gate.tombstones.by_words(fact)
        if self.is_restatement(gate, fact.text, session=session, prompt=prompt) or (
            withdrawn and _revives(gate, fact.text, topics_of(gate, fact), session, prompt)
        ):
            raise SourceRevoked(
                "this says something that was forgotten on request; leave that out. If the "
                "person has just said it again, save it in their own words"
            )


def subjects(withdrawn: Sequence[Record]) -> list[Record]:
    """Return what one withdrawal was about.

    A fact's evidence may also say things that may stay.
    """
    facts = [record for record in withdrawn if record.kind in (Kind.FACT, Kind.CARD)]
    found = facts or [record for record in withdrawn if record.role == "user"]
    return found if len({record.text for record in found}) <= _MAX_TRACED else []


def _forgotten_in(gate: Gate, session: str) -> list[TopicTerms]:
    """Return what was said in the session or shown to it, and is forgotten but not erased."""
    tombstones = gate.tombstones
    by_withdrawal = defaultdict(list)
    for record in ungated.forgotten_in(gate, session, 100):
        by_withdrawal[tombstones.of(record.workspace, record.name)].append(record)
    return [s for withdrawn in by_withdrawal.values() for s in _stated_by(gate, withdrawn)]


def _stated_by(gate: Gate, withdrawn: Sequence[Record]) -> list[TopicTerms]:
    return [s for record in subjects(withdrawn) for s in topics_of(gate, record)]


def _revives(
    gate: Gate, text: str, forgotten: Sequence[TopicTerms], session: str, prompt: str
) -> bool:
    """Say whether `text` gives away more of something forgotten than the person has said anew."""
    found = frozenset(terms(text) if forgotten else ())
    given_away = [found & s.weights.keys() for s in forgotten if s.is_echoed_in(found)]
    if not given_away:
        return False
    earlier = (message.text for message in ungated.latest_prompts(gate, session, 200))
    said = [frozenset(terms(words)) for words in (prompt, *earlier)]
    return not all(any(echo <= words for words in said) for echo in given_away)
