"""A user's questions, and whether what was recalled answers them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import StringConstraints, model_validator

from ...model.errors import InvalidInput
from ...model.results import Item
from ...text.folding import fold
from .registry import MAX_LINKED_RUNS
from .values import Label, Value, checked

_SYNONYMS = {"query": "question", "answer": "expect", "expected": "expect"}
_DELIMITERS = ",;\t|"
#: Only here do words have edges to look for: many scripts write no spaces.
_LATIN = "[a-z0-9]"

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]


class Question(Value):
    """It is answered by a memory that meets every one of `expect`, `ref` and `source_id` given."""

    question: Words
    expect: Words | None = None
    ref: Label | None = None
    source_id: Label | None = None
    id: Label | None = None
    peer: Label | None = None
    now: datetime | None = None

    @model_validator(mode="before")
    @classmethod
    def _however_named(cls, given: Any) -> Any:
        """Other columns are the user's own notes. An empty cell is no value."""
        if not isinstance(given, dict):
            return given
        named = ((_column(key), value) for key, value in given.items())
        return {
            key: value.strip() if isinstance(value, str) else value
            for key, value in named
            if key in cls.model_fields and str(value).strip()
        }

    @model_validator(mode="after")
    def _has_an_answer(self) -> "Question":
        if not (self.expect or self.ref or self.source_id):
            raise ValueError("say what answers it, with expect, ref or source_id")
        return self

    @property
    def case(self) -> str:
        """A hash stands in for the words, which the registry must not keep."""
        return self.id or self.digest()[:16]

    def answer_among(self, items: Iterable[Item], shown: str | None = None) -> Item | None:
        """`shown` is the block that the items were cut down to, if they were."""
        if self.expect and shown is not None and not _holds(shown, self.expect):
            return None
        return next(filter(self._is_answered_by, items), None)

    def _is_answered_by(self, item: Item) -> bool:
        return (
            self.ref in (None, item.ref)
            and self.source_id in (None, item.source_id)
            and (self.expect is None or _holds(item.text, self.expect))
        )


def questions_of(rows: Sequence[tuple[str, object]], name: str) -> dict[str, Question]:
    """Each by where it stands. A question counts once, so a repeat is refused."""
    if not rows:
        raise InvalidInput(f"{name} holds no questions")
    if len(rows) > MAX_LINKED_RUNS:
        raise InvalidInput(
            f"{name} holds {len(rows):,} questions; the limit is {MAX_LINKED_RUNS:,}"
        )
    questions = {where: checked(Question, row, where) for where, row in rows}
    first: dict[str, str] = {}
    for where, question in questions.items():
        for mark in (question.case, question.model_copy(update={"id": None}).case):
            if first.setdefault(mark, where) != where:
                raise InvalidInput(f"{where}: it repeats the question or the id of {first[mark]}")
    return questions


def table_rows(text: str, name: str) -> list[tuple[str, object]]:
    """The rows of a CSV or TSV file, below the first that has a `question` column."""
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


def _holds(text: str, words: str) -> bool:
    """Whatever the case, accents and spacing. "9" is not found in "19", nor "Elm" in "helmet"."""
    text, words = (" ".join(fold(each).split()) for each in (text, words))
    start = f"(?<!{_LATIN})" if re.match(_LATIN, words) else ""
    end = f"(?!{_LATIN})" if re.match(_LATIN, words[-1:]) else ""
    return re.search(start + re.escape(words) + end, text) is not None
