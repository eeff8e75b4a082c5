"""Finding what a person said later about the same thing, so that the later word can lead.

News of a change seldom shares a word with the question that it answers, but it is close to the
line that it outdates. So each line that is about to be given is compared with its author's later
messages that are worded like news. This orders and marks lines, and changes no record.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from heapq import nlargest
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ..model.records import Kind, Record
from ..model.time import to_micros
from ..store.gate import Served
from ..store.index import STATEMENTS_PER_ENTRY, any_of
from ..store.index_reader import IndexReader, Remark, ViewCache
from ..text.sentences import NUMBER_WORDS, TIME_WORDS, Trait
from ..text.terms import FILLER, terms
from .dense import DenseRetriever
from .fitted import RARE, fitted, is_common, surprise

if TYPE_CHECKING:
    from .vectors import StoredVectors

_RECENT_NEWS, _RECENT_STATEMENTS = 80, 300
_COMPARED, _NEAR = 5, 0.3
#: A doubtful later word is given if the chance that it saves a wrong answer is at least this.
_WORTH = 0.02
#: A second one is given if its score is within this of the first's.
_RUNNER_UP = 1.5
#: None is looked for behind a line that is less likely than this to be acted on.
_LEAST_RELIANCE = 0.1
#: Wording that is this likely to be news counts as such, and gains if it is a best hit. Other
#: messages lose, since real histories name a thing again far more often than the fitted ones.
LIKELY_NEWS, _HIT_BONUS, _PLAIN_PENALTY = 0.25, 3.0, 1.5
#: Of a search's best entries, this many are compared with a line, and the first few of those
#: answer the prompt as well as the line does.
_HITS_COMPARED, _ANSWERS_TOO = 30, 4
#: A change may not sound like news, but name the thing: by up to this many unusual words.
_NAMING_WORDS, _NAMING_MESSAGES = 4, 6
#: Nor may a correction, which has at most this many terms and comes this soon.
CORRECTION = 8, timedelta(minutes=10)
_ONLY_ASKS = Trait.ONLY_ASKS.value
_NO_TOPIC = frozenset(terms(" ".join(FILLER) + " im ive dont cant new"))
_TIMES, _NUMBERS = (frozenset(terms(" ".join(each))) for each in (TIME_WORDS, NUMBER_WORDS))


@dataclass(frozen=True, slots=True)
class LaterWord:
    """A message that is likely to be about the same thing as an earlier line."""

    record: Served
    #: Whether the earlier line may be marked as outdated, and not only put second.
    is_sure: bool


class _News(NamedTuple):
    """A person's latest messages that are worded like news, with their vectors if they have any."""

    remarks: dict[int, Remark]
    vectors: "list[StoredVectors]"
    #: How close each is to the nearest thing that was stated before it. News of one thing is
    #: seldom news of another too.
    nearest: dict[int, float]
    #: The entry in which each term was first stated.
    first_stated: dict[str, int]


class LaterWords:
    """The recent news of one viewer's people, loaded once for all the lines of a block."""

    def __init__(
        self, index: IndexReader, retriever: DenseRetriever, cache: ViewCache | None = None
    ) -> None:
        self._index = index
        self._similarities = retriever.similarities(index.gate)
        self._cache = cache or ViewCache()
        self._best_hits: Sequence[int] = ()
        self.model = "semantic_changes" if self._similarities else "lexical_changes"

    def consider(self, entries: Sequence[int]) -> None:
        """From now on also compare with the best entries of a search, however old they are."""
        self._best_hits = entries[:_HITS_COMPARED]

    def of(
        self, record: Record, text: str, statement: int | None = None, *, reliance: float = 0.0
    ) -> list[LaterWord]:
        """Return up to two later words on `text`, which is all or part of `record`.

        `reliance` is the probability that the model will act on the line. The higher it is, the
        more a missed change costs, and the weaker the grounds on which a later word is given.
        """
        (marks,) = fitted("thresholds", (f"{self.model}_sure",)).weights
        widely, likely = reliance >= _LEAST_RELIANCE, []
        for remark, features in self.candidates(record, text, statement, widely=widely):
            score = fitted(self.model, tuple(features)).score(list(features.values()))
            if score <= marks and remark.chance < LIKELY_NEWS:
                score -= 0.0 if features["next_turn"] else _PLAIN_PENALTY
            elif score <= marks and remark.id in self._best_hits[:_ANSWERS_TOO]:
                score = min(marks, score + _HIT_BONUS)
            if score > marks or (widely and reliance / (1 + math.exp(-score)) >= _WORTH):
                likely.append((score, remark))
        likely.sort(reverse=True)
        sure = sorted((each for each in likely if each[0] > marks), key=lambda e: -e[1].at)
        chosen = sure[:2] or [each for each in likely[:2] if each[0] > likely[0][0] - _RUNNER_UP]
        served = self._index.gate.serve(remark.id for _, remark in chosen) if chosen else {}
        return [LaterWord(served[r.id], score > marks) for score, r in chosen if r.id in served]

    def candidates(
        self, record: Record, text: str, statement: int | None, *, widely: bool = True
    ) -> Iterator[tuple[Remark, dict[str, float]]]:
        """Yield the few later messages that are closest to a line, each with its features.

        Unless it looks `widely`, it leaves out those that are too distant to be sure of.
        """
        who = record.author if record.kind is Kind.MESSAGE else record.subject
        if not who or record.role == "assistant" or record.kind not in (Kind.MESSAGE, Kind.FACT):
            return
        line, news = _Line(text), self._news_by(who)
        others = self._unannounced(record, who, line) if widely else {}
        later = self._said_after(record, (others | news.remarks).values())
        if not later:
            return
        cosines: dict[int, float] = {}
        if self._similarities:
            unread = others.keys() - news.remarks.keys()
            vectors = news.vectors + ([self._similarities.load(unread)] if unread else [])
            cosines = self._similarities.to(record.id, statement, *vectors)
        shared = {r.id: line.shared_with(r) for r in later if not line.terms.isdisjoint(r.terms)}
        closeness = {
            r.id: cosines.get(r.id, 0.0) + 0.1 * (shared.get(r.id, 0.0) + r.chance) for r in later
        }
        closest = nlargest(_COMPARED, closeness, key=closeness.__getitem__)
        turns = self._turns_after(record, later)
        least = -1.0 if widely else _NEAR
        chosen = {*turns, *(e for e in closest if e in shared or cosines.get(e, -1.0) > least)}
        if widely:
            chosen.update(self._best_hits[:_ANSWERS_TOO], line.with_other_values(later))
        for remark in (remark for remark in later if remark.id in chosen):
            is_next = turns.get(remark.id, 9) <= 2
            features = line.features(remark, is_next=is_next)
            # A correction leans on the turn before, and need not resemble it.
            behind = 0.0 if is_next else closeness[closest[0]] - closeness[remark.id]
            features["behind_closest"] = behind
            features["names_another_thing"] = 0.0 if is_next else line.rival_words(remark, news)
            if self._similarities:
                cosine = cosines.get(remark.id, 0.0)
                features["meaning"] = cosine
                features["meaning_above_close"] = max(0.0, cosine - 0.45)
                features["meaning_in_next_turn"] = cosine * is_next
                gap = news.nearest.get(remark.id, 0.0) - cosine
                features["closer_to_another"] = 0.0 if is_next else max(0.0, gap)
            yield remark, features

    def _news_by(self, who: str) -> _News:
        index, similarities = self._index, self._similarities
        handles = index.gate.people.handles(who)

        def read() -> _News:
            remarks = index.latest_news(handles, _RECENT_NEWS)
            stated = index.latest_statement_terms(handles, _RECENT_STATEMENTS) if remarks else {}
            vectors = [similarities.load(remarks)] if similarities else []
            nearest = similarities.to_earlier(vectors[0], stated) if similarities else {}
            first_stated = {
                term: statement // STATEMENTS_PER_ENTRY
                for statement in sorted(stated, reverse=True)
                for term in stated[statement].split()
            }
            return _News(remarks, vectors, nearest, first_stated)

        return self._cache.get(index, ("news", handles, self.model), read)

    def _unannounced(self, record: Record, who: str, line: "_Line") -> dict[int, Remark]:
        """Return the messages that may outdate a line though they are not among the latest news."""
        index, ids = self._index, list(self._best_hits[:_ANSWERS_TOO])
        counts = index.frequencies(term for term in line.terms if not is_common(term))
        named_again = sorted((count, term) for term, count in counts.items() if count > 1)
        if rarest := [term for _, term in named_again[:_NAMING_WORDS]]:
            ids += index.matching(any_of(rarest), _NAMING_MESSAGES)
        found = index.remarks(index.gate.people.handles(who), [*ids, *self._best_hits])
        found = {i: r for i, r in found.items() if i in ids or r.chance >= LIKELY_NEWS}
        remark = index.next_remark(record.id, *CORRECTION)
        if remark is not None and remark.terms - _NO_TOPIC:  # "Thanks" corrects nothing.
            found[remark.id] = remark
        return {i: remark for i, remark in found.items() if not remark.traits & _ONLY_ASKS}

    def _said_after(self, record: Record, remarks: Collection[Remark]) -> list[Remark]:
        """Keep the remarks that came after a record, in its project or in none."""
        said, projects = (to_micros(record.at), record.id), self._index.projects
        later = [remark for remark in remarks if (remark.at, remark.id) > said]
        sessions = {remark.session for remark in later}
        projects.load([record.session, *sessions])
        same_project = None, projects.of(record.session)
        usable = {session for session in sessions if projects.of(session) in same_project}
        return [remark for remark in later if remark.session in usable]

    def _turns_after(self, record: Record, later: Sequence[Remark]) -> dict[int, int]:
        """Return how many messages after a record each remark came, for those that came soon."""
        near = [r for r in later if r.session == record.session and r.position]
        position = self._index.position_of(record.id) if near else None
        if position is None:
            return {}
        gaps = {r.id: r.position - position for r in near if r.position}
        return {each: gap for each, gap in gaps.items() if gap <= 4}


class _Line:
    """The words of a line that is about to be given, for comparing with later messages."""

    def __init__(self, text: str) -> None:
        self.terms = frozenset(terms(text)) - _NO_TOPIC
        self._weights = {term: surprise(term) / RARE for term in self.terms}
        self._values = _values(self.terms)

    def shared_with(self, remark: Remark) -> float:
        """Return the weight of the words that both hold. An unusual word weighs 1."""
        return sum(self._weights[term] for term in self.terms & remark.terms)

    def rival_words(self, remark: Remark, news: _News) -> float:
        """Score the words that a remark shares with earlier statements, but not with this line."""
        others = remark.terms - self.terms - _NO_TOPIC
        stated = (term for term in others if news.first_stated.get(term, remark.id) < remark.id)
        return max((surprise(term) / RARE for term in stated), default=0.0) ** 4

    def with_other_values(self, later: Sequence[Remark]) -> Iterator[int]:
        """Yield the likeliest news that holds another number or time than the line does."""
        likeliest = nlargest(6 * _COMPARED, later if any(self._values) else (), lambda r: r.chance)
        valued = (r.id for r in likeliest if any(map(_differ, self._values, _values(r.terms))))
        return islice(valued, _COMPARED)

    def features(self, remark: Remark, *, is_next: bool) -> dict[str, float]:
        """Describe the wording of a later message beside the line's."""
        own, theirs, shared = self.terms, remark.terms - _NO_TOPIC, self.shared_with(remark)
        news = math.log(remark.chance / (1.005 - remark.chance)) / 3
        other_number, other_time = map(_differ, self._values, _values(theirs))
        return {
            "bias": 1.0,
            "worded_as_news": news,
            "next_turn": is_next,
            "next_turn_as_news": is_next * news,
            "short_next_turn": is_next / (1 + len(theirs) / 4),
            "any_word": shared > 0,
            "shared_words": math.log1p(shared),
            "shared_words_as_news": math.log1p(shared) * news,
            "rarest_shared_word": max((self._weights[t] for t in own & theirs), default=0.0) ** 2,
            "line_covered": shared / (sum(self._weights.values()) or 1.0),
            "parallel_wording": len(own & theirs) / max(1, len(own | theirs)),
            "other_number": other_number,
            "other_time": other_time,
            "asks": bool(remark.traits & _ONLY_ASKS),
            "length": math.log1p(len(theirs)) / 3,
        }


def _values(held: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
    """Return the terms that are numbers, and those that are times."""
    return held & _NUMBERS | {term for term in held if "0" <= term < ":"}, held & _TIMES


def _differ(one: frozenset[str], other: frozenset[str]) -> bool:
    """Say whether each has a value that the other lacks."""
    return not (one <= other or other <= one)
