"""Mirroring Hermes's own MEMORY.md and USER.md as facts.

Hermes does not report every write, so the files are the truth. A report only says which
conversation made a change, and which entry a new one replaces.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from ...memory import facts
from ...model.people import ASSISTANT, OPERATOR, OWNER, Audience, Viewer
from ...model.records import MIRROR_SOURCE, Details, Draft, Kind, Record, Status
from ...model.refs import DEFAULT_WORKSPACE
from ...runtime.engine import Engine
from ...session.off_record import OffRecordRules
from ...session.session import Session
from ...store import impressions, ungated
from ...store.changeset import ChangeMeta, Changeset
from ...store.gate import Gate, Served
from ...store.store import Store
from ...text.decoding import REPLACEMENT, decode_utf8
from ...text.folding import normalise, storable
from ...text.secrets import remove_secrets
from ...text.terms import terms
from .home import Home, memory_flag

FILES = {"memory": "MEMORY.md", "user": "USER.md"}

#: A damaged separator still separates, or two entries would come back as one new one.
_SEPARATOR = re.compile(r"^[^\S\n]*(?:\ufffd*§\ufffd*|\ufffd+)[^\S\n]*$", re.MULTILINE)
_MAX_FILE_SIZE = 1 << 20
#: Hermes writes the file first. Another conversation may mirror it before the report comes.
_REPORT_DELAY = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class MemoryWrite:
    """One write by Hermes's memory tool."""

    action: str
    content: str
    old_text: str
    viewer: Viewer
    session: str
    at: datetime
    off_record: bool = False


def split_entries(text: str) -> list[str]:
    """Split a memory file at each `§` that is alone on its line."""
    return list(dict.fromkeys(entry for part in _SEPARATOR.split(text) if (entry := part.strip())))


def read_entries(path: Path) -> list[str] | None:
    text = _read(path)
    return None if text is None else split_entries(remove_secrets(text))


def earlier_wordings(path: Path) -> dict[str, str]:
    """Map a file's entries to what release 0.1 made of them, under which it forgot them."""
    from ...text.release_secrets import masked_by_release

    return {remove_secrets(e): masked_by_release(e) for e in split_entries(_read(path) or "")}


def _read(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return storable(decode_utf8(file.read(_MAX_FILE_SIZE)))
    except FileNotFoundError:
        return None


def is_in_step(gate: Gate, file: str, entries: list[str]) -> bool:
    tombstones = gate.tombstones
    return {tombstones.digest(entry) for entry in entries} == impressions.mirrored_entries(
        gate, file
    ).keys()


def after_report(gate: Gate, file: str, report: MemoryWrite) -> list[str]:
    """Return the entries after a reported write, for a host that keeps them somewhere else."""
    records = (
        gate.current(name or "") for name in impressions.mirrored_entries(gate, file).values()
    )
    entries = [record.text for record in records if record]
    if report.action != "add" and (old := report.old_text or report.content):
        entries = [entry for entry in entries if old not in entry]
    return entries if report.action == "remove" else [*entries, report.content]


def follow(
    change: Changeset,
    file: str,
    entries: list[str],
    report: MemoryWrite | None = None,
    is_off_record: Callable[[Gate, str], bool] = lambda gate, entry: False,
) -> None:
    """Make the mirror of `file` hold `entries`, except those that are off the record."""
    present = impressions.mirrored_entries(change.gate, file)
    wanted = {change.tombstones.digest(entry): entry for entry in entries}
    missing = {key: name for key, name in present.items() if key not in wanted}
    damaged = [
        key
        for key, entry in wanted.items()
        if REPLACEMENT in entry and key not in present and not (report and report.content == entry)
    ]
    if damaged:
        # Only a hash of a forgotten entry is kept, so a damaged copy cannot be recognised. If one
        # goes missing as damaged text appears, take that text for it until the file is repaired.
        live = {key: name for key, name in missing.items() if _live_record(change, name)}
        if live != missing:
            missing = live
            wanted = {key: entry for key, entry in wanted.items() if key not in damaged}
    gone = [_leave(change, file, key, name) for key, name in missing.items()]
    left = [record for record in gone if record]
    forgotten = [
        versions[-1]
        for name in filter(None, missing.values())
        if change.tombstones.of(DEFAULT_WORKSPACE, name)
        and (versions := ungated.versions_of(change.gate, DEFAULT_WORKSPACE, name))
    ]
    for key, entry in wanted.items():
        own = report if report and report.content == entry else None
        if key in present:
            if own:
                _refile(change, present[key], _draft(change, file, entry, own), own)
            continue
        draft = _draft(change, file, entry, own)
        if (own and own.off_record) or is_off_record(change.gate, entry):
            change.forget_unstored([replace(draft, session=None)])  # for imports of the file
            impressions.set_mirrored(change, file, key, None, present=True)
            continue
        if not own and (edited := _edited_from(entry, forgotten, left)):
            change.forget_unstored([replace(draft, session=None)])
            impressions.set_mirrored(change, file, key, edited.name, present=True)
            continue
        # An entry that left the file and came back is said anew. One that was forgotten,
        # and is met again only because this store is an older copy, is not.
        said_anew = own or impressions.was_mirrored(change.gate, file, key)
        name = None
        if said_anew or not _was_forgotten(change, draft):
            old = next(
                (r for r in left if own and own.action == "replace" and own.old_text in r.text),
                None,
            )
            if old and old.audience == draft.audience:
                left.remove(old)
                draft = replace(draft, name=old.name)
            name = change.put(draft, expected=old.version if old and draft.name else None).name
        impressions.set_mirrored(change, file, key, name, present=True)
    for record in left:
        change.revise(record, status=Status.SUPERSEDED)


def _edited_from(entry: str, forgotten: list[Record], live: list[Record]) -> Record | None:
    """Return the forgotten entry that `entry` is a hand edit of, among those that left the file.

    An erased one has no words to compare, so it is taken for any that resembles no other.
    """
    own = set(terms(entry))

    def overlap(record: Record) -> float:
        theirs = set(terms(record.text))
        return len(own & theirs) / (min(len(own), len(theirs)) or 1)

    closest = max([*forgotten, *live], key=overlap, default=None)
    if closest and overlap(closest) >= 0.5:
        return closest if closest in forgotten else None
    return next((record for record in forgotten if not record.text), None)


def _refile(change: Changeset, name: str | None, draft: Draft, report: MemoryWrite) -> None:
    """Give an entry that was just mirrored without a report to the conversation that wrote it."""
    record = change.gate.current(name or "")
    if record and record.session is None and record.written > report.at - _REPORT_DELAY:
        if report.off_record:
            change.withdraw([record], erase=True)
        else:
            change.put(replace(draft, name=record.name), expected=record.version)


def _leave(change: Changeset, file: str, key: str, name: str | None) -> Record | None:
    impressions.set_mirrored(change, file, key, name, present=False)
    return _live_record(change, name)


def _live_record(change: Changeset, name: str | None) -> Record | None:
    record = change.gate.current(name or "")
    return record if record and record.status in (Status.ACTIVE, Status.PENDING) else None


def _was_forgotten(change: Changeset, draft: Draft) -> bool:
    """Say whether this text was forgotten, under any person, with or without its stray bytes."""
    repaired = replace(draft, text=draft.text.replace(REPLACEMENT, ""))
    return any(map(change.tombstones.has_fact_worded_like, (draft, repaired)))


def _draft(change: Changeset, file: str, entry: str, report: MemoryWrite | None) -> Draft:
    about_user = file == FILES["user"]
    subject = (report and report.viewer.person) or OWNER if about_user else ASSISTANT
    for handle in (subject, ASSISTANT):
        change.people.ensure(handle)
    return Draft(
        kind=Kind.FACT,
        text=entry,
        author=ASSISTANT,
        audience=report.viewer.audience if report else Audience.person(OWNER),
        at=change.now,
        status=facts.screened(entry, Status.ACTIVE),
        subject=subject,
        observer=ASSISTANT,
        session=report.session if report else None,
        source=MIRROR_SOURCE,
        details=Details(
            category="user_profile" if about_user else "agent_memory", metadata={"file": file}
        ),
    )


_SWITCHES = {"memory": "memory_enabled", "user": "user_profile_enabled"}
_SETUP_TIMEOUT = 60.0
_MIRRORING = ChangeMeta("capture", "mirror")


def has_live_files(home: Home) -> bool:
    """Say whether the home has a memory file that Hermes still reads and writes."""
    return any(
        (home.memories / file).is_file() and memory_flag(home, _SWITCHES[target], default=True)
        for target, file in FILES.items()
    )


def follow_files(engine: Engine, home: Home) -> int:
    """Mirror both files now, outside any conversation, and return how many entries are served."""
    store, rules = engine.store(create=True), OffRecordRules(engine.path, engine.settings)
    for file in FILES.values():
        if (path := home.memories / file).is_file():
            _follow_file(store, path, None, lambda _, e: rules.storable(e) != e, _SETUP_TIMEOUT)
    with store.read(OPERATOR) as gate:
        return sum(len(served_entries(gate, file)) for file in FILES.values())


def served_entries(gate: Gate, file: str) -> list[Served]:
    """Return the facts that mirror a file and that the viewer may see, the oldest first."""
    names = filter(None, impressions.mirrored_entries(gate, file).values())
    records = filter(None, map(gate.current, names))
    return sorted(filter(None, map(gate.passed, records)), key=lambda fact: fact.id)


def _follow_file(
    store: Store,
    path: Path,
    report: MemoryWrite | None,
    is_off_record: Callable[[Gate, str], bool],
    timeout: float,
) -> None:
    file, entries = path.name, read_entries(path)
    with store.read(OPERATOR) as gate:
        if entries is None:
            entries = after_report(gate, file, report) if report else []
        in_step = is_in_step(gate, file, entries)
    if report or not in_step:
        with store.write(_MIRRORING, timeout=timeout) as change:
            change.tombstones.earlier_wordings = earlier_wordings(path)
            follow(change, file, entries, report, is_off_record)


class BuiltinMemory:
    """Keeps the mirror in step with one home's memory files during a conversation."""

    def __init__(self, session: Session, home: Home) -> None:
        self._session = session
        self._engine = session.engine
        self._paths = {file: home.memories / file for file in FILES.values()}
        self._home = home
        self._stamps: dict[str, object] = {}
        #: Reported writes that the store was too busy to take.
        self._reports: list[tuple[str, MemoryWrite]] = []
        #: The entries that the model has in its prompt, normalised.
        self.held: frozenset[str] = frozenset()

    def snapshot(self) -> None:
        """Note which entries the system prompt holds.

        Hermes reads the files when it builds the system prompt, and not again.
        """
        self.held = frozenset(
            normalise(entry)
            for target, file in FILES.items()
            for entry in read_entries(self._paths[file]) or ()
            if memory_flag(self._home, _SWITCHES[target], default=True)
        )

    def report(self, target: str, report: MemoryWrite) -> None:
        if target in FILES:
            self.held |= {normalise(report.content)}
            self._reports.append((FILES[target], report))

    def follow(self, timeout: float) -> None:
        """Mirror any change to the files. This costs two `stat` calls while there is none."""
        while self._reports:
            self._follow(*self._reports[0], timeout)
            del self._reports[:1]
        for file in FILES.values():
            if self._stamp(file) != self._stamps.get(file):
                self._follow(file, None, timeout)

    def _follow(self, file: str, report: MemoryWrite | None, timeout: float) -> None:
        store, stamp = self._engine.store(create=True), self._stamp(file)
        _follow_file(store, self._paths[file], report, self._is_off_record, timeout)
        self._stamps[file] = stamp

    def _is_off_record(self, gate: Gate, entry: str) -> bool:
        session = self._session
        return session.rules.storable(entry) != entry or session.repeats_withheld(gate, entry)

    def _stamp(self, file: str) -> object:
        try:
            status = self._paths[file].stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino
