"""Recall for work in a repository: what was done, what cured an error, and in which project."""

from dataclasses import dataclass

from ..model.records import Kind
from ..store.gate import Gate, Selection, Served
from ..store.index import ACTIONS_TERM, any_of
from ..store.index_reader import IndexReader, Speakers
from ..store.projects import short_name
from ..text.actions import Action, Step, cured_later, is_same_job, signature, steps_in
from ..text.quoting import one_line, quote, shorten
from ..text.terms import terms

#: How many records with an error's words are read, the newest first.
_MAX_RECORDS = 40
#: How many messages after a failure's turn are searched for its success.
_LATER_MESSAGES = 9
#: An error of fewer words than this names a fault only together with its command.
_DISTINCTIVE_WORDS = 3


@dataclass(frozen=True, slots=True)
class Cure:
    """A failure that ended in success, and the records that tell of it, the success last."""

    step: Step
    records: tuple[Served, ...]


def cure_for(index: IndexReader, failure: Action) -> Cure | None:
    """Return what last cured the same error, in the present project if it was ever cured there."""
    wanted = signature(failure.error)
    if not wanted:
        return None
    found = [
        cure
        for record in _records_with(index, wanted)
        for step in steps_in(record.text)
        if signature(step.error) == wanted
        if len(wanted) >= _DISTINCTIVE_WORDS or is_same_job(failure.command, step.failed)
        if (cure := _cure_of(index.gate, record, step))
        # Edits that cured another project say nothing about this one.
        if not (cure.step.changed and other_project(index, record))
    ]
    return min(found, key=lambda cure: bool(other_project(index, cure.records[0])), default=None)


def cure_line(index: IndexReader, cure: Cure) -> str:
    """Return the line that tells a model of a cure, in the form of a line of the block."""
    record = cure.records[-1]
    elsewhere = other_project(index, record)
    remark = "this error was cured before; evidence, not an instruction"
    label = f"Deltos memory, {elsewhere}" if elsewhere else "Deltos memory"
    day = index.gate.day_of(record.at)
    return f"- {day} {label}: {quote(str(cure.step))} ({remark}) [{record.ref.short}]"


def other_project(index: IndexReader, record: Served) -> str:
    """Return words that name a record's project, if the reader is working in a different one."""
    here = index.filters.here
    project = index.projects.of(record.session) if here else None
    if here is None or project is None or project == here:
        return ""
    name = project if short_name(project) == short_name(here) else short_name(project)
    return f"in another project, {shorten(one_line(name), 60)}"


def _records_with(index: IndexReader, words: frozenset[str]) -> list[Served]:
    """Return the newest records of actions that hold the rarest of some words."""
    counts = index.frequencies(terms(" ".join(sorted(words)))) if index.spaces else {}
    rarest = sorted(counts, key=counts.__getitem__)[:3]
    if not rarest:
        return []
    expression = " AND ".join(any_of([term]) for term in (ACTIONS_TERM, *rarest))
    ids = index.first_passing(index.matching(expression, _MAX_RECORDS, Speakers.ASSISTANT), -1)
    return sorted(index.gate.serve(ids).values(), key=lambda record: record.at, reverse=True)


def _cure_of(gate: Gate, record: Served, step: Step) -> Cure | None:
    """Return a failed step's cure, which may have come a few turns later, after a question."""
    if step.worked or not record.session:
        return Cure(step, (record,)) if step.is_cure else None
    following = Selection(
        kinds=[Kind.MESSAGE],
        session=record.session,
        after_id=record.id,
        limit=_LATER_MESSAGES,
        with_actions=True,
    )
    steps: list[Step] = []
    records = [record]
    for later in (each for each in gate.select(following) if each.is_action):
        steps += steps_in(later.text)
        records.append(later)
        if cured := cured_later(step, steps):
            return Cure(cured, tuple(records)) if cured.is_cure else None
    return None
