"""`status` and `doctor`: whether memory is well, and what mends it if not.

`status` has to start quickly, so a feature is imported only if the store has something of it.
"""

import os
import shlex
import sqlite3
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from ..model.errors import BadSettings, DeltosError, ModelUnavailable, StoreDamaged, Unavailable
from ..model.records import Kind, Record, Status
from ..model.release import VERSION
from ..model.results import Concern, Finding
from ..model.time import iso, unknown_zone
from ..retrieval import embedding_models
from ..retrieval.dense import (
    DimensionsChanged,
    ModelRetriever,
    is_installed,
    is_mostly_not_english,
    usable_cores,
)
from ..runtime import incidents
from ..session import turns
from ..session.off_record import OffRecordRules
from ..store import curation_state, impressions, integrity, sync_state, vectors
from ..store.gate import Gate
from ..store.migrations import FORMAT
from .base import Effect, Params, RequestContext, operation

MOUNTS = Path("/proc/mounts")

#: SQLite's locks or its shared memory are unreliable on these.
_SHARED = (
    # Over a network
    *("nfs", "cifs", "smb", "afs", "ceph", "lustre", "davfs", "fuse.glusterfs", "fuse.ceph"),
    *("fuse.sshfs", "fuse.rclone", "fuse.s3fs", "fuse.gcsfuse", "fuse.gvfsd"),
    # Between a container or virtual machine and its host
    *("9p", "drvfs", "virtiofs", "fakeowner", "fuse.grpcfuse", "fuse.osxfs"),
    *("vboxsf", "prl_fs", "fuse.vmhgfs"),
)
#: The folders of programs that copy a database and its WAL at different moments.
_SYNCED = (
    *("dropbox", "onedrive", "google drive", "googledrive", "my drive", "nextcloud", "owncloud"),
    *("mobile documents", "icloud drive", "iclouddrive", "cloudstorage", "box sync", "pcloud"),
)
#: What such programs leave in a folder of any name.
_SYNC_MARKS = {".stfolder": "Syncthing", ".dropbox.cache": "Dropbox", ".sync/ID": "Resilio Sync"}


def disk(ctx: RequestContext) -> Finding:
    """Check that the store lies on a disk that is safe for SQLite, and is private."""
    path, concerns = ctx.store.path.resolve(), []
    if unsafe := _synced_folder(path) or _shared_file_system(path):
        message = (
            f"The store is on {unsafe}, where SQLite files get damaged. Move it to a local disk."
        )
        concerns.append(
            Concern(message, "deltos backup FILE, then deltos --db NEW restore FILE --apply")
        )
    if sys.platform != "win32" and path.stat().st_mode & 0o077:
        concerns.append(
            Concern("Other users can read the store.", f"chmod 600 {shlex.quote(str(path))}")
        )
    return Finding(concerns=concerns)


def _synced_folder(path: Path) -> str | None:
    for folder in path.parents:
        if folder.name.lower().startswith(_SYNCED):
            return folder.name
        for mark, program in _SYNC_MARKS.items():
            if os.access(folder / mark, os.F_OK):
                return f"a folder that {program} copies"
    return None


def _shared_file_system(path: Path) -> str | None:
    try:
        mounts = [line.split() for line in MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return None
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in mounts}
    kind = next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "")
    return kind if kind.startswith(_SHARED) else None


def store_file(ctx: RequestContext) -> Finding:
    """Describe the store's file, and count the turns that wait to be stored."""
    journal_mode = ctx.store.journal_mode()
    concerns = []
    if journal_mode != "wal":
        concerns.append(
            Concern(
                "The file system refuses WAL, so readers and writers wait for each other. "
                "Keep the store on a local disk."
            )
        )
    if waiting := turns.spooled_turns(ctx.store.path):
        concerns.append(
            Concern(
                f"{len(waiting)} turns wait beside the store; the next turn stores them.",
                "deltos doctor --fix",
            )
        )
    size = ctx.store.path.stat().st_size
    facts = {"release": VERSION, "format": FORMAT, "bytes": size, "journal_mode": journal_mode}
    return Finding(facts | {"sqlite": sqlite3.sqlite_version}, concerns)


def counts(ctx: RequestContext) -> Finding:
    """Count what the store holds."""
    with ctx.read() as gate:
        held, peers = integrity.inventory(gate), len(gate.people.peers())
    conversational = held.count(Status.ACTIVE, Kind.FACT, Kind.CARD, Kind.SUMMARY)
    return Finding(
        {
            "peers": peers,
            "sessions": held.sessions,
            "messages": held.messages,
            "facts": held.count(Status.ACTIVE, Kind.FACT),
            "card_lines": held.count(Status.ACTIVE, Kind.CARD),
            "summaries": held.count(Status.ACTIVE, Kind.SUMMARY),
            "typed_records": held.count(Status.ACTIVE) - conversational,
            "candidates": held.count(Status.CANDIDATE),
            "pending": held.count(Status.PENDING),
            "forgotten": held.forgotten,
        }
    )


def ledger(ctx: RequestContext) -> Finding:
    """Check the two copies of the record of what was corrected and forgotten."""
    where = ctx.store.ledger_status()
    concerns = []
    if ctx.store.erasure_pending():
        concerns.append(
            Concern("An erasure is pending: another program is reading the store.", "deltos verify")
        )
    if where.warning:
        concerns.append(Concern(_sentence(where.warning), "deltos recover --apply"))
    facts = {
        "ledger": where.ledger,
        "witness": where.witness,
        "strict": where.strict,
        "epoch": where.epoch,
    }
    return Finding(facts, concerns)


def timezone(ctx: RequestContext) -> Finding:
    """Report the user's time zone, and any that was named and does not exist."""
    found = ctx.engine.user_zone
    places = {"setting": "The setting `timezone`", "host": "The host's `timezone`"}
    concerns = [
        Concern(
            f"{places[source]} is ignored, and days are counted in {found.zone}: "
            + unknown_zone(name),
            "deltos config timezone ZONE",
        )
        for source, name in found.unknown
    ]
    return Finding({"zone": str(found.zone), "source": found.source}, concerns)


def off_record(ctx: RequestContext) -> Finding:
    """Name the chats that people have switched off, and what the operator excludes."""
    settings = ctx.settings
    paused = OffRecordRules(ctx.engine.path, settings).paused()
    facts = {
        "switched_off": [f"{e.chat} for {e.speaker}" if e.speaker else e.chat for e in paused],
        "excluded_chats": settings.exclude_chats,
        "excluded_patterns": len(settings.exclude_patterns),
    }
    return Finding({name: value for name, value in facts.items() if value})


def semantic(ctx: RequestContext) -> Finding:
    """Check search by meaning, without loading the model."""
    settings = ctx.settings
    with ctx.read() as gate:
        waiting, used = vectors.backlog(gate), vectors.model_name(gate)
    if settings.semantic == "off":
        return Finding({"on": False, "reason": "the setting `semantic` is off"})
    # Search by words is a fault only where search by meaning was asked for, or has worked.
    optional = used is None and settings.semantic != "on"
    if not (is_installed(settings) or ctx.engine.host.can_embed()):
        reason = "the 'semantic' extra is not installed"
        concern = Concern(f"Search by meaning is off: {reason}.", "deltos setup")
        return Finding({"on": False, "reason": reason}, [] if optional else [concern])
    index = "deltos index" if is_installed(settings) else "hermes deltos index"
    if not (settings.embedding_url or embedding_models.is_present(settings.embedding_model)):
        reason = f"the model {settings.embedding_model} has not been fetched"
        concern = Concern(f"Search by meaning is off: {reason}.", index, optional)
        return Finding({"on": False, "reason": reason}, [concern])
    concerns = []
    if used and used != embedding_models.embedder_name(
        settings.embedding_model, settings.embedding_url
    ):
        concerns.append(Concern("The model has changed, so the vectors are being rebuilt.", index))
    elif waiting > 100:
        message = (
            f"{waiting:,} memories can be found only by their words so far. Hermes catches up in "
            "the background, or you can finish now."
        )
        concerns.append(Concern(message, index, optional=True))
    return Finding({"on": True, "model": settings.embedding_model, "backlog": waiting}, concerns)


_DEAD_LETTERS_SHOWN = 3


def maintenance(ctx: RequestContext) -> Finding:
    """Count what waits for the owner's decision."""
    with ctx.read() as gate:
        waiting = 0
        if curation_state.may_have_waiting(gate):
            from ..features.curation import approval

            waiting = sum(1 for _ in approval.waiting_items(gate, candidates=False))
        last = curation_state.last_maintenance(gate)
    things = "1 thing waits" if waiting == 1 else f"{waiting:,} things wait"
    concerns = [Concern(f"{things} for your decision.", "deltos pending")] if waiting else []
    facts = {"every_turns": ctx.settings.maintain_every_turns, "last_run": last, "waiting": waiting}
    return Finding({"job": None, **facts}, concerns)


def learning(ctx: RequestContext) -> Finding:
    """Say whether learning is on, and how much it and maintenance have used the model."""
    with ctx.read() as gate:
        state = curation_state.learning_state(gate)
    facts = {
        "on": ctx.settings.learning,
        "model_calls": state.calls,
        "characters_sent": state.characters_sent,
        "characters_received": state.characters_received,
    }
    return Finding(facts)


def prompts(ctx: RequestContext) -> Finding:
    """Report how many characters memory has added to the prompts of the latest turns."""
    with ctx.read() as gate:
        return Finding(impressions.cost(gate)._asdict())


def postgres(ctx: RequestContext) -> Finding:
    """Check the database in the settings, or else the one that `deltos sync` last reached."""
    with ctx.read() as gate:
        if ctx.settings.postgres_url is None and not sync_state.remotes(gate):
            return Finding()
    from ..features.sync import remotes

    remote = remotes.PostgresRemote.of(ctx.engine)
    with ctx.read() as gate:
        if remote:
            remotes.require_postgres_driver()
            return _remote_finding(gate, remote.name, remote.backlog(gate), in_background=True)
        for name in sync_state.remotes(gate):
            if name.startswith(remotes.POSTGRES_SCHEME):
                backlog = sync_state.backlog(gate, name)
                return _remote_finding(gate, name, backlog, in_background=False)
    return Finding()


def optional_remotes(ctx: RequestContext) -> dict[str, Finding]:
    """Check each remote besides PostgreSQL that is turned on."""
    if not ctx.settings.rushdb:
        return {}
    from ..features.sync import remotes

    with ctx.read() as gate:
        return {
            setting: _remote_finding(gate, remote.name, remote.backlog(gate), in_background=True)
            for setting, remote in remotes.optional_remotes(ctx.settings).items()
        }


def concurrent_corrections(ctx: RequestContext) -> Finding:
    """Count the records that two machines corrected differently."""
    with ctx.read() as gate:
        if not sync_state.may_have_conflicts(gate):
            return Finding()
        from ..features.sync import conflicts

        count = sum(1 for _ in conflicts.open_conflicts(gate))
    concern = Concern(f"Concurrent corrections wait for review: {count}.", "deltos sync rivals")
    return Finding({"open": count}, [concern]) if count else Finding()


def _remote_finding(gate: Gate, remote: str, backlog: int, *, in_background: bool) -> Finding:
    position, letters = sync_state.position(gate, remote), sync_state.dead_letters(gate, remote)
    command = "deltos sync" if in_background else "deltos sync --postgres URL"
    concerns = [
        Concern(
            f"Set aside ({letter.direction}): {letter.what}: {letter.reason}.", f"{command} --retry"
        )
        for letter in letters[:_DEAD_LETTERS_SHOWN]
    ]
    if sync_state.has_unsent_withdrawal(gate, remote):
        concerns.append(Concern(f"A forgetting has not reached {remote} yet.", command))
    if position.error:
        concerns.append(Concern(f"The last sync failed: {position.error}.", command))
    facts = {
        "remote": remote,
        "background": in_background,
        "backlog": backlog,
        "set_aside": len(letters),
        "synced_at": position.synced_at and iso(position.synced_at.replace(microsecond=0)),
        "last_error": position.error,
    }
    return Finding(facts, concerns)


def _host(ctx: RequestContext) -> dict[str, Finding]:
    with ctx.read() as gate:
        return ctx.engine.host.findings(gate, ctx.settings)


#: Each gives its findings by the names under which `status` shows them.
_CHECKS: tuple[Callable[[RequestContext], dict[str, Finding]], ...] = (
    lambda ctx: {"disk": disk(ctx)},
    lambda ctx: {"maintenance": maintenance(ctx), "learning": learning(ctx)},
    _host,
    lambda ctx: {"postgres": postgres(ctx)},
    optional_remotes,
    lambda ctx: {"rivals": concurrent_corrections(ctx)},
    lambda ctx: {"store": store_file(ctx), "counts": counts(ctx), "authority": ledger(ctx)},
    lambda ctx: {"semantic": semantic(ctx)},
    lambda ctx: {"prompts": prompts(ctx)},
    lambda ctx: {"timezone": timezone(ctx)},
    lambda ctx: {"off_record": off_record(ctx)},
)


class StatusParams(Params):
    """The parameters of `status`."""

    clear: bool = Field(False, description="Dismiss the failures that were caught")


class StatusReport(dict[str, Any]):
    """The store's health: `status`, `path`, `concerns`, `incidents`, then each check's facts.

    `status` is ok, attention or unavailable.
    """


@operation("status", failed=lambda report: report["status"] == "unavailable")
def status(ctx: RequestContext, params: StatusParams) -> StatusReport:
    """Show what the store holds, whether all is well, and what to do if it is not."""
    path = ctx.engine.path
    if params.clear:
        incidents.clear(path)
    caught = incidents.recent(path)
    concerns: list[Concern] = []
    report = StatusReport(status="ok", path=path, concerns=concerns, incidents=caught)
    try:
        with ctx.read():
            pass
    except (Unavailable, BadSettings) as error:
        return StatusReport(report, status="unavailable", concerns=[Concern(str(error))])
    for check in _CHECKS:
        try:
            findings = check(ctx)
        except DeltosError as error:
            concerns.append(Concern(str(error)))
            continue
        for name, finding in findings.items():
            concerns += finding.concerns
            if finding.facts:
                report[name] = report.get(name, {}) | finding.facts
    has_fault = bool(caught) or not all(each.optional for each in concerns)
    return StatusReport(report, status="attention" if has_fault else "ok")


_SALVAGE = "deltos salvage salvaged.db"


class DoctorParams(Params):
    """The parameters of `doctor`."""

    fix: bool = Field(
        False, description="Rebuild faulty indexes, and store or return any turns that are missing"
    )


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What `doctor` found wrong, and what it mended."""

    ok: bool
    concerns: list[Concern]
    mended: list[str]
    #: What is worth knowing, and no fault.
    notes: list[str] = field(default_factory=list)
    #: What would make memory better, and is the user's choice.
    suggestions: list[Concern] = field(default_factory=list)


@operation("doctor", Effect.WRITES, failed=lambda diagnosis: not diagnosis.ok)
def doctor(ctx: RequestContext, params: DoctorParams) -> Diagnosis:
    """Look for the usual troubles, in depth, and give the command that fixes each."""
    mended: list[str] = []
    try:
        if params.fix:
            _repair(ctx, mended)
            _rebuild_resized_vectors(ctx, mended)
        deep = _integrity_concerns(ctx) + _model_concerns(ctx) + ctx.engine.host.slow_checks()
        if lost := _wrongly_undone(ctx):
            message = (
                f"{len(lost):,} turns were taken back as undone, though the host still has them."
            )
            deep.append(Concern(message, "deltos doctor --fix"))
    except StoreDamaged as error:
        return Diagnosis(False, [Concern(str(error).partition(" Run `")[0], _SALVAGE)], mended)
    except Unavailable as error:
        return Diagnosis(False, [Concern(str(error))], mended)
    report = status(ctx)
    found = list(dict.fromkeys([*deep, *report["concerns"]]))
    concerns = [each for each in found if not each.optional]
    concerns += [
        Concern(f"{each.during} failed at {each.at}: {each.message}", "deltos status --clear")
        for each in report["incidents"]
    ]
    return Diagnosis(
        not concerns,
        concerns,
        mended,
        integrity.sqlite_notes(),
        [each for each in found if each.optional],
    )


def _integrity_concerns(ctx: RequestContext) -> list[Concern]:
    report = integrity.check(ctx.store)
    return [
        *(Concern(_sentence(fault), _SALVAGE) for fault in report.data),
        *(Concern(_sentence(fault), "deltos doctor --fix") for fault in report.index),
    ]


def _model_retriever(ctx: RequestContext) -> ModelRetriever | None:
    """Return the retriever if it has a model to try. `status` reports one that is not fetched."""
    try:
        retriever, settings = ctx.engine.retriever(), ctx.settings
    except BadSettings:
        return None
    is_there = settings.embedding_url or embedding_models.is_present(settings.embedding_model)
    return retriever if is_there and isinstance(retriever, ModelRetriever) else None


def _model_concerns(ctx: RequestContext) -> list[Concern]:
    """Try the embedding model, and see whether it suits the history's language."""
    if (retriever := _model_retriever(ctx)) is None:
        return []
    try:
        retriever.check()
    except DimensionsChanged as error:
        return [Concern(_sentence(str(error).partition("; `")[0]), "deltos doctor --fix")]
    except ModelUnavailable as error:
        remedy = None if ctx.settings.embedding_url else "deltos index"
        return [Concern(f"Search is by words alone: {str(error).rstrip('.')}.", remedy)]
    if "embedding_model" not in ctx.settings.model_fields_set:
        with ctx.read() as gate:
            if is_mostly_not_english(gate):
                message = (
                    "Most of the history is not in English, which is all that the embedding "
                    "model knows. To keep it anyway, set `embedding_model` to english."
                )
                command = "deltos config embedding_model multilingual && deltos index"
                return [Concern(message, command, optional=True)]
    return []


def _rebuild_resized_vectors(ctx: RequestContext, mended: list[str]) -> None:
    if retriever := _model_retriever(ctx):
        with suppress(ModelUnavailable):  # The checks that follow report it.
            try:
                retriever.check()
            except DimensionsChanged:
                count = retriever.work(workers=usable_cores(), progress=ctx.progress)
                mended.append(f"embedded {count:,} records again, at the model's new size")


def _sentence(phrase: str) -> str:
    return f"{phrase[0].upper()}{phrase[1:]}."


def _repair(ctx: RequestContext, mended: list[str]) -> None:
    with ctx.write("doctor") as change:
        if integrity.repair_indexes(change):
            mended.append("rebuilt the search index; `deltos index` makes its vectors again")
    if waiting := turns.spooled_turns(ctx.store.path):
        turns.replay_spool(ctx.store, ctx.settings)
        mended.append(f"stored {len(waiting)} turns that were waiting")
    if lost := _wrongly_undone(ctx):
        from ..session import undo

        meta = ctx.change_meta("return turns", reason="the host's history still has them")
        ctx.store.write_each(meta, lost, undo.bring_back)
        mended.append(f"returned {len(lost):,} turns that were taken back wrongly")


def _wrongly_undone(ctx: RequestContext) -> list[Sequence[Record]]:
    with ctx.read() as gate:
        return ctx.engine.host.wrongly_undone(gate)
