"""The format of each patch, who may send one, and what comes of it.

An unknown key is an error, since it is usually a misspelt action.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from ...memory.facts import MAX_FACT_CHARS, clean_cues
from ...model.errors import Conflict, InvalidInput
from ...model.people import ASSISTANT, OWNER
from ...model.records import MAX_PARENTS
from ...model.refs import check_name
from ...model.settings import Settings
from ...text.folding import storable
from ...text.quoting import shorten
from ...text.secrets import remove_secrets
from .packets import Review

MAX_ACTIONS = 1000
_MAX_ERRORS = 20


class PatchRefused(InvalidInput):
    """A patch that is refused whole, with every reason that was found."""

    code = "patch_refused"

    def __init__(self, *errors: str) -> None:
        self.errors = [shorten(storable(error), 400) for error in errors[:_MAX_ERRORS]]
        super().__init__("; ".join(self.errors))


class StalePacket(Conflict):
    """The store has moved on, so no patch could answer this packet any more."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} since this packet was built; build a new one")


def _words(text: str) -> str:
    if not (text := remove_secrets(storable(text)).strip()):
        raise ValueError("it cannot be blank")
    return text


def _name(text: str) -> str:
    try:
        return check_name(text, "it")
    except InvalidInput as error:
        raise ValueError(str(error)) from error


def _unquoted(value: object) -> object:
    """Accept a number in quotation marks, as models often write one."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", value):
        return float(value) if "." in value else int(value)
    return value


def _cues(given: object) -> tuple[str, ...]:
    return tuple(cue for cue in clean_cues(given) if remove_secrets(cue) == cue)


def _importance(given: object) -> int | None:
    return {"1": 1, "2": 2, "3": 3}.get(str(given))


Words = Annotated[str, Field(max_length=MAX_FACT_CHARS), AfterValidator(_words)]
Id = Annotated[str, AfterValidator(_name)]
Confidence = Annotated[float, Field(ge=0, le=1), BeforeValidator(_unquoted)]
MessageId = Annotated[int, Field(ge=0, lt=1 << 62), BeforeValidator(_unquoted)]
#: A fact's id, bare or in an object that also says why.
FactId = Annotated[Id, BeforeValidator(lambda v: v.get("id") if isinstance(v, dict) else v)]
Bounded = Field(max_length=MAX_ACTIONS)
#: Junk in either of these is dropped, so that it does not cost the fact.
Cues = Annotated[tuple[str, ...], BeforeValidator(_cues)]
Importance = Annotated[int | None, BeforeValidator(_importance)]


class PatchPart(BaseModel):
    """The base of every object in a patch: strictly typed, with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_remarks(cls, given: object) -> object:
        """Drop remarks such as `reason` and nulls that mean nothing, and refuse unknown keys."""
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        kept = {k: v for k, v in given.items() if k not in ("reason", "notes", "rationale")}
        if unknown := [str(key) for key in kept if key not in known]:
            close = get_close_matches(unknown[0], known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}"
            raise ValueError(f"unknown key {unknown[0][:60]!r}; {hint}")
        fields = cls.model_fields
        nullable = [name for name in fields if NoneType in get_args(fields[name].annotation)]
        return {key: value for key, value in kept.items() if value is not None or key in nullable}


class Patch(PatchPart):
    """A reviewer's answer to a packet."""

    schema_id: str | None = Field(None, alias="schema")
    packet_id: Id | None = None


class ProposedText(PatchPart):
    """The wording of a card line or a new fact, and the facts that it restates."""

    content: Words
    #: The facts that it restates. It stops being served when one of them does.
    fact_ids: list[Id] = Field([], max_length=8)


ProposedLine = Annotated[
    ProposedText, BeforeValidator(lambda v: {"content": v} if isinstance(v, str) else v)
]


class ProposedFact(ProposedText):
    """A fact that a consolidation patch adds."""

    kind: Id = "note"
    confidence: Confidence | None = 1.0
    source: Id = "agent-consolidation"
    status: Literal["active", "candidate"] = "active"
    evidence_message_ids: list[MessageId] = Field([], max_length=MAX_PARENTS)


class ScopedPatch(Patch):
    """A patch about one person's facts and card."""

    subject_peer_id: Id | None = None
    observer_peer_id: Id | None = None


class StatusPatch(ScopedPatch):
    """A patch that can promote, supersede and retract facts."""

    promote_fact_ids: Annotated[list[FactId], Bounded] = []
    supersede_fact_ids: Annotated[list[FactId], Bounded] = []
    retract_fact_ids: Annotated[list[FactId], Bounded] = []


class ConsolidationPatch(StatusPatch):
    """Changes the status of facts, adds new ones, and may replace the card."""

    card_replace: Annotated[list[ProposedLine], Bounded] | None = None
    new_facts: Annotated[list[ProposedFact], Bounded] = []


class CandidatePatch(StatusPatch):
    """Decides on candidate facts, and may add lines to the card."""

    card_additions: Annotated[list[ProposedLine], Bounded] = []


class CardPatch(ScopedPatch):
    """Replaces the whole card."""

    card_replace: Annotated[list[ProposedLine], Bounded]


class MigrationPatch(ScopedPatch):
    """Decides on candidates that came from Honcho, then replaces the card."""

    candidate_patch: CandidatePatch
    card_patch: CardPatch


class CandidateFact(PatchPart):
    """A fact that a reflection draws from messages."""

    subject_peer_id: Id
    content: Words
    evidence_message_ids: list[MessageId] = Field([], max_length=MAX_PARENTS)
    kind: Id = "note"
    confidence: Confidence | None = 1.0
    source: Id = "agent-reflection"
    applies_to: Cues = ()
    importance: Importance = None


class ProposedSummary(PatchPart):
    """A reflection's summary of a span of messages."""

    content: Words
    covered_from_message_id: MessageId | None = None
    covered_to_message_id: MessageId | None = None
    model: Id | None = None


class ReflectionPatch(Patch):
    """Adds candidate facts and a summary for one session."""

    session_id: Id | None = None
    observer_peer_id: Id | None = None
    new_candidate_facts: Annotated[list[CandidateFact], Bounded] = []
    session_summary: ProposedSummary | None = None


class LearnedFact(CandidateFact):
    """A fact that learning draws from messages, with the facts that cannot hold beside it."""

    #: The name by which another fact of the same answer replaces this one.
    id: FactId | None = None
    replaces: Annotated[list[FactId], Bounded] = []

    #: The model is told to give none for what was plainly said, and may do so with a null.
    confidence: Confidence = 1.0


class LearningAnswer(PatchPart):
    """A model's answer to a learning packet. No command or tool accepts one."""

    facts: Annotated[list[LearnedFact], Bounded] = []
    #: The whole new card, by peer id.
    cards: dict[str, Annotated[list[Words], Bounded]] = {}
    summaries: dict[str, Words] = {}


class CuedFact(PatchPart):
    """The cues that a model gives a known fact."""

    id: Id
    applies_to: Cues = ()
    importance: Importance = None


class CueAnswer(PatchPart):
    """A model's answer to a packet of facts that have no cues."""

    facts: Annotated[list[CuedFact], Bounded] = []


class AliasMove(PatchPart):
    """A request to point one alias at another peer."""

    alias: Id
    to_peer_id: Id
    source: Id = "agent-peer-review"
    confidence: Confidence = 1.0
    verified: bool = False


class PeerMerge(PatchPart):
    """A request to treat one peer, with all its aliases, as another."""

    from_peer_id: Id
    to_peer_id: Id
    #: Accepted for older patches. The alias is always kept, since it is what makes the merge.
    keep_source_alias: bool = True
    verified: bool = True
    source: Id = "agent-peer-review"


class HumanPrompt(PatchPart):
    """A question about a peer that the reviewer leaves to the owner."""

    peer_id: Id
    question: Words
    suggested_aliases: Annotated[list[Id], Bounded] = []
    to_peer_id: Id | None = None


class PeerPatch(Patch):
    """Links accounts to people, or asks the owner to."""

    alias_moves: Annotated[list[AliasMove], Bounded] = []
    peer_merges: Annotated[list[PeerMerge], Bounded] = []
    human_prompts: Annotated[list[HumanPrompt], Bounded] = []


_SHAPES: dict[Review, type[Patch]] = {
    Review.CONSOLIDATION: ConsolidationPatch,
    Review.CANDIDATES: CandidatePatch,
    Review.CARD: CardPatch,
    Review.MIGRATION: MigrationPatch,
    Review.REFLECTION: ReflectionPatch,
    Review.PEERS: PeerPatch,
}


def parse_patch(review: Review, given: Mapping[str, Any]) -> Patch:
    """Validate `given` as the patch for `review`, or raise `PatchRefused` with every fault."""
    _check_schema(review, given.get("schema"))
    patch = parse_as(_SHAPES[review], given)
    if isinstance(patch, MigrationPatch):
        _check_schema(Review.CANDIDATES, patch.candidate_patch.schema_id, "candidate_patch: ")
        _check_schema(Review.CARD, patch.card_patch.schema_id, "card_patch: ")
    return patch


Part = TypeVar("Part", bound=PatchPart)


def parse_as(shape: type[Part], given: Mapping[str, Any]) -> Part:
    """Validate `given` as a `shape`, or raise `PatchRefused` with every fault."""
    try:
        return shape.model_validate(dict(given))
    except ValidationError as error:
        raise PatchRefused(*map(_explained, error.errors())) from error


def duplicate_positions(keys: list[str]) -> Iterator[int]:
    """Yield the positions in `keys` that repeat an earlier key."""
    seen: set[str] = set()
    for place, key in enumerate(keys):
        if key in seen:
            yield place
        seen.add(key)


def _check_schema(review: Review, named: object, prefix: str = "") -> None:
    if named not in (None, review.schema("patch")):
        raise PatchRefused(f"{prefix}schema must be {review.schema('patch')}")


def _explained(error: ErrorDetails) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    path = "".join(steps).lstrip(".").replace("_patch.", "_patch: ")
    problem = "must be an object" if error["type"] == "model_type" else error["msg"]
    problem = problem.removeprefix("Value error, ")
    return f"{path}: {problem}" if path else problem


@dataclass(frozen=True, slots=True)
class Editor:
    """Who is sending a patch, which decides how far it is trusted."""

    settings: Settings
    by_model: bool = False
    #: Whether all that it saves needs the owner's approval.
    must_wait: bool = False
    #: Nobody is watching: every line needs a source, and a bold change waits.
    unattended: bool = False

    @property
    def author(self) -> str:
        return ASSISTANT if self.by_model else OWNER


@dataclass(frozen=True, slots=True)
class PatchOutcome:
    """What applying a valid patch did."""

    #: The counts that hermes-local-memory reports.
    writes: dict[str, Any]
    #: The id under which the change waits for the owner, instead of being made.
    deferred_id: str | None = None
    #: What was left out or turned into a question, and why.
    skipped: list[str] = field(default_factory=list)
    #: Each link that was made between people, in words.
    links: list[str] = field(default_factory=list)
