"""One ranking for every kind of record."""

from dataclasses import dataclass

from ..store.gate import Gate
from ..text.traits import Trait
from .candidates import Entry, Gathered, gather
from .features import LEXICAL, SEMANTIC, Features
from .meaning import Meaning, Sense
from .outright import asked_outright
from .prompt import Prompt
from .query import Query, weigh
from .scope import Filters, Scope
from .weights import Linear, fitted

# The public data holds only messages, so these three are chosen, not fitted. A stated fact
# should lead the talk that it came from, and lacks that talk's neighbours and "I".
_KIND_BONUS = {"fact": 2.0, "card": 1.9, "summary": 0.5, "message": 0.0}
_TYPED_BONUS = 1.5
_OUTRIGHT_SCORE = 60.0
#: A copy of the question matches it perfectly and answers nothing.
_ECHO_PENALTY = -20.0
_EXACT_MATCH_PLACE = 4
_ASKS = Trait.ASKS.value


@dataclass(slots=True)
class Scored:
    entry: Entry
    features: list[float]
    score: float
    is_echo: bool
    is_outright: bool


@dataclass(frozen=True, slots=True)
class Ranking:
    query: Query
    scope: Scope
    gathered: Gathered
    features: Features
    model: Linear
    sense: Sense | None
    scored: list[Scored]  # the best first

    def why(self, scored: Scored) -> dict[str, float]:
        rest = round(scored.score - self.model.score(scored.features), 2)
        kind = scored.entry.kind
        name = "holds_every_word" if kind == "message" else f"is_a_{kind}"
        name = "repeats_the_question" if scored.is_echo else name
        name = "asked_for_outright" if scored.is_outright else name
        return self.model.parts(scored.features) | ({name: rest} if rest else {})


def rank(prompt: Prompt, gate: Gate, filters: Filters, meaning: Meaning, wanted: int) -> Ranking:
    scope = Scope(gate, filters)
    query = weigh(prompt, gate, scope) if scope.spaces else None
    if query is None:
        query = Query(prompt, [], frozenset(), (), False, None, None)
    sense = meaning.sense(query, gate.db) if scope.spaces else None
    outright = list(dict.fromkeys(asked_outright(query, gate, scope)))
    gathered = gather(query, scope, sense, wanted, outright)
    features = Features(query, gathered, sense)
    model = fitted("semantic", LEXICAL + SEMANTIC) if sense else fitted("lexical", LEXICAL)
    asked = {word.term for word in prompt.words}
    scored = []
    for entry, row in zip(gathered.candidates, features.table(), strict=True):
        is_outright = entry.id in outright
        echo = bool(entry.traits & _ASKS) and not is_outright and _is_echo(entry, asked)
        bonus = _ECHO_PENALTY if echo else _KIND_BONUS.get(entry.kind, _TYPED_BONUS)
        score = (
            _OUTRIGHT_SCORE - outright.index(entry.id) if is_outright else model.score(row) + bonus
        )
        scored.append(Scored(entry, row, score, echo, is_outright))
    scored.sort(key=lambda each: (each.score, each.entry.at, each.entry.id), reverse=True)
    if not outright:
        _keep_exact_match_near_the_top(scored, query.topics)
    return Ranking(query, scope, gathered, features, model, sense, scored)


def _keep_exact_match_near_the_top(scored: list[Scored], topics: int) -> None:
    """Whoever said it, what holds every word of the query is never hidden by what holds fewer."""
    exact = (i for i, s in enumerate(scored) if s.entry.mask & topics == topics and not s.is_echo)
    if topics and (place := next(exact, 0)) > _EXACT_MATCH_PLACE:
        scored[place].score = scored[_EXACT_MATCH_PLACE].score
        scored.insert(_EXACT_MATCH_PLACE, scored.pop(place))


def _is_echo(entry: Entry, asked: set[str]) -> bool:
    """A question that holds nothing but what is being asked now."""
    if entry.length > 3 * len(asked) + 2 or not entry.mask or entry.kind != "message":
        return False
    only_asks = entry.traits & Trait.ONLY_ASKS.value
    own = set(entry.terms.split()[1:])
    return own <= asked or (bool(only_asks) and asked <= own)
