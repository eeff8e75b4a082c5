"""Turning reviewed facts into cited text, by fixed templates and within a number of words.

Whether the facts are true is not assessed.
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import get_args

from ...model.records import Kind
from ...model.refs import Ref
from .access import AccessChecker, AccessResult, ResolvedSource
from .model import (
    Citation,
    Form,
    NotRendered,
    Rendered,
    RenderRequest,
    RenderStatus,
    ReviewedFact,
    Segment,
    Unrenderable,
    WordContract,
    digest,
    folded,
    invalid,
    parse,
)

_LANGUAGES = Path(__file__).with_name("languages.toml")
_CITATION = re.compile(r"\[([^\[\]]*)\]")

#: The form of each line that is kept, by its place.
Choice = dict[int, Form]


@dataclass(frozen=True, slots=True, kw_only=True)
class LanguageTemplates:
    """The sentence templates and the notices of one language, from languages.toml."""

    code: str
    quotes: list[str]
    unit: str
    compact: Mapping[str, str]
    expanded: Mapping[str, str]
    notices: Mapping[str, str]

    def sentence(self, fact: ReviewedFact, form: Form) -> str:
        """Return one fact as a sentence, without its citation."""
        quote = f"{self.quotes[0]}{{}}{self.quotes[1]}".format
        value = fact.value.value if fact.value.type == "number" else quote(fact.value.value)
        templates = self.compact if form == "compact" else self.expanded
        return templates[f"scoped_{fact.polarity}" if fact.scope else fact.polarity].format(
            subject=quote(fact.subject),
            property=quote(fact.property),
            value=self.unit.format(value=value, unit=fact.unit) if fact.unit else value,
            scope=quote(fact.scope),
        )


@cache
def languages() -> Mapping[str, LanguageTemplates]:
    """Return the templates of every language, by its code."""
    tables = tomllib.loads(_LANGUAGES.read_text("utf-8"))
    return {code: LanguageTemplates(code=code, **table) for code, table in sorted(tables.items())}


def find_language(tag: str) -> LanguageTemplates:
    """Return the templates for a language tag. `fr-CA` falls back on `fr`."""
    known, tag = languages(), tag.lower().replace("_", "-")
    if language := known.get(tag) or known.get(tag.partition("-")[0]):
        return language
    problem = f"there are templates for {', '.join(known)} only"
    raise Unrenderable(RenderStatus.UNSUPPORTED_SCOPE, problem, "language")


def render(given: object, checker: AccessChecker) -> Rendered | NotRendered:
    """Render a request, or say why not. Access is checked before and after, at one revision."""
    try:
        request = parse(RenderRequest, given)
        language = find_language(request.language)
        fields = request.sources()
        before = _allowed(checker.ask(fields, request.workspace), fields)
        rendered = compose(request, language, before)
        _allowed(checker.confirm(before, "after"), fields)
    except Unrenderable as refusal:
        return refusal.result
    return rendered


def compose(request: RenderRequest, language: LanguageTemplates, access: AccessResult) -> Rendered:
    """Build the text from the sources that `access` allows, or raise `Unrenderable`."""
    for fact in request.facts:
        _check_span(request, fact, access.sources[fact.source])
    planned = request.planned
    for fact in planned:
        _check_supported(request, fact, access.sources[fact.source])
    for fact in planned:
        _check_undisputed(request, fact)

    sources = [access.sources[fact.source] for fact in planned]
    labels = _labels({source.ref for source in sources})
    texts = [
        {form: f"{language.sentence(fact, form)} [{labels[source.ref]}]" for form in get_args(Form)}
        for fact, source in zip(planned, sources, strict=True)
    ]
    lines = [
        LineLengths(
            {form: count_words(text, labels.values()) for form, text in forms.items()},
            request.is_required(fact),
        )
        for fact, forms in zip(planned, texts, strict=True)
    ]
    choice, tried = choose_forms(lines, request.contract)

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
        revision=access.revision,
    )


def _allowed(access: AccessResult, fields: Mapping[str, str]) -> AccessResult:
    field = fields.get(access.refused_ref or "")
    match access.status:
        case "allowed":
            return access
        case "denied" if field:
            status = RenderStatus.INVALID_REQUEST
        case "denied" | "revoked":
            status = RenderStatus.REVOKED
        case "unavailable":
            status = RenderStatus.AUTHORITY_UNAVAILABLE
        case "changed":
            status = RenderStatus.AUTHORITY_CHANGED
    raise Unrenderable(status, access.reason, field)


def _check_span(request: RenderRequest, fact: ReviewedFact, source: ResolvedSource) -> None:
    span = fact.span
    if fact.source_sha256 and fact.source_sha256.lower() != source.sha256:
        raise invalid(request.field(fact, "source_sha256"), "the source has another hash")
    if span.end > len(source.text):
        problem = f"it ends at {span.end}, but the source has {len(source.text)} code points"
        raise invalid(request.field(fact, "span"), problem)
    if span.text not in (None, source.text[span.start : span.end]):
        problem = "the source has other text there; offsets count code points"
        raise invalid(request.field(fact, "span.text"), problem)


def _unsupported_field(fact: ReviewedFact) -> tuple[str, str] | None:
    """Return the field that keeps `fact` from being stated, and why, if there is one."""
    if fact.origin == "instruction":
        return "origin", "an instruction is never rendered as a fact"
    if fact.certainty != "asserted":
        return "certainty", "only asserted facts are rendered"
    if fact.cardinality != "single":
        return "cardinality", "only facts with a single value are rendered"
    return None


def _check_supported(request: RenderRequest, fact: ReviewedFact, source: ResolvedSource) -> None:
    obstacle = _unsupported_field(fact)
    if source.kind is Kind.HYPOTHESIS:
        obstacle = "source", "it is a hypothesis, which the templates would state as a fact"
    if obstacle:
        name, problem = obstacle
        raise Unrenderable(RenderStatus.UNSUPPORTED_SCOPE, problem, request.field(fact, name))


def _check_undisputed(request: RenderRequest, fact: ReviewedFact) -> None:
    """Refuse a fact that another contradicts, even one that the plan leaves out."""
    topic = _topic(fact)
    for place, other in enumerate(request.facts):
        if other is fact or _unsupported_field(other) or _topic(other) != topic:
            continue
        if (
            fact.polarity != other.polarity
            if _value(fact) == _value(other)
            else fact.polarity == other.polarity == "positive"
        ):
            problem = f"facts.{place} contradicts it"
            raise Unrenderable(RenderStatus.AMBIGUOUS, problem, request.field(fact, "value"))


def _topic(fact: ReviewedFact) -> tuple[str, str, str]:
    return folded(fact.subject), folded(fact.property), folded(fact.scope or "")


def _value(fact: ReviewedFact) -> tuple[Decimal | str, str | None]:
    """Return a fact's value and unit in a form that can be compared.

    Units keep their case: mW is not MW. A comma is left alone, as it may group thousands.
    """
    text = fact.value.value
    is_plain_number = fact.value.type == "number" and "," not in text
    return Decimal(text) if is_plain_number else folded(text), fact.unit


def _labels(refs: set[Ref]) -> dict[Ref, str]:
    are_distinct = len({ref.short for ref in refs}) == len(refs)
    return {ref: ref.short if are_distinct else ref.version for ref in refs}


def _segment(
    fact: ReviewedFact, source: ResolvedSource, form: Form, output: tuple[int, int]
) -> Segment:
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


@dataclass(frozen=True, slots=True)
class LineLengths:
    """How many words one fact takes in each form, and whether it may be left out."""

    words: Mapping[Form, int]
    required: bool


def count_words(text: str, labels: Collection[str] = ()) -> int:
    """Count the tokens between whitespace, leaving out the citations of `labels`."""
    bare = _CITATION.sub(lambda match: " " if match[1] in labels else match[0], text)
    if "[" in bare or "]" in bare:
        problem = "the text has an unknown citation or a broken bracket"
        raise Unrenderable(RenderStatus.CONSTRAINT_UNSATISFIED, problem, "language")
    return len(bare.split())


def choose_forms(lines: Sequence[LineLengths], contract: WordContract) -> tuple[Choice, int]:
    """Return the first choice of lines and forms that fits, and how many were tried."""
    first: Choice = dict.fromkeys(range(len(lines)), contract.form)
    if contract.allows(_words(lines, first)):
        return first, 1
    if contract.allow_repair:
        for tried, choice in enumerate(_repairs(lines, contract), 2):
            if tried > contract.max_candidates:
                problem = f"none of the first {contract.max_candidates} fits; a later one may"
                raise Unrenderable(
                    RenderStatus.SEARCH_LIMIT_REACHED, problem, "contract.max_candidates"
                )
            if contract.allows(_words(lines, choice)):
                return choice, tried
    outcome = "no repair fits" if contract.allow_repair else "repair is not allowed"
    problem = f"the {contract.form} form has {_words(lines, first)} words, and {outcome}"
    raise Unrenderable(RenderStatus.CONSTRAINT_UNSATISFIED, problem, "contract")


def _repairs(lines: Sequence[LineLengths], contract: WordContract) -> Iterator[Choice]:
    """Yield other choices: the fewest omissions first, then the fewest changes of form.

    A choice with as many words as an earlier one would fail as that did, and is skipped.
    """
    other: Form = "expanded" if contract.form == "compact" else "compact"
    seen = {sum(line.words[contract.form] for line in lines)}
    for kept in _selections(lines):
        fewest, most = (sum(end(lines[i].words.values()) for i in kept) for end in (min, max))
        if not contract.overlaps(fewest, most):
            continue
        for count in range(len(kept) + 1):
            for changed in combinations(kept, count):
                choice = {i: other if i in changed else contract.form for i in kept}
                if (words := _words(lines, choice)) not in seen:
                    seen.add(words)
                    yield choice


def _selections(lines: Sequence[LineLengths]) -> Iterator[list[int]]:
    """Yield the sets of lines to keep. Later facts go before earlier ones, and one always stays."""
    optional = [i for i in reversed(range(len(lines))) if not lines[i].required]
    for count in range(min(len(optional), len(lines) - 1) + 1):
        for omitted in combinations(optional, count):
            yield [i for i in range(len(lines)) if i not in omitted]


def _words(lines: Sequence[LineLengths], choice: Choice) -> int:
    return sum(lines[i].words[form] for i, form in choice.items())
