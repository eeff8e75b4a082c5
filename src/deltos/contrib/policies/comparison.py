"""Comparing two recall settings on a user's questions, for `policy compare`."""

import csv
import io
import re
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator, model_validator

from ...model.errors import DeltosError, InvalidInput, MissingExtra, ModelUnavailable, Unavailable
from ...model.people import OPERATOR
from ...model.results import Block, Item, Recalled, SearchStatus
from ...model.settings import Settings
from ...operations import admin, recall
from ...operations.base import (
    InWorkspace,
    Name,
    Positional,
    ReadsFiles,
    RequestContext,
    parse,
)
from ...operations.files import json_rows, read_text
from ...retrieval.dense import is_installed
from ...retrieval.embedding_models import embedder_for
from ...runtime.engine import Engine
from ...store import vectors
from ...store.files import backups_folder
from ...store.gate import Gate
from ...store.ledger import LedgerPlacement
from ...store.store import Store
from ...text.folding import fold
from .model import (
    EvaluationProtocol,
    Label,
    PairedRun,
    Policy,
    RegistryValue,
    Thresholds,
    Trial,
    checked,
)
from .registry import (
    MAX_LINKED_RUNS,
    InRegistryParams,
    PolicyStatus,
    registry_of,
    require_assessable,
)

_SYNONYMS = {"query": "question", "answer": "expect", "expected": "expect"}
_DELIMITERS = ",;\t|"
#: Only here do words have edges to look for: many scripts write no spaces.
_LATIN = "[a-z0-9]"

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]
Chosen = dict[str, bool | int | str]
_KEYS = "semantic, embedding_model, embedding_url, limit or budget"


class LabelledQuestion(RegistryValue):
    """A question, answered by a memory that meets all given of `expect`, `ref`, `source_id`."""

    question: Words
    expect: Words | None = None
    ref: Label | None = None
    source_id: Label | None = None
    id: Label | None = None
    peer: Label | None = None
    now: datetime | None = None

    @model_validator(mode="before")
    @classmethod
    def _map_columns(cls, given: Any) -> Any:
        """Accept other spellings of the columns, and drop unknown columns and empty cells."""
        if not isinstance(given, dict):
            return given
        named = ((_column(key), value) for key, value in given.items())
        return {
            key: value.strip() if isinstance(value, str) else value
            for key, value in named
            if key in cls.model_fields and str(value).strip()
        }

    @model_validator(mode="after")
    def _has_an_answer(self) -> "LabelledQuestion":
        if not (self.expect or self.ref or self.source_id):
            raise ValueError("say what answers it, with expect, ref or source_id")
        return self

    @property
    def case(self) -> str:
        """The name of its runs: its id, or a hash, since the registry must not keep the words."""
        return self.id or self.digest()[:16]

    def answer_among(self, items: Iterable[Item], shown: str | None = None) -> Item | None:
        """Return the first item that answers it. `shown` is the block that quotes them, if any."""
        if self.expect and shown is not None and not _contains_words(shown, self.expect):
            return None
        return next(filter(self._is_answered_by, items), None)

    def _is_answered_by(self, item: Item) -> bool:
        return (
            self.ref in (None, item.ref)
            and self.source_id in (None, item.source_id)
            and (self.expect is None or _contains_words(item.text, self.expect))
        )


def questions_of(rows: Sequence[tuple[str, object]], name: str) -> dict[str, LabelledQuestion]:
    """Parse rows into questions, keyed by their place in the file. A repeat is refused."""
    if not rows:
        raise InvalidInput(f"{name} holds no questions")
    if len(rows) > MAX_LINKED_RUNS:
        raise InvalidInput(
            f"{name} holds {len(rows):,} questions; the limit is {MAX_LINKED_RUNS:,}"
        )
    questions = {where: checked(LabelledQuestion, row, where) for where, row in rows}
    first: dict[str, str] = {}
    for where, question in questions.items():
        for mark in (question.case, question.model_copy(update={"id": None}).case):
            if first.setdefault(mark, where) != where:
                raise InvalidInput(f"{where}: it repeats the question or the id of {first[mark]}")
    return questions


def table_rows(text: str, name: str) -> list[tuple[str, object]]:
    """Return the rows of a CSV or TSV file, below the first that has a `question` column."""
    for delimiter in _DELIMITERS:
        rows = _cells(text, delimiter)
        try:
            header = next((row for _, row in rows if _is_header(row)), None)
        except csv.Error:
            continue
        if header:
            try:
                return list(_below(header, rows, name))
            except csv.Error as error:
                raise InvalidInput(f"{name} is not a table that can be read: {error}") from error
    raise InvalidInput(
        f"{name} is neither JSON nor a table with a `question` column "
        "and one of `expect`, `ref` and `source_id`"
    )


def _cells(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, row


def _is_header(row: list[str]) -> bool:
    columns = set(map(_column, row))
    return "question" in columns and not columns.isdisjoint(("expect", "ref", "source_id"))


def _below(
    header: list[str], rows: Iterable[tuple[int, list[str]]], name: str
) -> Iterator[tuple[str, object]]:
    for line, row in rows:
        if "".join(row[len(header) :]).strip():
            raise InvalidInput(f"{name}, line {line}: more cells than columns; quote the question")
        if "".join(row).strip() and row != header:
            yield f"{name}, line {line}", dict(zip(header, row, strict=False))


def _column(heading: object) -> str:
    name = "_".join(str(heading).lower().replace("-", " ").split())
    return _SYNONYMS.get(name, name)


def _contains_words(text: str, words: str) -> bool:
    """Say whether `text` has `words`, whatever the case, accents and spacing.

    Only whole words count: "9" is not found in "19", nor "Elm" in "helmet".
    """
    text, words = (" ".join(fold(each).split()) for each in (text, words))
    start = f"(?<!{_LATIN})" if re.match(_LATIN, words) else ""
    end = f"(?!{_LATIN})" if re.match(_LATIN, words[-1:]) else ""
    return re.search(start + re.escape(words) + end, text) is not None


class RecallVariant(RegistryValue):
    """The recall settings of one side of a comparison.

    What a baseline leaves out comes from the settings, and what a candidate does, from the
    baseline.
    """

    semantic: Literal["auto", "on", "off"] | None = None
    embedding_model: Label | None = None
    embedding_url: Label | None = None
    limit: int | None = Field(default=None, ge=1, le=200)
    budget: int | None = Field(default=None, ge=300, le=100_000)

    @field_validator("semantic", mode="before")
    @classmethod
    def _switch(cls, given: object) -> object:
        return ("off", "on")[given] if isinstance(given, bool) else given

    def over(self, base: "RecallVariant") -> "RecallVariant":
        """Return `base` with these changes. Naming a model turns search by meaning on."""
        implied = {"semantic": "on"} if self.embedding_model or self.embedding_url else {}
        return base.model_copy(update=implied | self.model_dump(exclude_none=True))

    def resolved(self, settings: Settings, *, by_budget: bool) -> "RecallVariant":
        """Fill in every value that will be used, so that the policy says what was measured."""
        chosen = settings.model_copy(update=self.settings)
        is_on = chosen.semantic == "on" or (chosen.semantic == "auto" and is_installed(chosen))
        if is_on and not is_installed(chosen):
            raise MissingExtra("semantic", "Search by meaning")
        return RecallVariant(
            semantic="on" if is_on else "off",
            embedding_model=chosen.embedding_model if is_on else None,
            embedding_url=chosen.embedding_url if is_on else None,
            limit=None if by_budget else self.limit or 10,
            budget=self.budget or settings.context_budget if by_budget else None,
        )

    @property
    def settings(self) -> dict[str, object]:
        return self.model_dump(exclude={"limit", "budget"}, exclude_none=True)


class _FixedSettingsEngine(Engine):
    """An engine whose settings are given, and not read from config.json."""

    def __init__(self, path: Path, settings: Settings) -> None:
        super().__init__(path)
        self._given = settings

    @property
    def settings(self) -> Settings:
        return self._given


@contextmanager
def engine_for(live: Engine, variant: RecallVariant) -> Iterator[Engine]:
    """Open an engine for a resolved variant, on a copy of the store if it needs other vectors."""
    present = live.settings
    settings = present.model_copy(update=variant.settings)
    same_model = _model(settings) == _model(present)
    with ExitStack() as stack:
        path = live.path
        if variant.semantic == "on" and not (same_model and _is_embedded(live.store(), settings)):
            path = stack.enter_context(_copy_of(live.store(), keep_vectors=same_model))
        yield stack.enter_context(closing(_FixedSettingsEngine(path, settings)))


def _model(settings: Settings) -> tuple[str, str | None]:
    return settings.embedding_model, settings.embedding_url


def _is_embedded(store: Store, settings: Settings) -> bool:
    try:
        name = embedder_for(*_model(settings), wait=True).name
    except ModelUnavailable:
        return False
    with store.read(OPERATOR) as gate:
        return vectors.model_name(gate) == name and not vectors.backlog(gate, 1)


@contextmanager
def _copy_of(store: Store, *, keep_vectors: bool) -> Iterator[Path]:
    """Make a temporary copy among the automatic backups, where an erasure finds a leftover."""
    parent = backups_folder(store.path)
    parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="comparison-", dir=parent) as name:
        folder = Path(name)
        path = folder / "copy"
        store.copy_to(path)
        placement = LedgerPlacement(folder / "ledger", folder / "witness")
        with closing(Store.open(path, placement=placement, trusting=True)) as copy:
            if not keep_vectors:
                with copy.write_state() as writer:
                    vectors.drop_all(writer)
        yield path


class _ComparisonInputs(ReadsFiles, InRegistryParams, InWorkspace):
    questions: Annotated[Path, Positional()] = Field(
        description="JSON Lines or CSV: `question`, and `expect` (words), `ref` or `source_id`"
    )
    candidate: Chosen = Field(description=f"What to change in the baseline: {_KEYS}")
    baseline: Chosen = Field({}, description="What to beat; by default the present settings")
    peer: Name | None = Field(None, description="Ask as this person, where a question names none")
    name: Name | None = Field(None, description="A name for the policy")
    repeats: int = Field(3, ge=1, le=25, description="A question's time is the median of this many")


class CompareParams(Thresholds, _ComparisonInputs):
    """The parameters of `policy compare`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparedCase:
    """Whether each side answered one question. `None` means that it was not observed."""

    run: int
    question: str
    baseline: bool | None
    candidate: bool | None
    note: str | None


@dataclass(frozen=True, slots=True)
class Comparison:
    """The result of `policy compare`: the verdict, the policy that records it, and each case."""

    passed: bool
    policy: PolicyStatus
    cases: list[ComparedCase]


@dataclass(slots=True)
class _Attempts:
    """What one side made of one question."""

    times: list[float] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    degraded_reason: str | None = None

    @property
    def trial(self) -> Trial | None:
        if self.degraded_reason:
            return None
        return Trial(success=all(self.answers), ms=round(statistics.median(self.times), 3))


def run_comparison(ctx: RequestContext, params: CompareParams) -> Comparison:
    """Ask both sides every question, then record and assess the paired runs."""
    variants = _variants(ctx, params)
    with ctx.read() as gate:
        questions = [_prepared(gate, ctx, params, *each) for each in _read(params.questions)]
    registry = registry_of(ctx, params.registry)
    with ExitStack() as stack:
        engines = [stack.enter_context(engine_for(ctx.engine, variant)) for variant in variants]
        sides = [
            (replace(ctx, engine=e), variant) for e, variant in zip(engines, variants, strict=True)
        ]
        for side, variant in sides:
            if side.engine.path != ctx.engine.path:
                admin.index(side)
            # The first search loads the model and fills the caches.
            if (
                first := _ask(side, variant, questions[0], params)
            ).status is SearchStatus.UNAVAILABLE:
                raise Unavailable(first.reason)
        policy = registry.propose(_policy(params, variants, questions))
        require_assessable(policy)
        tried = []
        for number, question in enumerate(questions):
            tried.append(_run_both(sides, question, params, number))
            ctx.progress("Comparing", number + 1, len(questions))
    runs = registry.record(policy.id, [_run(q, *t) for q, t in zip(questions, tried, strict=True)])
    policy = registry.assess(policy.id, policy.seq, runs)
    rows = {row.id: row for row in registry.runs(policy.id)}
    cases = []
    for run, question, (old, new) in zip(runs, questions, tried, strict=True):
        lost = rows[run].status == "evidence_withdrawn"
        note = (
            "its answer is no longer served" if lost else old.degraded_reason or new.degraded_reason
        )
        cases.append(
            ComparedCase(
                run=run,
                question=question.question,
                baseline=None if note else all(old.answers),
                candidate=None if note else all(new.answers),
                note=note,
            )
        )
    return Comparison(not policy.blocking, policy, cases)


def _variants(ctx: RequestContext, params: CompareParams) -> list[RecallVariant]:
    """Return the baseline and the candidate: turns if either has a budget, or else searches."""
    given = []
    for side in ("baseline", "candidate"):
        chosen: Mapping[str, object] = getattr(params, side)
        if unknown := sorted(chosen.keys() - RecallVariant.model_fields.keys()):
            raise InvalidInput(f"{side}: {unknown[0]!r} cannot be compared; use {_KEYS}")
        given.append(checked(RecallVariant, chosen, side))
    by_budget = any(variant.budget for variant in given)
    if by_budget and any(variant.limit for variant in given):
        raise InvalidInput("`limit` is a search's and `budget` is a turn's; compare one of them")
    old = given[0].over(RecallVariant())
    baseline, candidate = (
        variant.resolved(ctx.settings, by_budget=by_budget) for variant in (old, given[1].over(old))
    )
    if baseline == candidate:
        raise InvalidInput(f"the candidate is the same as the baseline: {baseline.canonical()}")
    return [baseline, candidate]


def _read(path: Path) -> list[tuple[str, LabelledQuestion]]:
    text = read_text(path)
    is_json = text.lstrip()[:1] in "{["
    rows = json_rows(text, path) if is_json else table_rows(text, str(path))
    return list(questions_of(rows, str(path)).items())


def _prepared(
    gate: Gate, ctx: RequestContext, params: CompareParams, where: str, question: LabelledQuestion
) -> LabelledQuestion:
    """Return `question` with a whole ref and a known peer, so that nothing fails half-way."""
    peer = question.peer or params.peer
    try:
        parse(recall.RecallParams, {"query": question.question, "peer": peer, "now": question.now})
        ref = question.ref and gate.locate(question.ref, ctx.workspace(params.workspace)).ref
        return question.model_copy(update={"ref": ref, "peer": peer and gate.people.require(peer)})
    except DeltosError as error:
        raise InvalidInput(f"{where}: {error}") from error


def _policy(
    params: CompareParams, variants: Sequence[RecallVariant], questions: Sequence[LabelledQuestion]
) -> Policy:
    """Describe the comparison as a policy. Other questions make another policy."""
    asked = sha256("".join(sorted(question.digest() for question in questions)).encode())
    old, new = (variant.model_dump(exclude_none=True) for variant in variants)
    difference = " ".join(f"{key}={value}" for key, value in new.items() if old.get(key) != value)
    where = f" in {params.workspace}" if params.workspace else ""
    return Policy(
        name=params.name or difference[:200],
        family="retrieval",
        body=new,
        baseline=old,
        protocol=EvaluationProtocol(
            judge=f"policy compare on questions {asked.hexdigest()[:16]}{where[:200]}",
            **params.model_dump(include=set(Thresholds.model_fields)),
        ),
    )


def _run_both(
    sides: Sequence[tuple[RequestContext, RecallVariant]],
    question: LabelledQuestion,
    params: CompareParams,
    number: int,
) -> tuple[_Attempts, _Attempts]:
    """Time both sides on a question. They take turns at going first, as the cache warms up."""
    attempts = _Attempts(), _Attempts()
    for repeat in range(params.repeats):
        for i in (1, 0) if (number + repeat) % 2 else (0, 1):
            start = time.perf_counter()
            found = _ask(*sides[i], question, params)
            attempts[i].times.append(1000 * (time.perf_counter() - start))
            shown = found.text if isinstance(found, Block) else None
            answer = question.answer_among(found.items, shown)
            attempts[i].answers.append(answer.ref if answer else None)
            if found.status in (SearchStatus.DEGRADED, SearchStatus.UNAVAILABLE):
                attempts[i].degraded_reason = found.reason or found.status
    return attempts


def _ask(
    side: RequestContext, variant: RecallVariant, question: LabelledQuestion, params: CompareParams
) -> Recalled | Block:
    asked = {
        "query": question.question,
        "peer": question.peer,
        "now": question.now,
        "workspace": params.workspace,
    }
    if variant.budget:
        return recall.context(side, budget=variant.budget, **asked)
    return recall.recall(side, limit=variant.limit, **asked)


def _run(question: LabelledQuestion, baseline: _Attempts, candidate: _Attempts) -> PairedRun:
    refs = filter(None, (question.ref, *baseline.answers, *candidate.answers))
    return PairedRun(
        case=question.case,
        baseline=baseline.trial,
        candidate=candidate.trial,
        evidence=tuple(dict.fromkeys(refs)),
    )
