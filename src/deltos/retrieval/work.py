"""Recall for work in a repository: what was done, what cured an error, and in which project.

The public data has neither actions nor projects, so the numbers here are chosen, not fitted. In a
store without them, nothing here changes a ranking.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from ..model.records import ACTIONS_SUFFIX, Kind, Record
from ..store.gate import Gate, Selection, Served
from ..store.index import ACTIONS_TERM, any_of
from ..store.index_reader import IndexEntry, IndexReader, Speakers, StatementEntry
from ..store.projects import short_name
from ..text.actions import (
    Action,
    Step,
    cured_later,
    is_same_job,
    signature,
    steps_in,
    telling_line,
)
from ..text.patterns import lazy_pattern
from ..text.quoting import one_line, quote, shorten
from ..text.terms import FILLER, terms

_HERE_BONUS, _ELSEWHERE_PENALTY = 1.0, -2.5
#: The share of a question's topic words that a turn must hold. A task needs them all.
_COVERED = 0.6
_MAX_TOPICS, _MAX_TURNS, _MAX_STEPS = 6, 2, 3
_ASKS_HOW = lazy_pattern(
    r"(?i)\b(?:how (?:d[io]\w*|to|can|should|was|were|is|are)|how'd|commands?|invocation|flags?"
    r"|what did (?:we|you|i) (?:run|use|do|change)|(?:which|what) files?|wie|befehl|comment"
    r"|commande|c[oó]mo|comando|как|команд\w+)\b|怎么|如何|命令|どうやって|コマンド"
)
_PERSONAL = lazy_pattern(
    r"(?i)\b(?:everywhere|for everything|in general|(?:all|every|any)(?: of)?(?: my| our)? "
    r"(?:code|projects?|repos?|repositor\w+)|i (?:always|never|prefer|like|hate)"
    r"|überall|partout)\b"
)
_OF_THIS_PROJECT = lazy_pattern(
    r"(?i)\b(?:this|diesem|ce|este) (?:repo\w*|proje\w+|proyecto|code ?base|service|app)\b"
    r"|这个(?:项目|仓库)"
)
#: A code span, a call, an option, a snake_case name, a path or a file's name.
_CODE = lazy_pattern(
    r"`|\w\(\)|(?<!\S)--[a-z]|[a-z]_[a-z]|[a-z]/(?:\s|$|\w+[/.]\w)"
    r"|\w\.(?:py|[jt]sx?|go|rs|rb|java|sh|sql|toml|ya?ml|json)\b"
    r"|(?i:\b(?:tests|unit test|the code)\b)"
)
#: How many records are read for each search, the newest first.
_MAX_RECORDS = 24
#: How many messages after a failure's turn are searched for its success.
_LATER_MESSAGES = 9
#: An error of fewer words than this names a fault only together with its command.
_DISTINCTIVE_WORDS = 3


@dataclass(frozen=True, slots=True)
class Cure:
    """A failure that ended in success, and the records that tell of it, the success last."""

    step: Step
    records: tuple[Served, ...]


# Cures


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


def _records_with(index: IndexReader, words: frozenset[str]) -> list[Served]:
    """Return the newest records of actions that hold one of the rarest of some words."""
    counts = index.frequencies(terms(" ".join(sorted(words)))) if index.spaces else {}
    rarest = [any_of([term]) for term in sorted(counts, key=counts.__getitem__)[:4]]
    ids = {
        found
        for expression in {" AND ".join(rarest), *rarest} - {""}
        for found in index.matching(
            f"{any_of([ACTIONS_TERM])} AND {expression}", _MAX_RECORDS, Speakers.ASSISTANT
        )
    }
    records = index.gate.serve(index.first_passing(ids, -1)).values()
    return sorted(records, key=lambda record: record.at, reverse=True)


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


# What was done


def answering_actions(index: IndexReader, prompt: str, *, is_task: bool) -> list[int]:
    """Return the records of actions that answer a prompt, the best first.

    They cured the error that it pastes, or did what it asks how to do, or orders done again.
    """
    if not (index.spaces and index.frequencies([ACTIONS_TERM])):
        return []
    if cure := _cure_of_pasted(index, prompt):
        return [cure.records[0].id, *(last.id for last in cure.records[1:][-1:])]
    asks_how, topics = bool(_ASKS_HOW.search(prompt)), _topics(prompt)
    if not (asks_how or is_task) or not 0 < len(topics) <= _MAX_TOPICS:
        return []
    found = []
    for record, request in _turns_about(index, topics):
        steps = [step for step in steps_in(record.text) if not step.failed or step.worked]
        done = _held(topics, " ".join(map(str, steps)))
        covered = done | (topics.intersection(terms(request[:1000])) if asks_how else set())
        covered |= topics.intersection(terms(short_name(index.projects.of(record.session) or "")))
        is_elsewhere = _is_unasked_for(index, record.session, prompt)
        if steps and len(covered) >= len(topics) * (_COVERED if asks_how else 1):
            is_command = any(_held(topics, step.worked) for step in steps)
            if asks_how or (is_command and not is_elsewhere):
                is_here = index.projects.of(record.session) == index.filters.here
                rank = not is_elsewhere, len(covered), is_command, is_here, record.at, record.id
                found.append(rank)
    found.sort(reverse=True)
    best = [rank[-1] for rank in found if rank[:4] == found[0][:4]]
    return best[: _MAX_TURNS if asks_how else 1]


def steps_for(text: str, prompt: str, limit: int) -> str:
    """Return the lines of a record of actions that bear on a prompt. None is cut in the middle."""
    topics, pasted = _topics(prompt), signature(prompt)

    def worth(step: Step) -> tuple[bool, bool, int]:
        held = len(_held(topics, str(step)))
        return (
            bool(step.error) and signature(step.error) <= pasted,
            bool(held and step.worked),
            held,
        )

    steps = steps_in(text)
    ranked = sorted(steps, key=lambda step: (worth(step), step.is_cure, bool(step.worked)))
    ranked.reverse()  # Of steps that are worth the same, the latest leads.
    chosen = ranked[:1]
    for step in ranked[1:_MAX_STEPS]:
        if worth(step) == worth(chosen[0]) and sum(len(str(e)) for e in (*chosen, step)) < limit:
            chosen.append(step)
    return " | ".join(str(step) for step in steps if step in chosen)


def _cure_of_pasted(index: IndexReader, prompt: str) -> Cure | None:
    """Return the cure of an error all of whose words the prompt holds."""
    pasted = signature(prompt)
    found = [
        cure
        for record in _records_with(index, signature(telling_line(prompt)))
        for step in steps_in(record.text)
        if len(error := signature(step.error)) >= _DISTINCTIVE_WORDS and error <= pasted
        if (cure := _cure_of(index.gate, record, step))
    ]
    return min(found, key=lambda cure: bool(other_project(index, cure.records[0])), default=None)


def _turns_about(index: IndexReader, topics: Collection[str]) -> list[tuple[Served, str]]:
    """Return the actions, each with its prompt's text, of the latest turns that name a topic."""
    counts, gate = index.frequencies(topics), index.gate
    known = [any_of([term]) for term in sorted(counts, key=counts.__getitem__)]
    marked, ids = any_of([ACTIONS_TERM]), set[int]()
    for expression in {" AND ".join(known), *known[:2]} - {""}:
        ids.update(index.matching(expression, _MAX_RECORDS))
        ids.update(index.matching(f"{marked} AND {expression}", _MAX_RECORDS, Speakers.ASSISTANT))
    # A word may be only part of a command, as "test" is of `pytest`.
    ids.update(index.matching(marked, _MAX_RECORDS, Speakers.ASSISTANT))
    names = {r.name.removesuffix(ACTIONS_SUFFIX) for r in gate.by_ids(index.first_passing(ids, -1))}
    turns = {
        actions.id: (actions, prompt)
        for name in names
        if (actions := gate.current(name + ACTIONS_SUFFIX)) and (prompt := gate.current(name))
    }
    index.projects.load(actions.session for actions, _ in turns.values())
    return [
        (served, prompt.text)
        for actions, prompt in (turns[each] for each in index.first_passing(turns, -1))
        if (served := gate.passed(actions))
    ]


def _topics(prompt: str) -> set[str]:
    return set(terms(_ASKS_HOW.sub(" ", prompt[:2000]))) - _asking_terms()


def _held(topics: Iterable[str], commands: str) -> set[str]:
    """Return the topics that some commands name, as a word or as the end of one."""
    own = set(terms(commands))
    return {t for t in topics if t in own or (len(t) > 3 and any(e.endswith(t) for e in own))}


@cache
def _asking_terms() -> frozenset[str]:
    """Return the terms with which one asks for a command, whatever it does."""
    extra = """run ran use used work worked working fix fixed failed error changed here again repo
        repository project last time please exactly finally end"""
    return frozenset(terms(f"{' '.join(FILLER)} {extra}"))


# Projects


def project_bonuses(
    index: IndexReader, entries: Sequence[IndexEntry], prompt: str
) -> dict[int, float]:
    """Return, by id, what is added to the scores of history from this project and from others."""
    if (here := index.filters.here) is None:
        return {}
    index.projects.load(entry.session for entry in entries)
    bonuses = {}
    for entry in (entry for entry in entries if entry.kind in (Kind.MESSAGE, Kind.SUMMARY)):
        if index.projects.of(entry.session) == here:
            bonuses[entry.id] = _HERE_BONUS
        elif _is_unasked_for(index, entry.session, prompt):
            bonuses[entry.id] = _ELSEWHERE_PENALTY
    return bonuses


def other_project(index: IndexReader, record: Record) -> str:
    """Return words that name a record's project, if the reader is working in a different one."""
    here = index.filters.here
    project = index.projects.of(record.session) if here else None
    if here is None or project is None or project == here:
        return ""
    name = project if short_name(project) == short_name(here) else short_name(project)
    return f"in another project, {shorten(one_line(name), 60)}"


def project_remark(index: IndexReader, record: Record, text: str) -> str:
    """Name the project of a line from another. A personal fact holds everywhere, and has none."""
    remark = other_project(index, record)
    is_history = record.kind in (Kind.MESSAGE, Kind.SUMMARY)
    return remark if remark and (is_history or is_about_code(text)) else ""


def without_foreign_rules(
    index: IndexReader, entries: Sequence[StatementEntry]
) -> list[StatementEntry]:
    """Leave out the unpinned statements about the code of a project that the reader is not in."""
    said = index.sessions_of(entry.entry for entry in entries)
    index.projects.load(said.values())
    elsewhere = (
        i for i, s in said.items() if index.projects.of(s) not in (None, index.filters.here)
    )
    records = index.gate.serve(elsewhere)
    return [
        entry
        for entry in entries
        if not (record := records.get(entry.entry))
        or record.details.pinned
        or not is_about_code(record.text[entry.start : entry.stop])
    ]


def is_about_code(text: str) -> bool:
    """Say whether a statement is about one project's code, and not about its author's ways."""
    if _OF_THIS_PROJECT.search(text):
        return True
    is_technical = _CODE.search(text) or not _code_terms().isdisjoint(terms(text))
    return bool(is_technical) and not _PERSONAL.search(text)


def _is_unasked_for(index: IndexReader, session: str | None, prompt: str) -> bool:
    """Say whether a session was held in another project, which the prompt does not name."""
    here = index.filters.here
    project = index.projects.of(session) if here else None
    if project is None or project == here:
        return False
    return not re.search(rf"(?i)(?<![\w-]){re.escape(short_name(project))}(?![\w-])", prompt)


@cache
def _code_terms() -> frozenset[str]:
    """Return terms that seldom stand in a rule about anything but code."""
    return frozenset(
        terms("""alembic api async backend branch changelog ci codebase commit compiler css database
            db debug dependency deploy docker dockerfile docstring endpoint eslint fixture formatter
            frontend git gradle handler indent indentation jest kubernetes lint linter lockfile
            logger makefile merge middleware migration mock module mypy npm orm pip pnpm postgres
            pr pytest rebase refactor repo ruff schema semicolon sql staging terraform
            typescript webpack yarn 代码 提交 测试""")
    )
