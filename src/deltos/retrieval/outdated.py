"""Facts that no longer hold: when a question wants them, and which other texts still say them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ..model.records import Content, Kind, Record, Status
from ..store import outdated as stored
from ..store.gate import Gate, Served
from ..store.index_reader import NO_FILTERS, IndexEntry, IndexReader
from ..text.dates import Period
from ..text.sentences import sentences
from ..text.terms import NEGATIONS, terms, word_set, words
from .prompt import FILLER_EMPHASIS, read_prompt
from .query import Query

# The wording test, which forgetting uses too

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
        index = IndexReader(gate, NO_FILTERS)
        counts, size = index.frequencies(topics), index.corpus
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


# Texts that repeat an outdated fact

_CANDIDATES = 6
_READ_CHARS = 8000
#: The share of a fact's weight that a sentence must hold when there is only one other sign.
_CLOSE_ECHO = 0.75
_SECOND_PERSON = word_set(
    """you your yours you're you've you'd you'll user user's du dein deine deinem deinen deiner
    tu tú tus ton ta tes vous votre usted você teu tua seu sua ты твой твоя твоё вы ваш ваша"""
)
_FIRST_PERSON = word_set(
    """i i'm im i've ive my we we're our ich mein meine yo mi mis je mon ma mes eu meu minha
    я мой моя"""
)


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
    parts: list[tuple[str, frozenset[str]]] = []
    for old in stored.sharing_terms(gate, record, _CANDIDATES):
        latest = gate.head(old)
        if latest is None or latest.id in found or not _is_outdated(gate, old, latest):
            continue
        if not parts:
            parts = [
                (s, frozenset(terms(s))) for s in sentences((passage or record.text)[:_READ_CHARS])
            ]
        if sentence := _echoing_sentence(gate, record, parts, old, latest):
            found[latest.id] = Echo(sentence, latest)
    return list(found.values())


def is_outdated_statement(gate: Gate, message: Record, text: str) -> bool:
    """Say whether `text`, a clause of `message`, is what an outdated fact said."""
    return message.kind is Kind.MESSAGE and bool(echoes(gate, message, text))


def _is_outdated(gate: Gate, old: Record, latest: Record) -> bool:
    return latest.status is Status.RETRACTED or latest.text != old.text or gate.has_ended(latest)


def _echoing_sentence(
    gate: Gate,
    record: Record,
    parts: Sequence[tuple[str, frozenset[str]]],
    old: Record,
    latest: Record,
) -> str | None:
    new = current_fact(gate, latest)
    old_terms, new_terms = set(terms(old.text)), set(terms(new.text) if new else ())
    # "You live in Lisbon" holds half of "Lives in Paris", but not the half that changed.
    dropped, added = old_terms - new_terms or old_terms, new_terms - old_terms
    parts = [(s, held) for s, held in parts if held & dropped and not _tells_change(held, added)]
    is_own_word = record.kind is Kind.MESSAGE and record.role != "assistant"
    if not parts or (is_own_word and not gate.people.same(record.author, old.subject)):
        return None
    sources = [parent for _, parent in gate.parents(old)]
    is_connected = _had_the_words(gate, record, old, sources)
    if not _may_have_known(
        gate, record, old, latest, is_connected=is_connected, is_own=is_own_word
    ):
        return None
    is_source = any(source.id == record.id for source in sources)
    names = frozenset(words(gate.people.name(old.subject or old.author)))
    pronouns = _FIRST_PERSON if is_own_word else _SECOND_PERSON | names
    topics, is_negated = topics_of(gate, old), not NEGATIONS.isdisjoint(words(old.text))
    for sentence, held in parts:
        said = words(sentence)
        if not is_source and (is_negated == NEGATIONS.isdisjoint(said) or sentence.endswith("?")):
            continue
        is_personal = is_source or record.kind is Kind.SUMMARY or not pronouns.isdisjoint(said)
        signs = is_personal + (is_source or (is_connected and not is_own_word))
        for topic in topics:
            # With no other sign, only the whole of a longer fact is unlikely to be chance.
            whole = 0.999 if len(topic.weights) > 2 else math.inf
            if topic.share_in(held) >= (whole, _CLOSE_ECHO, _ECHO)[signs]:
                return sentence
    return None


def _tells_change(held: frozenset[str], added: set[str]) -> bool:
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
    gate: Gate, record: Record, old: Record, latest: Record, *, is_connected: bool, is_own: bool
) -> bool:
    """Say whether `record` was written when, and where, the fact could be taken for true."""
    was_standing = record.at <= max(latest.written, latest.details.valid_until or latest.written)
    if is_own:  # What a person says again afterwards is their newer word.
        return was_standing
    since = min(old.at, old.details.valid_from or old.at)
    shares_audience = gate.people.within(record.audience, old.audience)
    return is_connected or (shares_audience and was_standing and since <= record.at)


# Answering about now, and about then

#: So many of the best candidates are looked at for a fact that has changed.
_LOOKED_AT = 12
_LONGEST_HISTORY = 8
_CLOSE_IN_MEANING = 0.35
_ASKS_ABOUT_THEN = (
    r"\b(?:did|was|were)\b(?! \w+ (?:say|tell|mention|saying|telling)\b)|\bhave (?:i|we) \w+ed\b"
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
    changed += [
        (m, fact) for m in results if m.kind is Kind.MESSAGE for fact in gate.corrections(m)
    ]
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
