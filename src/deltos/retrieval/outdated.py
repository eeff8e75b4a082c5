"""Facts that no longer hold: when a question wants them, and which other texts still say them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..model.records import Kind, Record, Status
from ..store import outdated as stored
from ..store.gate import Gate, Served
from ..store.index_reader import IndexEntry, IndexReader, statement_terms
from ..text.dates import Period
from ..text.sentences import sentences
from ..text.terms import NEGATIONS, terms, words
from .query import Query
from .restating import SECOND_PERSON, TopicTerms

#: The share of a fact's weight that an echo must hold, if it is known to have had the fact.
_ECHO = 0.5
_CANDIDATES = 6
_READ_CHARS, _MAX_SENTENCES = 8000, 40
#: The share of a fact's weight that a sentence must hold if it is not known to have had the fact.
_CLOSE_ECHO = 0.75
#: Of a fact that nothing has replaced, the share of its terms that a sentence must hold.
_MOST_TERMS = 0.6
#: A fact of one word is echoed only by a sentence of at most this many terms.
_SHORT = 4


@dataclass(frozen=True, slots=True)
class Echo:
    """A sentence that repeats a fact which has since ended, or been corrected or retracted."""

    sentence: str
    #: The fact's current version.
    latest: Record


def echoes(gate: Gate, record: Record, passage: str | None = None) -> list[Echo]:
    """Find the outdated facts that a message or a summary repeats, or a `passage` of it does.

    Provenance says which facts its writer may have had, and wording decides among those.
    """
    if record.kind not in (Kind.MESSAGE, Kind.SUMMARY) or not stored.exist(gate):
        return []
    found: dict[int, Echo] = {}
    text = passage or record.text
    if _is_own_word(record):  # Of a person's words, only their statements say what is so.
        parts = [
            (clause, frozenset(held.split()[1:]))
            for start, stop, held in statement_terms(gate, record.id)
            if (clause := record.text[start:stop]) in text or text.rstrip("…") in clause
        ]
    else:
        parts = [(each, frozenset(terms(each))) for each in sentences(text[:_READ_CHARS])]
    parts = [part for part in parts if not part[0].endswith(("?", "？"))]
    ids = stored.held_by(gate, [held for _, held in parts]) if parts else []
    visible = [old for old in gate.by_ids(ids) if old.workspace == record.workspace] if ids else []
    for old in sorted(visible, key=lambda old: ids.index(old.id))[:_CANDIDATES]:
        latest = gate.head(old)
        if latest is None or latest.id in found or not _is_outdated(gate, old, latest):
            continue
        if sentence := _echoing_sentence(gate, record, parts, old, latest):
            found[latest.id] = Echo(sentence, latest)
    return list(found.values())


def is_outdated_statement(gate: Gate, message: Record, text: str) -> bool:
    """Say whether `text`, a clause of `message`, is what an outdated fact said."""
    return message.kind is Kind.MESSAGE and bool(echoes(gate, message, text))


def _is_outdated(gate: Gate, old: Record, latest: Record) -> bool:
    return latest.status is Status.RETRACTED or latest.text != old.text or gate.has_ended(latest)


def _is_own_word(record: Record) -> bool:
    return record.kind is Kind.MESSAGE and record.role != "assistant"


def _echoing_sentence(
    gate: Gate,
    record: Record,
    parts: Sequence[tuple[str, frozenset[str]]],
    old: Record,
    latest: Record,
) -> str | None:
    is_own = _is_own_word(record)
    if is_own and not gate.people.same(record.author, old.subject):
        return None
    new = current_fact(gate, latest)
    old_terms, new_terms = (
        stored.indexed_terms(old.text),
        stored.indexed_terms(new.text if new else ""),
    )
    # "You live in Lisbon" holds half of "Lives in Paris", but not the half that changed.
    dropped, added = old_terms - new_terms or old_terms, new_terms - old_terms
    is_negated = not NEGATIONS.isdisjoint(words(old.text))
    parts = [
        (sentence, held)
        for sentence, held in parts
        if held & dropped and not _tells_change(held, added)
        if len(held & old_terms) >= (_ECHO if new else _MOST_TERMS) * len(old_terms)
        if len(old_terms) > 1 or len(held) <= _SHORT
        if is_negated != NEGATIONS.isdisjoint(words(sentence))
    ]
    if not parts:
        return None
    sources = [parent for _, parent in gate.parents(old)]
    is_connected = record in sources if is_own else _had_the_words(gate, record, old, sources)
    if not _may_have_known(gate, record, old, latest, is_connected=is_connected):
        return None
    pronouns = SECOND_PERSON.union(words(gate.people.name(old.subject or old.author)))
    name = gate.people.name(old.subject) if old.subject else ""
    topics = [TopicTerms.of(each, name) for each in sentences(old.text)[:_MAX_SENTENCES]]
    for sentence, held in parts:
        is_personal = record.role != "assistant" or not pronouns.isdisjoint(words(sentence))
        for topic in topics:
            if is_personal:  # Half will do only if it is known to be the half that changed.
                least = _ECHO if is_connected and (new or is_own) else _CLOSE_ECHO
            else:  # By chance, a sentence seldom holds the whole of a longer fact.
                least = 0.999 if is_connected or len(topic.weights) > 2 else math.inf
            if topic.share_in(held) >= least:
                return sentence
    return None


def _tells_change(held: frozenset[str], added: frozenset[str]) -> bool:
    """Say whether a sentence also has the new value, as "You moved from Paris to Lisbon" does."""
    return bool(added) and 2 * len(held & added) >= len(added)


def _had_the_words(gate: Gate, record: Record, old: Record, sources: Sequence[Record]) -> bool:
    """Say whether the conversation of `record` had stated the fact, or been shown it, by then."""
    if record.session is None:
        return False
    if any(each.session == record.session and each.id <= record.id for each in (old, *sources)):
        return True
    wordings = [version for version in gate.versions(old) if version.basis == old.basis]
    shown = (*wordings, *sources, *gate.children(old))
    return stored.was_given(gate, (each.version for each in shown), record)


def _may_have_known(
    gate: Gate, record: Record, old: Record, latest: Record, *, is_connected: bool
) -> bool:
    """Say whether `record` was written when, and where, the fact could be taken for true."""
    was_standing = record.at <= max(latest.written, latest.details.valid_until or latest.written)
    if _is_own_word(record):  # What a person says again afterwards is their newer word.
        return is_connected or was_standing
    since = min(old.at, old.details.valid_from or old.at)
    shares_audience = gate.people.within(record.audience, old.audience)
    return is_connected or (shares_audience and was_standing and since <= record.at)


# Answering about now, and about then

#: So many of the best candidates are looked at for a fact that has changed.
_LOOKED_AT = 12
_LONGEST_HISTORY = 8
_CLOSE_IN_MEANING = 0.35
_ASKS_ABOUT_THEN = (
    r"\b(?:did|was|were)\b(?! \w+ (?:say|tell|mention|saying|telling)\b)"
    r"|\bhave (?:i|we) (?:ever )?\w+ed\b"
    r"|\b(?:used to|previous(?:ly)?|former(?:ly)?|in the past|back then|my (?:old|last|past|ex))\b"
    r"|\b(?:früher|vorher|antes|auparavant|autrefois|раньше|прежде)\b|\bavant\W*$|以前|之前|前は"
)


def current_fact(gate: Gate, fact: Record) -> Served | None:
    """Return `fact` if it holds now, or else the one that holds in its place."""
    return next(filter(None, map(gate.passed, (fact, *_successors(gate, fact)))), None)


def history_of(gate: Gate, fact: Record) -> list[Served]:
    """Return `fact` with those before and after it, the latest first. Ended ones are past."""
    line = {each.id: each for each in (*reversed(list(_successors(gate, fact))), fact)}
    earlier = [fact]
    while earlier and len(line) < _LONGEST_HISTORY:
        found = (p for each in earlier for p in stored.predecessors(gate, each))
        earlier = [each for each in found if each.id not in line]
        line.update({each.id: each for each in earlier})
    return [served for each in line.values() if (served := gate.passed(each) or gate.as_past(each))]


def _successors(gate: Gate, fact: Record) -> Iterator[Record]:
    """Yield the facts that followed `fact`, in order. Two machines can make a cycle of them."""
    seen = {fact.name}
    while (name := fact.details.successor) and name not in seen:
        if (following := gate.current(name, fact.workspace)) is None:
            return
        seen.add(name)
        yield (fact := following)


def arrange(
    query: Query, index: IndexReader, candidates: Sequence[IndexEntry], results: Sequence[Served]
) -> list[Served]:
    """Return `results` with the facts that answer for the time asked about, each in its place.

    `candidates` are the ranked entries that the results were taken from. Where one is a fact
    that has ended, a question about now gets its successor, and one about then gets the facts
    that held then. A message behind an outdated fact comes after the fact that holds instead.
    """
    gate = index.gate
    arranged = list(results)
    if not stored.exist(gate):
        return arranged
    ranks = {entry.id: rank for rank, entry in enumerate(candidates)}
    is_about_then = _is_about_then(gate, query)

    def insert(facts: Sequence[Served], before: Record) -> None:
        """Put `facts` ahead of `before` or of where it would be, unless they are ahead already."""
        rank = ranks.get(before.id, len(ranks))
        place = next((i for i, r in enumerate(arranged) if ranks.get(r.id, -1) >= rank), None)
        ahead = arranged[:place]
        allowed = index.fetch(fact.id for fact in facts).keys() - {r.id for r in ahead}
        moved = [fact for fact in facts if fact.id in allowed]
        arranged[len(ahead) :] = [*moved, *(r for r in arranged[len(ahead) :] if r not in moved)]
        ranks.update({fact.id: rank for fact in moved})

    matched = [
        entry.id
        for entry in candidates[:_LOOKED_AT]
        if entry.kind == Kind.FACT
        and (entry.mask & query.topics or entry.cosine > _CLOSE_IN_MEANING)
    ]
    changed = [
        (fact, fact) for fact in gate.by_ids(matched) if is_about_then or gate.has_ended(fact)
    ]
    sources = gate.maybe_outdated(each.version for each in results if each.kind is Kind.MESSAGE)
    changed += [(message, fact) for message in sources for fact in gate.corrections(message)]
    for found, fact in sorted(changed, key=lambda pair: ranks[pair[0].id]):
        current = current_fact(gate, fact)
        history = history_of(gate, fact) if is_about_then else []
        if any(map(gate.has_ended, history)):
            then = [each for each in history if _held(gate, each, query.period)]
            insert(then, found)
            if current and query.period and current not in then and current in arranged:
                arranged.remove(current)
        elif current and current.id != found.id:
            insert([current], found)
    return arranged


def _is_about_then(gate: Gate, query: Query) -> bool:
    if query.period and query.period.last < gate.today:
        return True
    return not query.is_task and bool(re.search(_ASKS_ABOUT_THEN, query.prompt.text.lower()))


def _held(gate: Gate, fact: Record, period: Period | None) -> bool:
    """Say whether `fact` held at some time in `period`, or without one, whether it has ended."""
    if period is None:
        return gate.has_ended(fact)
    start, end = fact.details.valid_from, fact.details.valid_until
    has_begun = start is None or gate.day_of(start) <= period.last
    return has_begun and (end is None or gate.day_of(end - end.resolution) >= period.first)
