"""Lessons: what to do next time, derived from what was tried and how it went."""

from dataclasses import dataclass, replace

from ..model.records import Details, Draft, Kind, Parent, Record, Status
from ..store.changeset import Changeset


@dataclass(frozen=True, slots=True)
class Learned:
    lesson: Record
    trace: Record
    feedback: Record


def learn(change: Changeset, lesson: Draft, trace: str, feedback: str) -> Learned:
    """Only the lesson is searchable. It goes when either of its sources is withdrawn."""
    source = replace(lesson, name=None, status=Status.ACTIVE, details=Details(searchable=False))
    tried = change.put(replace(source, kind=Kind.OBSERVATION, text=trace))
    judged = change.put(replace(source, kind=Kind.FEEDBACK, text=feedback))
    parents = (Parent(tried.ref), Parent(judged.ref))
    return Learned(change.put(replace(lesson, parents=parents)), tried, judged)
