"""Reviewed facts become text by templates alone. Whether they are true is not assessed."""

from collections.abc import Mapping
from decimal import Decimal
from typing import get_args

from ...model.records import Kind
from ...model.refs import Ref
from . import language as languages
from .authority import Authority, Ruling, Source
from .language import Language
from .repair import Line, choose, count_words
from .requests import Fact, Request, folded, invalid, parse
from .results import (
    Citation,
    Form,
    NotRendered,
    Rendered,
    RenderStatus,
    Segment,
    Unrenderable,
    digest,
)


def render(given: object, authority: Authority) -> Rendered | NotRendered:
    """The authority is asked before and after, and must keep one revision."""
    try:
        request = parse(Request, given)
        language = languages.find(request.language)
        fields = request.sources()
        before = _allowed(authority.ask(fields, request.workspace), fields)
        rendered = compose(request, language, before)
        _allowed(authority.confirm(before, "after"), fields)
    except Unrenderable as refusal:
        return refusal.result
    return rendered


def compose(request: Request, language: Language, ruling: Ruling) -> Rendered:
    """The text for sources that `ruling` allows. Raises `Unrenderable`."""
    for fact in request.facts:
        _check_span(request, fact, ruling.sources[fact.source])
    planned = request.planned
    for fact in planned:
        _check_supported(request, fact, ruling.sources[fact.source])
    for fact in planned:
        _check_undisputed(request, fact)

    sources = [ruling.sources[fact.source] for fact in planned]
    labels = _labels({source.ref for source in sources})
    texts = [
        {form: f"{language.sentence(fact, form)} [{labels[source.ref]}]" for form in get_args(Form)}
        for fact, source in zip(planned, sources, strict=True)
    ]
    lines = [
        Line(
            {form: count_words(text, labels.values()) for form, text in forms.items()},
            request.is_required(fact),
        )
        for fact, forms in zip(planned, texts, strict=True)
    ]
    choice, tried = choose(lines, request.contract)

    segments, start = [], 0
    for i, form in choice.items():
        end = start + len(texts[i][form])
        segments.append(_segment(planned[i], sources[i], form, (start, end)))
        start = end + 1
    cited = dict.fromkeys(sources[i] for i in choice)
    return Rendered(
        body="\n".join(texts[i][form] for i, form in choice.items()),
        language=language.code,
        words=sum(lines[i].words[form] for i, form in choice.items()),
        segments=segments,
        citations=[Citation(labels[source.ref], source.ref, source.sha256) for source in cited],
        omitted=[fact.id for i, fact in enumerate(planned) if i not in choice],
        candidates_tried=tried,
        revision=ruling.revision,
    )


def _allowed(ruling: Ruling, fields: Mapping[str, str]) -> Ruling:
    field = fields.get(ruling.culprit or "")
    match ruling.status:
        case "allowed":
            return ruling
        case "denied" if field:
            status = RenderStatus.INVALID_REQUEST
        case "denied" | "revoked":
            status = RenderStatus.REVOKED
        case "unavailable":
            status = RenderStatus.AUTHORITY_UNAVAILABLE
        case "changed":
            status = RenderStatus.AUTHORITY_CHANGED
    raise Unrenderable(status, ruling.reason, field)


def _check_span(request: Request, fact: Fact, source: Source) -> None:
    span = fact.span
    if fact.source_sha256 and fact.source_sha256.lower() != source.sha256:
        raise invalid(request.field(fact, "source_sha256"), "the source has another hash")
    if span.end > len(source.text):
        problem = f"it ends at {span.end}, but the source has {len(source.text)} code points"
        raise invalid(request.field(fact, "span"), problem)
    if span.text not in (None, source.text[span.start : span.end]):
        problem = "the source has other text there; offsets count code points"
        raise invalid(request.field(fact, "span.text"), problem)


def _obstacle(fact: Fact) -> tuple[str, str] | None:
    """The field that keeps `fact` from being stated, and why."""
    if fact.origin == "instruction":
        return "origin", "an instruction is never rendered as a fact"
    if fact.certainty != "asserted":
        return "certainty", "only asserted facts are rendered"
    if fact.cardinality != "single":
        return "cardinality", "only facts with a single value are rendered"
    return None


def _check_supported(request: Request, fact: Fact, source: Source) -> None:
    obstacle = _obstacle(fact)
    if source.kind is Kind.HYPOTHESIS:
        obstacle = "source", "it is a hypothesis, which the templates would state as a fact"
    if obstacle:
        name, problem = obstacle
        raise Unrenderable(RenderStatus.UNSUPPORTED_SCOPE, problem, request.field(fact, name))


def _check_undisputed(request: Request, fact: Fact) -> None:
    """Facts outside the plan count too: leaving a contradiction out does not settle it."""
    topic = _topic(fact)
    for place, other in enumerate(request.facts):
        if other is fact or _obstacle(other) or _topic(other) != topic:
            continue
        if (
            fact.polarity != other.polarity
            if _value(fact) == _value(other)
            else fact.polarity == other.polarity == "positive"
        ):
            problem = f"facts.{place} contradicts it"
            raise Unrenderable(RenderStatus.AMBIGUOUS, problem, request.field(fact, "value"))


def _topic(fact: Fact) -> tuple[str, str, str]:
    return folded(fact.subject), folded(fact.property), folded(fact.scope or "")


def _value(fact: Fact) -> tuple[Decimal | str, str | None]:
    """Units keep their case: mW is not MW. A comma is left alone, as it may group thousands."""
    text = fact.value.value
    is_plain_number = fact.value.type == "number" and "," not in text
    return Decimal(text) if is_plain_number else folded(text), fact.unit


def _labels(refs: set[Ref]) -> dict[Ref, str]:
    are_distinct = len({ref.short for ref in refs}) == len(refs)
    return {ref: ref.short if are_distinct else ref.version for ref in refs}


def _segment(fact: Fact, source: Source, form: Form, output: tuple[int, int]) -> Segment:
    quoted = source.text[fact.span.start : fact.span.end]
    # The same fact has the same hash, however its source was spelt and whatever its id.
    pinned = fact.model_copy(update={"source": source.ref, "source_sha256": source.sha256})
    return Segment(
        fact_id=fact.id,
        fact_sha256=digest(pinned.model_dump_json(exclude={"id": True, "span": {"text"}})),
        form=form,
        source=source.ref,
        span=(fact.span.start, fact.span.end),
        output=output,
        verbatim=folded(fact.value.value) in folded(quoted),
    )
