"""Recognising the same statement in other words: an echo, a repeat, a request to forget it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ..model.records import Content
from ..recall.prompt import FILLER_EMPHASIS, read_prompt
from ..store.gate import Gate
from ..store.rows import LIST, as_list
from ..text.passages import sentences
from ..text.terms import terms

FORGET_TERMS = frozenset(
    terms("""forget erase delete remove wipe vergiss lösche oublie efface olvida borra esquece
             dimentica vergeet zapomnij unut забудь удали 忘记 忘掉 删除 忘れ 잊어""")
) - frozenset("记掉除")
_FRAME_TERMS = frozenset(terms("user person everything fact memory")) | FORGET_TERMS
_MAX_SENTENCES = 40
#: The share of a statement's weight that an echo must hold.
_ECHO = 0.5


@dataclass(frozen=True, slots=True)
class TopicTerms:
    """The topic terms of one sentence, each weighted by its rarity."""

    weights: dict[str, float]

    @classmethod
    def of(cls, gate: Gate, text: str, names: Iterable[str] = ()) -> Self:
        skip = _FRAME_TERMS.union(*(terms(name) for name in names))
        topics = [w.term for w in read_prompt(text).words if w.emphasis > FILLER_EMPHASIS]
        topics = [term for term in topics if term not in skip] or topics
        counts = dict(
            gate.db.execute(f"SELECT * FROM vocabulary WHERE term IN {LIST}", (as_list(topics),))
        )
        (size,) = gate.db.execute("SELECT total(entries) FROM spaces").fetchone()
        # A term in few entries counts as rare: those entries are this statement and its echoes.
        return cls({t: math.log((size + 50) / max(5, counts.get(t, 0))) for t in topics})

    @property
    def rarest(self) -> list[str]:
        return sorted(self.weights, key=self.weights.__getitem__, reverse=True)

    def share_in(self, found: frozenset[str]) -> float:
        held = sum(weight for term, weight in self.weights.items() if term in found)
        return held / sum(self.weights.values()) if held else 0.0

    def is_echoed_in(self, found: frozenset[str]) -> bool:
        return self.share_in(found) >= _ECHO


def topics_of(gate: Gate, record: Content) -> list[TopicTerms]:
    names = [gate.people.name(record.subject)] if record.subject else []
    found = [
        TopicTerms.of(gate, sentence, names) for sentence in sentences(record.text)[:_MAX_SENTENCES]
    ]
    # "Thanks." inside a longer message states nothing that a reply could give away.
    telling = [statement for statement in found if len(statement.weights) > 1]
    return telling or [statement for statement in found if statement.weights]
