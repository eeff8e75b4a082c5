"""What a reader is told of a record: the item, its correction, or a notice that it is gone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..model.records import Kind, Record, Refusal, Status
from ..model.refs import Ref
from ..model.results import Item
from ..store.gate import Gate, Served
from ..store.impressions import Impression
from ..store.index_reader import IndexReader
from ..store.outdated import indexed_terms
from ..text.quoting import quote, shorten
from ..text.sentences import spans
from ..text.terms import is_unspaced, pairs, terms, terms_of, words
from . import outdated
from .fitted import RARE, surprise
from .prompt import FILLER_EMPHASIS, read_prompt
from .query import Query, build_query

EXCERPT_CHARS = 320
#: What was done is told by the code in a reply, more than by a common word of the question.
_CODE_WORTH = 3.0


def present(gate: Gate, record: Served, passage: str | None = None) -> Item:
    person = gate.people.person
    return Item(
        ref=record.ref,
        kind=record.kind,
        text=passage or record.text,
        author=person(record.author),
        at=record.at,
        source_id=record.source_id,
        source=record.source,
        session=record.session,
        role=record.role,
        subject=record.subject and person(record.subject),
        correction=correction(gate, record, passage),
    )


def correction(gate: Gate, record: Record, passage: str | None = None) -> str | None:
    """Return what must be said beside a record, or a `passage` of it, that no longer holds.

    That is an ended fact, the words behind an outdated fact, the reply to them, or an echo.
    """
    if gate.has_ended(record):
        start, end = record.details.valid_from, record.details.valid_until or gate.now
        since = f"from {gate.day_of(start)} " if start else ""
        return f"no longer true: held {since}until {gate.day_of(end)}"
    latest = gate.corrections(record) if record.kind is Kind.MESSAGE else []
    if passage and record.role != "assistant":
        latest = [fact for fact in latest if not _came_from_the_rest(gate, fact, record, passage)]
    if record.role == "assistant" and record.session:
        latest += gate.corrections_of_prompt(record)
    remarks = {fact.id: _describe(gate, fact) for fact in latest[:2]}
    for echo in outdated.echoes(gate, record, passage):
        is_all = echo.sentence.strip() == (passage or record.text).strip()
        which = "" if is_all else f"{quote(shorten(echo.sentence, 80))}: "
        remarks.setdefault(echo.latest.id, which + _describe(gate, echo.latest))
    return "; ".join(list(remarks.values())[:2]) or None


def _came_from_the_rest(gate: Gate, fact: Record, message: Record, passage: str) -> bool:
    """Say whether a fact has words of its message, and none of them from this passage."""
    said = (child.text for child in gate.children(message) if child.name == fact.name)
    own = indexed_terms(" ".join(said))
    return own.isdisjoint(terms(passage)) and not own.isdisjoint(terms(message.text[:4000]))


def excerpt(text: str, query: Query, limit: int = EXCERPT_CHARS, hint: int | None = None) -> str:
    """The stretch of `text` that holds most of the query. `hint` is a promising offset."""
    if len(text) <= limit:
        return text
    pieces = spans(text, max(40, limit // 3))
    weights = {
        form: term.weight * (surprise(term.key) / RARE) ** 2
        for term in query.terms
        for form in (*term.forms, *term.related)
    }
    lowered = text.lower()
    # Analysing a megabyte for one line is too slow, so look first where a word seems to start.
    starts = {term.written[:4] for term in query.terms} | {form[:3] for form in weights}
    found = [
        weights.keys() & terms(text[a:b])
        if not text[a:b].isascii() or any(start in lowered[a:b] for start in starts)
        else set()
        for a, b in pieces
    ]
    best, best_value = (0, limit), -1.0
    for i, (start, _) in enumerate(pieces):
        j = i
        while j + 1 < len(pieces) and pieces[j + 1][1] - start <= limit:
            j += 1
        end = pieces[j][1]
        value = sum(weights[term] for term in set().union(*found[i : j + 1]))
        value += 0.01 * len(found[i]) + (0.5 if hint is not None and start <= hint < end else 0)
        if query.prompt.about_joint_work and "`" in text[start:end]:
            value += _CODE_WORTH
        if value > best_value:
            best, best_value = (start, end), value
    start, end = best
    return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")


class WordMatcher:
    """Names the words of one prompt that a text holds, also in the spellings that a search took."""

    def __init__(self, prompt: str, index: IndexReader) -> None:
        self.prompt = read = read_prompt(prompt)
        self.query = Query(read, [], frozenset(), (), False, None, None)
        if index.spaces:
            self.query = build_query(read, index)
        forms = {word.term: {word.term} for word in read.words if word.emphasis > FILLER_EMPHASIS}
        for term in self.query.terms:
            forms.get(term.key, set()).update(term.forms, term.related)
        #: Every term that counts as a match.
        self.terms = frozenset[str]().union(*forms.values())
        # A script without spaces is matched by pairs of characters.
        written = (p for w in words(read.text) for p in (pairs(w) if is_unspaced(w) else [w]))
        self._terms_by_word = {
            word: {form for term in terms_of(word) for form in forms.get(term, ())}
            for word in written
        }

    def words_in(self, text: str) -> list[str]:
        """Return the prompt's topic words that `text` holds, in the prompt's order."""
        held = set(terms(text))
        return [word for word, its_terms in self._terms_by_word.items() if its_terms & held]

    def passage(self, text: str, limit: int) -> str:
        """Return the stretch of `text`, of about `limit` characters, that holds most of them."""
        return excerpt(text, self.query, limit)


def _describe(gate: Gate, fact: Record) -> str:
    if fact.status is Status.RETRACTED:
        return f"retracted on {gate.day_of(fact.written)}: not true"
    if gate.has_ended(fact):
        current = outdated.current_fact(gate, fact)
        instead = f", now {quote(shorten(current.text, 200))}" if current else ""
        return f"no longer true since {gate.day_of(fact.details.valid_until or gate.now)}{instead}"
    if gate.refusal(fact) is None:
        return f"corrected on {gate.day_of(fact.written)} to {quote(shorten(fact.text, 200))}"
    return f"corrected on {gate.day_of(fact.written)}: out of date"


_WORDING = {
    Refusal.SOURCE_REVOKED: "was forgotten",
    Refusal.VERSION_NOT_CURRENT: "was corrected",
    Refusal.RETRACTED: "was retracted as untrue",
    Refusal.SUPERSEDED: "was superseded",
    Refusal.OUTSIDE_VALID_TIME: "was valid only until a time that has passed",
}


@dataclass(frozen=True, slots=True)
class Notice:
    """It never holds the old text."""

    ref: Ref
    what: str
    replacement: Served | None = None


def notices_due(
    gate: Gate, shown: Iterable[Impression], corrections_shown: Mapping[str, str] | None = None
) -> list[Notice]:
    """Return a notice for each thing that was shown, no longer holds, and has had none yet.

    A message that was shown together with its present correction needs no notice.
    """
    told = corrections_shown or {}
    waiting = {each.item: each for each in shown if not each.noticed}

    def was_told(message: Record) -> bool:
        known = told.get(message.version, "") == correction(gate, message)
        return known or all(
            fact.id <= waiting[message.version].after
            and (fact.details.valid_until or fact.written) <= fact.written
            for fact in gate.corrections(message)
        )

    return [
        notice
        for record in gate.maybe_outdated(waiting)
        if (notice := _notice(gate, record))
        if gate.refusal(record) or not was_told(record)
    ]


def _notice(gate: Gate, record: Record) -> Notice | None:
    head = gate.head(record)
    same = head if head and head.basis == record.basis else None
    refusal = gate.refusal(same or record)
    if refusal is None and record.kind is Kind.MESSAGE:
        for fact in gate.corrections(record):
            if fact.status is Status.RETRACTED:
                return Notice(record.ref, _WORDING[Refusal.RETRACTED])
            what = _WORDING[Refusal.OUTSIDE_VALID_TIME] if gate.has_ended(fact) else "was corrected"
            return Notice(record.ref, what, outdated.current_fact(gate, fact))
    if refusal in (None, Refusal.CONTENT_MISSING):  # pruning takes nothing back
        return None
    if record.kind is Kind.CARD and refusal is Refusal.SUPERSEDED:
        still_true = any(gate.refusal(fact) is None for _, fact in gate.parents(record))
        if still_true:  # it only left the card
            return None
    end = record.details.valid_until
    if refusal is Refusal.OUTSIDE_VALID_TIME and end and end <= record.written:
        return None  # This version can only have been shown as past.
    successor = outdated.current_fact(gate, head) if head else None
    if successor and successor.basis == record.basis:
        successor = None
    return Notice(record.ref, _WORDING.get(refusal, "was withdrawn") if refusal else "", successor)
