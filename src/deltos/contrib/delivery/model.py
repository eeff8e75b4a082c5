"""The requests to render and to admit, how they are parsed, and the results that answer them."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from hashlib import sha256
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StringConstraints,
    ValidationError,
    model_validator,
)

from ...model.errors import InvalidInput
from ...model.refs import Ref, split_ref
from ...text.quoting import visible

MAX_SOURCES = 16
MAX_FACTS = 32
MAX_PLANNED = 8
MAX_ADMITTED_FACTS = 4

#: Brackets are kept for citations, and these marks for the templates' quotations.
_RESERVED = frozenset("[]«»“”")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]{1,4})?")

Form = Literal["compact", "expanded"]


class Numeral(str):
    """A number from a JSON file, as it was written: 1.50 is not 1.5."""

    __slots__ = ()


def _literal(text: str) -> str:
    if not _RESERVED.isdisjoint(text):
        raise ValueError("it cannot hold square brackets, guillemets or curly double quotes")
    if not text.isprintable() and (
        visible(text) != text or any(unicodedata.category(c) in ("Cc", "Zl", "Zp") for c in text)
    ):
        raise ValueError("it must be one line, without control characters")
    return text


def _ref(text: str) -> str:
    try:
        split_ref(text)
    except InvalidInput as error:
        raise ValueError(str(error)) from error
    return text


def _not_a_truth_value(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("it must be a whole number")
    return given


Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=500),
    AfterValidator(_literal),
]
Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=128)]
SourceRef = Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(_ref)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_truth_value)]


class RequestPart(BaseModel):
    """A frozen object within a request, which takes no unknown fields."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True
    )


class FactValue(RequestPart):
    """The value of a fact: text, or a number exactly as it was written."""

    type: Literal["text", "number"]
    value: Text

    @model_validator(mode="before")
    @classmethod
    def _from_bare(cls, given: Any) -> Any:
        if isinstance(given, Numeral | int | float | Decimal) and not isinstance(given, bool):
            return {"type": "number", "value": str(given)}
        if not isinstance(given, str | Mapping):
            raise ValueError("it must be text, a number, or an object with type and value")
        return {"type": "text", "value": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _numeric(self) -> "FactValue":
        if self.type == "number" and not _NUMBER.fullmatch(self.value):
            raise ValueError("a number is digits, with a sign, decimals or an exponent at most")
        return self


class SourceSpan(RequestPart):
    """The code points of a source, from `start` until before `end`, that support a fact."""

    start: Count
    end: Count
    #: If given, the source must hold exactly this there.
    text: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) == 2:
            return {"start": given[0], "end": given[1]}
        if not isinstance(given, Mapping):
            raise ValueError("it must be [start, end], or an object with start and end")
        return given

    @model_validator(mode="after")
    def _in_order(self) -> "SourceSpan":
        if self.end <= self.start:
            raise ValueError("its end must come after its start")
        return self


class ReviewedFact(RequestPart):
    """One property of one subject, with the place in a source where a reviewer found it."""

    id: Id
    subject: Text
    property: Text
    value: FactValue
    source: SourceRef
    span: SourceSpan
    source_sha256: Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$")] | None = None
    unit: Annotated[Text, Field(max_length=32)] | None = None
    scope: Text | None = None
    polarity: Literal["positive", "negative"] = "positive"
    cardinality: Literal["single", "multiple"] = "single"
    certainty: Literal["asserted", "uncertain", "hypothetical"] = "asserted"
    origin: Literal["statement", "observation", "inference", "instruction"] = "statement"


class RenderPlan(RequestPart):
    """Which facts to render, and which of them must stay. By default, all of them."""

    fact_ids: Annotated[tuple[Id, ...], Field(min_length=1, max_length=MAX_PLANNED)] | None = None
    required_ids: tuple[Id, ...] | None = None


class WordContract(RequestPart):
    """How many words the text may have, and how hard to try to make it fit."""

    min_words: Count = 0
    max_words: Annotated[Count, Field(ge=1)] | None = None
    max_candidates: Annotated[Count, Field(ge=1, le=64)] = 64
    allow_repair: StrictBool = True
    #: The form that is tried first.
    form: Form = "compact"

    @model_validator(mode="after")
    def _possible(self) -> "WordContract":
        if self.max_words is not None and self.max_words < self.min_words:
            raise ValueError("max_words is less than min_words")
        return self

    def overlaps(self, fewest: int, most: int) -> bool:
        """Say whether some number of words from `fewest` to `most` is allowed."""
        return most >= self.min_words and (self.max_words is None or fewest <= self.max_words)

    def allows(self, words: int) -> bool:
        return self.overlaps(words, words)


class RenderRequest(RequestPart):
    """A request to render facts in one language."""

    format: Literal["deltos.render.v1"] = Field("deltos.render.v1", alias="schema")
    language: Id = "en"
    workspace: Id | None = None
    facts: Annotated[tuple[ReviewedFact, ...], Field(max_length=MAX_FACTS)]
    plan: RenderPlan = Field(default_factory=RenderPlan)
    contract: WordContract = Field(default_factory=WordContract)

    @model_validator(mode="before")
    @classmethod
    def _numbered(cls, given: Any) -> Any:
        """A fact without an id is called f1, f2… by its place."""
        if not (isinstance(given, Mapping) and isinstance(given.get("facts"), list | tuple)):
            return given
        facts = [
            {"id": f"f{place}", **fact} if isinstance(fact, Mapping) else fact
            for place, fact in enumerate(given["facts"], 1)
        ]
        return {**given, "facts": facts}

    @property
    def planned(self) -> list[ReviewedFact]:
        by_id = {fact.id: fact for fact in self.facts}
        return [by_id[fact_id] for fact_id in self.plan.fact_ids or by_id]

    def is_required(self, fact: ReviewedFact) -> bool:
        return self.plan.required_ids is None or fact.id in self.plan.required_ids

    def field(self, fact: ReviewedFact, name: str) -> str:
        """Return the path by which an error names a field of `fact`."""
        return f"facts.{self.facts.index(fact)}.{name}"

    def sources(self) -> dict[str, str]:
        """Map each ref, as it was written, to the first field that names it."""
        found: dict[str, str] = {}
        for place, fact in enumerate(self.facts):
            found.setdefault(fact.source, f"facts.{place}.source")
        return found

    def check(self) -> None:
        """Raise `Unrenderable` if fields that are each valid do not fit together."""
        if not self.facts:
            raise invalid("facts", "give at least one fact")
        self._check_plan()

    def _check_plan(self) -> None:
        ids = [fact.id for fact in self.facts]
        for place, fact_id in enumerate(ids):
            if fact_id in ids[:place]:
                raise invalid(f"facts.{place}.id", "an earlier fact has the same id")
        planned = self.plan.fact_ids or ids
        if len(planned) > MAX_PLANNED:
            raise invalid("plan.fact_ids", f"choose at most {MAX_PLANNED} of the facts")
        for name, chosen, among, problem in (
            ("fact_ids", planned, ids, "no fact has this id"),
            ("required_ids", self.plan.required_ids or (), planned, "this id is not planned"),
        ):
            for place, fact_id in enumerate(chosen):
                if fact_id not in among or fact_id in chosen[:place]:
                    twice = fact_id in among
                    raise invalid(f"plan.{name}.{place}", "it is named twice" if twice else problem)
        if len({fact.source for fact in self.facts}) > MAX_SOURCES:
            raise invalid("facts", f"they may name at most {MAX_SOURCES} sources")


class Dossier(RequestPart):
    """What a reviewer concluded. Deltos takes their word for it."""

    reviewer: Id
    status: Literal["supported", "unknown", "conflict", "not_reviewed"]
    necessary_source_ids: Annotated[tuple[SourceRef, ...], Field(max_length=MAX_SOURCES)] = ()


class AdmissionRequest(RenderRequest):
    """A request to deliver facts, with the dossier of their review."""

    facts: Annotated[tuple[ReviewedFact, ...], Field(max_length=MAX_FACTS)] = ()
    dossier: Dossier
    intent: Id = "fact_card"

    def sources(self) -> dict[str, str]:
        necessary = enumerate(self.dossier.necessary_source_ids)
        return {
            ref: f"dossier.necessary_source_ids.{n}" for n, ref in necessary
        } | super().sources()

    def check(self) -> None:
        self._check_plan()
        if self.dossier.status != "supported" or self.intent != "fact_card":
            return
        planned = self.planned
        if not 1 <= len(planned) <= MAX_ADMITTED_FACTS:
            raise invalid("facts", f"a supported card has 1 to {MAX_ADMITTED_FACTS} planned facts")
        for fact in planned:
            if not self.is_required(fact):
                raise invalid("plan.required_ids", "every fact of a card must be required")
            if folded(fact.subject) != folded(planned[0].subject):
                raise invalid(self.field(fact, "subject"), "a card is about one subject")


R = TypeVar("R", bound=RenderRequest)


def parse(kind: type[R], given: object) -> R:
    """Validate `given` as a request, or raise `Unrenderable` with the first field at fault."""
    try:
        request = kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        problem = _PROBLEMS.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise invalid(".".join(map(str, first["loc"])) or "request", problem) from error
    request.check()
    return request


_PROBLEMS = {
    "extra_forbidden": "there is no such field",
    "missing": "it is required",
    "model_type": "it must be an object",
    "tuple_type": "it must be a list",
}


def folded(text: str) -> str:
    """Normalise a literal for comparison, whatever its case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def digest(text: str) -> str:
    """Return the SHA-256 of `text` in UTF-8, as every `…_sha256` field has it."""
    return sha256(text.encode()).hexdigest()


class RenderStatus(StrEnum):
    """Whether a request was rendered, and if not, why."""

    OK = "ok"
    INVALID_REQUEST = "invalid_request"
    UNSUPPORTED_SCOPE = "unsupported_scope"
    AMBIGUOUS = "ambiguous"
    REVOKED = "revoked"
    AUTHORITY_UNAVAILABLE = "authority_unavailable"
    AUTHORITY_CHANGED = "authority_changed"
    CONSTRAINT_UNSATISFIED = "constraint_unsatisfied"
    SEARCH_LIMIT_REACHED = "search_limit_reached"


@dataclass(frozen=True, slots=True)
class Citation:
    """The source that a label in the body stands for."""

    label: str  # as it stands between brackets in the body: a short ref
    ref: Ref
    source_sha256: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """One line of a body. Both ranges count code points, and exclude their end."""

    fact_id: str
    fact_sha256: str
    form: Form
    source: Ref
    span: tuple[int, int]
    output: tuple[int, int]
    #: Whether the span holds the value word for word. It is reported, not required.
    verbatim: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rendered:
    """The cited text, and the fact and source behind each line of it."""

    status: RenderStatus = RenderStatus.OK
    body: str
    language: str
    words: int
    segments: list[Segment]
    citations: list[Citation]
    #: Optional facts that were left out to meet the contract.
    omitted: list[str]
    candidates_tried: int
    revision: str


@dataclass(frozen=True, slots=True)
class NotRendered:
    """Why a request was not rendered. It names fields, and never quotes a fact or a source."""

    status: RenderStatus
    reason: str
    field: str | None = None
    body: ClassVar[None] = None


class Unrenderable(Exception):
    """Carries a `NotRendered` to the edge of this package, where it becomes the answer."""

    def __init__(self, status: RenderStatus, reason: str, field: str | None = None) -> None:
        super().__init__(reason)
        self.result = NotRendered(status, reason, field)


def invalid(field: str, problem: str) -> Unrenderable:
    """Return the error for a request with a bad field."""
    return Unrenderable(RenderStatus.INVALID_REQUEST, problem, field)


class Decision(StrEnum):
    """What became of a request to deliver."""

    ADMITTED = "admitted"
    # A fixed notice is delivered in place of the facts.
    UNKNOWN = "unknown"
    CONFLICT = "conflict"
    REVIEW_REQUIRED = "review_required"
    UNSUPPORTED_INTENT = "unsupported_intent"
    WITHDRAWN = "withdrawn"
    ACCESS_UNAVAILABLE = "access_unavailable"
    AUTHORITY_UNAVAILABLE = "authority_unavailable"
    AUTHORITY_CHANGED = "authority_changed"
    # The sink is not called.
    INVALID_REQUEST = "invalid_request"
    CONSUMER_CHANGED = "consumer_changed"
    OUTPUT_CONSTRAINT = "output_constraint"


@dataclass(frozen=True, slots=True, kw_only=True)
class Envelope:
    """All that a sink is given. A notice has no citations and no segments."""

    id: str
    decision: Decision
    language: str
    body: str
    body_sha256: str
    citations: list[Citation] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryReceipt:
    """An entry for the application's log. It has no text, and sources only if admitted."""

    decision: Decision
    at: datetime
    envelope_id: str | None = None
    body_sha256: str | None = None
    reviewer: str | None = None
    revision: str | None = None
    sources: tuple[Ref, ...] = ()
    reason: str | None = None
    field: str | None = None


@dataclass(frozen=True, slots=True)
class Handoff:
    """What is known of the call to the sink."""

    status: Literal["not_attempted", "acknowledged", "unknown"]
    #: Why it is unknown. The sink may have the envelope all the same.
    reason: (
        Literal["sink_exception", "sink_timeout", "sink_ack_invalid", "sink_hash_mismatch"] | None
    ) = None
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Admission:
    """The outcome of a request to deliver: what was decided, sent and acknowledged."""

    decision: Decision
    envelope: Envelope | None
    receipt: DeliveryReceipt
    handoff: Handoff

    @property
    def delivered(self) -> bool:
        """Whether the sink acknowledged the facts themselves, and not a notice."""
        return self.decision is Decision.ADMITTED and self.handoff.status == "acknowledged"
