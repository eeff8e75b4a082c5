"""Whether a proposed statement rests on something, and whether it was taken back before."""

import re
from collections.abc import Sequence
from datetime import datetime

from ...model.people import EVERYONE
from ...model.records import Draft, Kind, Record, Status
from ...store import rows
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...text.folding import normalise
from ...text.terms import terms
from .packets import confidence_of

_MAX_SOURCES = 8
_DOUBTFUL = 0.6
#: Punctuation that only shapes a sentence. What makes "C++" or "-5" or "3.5" is kept.
_PUNCTUATION = re.compile(r"""[;!"'’“”()]|[,.:](?!\d)|(?<=[^\W\d])[-–](?=[^\W\d])|\s[-–—]\s""")


def gist(text: str) -> str:
    """The form in which two facts or card lines count as duplicates."""
    return " ".join(_PUNCTUATION.sub(" ", normalise(text).removeprefix("preference:")).split())


def topic(text: str) -> set[str]:
    return set(terms(text[:8000]))


def is_doubtful(fact: Record) -> bool:
    """Honcho's conclusions are too noisy to be taken on trust, whatever their confidence."""
    return confidence_of(fact) < _DOUBTFUL or fact.source.startswith("honcho-")


def sources_of(text: str, facts: Sequence[Record], subject_name: str) -> list[Record]:
    """The few facts that together hold at least half of the terms of `text`, if any do."""
    wanted = topic(text) - topic(subject_name)
    missing, pool = set(wanted), [(topic(fact.text), fact) for fact in facts]
    chosen: list[Record] = []
    while pool and len(chosen) < _MAX_SOURCES:
        held, fact = max(pool, key=lambda each: (len(each[0] & missing), -len(each[0])))
        if not held & missing:
            break
        chosen.append(fact)
        missing -= held
    return chosen if 2 * len(missing) <= len(wanted) else []


def taken_back(
    change: Changeset, text: str, subject: str, said: datetime | None = None
) -> str | None:
    """How these words about `subject` were taken back, unless they were `said` anew since."""
    gate, words = change.gate, normalise(text)
    probe = Draft(
        kind=Kind.FACT, text=text, author=subject, subject=subject, audience=EVERYONE, at=change.now
    )
    if any(not said or said <= each.forgotten_at for each in change.tombstones.by_words(probe)):
        return "forgotten"
    for old in rows.select(gate.db, "likeness = ?", rows.text_hash(text)):
        if normalise(old.text) == words and gate.people.same(old.subject, subject):
            latest = gate.head(old)
            if latest and (not said or said <= latest.written) and (how := _fate(old, latest)):
                return how
    return None


def drawn_before(gate: Gate, text: str, subject: str, evidence: Sequence[Record]) -> str | None:
    """What became of a like fact from the same messages, if it did not last.

    This catches a model that puts a retracted fact in other words.
    """
    name = topic(gate.people.name(subject))
    wanted = topic(text) - name
    for old in rows.children(gate.db, [message.version for message in evidence]):
        held = topic(old.text) - name
        is_alike = 2 * len(wanted & held) >= max(1, min(len(wanted), len(held)))
        if old.kind is Kind.FACT and is_alike and (latest := gate.head(old)):
            if how := _fate(old, latest):
                return how
            if latest.status is Status.SUPERSEDED:
                return "superseded"
    return None


def _fate(old: Record, latest: Record) -> str | None:
    if latest.status is Status.RETRACTED:
        return "retracted"
    return "corrected" if normalise(latest.text) != normalise(old.text) else None
