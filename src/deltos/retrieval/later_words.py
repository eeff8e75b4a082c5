"""Finding what a person said later about the same thing, so that the later word can lead.

News of a change seldom shares a word with the question that it answers, but it is close to the
line that it outdates. So each line that is about to be given is compared with its author's later
messages that are worded like news. This orders and marks lines, and changes no record.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from ..model.records import Kind, Record
from ..model.time import to_micros
from ..store.gate import Served
from ..store.index_reader import ChangeHint, IndexReader
from ..text.sentences import NUMBER_WORDS, TIME_WORDS, Trait
from ..text.terms import FILLER, terms
from .dense import DenseRetriever
from .fitted import RARE, fitted, surprise

_RECENT_CHANGES = 80
_COMPARED, _NEAR = 5, 0.3
#: How far below the threshold an answer's later word may score, and how much any doubtful one
#: must sound like news.
_LEEWAY, _LIKELY_NEWS = 3.2, 0.25
#: News among this many of a search's best entries answers the prompt as well as the line does.
_ANSWERS_TOO = 4
#: A correction may not sound like news, if it has at most this many terms and comes this soon.
_REMARK = 8, timedelta(minutes=10)
_NO_TOPIC = frozenset(terms(" ".join(FILLER) + " im ive dont cant new"))
_TIMES, _NUMBERS = (frozenset(terms(" ".join(each))) for each in (TIME_WORDS, NUMBER_WORDS))


@dataclass(frozen=True, slots=True)
class LaterWord:
    """A message that is likely to be about the same thing as an earlier line."""

    record: Served
    #: Whether the earlier line may be marked as outdated, and not only put second.
    is_sure: bool


class LaterWords:
    """The recent news of one viewer's people, loaded once for all the lines of a block."""

    def __init__(self, index: IndexReader, retriever: DenseRetriever) -> None:
        self._index = index
        self._similarities = retriever.similarities(index.gate)
        self._hints: dict[str, dict[int, ChangeHint]] = {}
        self._also: Sequence[int] = ()
        self.model = "semantic_changes" if self._similarities else "lexical_changes"

    def consider(self, entries: Sequence[int]) -> None:
        """From now on also compare with the best entries of a search, however old they are."""
        self._also = entries
        for who, hints in self._hints.items():
            hints.update(self._index.change_hints(self._handles(who), among=entries))

    def of(
        self, record: Record, text: str, statement: int | None = None, *, is_answer: bool = False
    ) -> list[LaterWord]:
        """Return the later word on `text`, which is all or part of `record`, if there is one.

        Most lines get only one that is sure. One that `is_answer` to the prompt is what the model
        will act on, and a needless line then costs far less than a missed change. So it gets up
        to two, on weaker grounds.
        """
        leads, marks = fitted("thresholds", (self.model, f"{self.model}_sure")).weights
        floor, likely = leads - _LEEWAY if is_answer else marks, []
        for hint, features in self.candidates(record, text, statement, widely=is_answer):
            score = fitted(self.model, tuple(features)).score(list(features.values()))
            if is_answer and score <= marks and hint.id in self._also[:_ANSWERS_TOO]:
                score = min(marks, score + _LEEWAY)
            is_news = hint.chance >= _LIKELY_NEWS or (features["next_turn"] and score > leads - 1)
            if score > marks or (score > floor and is_news):
                likely.append((score, hint))
        likely.sort(reverse=True)
        sure = sorted((each for each in likely if each[0] > marks), key=lambda e: -e[1].at)
        chosen = sure[:2] or likely[:2]
        served = self._index.gate.serve(hint.id for _, hint in chosen) if chosen else {}
        return [LaterWord(served[h.id], score > marks) for score, h in chosen if h.id in served]

    def candidates(
        self, record: Record, text: str, statement: int | None, *, widely: bool = True
    ) -> Iterator[tuple[ChangeHint, dict[str, float]]]:
        """Yield the few later messages that are closest to a line, each with its features.

        Unless it looks `widely`, it leaves out those that are too distant to be sure of.
        """
        who = record.author if record.kind is Kind.MESSAGE else record.subject
        if (
            who is None
            or record.role == "assistant"
            or record.kind not in (Kind.MESSAGE, Kind.FACT)
        ):
            return
        hints, said = self._hints_by(who), (to_micros(record.at), record.id)
        later = [hint for hint in hints.values() if (hint.at, hint.id) > said]
        remark = self._index.next_remark(record.id, *_REMARK) if widely else None
        if remark and remark.id not in hints and not remark.traits & Trait.ASKS:
            later.append(remark)
        if not later:
            return
        position, projects = self._index.position_of(record.id), self._index.projects
        projects.load([record.session, *(hint.session for hint in later)])
        same_project = None, projects.of(record.session)
        later = [hint for hint in later if projects.of(hint.session) in same_project]
        own = frozenset(terms(text)) - _NO_TOPIC
        nats = {term: surprise(term) / RARE for term in own}
        shared = {h.id: sum(nats[t] for t in common) for h in later if (common := own & h.terms)}
        cosines = self._similarities.to(record.id, statement, hints) if self._similarities else {}
        if self._similarities and remark and remark.id not in cosines:
            cosines |= self._similarities.to(record.id, statement, [remark.id])
        follows = {
            hint.id: hint.position - position
            for hint in later
            if position is not None and hint.position and hint.session == record.session
            if hint.position - position <= 4
        }
        closeness = {
            h.id: cosines.get(h.id, 0.0) + 0.1 * (shared.get(h.id, 0.0) + h.chance) for h in later
        }
        closest = sorted(closeness, key=closeness.__getitem__, reverse=True)[:_COMPARED]
        chosen = {*follows, *(each for each in closest if each in shared or each in cosines)}
        numbers, times = _values(own)
        if not widely:
            chosen = {e for e in chosen if e in follows or e in shared or cosines.get(e, 0) > _NEAR}
        else:
            chosen.update(closeness.keys() & self._also[:_ANSWERS_TOO])
        if widely and (numbers or times):
            likeliest = sorted(later, key=lambda hint: hint.chance, reverse=True)[: 6 * _COMPARED]
            valued = (
                h.id for h in likeliest if any(map(_differ, (numbers, times), _values(h.terms)))
            )
            chosen.update(islice(valued, _COMPARED))
        whole = sum(nats.values()) or 1.0
        for hint in (hint for hint in later if hint.id in chosen):
            each, in_common = hint.id, shared.get(hint.id, 0.0)
            news, is_next = (
                math.log(hint.chance / (1.005 - hint.chance)) / 3,
                follows.get(each, 9) <= 2,
            )
            theirs = hint.terms - _NO_TOPIC
            their_numbers, their_times = _values(theirs)
            features = {
                "bias": 1.0,
                "worded_as_news": news,
                "next_turn": is_next,
                "next_turn_as_news": is_next * news,
                "short_next_turn": is_next / (1 + len(theirs) / 4),
                "any_word": in_common > 0,
                "shared_words": math.log1p(in_common),
                "line_covered": in_common / whole,
                "parallel_wording": len(own & theirs) / max(1, len(own | theirs)),
                "other_number": _differ(numbers, their_numbers),
                "other_time": _differ(times, their_times),
                "asks": bool(hint.traits & Trait.ONLY_ASKS),
                "length": math.log1p(len(theirs)) / 3,
                "behind_closest": closeness[closest[0]] - closeness[each],
            }
            if self._similarities:
                cosine = cosines.get(each, 0.0)
                features |= {"meaning": cosine, "meaning_above_close": max(0.0, cosine - 0.45)}
            yield hint, features

    def _handles(self, who: str) -> Collection[str]:
        return self._index.gate.people.handles(who)

    def _hints_by(self, who: str) -> dict[int, ChangeHint]:
        if who not in self._hints:
            handles = self._handles(who)
            self._hints[who] = self._index.change_hints(handles, newest=_RECENT_CHANGES)
            self._hints[who].update(self._index.change_hints(handles, among=self._also))
        return self._hints[who]


def _values(held: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
    """Return the terms that are numbers, and those that are times."""
    return held & _NUMBERS | {term for term in held if "0" <= term < ":"}, held & _TIMES


def _differ(one: frozenset[str], other: frozenset[str]) -> bool:
    """Say whether each has a value that the other lacks."""
    return not (one <= other or other <= one)
