"""The requests to render and to admit, parsed once."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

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
from ...model.refs import split_ref
from ...text.quoting import visible
from .results import Form, RenderStatus, Unrenderable

MAX_SOURCES = 16
MAX_FACTS = 32
MAX_PLANNED = 8
MAX_CARD_FACTS = 4

#: Brackets are kept for citations, and these marks for the templates' quotations.
_RESERVED = frozenset("[]«»“”")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]{1,4})?")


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
Source = Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(_ref)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_truth_value)]


class Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True
    )


class Value(Part):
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
    def _numeric(self) -> "Value":
        if self.type == "number" and not _NUMBER.fullmatch(self.value):
            raise ValueError("a number is digits, with a sign, decimals or an exponent at most")
        return self


class Span(Part):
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
    def _in_order(self) -> "Span":
        if self.end <= self.start:
            raise ValueError("its end must come after its start")
        return self


class Fact(Part):
    id: Id
    subject: Text
    property: Text
    value: Value
    source: Source
    span: Span
    source_sha256: Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$")] | None = None
    unit: Annotated[Text, Field(max_length=32)] | None = None
    scope: Text | None = None
    polarity: Literal["positive", "negative"] = "positive"
    cardinality: Literal["single", "multiple"] = "single"
    certainty: Literal["asserted", "uncertain", "hypothetical"] = "asserted"
    origin: Literal["statement", "observation", "inference", "instruction"] = "statement"


class Plan(Part):
    """Left out, every fact is planned, and every planned fact is required."""

    fact_ids: Annotated[tuple[Id, ...], Field(min_length=1, max_length=MAX_PLANNED)] | None = None
    required_ids: tuple[Id, ...] | None = None


class Contract(Part):
    min_words: Count = 0
    max_words: Annotated[Count, Field(ge=1)] | None = None
    max_candidates: Annotated[Count, Field(ge=1, le=64)] = 64
    allow_repair: StrictBool = True
    #: The form that is tried first.
    form: Form = "compact"

    @model_validator(mode="after")
    def _possible(self) -> "Contract":
        if self.max_words is not None and self.max_words < self.min_words:
            raise ValueError("max_words is less than min_words")
        return self

    def overlaps(self, fewest: int, most: int) -> bool:
        return most >= self.min_words and (self.max_words is None or fewest <= self.max_words)

    def allows(self, words: int) -> bool:
        return self.overlaps(words, words)


class Request(Part):
    format: Literal["deltos.render.v1"] = Field("deltos.render.v1", alias="schema")
    language: Id = "en"
    workspace: Id | None = None
    facts: Annotated[tuple[Fact, ...], Field(max_length=MAX_FACTS)]
    plan: Plan = Field(default_factory=Plan)
    contract: Contract = Field(default_factory=Contract)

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
    def planned(self) -> list[Fact]:
        by_id = {fact.id: fact for fact in self.facts}
        return [by_id[fact_id] for fact_id in self.plan.fact_ids or by_id]

    def is_required(self, fact: Fact) -> bool:
        return self.plan.required_ids is None or fact.id in self.plan.required_ids

    def field(self, fact: Fact, name: str) -> str:
        return f"facts.{self.facts.index(fact)}.{name}"

    def sources(self) -> dict[str, str]:
        """Each ref as it was written, with the first field that names it."""
        found: dict[str, str] = {}
        for place, fact in enumerate(self.facts):
            found.setdefault(fact.source, f"facts.{place}.source")
        return found

    def check(self) -> None:
        """What no single field can tell."""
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


class Dossier(Part):
    """What a reviewer concluded. Deltos takes their word for it."""

    reviewer: Id
    status: Literal["supported", "unknown", "conflict", "not_reviewed"]
    necessary_source_ids: Annotated[tuple[Source, ...], Field(max_length=MAX_SOURCES)] = ()


class AdmissionRequest(Request):
    facts: Annotated[tuple[Fact, ...], Field(max_length=MAX_FACTS)] = ()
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
        if not 1 <= len(planned) <= MAX_CARD_FACTS:
            raise invalid("facts", f"a supported card has 1 to {MAX_CARD_FACTS} planned facts")
        for fact in planned:
            if not self.is_required(fact):
                raise invalid("plan.required_ids", "every fact of a card must be required")
            if folded(fact.subject) != folded(planned[0].subject):
                raise invalid(self.field(fact, "subject"), "a card is about one subject")


R = TypeVar("R", bound=Request)


def parse(kind: type[R], given: object) -> R:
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


def invalid(field: str, problem: str) -> Unrenderable:
    return Unrenderable(RenderStatus.INVALID_REQUEST, problem, field)


def folded(text: str) -> str:
    """For comparing literals: case, spacing and Unicode form make no difference."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
