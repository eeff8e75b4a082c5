"""Scoring candidates of every kind with a fitted linear model, and then the best as a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from ..store.index_reader import IndexEntry, IndexReader
from ..text.sentences import Trait
from . import work
from .candidates import CandidateSet, direct_lookup, gather
from .dense import DenseRetriever, QueryEmbedding, family
from .features import Features, of_the_list
from .fitted import LinearModel, fitted
from .prompt import Prompt
from .query import Query, build_query

# The public data holds only messages, so these three are chosen, not fitted. A stated fact
# should lead the talk that it came from, and lacks that talk's neighbours and "I".
_KIND_BONUS = {"fact": 2.0, "card": 1.9, "summary": 0.5, "message": 0.0}
_TYPED_BONUS = 1.5
_DIRECT_SCORE = 60.0
#: A copy of the question matches it perfectly and answers nothing.
_ECHO_PENALTY = -20.0
#: Nor has the public data any "I have no record", and it seldom asks why.
_DENIAL_PENALTY, _REASON_BONUS = -6.0, 1.0
_EXACT_MATCH_PLACE, _RERANKED = 4, 32
_ASKS, _REASON, _NO_RECORD = Trait.ASKS.value, Trait.REASON.value, Trait.NO_RECORD.value


@dataclass(slots=True)
class Scored:
    """A candidate with its features and its score."""

    entry: IndexEntry
    features: Sequence[float]
    score: float
    is_echo: bool
    is_direct: bool
    #: What its place among the other candidates has added to the score.
    spread: float = 0.0


@dataclass(frozen=True, slots=True)
class Ranking:
    """One query's candidates in order, and all that went into scoring them."""

    query: Query
    index: IndexReader
    candidate_set: CandidateSet
    features: Features
    model: LinearModel
    embedding: QueryEmbedding | None
    scored: list[Scored]  # the best first

    def feature(self, scored: Scored, name: str) -> float:
        return scored.features[self.model.names.index(name)]

    def why(self, scored: Scored) -> dict[str, float]:
        """Return what each feature adds to a candidate's score, for `--explain`."""
        rest = scored.score - self.model.score(scored.features) - scored.spread
        kind = scored.entry.kind
        name = "holds_every_word" if kind == "message" else f"is_a_{kind}"
        name = "repeats_the_question" if scored.is_echo else name
        name = "direct_lookup" if scored.is_direct else name
        others = {name: round(rest, 2), "beside_the_others": round(scored.spread, 2)}
        return self.model.parts(scored.features) | {n: part for n, part in others.items() if part}

    def leading(self) -> list[Scored]:
        """Return the best candidates, which are also scored as a list."""
        return [e for e in self.scored[:_RERANKED] if not (e.is_echo or e.is_direct)]


def rank(prompt: Prompt, index: IndexReader, retriever: DenseRetriever, wanted: int) -> Ranking:
    """Find and score what the viewer of `index` may search. `wanted` widens the net."""
    ranking = score_candidates(prompt, index, retriever, wanted)
    query, scored = ranking.query, ranking.scored
    if leading := ranking.leading():
        columns = of_the_list(query, ranking.candidate_set, [(e.score, e.entry) for e in leading])
        model = fitted(f"{family(ranking.embedding)}_list", tuple(columns))
        for each, row in zip(leading, zip(*columns.values(), strict=True), strict=True):
            each.spread = model.score(row)
            each.score += each.spread
        scored.sort(key=attrgetter("score"), reverse=True)
    if not (scored and scored[0].is_direct):
        _keep_exact_match_near_the_top(scored, query.topics)
    return ranking


def score_candidates(
    prompt: Prompt, index: IndexReader, retriever: DenseRetriever, wanted: int
) -> Ranking:
    """Find the candidates, and score each by itself."""
    if index.spaces:
        query = build_query(prompt, index)
    else:
        query = Query(prompt, [], frozenset(), (), False, None, None)
    has_meaning = index.spaces and (query.topics or not query.period)  # "What did I say on Monday?"
    embedding = retriever.embedding(query, index.gate) if has_meaning else None
    done = work.answering_actions(index, prompt.whole, is_task=query.is_task)
    direct = list(dict.fromkeys(direct_lookup(query, index) or done))
    candidate_set = gather(query, index, embedding, wanted, direct)
    features = Features(query, candidate_set, embedding)
    columns = features.columns()
    company = "among_people" if candidate_set.is_among_people else "with_an_assistant"
    model = fitted(f"{family(embedding)}_{company}", tuple(columns))
    rows = zip(*columns.values(), strict=True)
    asked = {word.term for word in prompt.words}
    scored = []
    by_project = work.project_bonuses(index, candidate_set.candidates, prompt.text)
    for entry, row in zip(candidate_set.candidates, rows, strict=True):
        is_direct = entry.id in direct
        echo = bool(entry.traits & _ASKS) and not is_direct and _is_echo(entry, asked)
        bonus = _ECHO_PENALTY if echo else _bonus(entry, prompt) + by_project.get(entry.id, 0.0)
        score = _DIRECT_SCORE - direct.index(entry.id) if is_direct else model.score(row) + bonus
        scored.append(Scored(entry, row, score, echo, is_direct))
    scored.sort(key=lambda each: (each.score, each.entry.at, each.entry.id), reverse=True)
    return Ranking(query, index, candidate_set, features, model, embedding, scored)


def _bonus(entry: IndexEntry, prompt: Prompt) -> float:
    if entry.traits & _NO_RECORD:
        return _DENIAL_PENALTY
    gives_reason = prompt.wants_reason and entry.traits & _REASON and entry.mask
    return _KIND_BONUS.get(entry.kind, _TYPED_BONUS) + (_REASON_BONUS if gives_reason else 0.0)


def _keep_exact_match_near_the_top(scored: list[Scored], topics: int) -> None:
    """Whoever said it, what holds every word of the query is never hidden by what holds fewer."""
    exact = (i for i, s in enumerate(scored) if s.entry.mask & topics == topics and not s.is_echo)
    if topics and (place := next(exact, 0)) > _EXACT_MATCH_PLACE:
        scored[place].score = scored[_EXACT_MATCH_PLACE].score
        scored.insert(_EXACT_MATCH_PLACE, scored.pop(place))


def _is_echo(entry: IndexEntry, asked: set[str]) -> bool:
    """Say whether a message only asks what is being asked now."""
    if entry.length > 3 * len(asked) + 2 or not entry.mask or entry.kind != "message":
        return False
    own = set(entry.terms.split()[1:])
    return bool(entry.traits & Trait.ONLY_ASKS.value) and (own <= asked or asked <= own)
