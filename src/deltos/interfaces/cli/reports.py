"""How the commands that look after a store report: set-up, health, imports, sync and maintenance.

`views.VIEWS` names these functions, and imports this module only for a command that needs it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

from ...hosts.hermes.home import Home
from ...model.results import Concern
from ...model.settings import Settings
from ...text.quoting import one_line, shorten
from .output import (
    bullets,
    count,
    note,
    pairs,
    say,
    show_fields,
    table,
    wording,
)

if TYPE_CHECKING:
    from ...features.curation.approval import WaitingItem
    from ...features.curation.language_model import CitedAnswer
    from ...features.curation.maintenance import MaintenanceReport
    from ...features.importers.report import CombinedReport, ImportReport
    from ...hosts.agents.connecting import AgentConnection
    from ...hosts.hermes.commands import Schedule
    from ...hosts.hermes.guided_setup import SetupReport
    from ...operations.admin import BackedUp, Indexed, Recovered, SettingValues, Verified
    from ...operations.files import Exported
    from ...operations.health import Diagnosis, StatusReport
    from ...operations.sync import ConflictingVersion, SyncConflict, SyncReport
    from ...store.backup import Restoration

#: The maintenance report is also a chat message, so each of its lists is kept short.
_MAX_LINES = 12
_MAX_PEERS = 8
_PLAIN_KINDS = {"peers": "people", "aliases": "accounts", "sessions": "conversations"}
_MAX_DEAD_LETTERS = 20
_HEADLINES = {
    "ok": ("All is well.", "bold green"),
    "attention": ("Working, but something needs attention.", "bold yellow"),
    "unavailable": ("Memory is unavailable.", "bold red"),
}


# Maintenance


def show_maintenance(report: MaintenanceReport) -> None:
    from ...features.curation.scheduling import MaintenanceMode

    applied = report.mode is MaintenanceMode.APPLY
    counts = ", ".join(f"{number} {what}" for what, number in report.counts.items())
    if counts:
        outcome = counts if applied else f"with --apply, {counts}"
    else:
        outcome = "no change" if report.model_calls or report.stopped else "nothing new is due"
    title = "Memory maintenance" if applied else "Memory review, changing nothing"
    say(f"{title}: {outcome}. Model calls: {report.model_calls}.", "bold")
    changes = sorted(report.changed, key=lambda change: change.what)
    for what, group in groupby(changes, key=lambda change: change.what):
        lines = [
            (f"{wording().person(c.about)}: " if c.about else "")
            + shorten(one_line(c.text), 160)
            + (f" [{c.ref.short}]" if c.ref and applied else "")
            for c in group
        ]
        _section(what.capitalize(), lines)
    if hidden := sum(report.counts.values()) - len(report.changed):
        say(f"\nNot quoted here, as they are private to other chats: {hidden}.")
    _section("Skipped", [f"{each.task}: {each.why}" for each in report.skipped])
    _section("Would ask you", [_waiting(each) for each in report.waiting if not each.id])
    _section("Waiting for you", [f"{w.id}: {_waiting(w)}" for w in report.waiting if w.id])
    if any(each.id for each in report.waiting):
        say('Reply "memory approve ID" or "memory reject ID", or use `deltos approve ID`.', "dim")
    if report.waiting_elsewhere:
        say(f"\n`deltos pending` shows {report.waiting_elsewhere} more waiting for you.")
    if report.stopped:
        say(f"\nStopped early: {report.stopped}. The next run goes on from here.")
    if report.undo:
        say(f"\nTo take it all back: {report.undo}", "dim")


def show_answer(result: CitedAnswer) -> None:
    say(result.answer or "Memory does not tell.")
    _section(
        "From",
        [
            f"{item.at:%Y-%m-%d} {wording().person(item.author)}: "
            f"{shorten(one_line(item.excerpt or item.text), 160)} [{item.ref.short}]"
            for item in result.citations
        ],
    )


def show_schedule(result: Schedule) -> None:
    for job in result.jobs:
        show_fields(job)
    if not result.jobs:
        say("There is no maintenance job. `deltos schedule create` makes one.")
    if result.every_turns:
        say(f"A short maintenance runs in the background every {result.every_turns} turns.")
    elif result.jobs and not result.gateway_running:
        note(
            "The job fires only while the Hermes gateway runs, and it is not running. Without "
            "one, use: deltos config learning true"
        )


def _waiting(item: WaitingItem) -> str:
    from ...features.curation.approval import WaitingState

    text = shorten(one_line(item.text.replace("\n", "; ")), 400)
    return text if item.state is WaitingState.QUESTION else f"{text} ({item.why})"


def _section(title: str, lines: list[str]) -> None:
    if lines:
        say(f"\n{title}", "bold")
        more = len(lines) - _MAX_LINES
        bullets(lines[:_MAX_LINES] + [f"and {more} more"] * (more > 0))


# Set-up, health and settings


def show_setup(report: SetupReport) -> None:
    if report.outcome == "planned":
        say(f"The plan for {report.home}:", "bold")
        for number, step in enumerate(report.plan, 1):
            say(f"  {number}. {step}")
        say("\nNone of this was done. Run it at a terminal, or take the defaults with --yes:")
        say(f"    {wording().program} setup --yes", "cyan")
        return
    if report.doctor is None:
        say("Nothing was changed.")
        return
    sources = report.imported.sources if report.imported else []
    say("Done", "bold")
    bullets([report.done[0], *map(_import_summary, sources), *report.done[1:]])
    for source in sources:
        bullets(source.warnings, "yellow")
    if report.profile:
        say("\nWhat Deltos knows about you", "bold")
        bullets(shorten(line, 200) for line in report.profile)
    else:
        say("\nDeltos knows little about you yet. It will remember what you tell Hermes.")
    _suggestions(report.next_steps)
    say()
    say(*_HEADLINES["ok" if report.doctor.ok else "attention"])
    _concerns(report.doctor.concerns)
    if report.home != Home.default().root:
        say(
            "To run later commands on this home, set HERMES_HOME to it, or use `hermes deltos`.",
            "dim",
        )


def _import_summary(report: ImportReport) -> str:
    nouns = {"messages": "message", "sessions": "conversation", "facts": "fact"}
    new = [count(n, noun) for key, noun in nouns.items() if (n := report.outcome[key]["new"])]
    left_out = ", ".join(f"{kind}: {number:,}" for kind, number in report.left_out.items())
    line = f"Imported {', '.join(new) or 'nothing new'} from {_import_place(report)}."
    return f"{line} Left out: {left_out}." if left_out and new else line


def show_status(report: StatusReport) -> None:
    say(*_HEADLINES[report["status"]])
    _concerns([each for each in report["concerns"] if not each.optional])
    if report["incidents"]:
        rows = [(i.at, i.during, i.count, i.message) for i in report["incidents"]]
        table(
            ("Last", "During", "Times", "What"),
            rows,
            "\nFailures that were caught (`status --clear` dismisses them)",
        )
    say()
    sections = {k: v for k, v in report.items() if k not in ("status", "concerns", "incidents")}
    if wording().verbose:
        pairs((name, _status_lines(facts)) for name, facts in sections.items())
    else:
        pairs(_status_in_words(sections))
    _suggestions([each for each in report["concerns"] if each.optional])


def _status_in_words(found: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield a line for each of the checks of `status` that has something to tell a user."""
    if held := found.get("counts"):
        parts = [
            f"{count(held['messages'], 'message')} in {count(held['sessions'], 'conversation')}",
            count(held["facts"], "fact"),
            held["typed_records"] and count(held["typed_records"], "record") + " of applications",
            held["candidates"] and count(held["candidates"], "possible fact") + " to review",
            held["forgotten"] and f"{held['forgotten']:,} forgotten",
        ]
        yield "Remembers", ", ".join(filter(None, parts))
    if (cost := found.get("prompts")) and cost["turns"]:
        turns, silent = cost["turns"], cost["turns"] - cost["turns_with_a_block"]
        parts = [
            f"{count(cost['characters'], 'character')} in the last "
            + (count(turns, "turn") if turns > 1 else "turn"),
            turns > 1 and f"{round(cost['characters'] / turns):,} on average",
            turns > 1 and silent and f"nothing in {silent:,} of them",
        ]
        yield "Added to prompts", ", ".join(filter(None, parts))
    elif cost:
        yield "Added to prompts", "nothing yet"
    if search := found.get("semantic"):
        yield (
            "Searches",
            "by words and by meaning" if search["on"] else f"by words ({search['reason']})",
        )
    if learning := found.get("learning"):
        calls = learning["model_calls"]
        used = (
            f"{count(calls, 'call')} to your model, {learning['characters_sent']:,} characters sent"
        )
        yield "Learning", ("on" if learning["on"] else "off") + (f"; {used}" if calls else "")
    if upkeep := found.get("maintenance"):
        parts = [
            upkeep["job"] and f"scheduled ({upkeep['job']})",
            upkeep["every_turns"] and f"every {count(upkeep['every_turns'], 'turn')}",
            upkeep["last_run"] and f"last run on {upkeep['last_run'][:10]}",
        ]
        yield "Maintenance", ", ".join(filter(None, parts))
    if people := found.get("people"):
        yield "Your accounts", people["owner_accounts"]
        yield "Users", "only you" if people["single_user"] else None
    if private := found.get("off_record"):
        patterns = private.get("excluded_patterns")
        chats = [*private.get("switched_off", ()), *private.get("excluded_chats", ())]
        yield (
            "Off the record",
            ", ".join([*chats, count(patterns, "pattern")] if patterns else chats),
        )
    for remote in (each for each in found.values() if isinstance(each, dict) and "remote" in each):
        when = remote["synced_at"] and f"last on {remote['synced_at'][:10]}"
        behind = remote["backlog"] and f"{count(remote['backlog'], 'change')} to send"
        yield "Shared with", ", ".join(filter(None, [remote["remote"], when, behind]))
    yield "Time zone", found.get("timezone", {}).get("zone")
    size = found.get("store", {}).get("bytes")
    yield "Kept in", f"{found['path']} ({size / 1e6:,.1f} MB)" if size else found["path"]
    yield "Version", found.get("store", {}).get("release")


def show_diagnosis(diagnosis: Diagnosis) -> None:
    for line in diagnosis.mended:
        say(f"Mended: {line}", "green")
    if diagnosis.ok:
        say(*_HEADLINES["ok"])
    _concerns(diagnosis.concerns)
    _suggestions(diagnosis.suggestions)
    for line in diagnosis.notes:
        note(line)


def _concerns(concerns: list[Concern]) -> None:
    for concern in concerns:
        say(f"- {concern.message}")
        if concern.fix:
            say(f"    {wording().command(concern.fix)}", "cyan")


def _suggestions(suggestions: list[Concern]) -> None:
    if suggestions:
        say("\nIf you like", "bold")
        _concerns(suggestions)


def _status_lines(facts: object) -> object:
    """Put a section's short values on one line, and each long one on its own."""
    if not isinstance(facts, dict):
        return facts
    given = {key.replace("_", " "): value for key, value in facts.items() if value is not None}
    short = {key: value for key, value in given.items() if len(str(value)) <= 30}
    return [line for line in (short, *({k: v} for k, v in given.items() if k not in short)) if line]


def show_connection(result: AgentConnection) -> None:
    if not result.diff:
        say(f"{result.settings} needs no change.", "bold")
    elif result.mode == "apply":
        done = "Added Deltos's hooks to" if result.connected else "Took Deltos's hooks out of"
        say(f"{done} {result.settings}.", "bold")
    else:
        say(f"With --apply, this changes in {result.settings}:", "bold")
        for line in result.diff.split("\n"):
            say(line, {"+": "green", "-": "red"}.get(line[:1], "dim"))
    for line in result.notes:
        say(f"\n{line}")


def show_settings(values: SettingValues) -> None:
    rows = [
        (key, json.dumps(value), Settings.model_fields[key].description)
        for key, value in values.items()
    ]
    table(("Setting", "Value", "Meaning"), rows)


def show_verified(result: Verified) -> None:
    if result.ok:
        epoch = f" (epoch {result.epoch})" if wording().verbose else ""
        say(f"The store, its index and the record of what was forgotten agree{epoch}.")
    bullets((*result.problems, *result.warnings), "yellow")


def show_index(result: Indexed) -> None:
    if result.model is None:
        say(result.note or "Words are indexed.")
    else:
        made = count(result.embedded, "memory", "memories")
        say(f"Made {made} searchable by meaning, with {result.model}.")


def show_backup(result: BackedUp) -> None:
    say(f"Wrote the memory and its settings to {result.file} ({result.bytes / 1e6:,.1f} MB).")


def show_restoration(result: Restoration) -> None:
    if wording().verbose:
        show_fields(result)
        return
    verb = "Restored" if result.mode == "apply" else "Would restore"
    say(f"{verb} {count(result.records, 'memory', 'memories')}.", "bold")
    if result.blocked:
        say(f"- Forgotten or corrected since the backup, and staying so: {result.blocked:,}.")
    if missing := len(result.missing_current_content):
        say(f"- The backup lacks the newer wording of {missing:,} of them. --verbose lists those.")
    if result.settings:
        say(f"- Settings from the backup: {', '.join(result.settings)}.")
    if left_out := ", ".join(result.settings_left_out):
        say(f"- Set these again, since they connect to other machines: {left_out}.")
    if result.previous_store:
        say(f"- The memory as it was before is kept in {result.previous_store}.")
    if not result.freshness_proven:
        say("- This machine cannot know what you had Deltos forget after the backup was made.")
        if result.mode == "apply":
            say("  Forget any such thing again, then confirm that the memory is up to date:")
            say(f"    {wording().command('deltos recover --apply')}", "cyan")


def show_recovery(result: Recovered) -> None:
    if result.problem is None:
        say("Nothing needs recovering.")
    elif result.mode == "apply" and not wording().verbose:
        say("Accepted. Memory goes on from what it holds now.")
    else:
        say(f"Found: {result.problem}")


# Imports, exports and sync


def show_import(result: ImportReport) -> None:
    _import_source(result)
    _import_next_steps([result], result.run, result.backup_path)


def show_imports(result: CombinedReport) -> None:
    if not result.sources:
        say(f"Found nothing to import in {result.home}.")
        return
    for number, source in enumerate(result.sources):
        if number:
            say()
        _import_source(source)
    _import_next_steps(result.sources, result.run, result.backup_path)


def show_export(result: Exported) -> None:
    say(f"Wrote {' and '.join(map(str, result.files))} ({result.bytes:,} bytes).")
    for warning in result.warnings:
        say(f"- {warning}", "yellow")


def _import_source(result: ImportReport) -> None:
    from ...features.importers.report import ImportPreview

    say(f"{result.source['kind']}: {_import_place(result)}", "bold")
    rows = [
        (
            _PLAIN_KINDS.get(name, name.replace("_", " ")),
            *(f"{number:,}" if number else "" for number in fates.values()),
        )
        for name, fates in result.outcome.items()
        if result.counts[name] and name != "session_peers"
    ]
    if rows:
        table(("", "New", "Here already", "Forgotten"), rows)
    if isinstance(result, ImportPreview) and (peers := result.preview["peers"][:_MAX_PEERS]):
        names = [
            shorten(one_line(peer["id" if wording().verbose else "display_name"]), 40)
            for peer in peers
        ]
        more = ", …" * (result.counts["peers"] > len(peers))
        say(f"People: {', '.join(names)}{more}")
    if result.left_out:
        say("Left out:")
        for kind, number in result.left_out.items():
            say(f"{number:>9,}  {kind}")
    for warning in result.warnings:
        say(f"- {warning}", "yellow")


def _import_place(result: ImportReport) -> object:
    return (
        result.source.get("path") or result.source.get("db_path") or result.source.get("base_url")
    )


def _import_next_steps(reports: list[ImportReport], run: str | None, backup: Path | None) -> None:
    store = reports[0].target["db_path"]
    command = wording().program
    if store != Home.default().store:
        command += f" --db {quote(str(store))}"
    if reports[0].mode == "dry-run":
        has_news = any(fates["new"] for report in reports for fates in report.outcome.values())
        say("\nAdd --apply to import it." if has_news else "\nThere is nothing new.")
    elif run is None:
        say("\nThere was nothing new.")
    else:
        say()
        pairs(
            [
                ("backup", backup),
                ("to take it back", f"{command} undo {run} --apply"),
                ("to search by meaning", f"{command} index"),
            ]
        )


def show_sync(result: SyncReport) -> None:
    for each in result.exchanges:
        moved = f"sent {each.sent:,}, received {each.received:,}"
        say(f"{each.remote}: {moved if each.sent or each.received else 'nothing new'}")
        if each.refilled:
            note("The database had lost changes, so this store offered it everything again.")
        if each.set_aside:
            table(
                ("Going", "What", "Why"),
                [(a.direction, a.what, a.reason) for a in each.set_aside[:_MAX_DEAD_LETTERS]],
                f"Set aside: {len(each.set_aside):,} (--retry tries them again)",
            )
    if result.rivals:
        note(f"Concurrent corrections wait for review: {result.rivals}. See `deltos sync rivals`.")


def show_kept(side: ConflictingVersion) -> None:
    say(f"Kept [{side.ref.short}] {side.text}")


def show_conflicts(conflicts: list[SyncConflict]) -> None:
    rows = [
        (
            role,
            s.ref.short,
            f"{s.written:%Y-%m-%d %H:%M}",
            s.status,
            wording().audience(s.audience),
            s.text,
        )
        for each in conflicts
        for role, s in (("served", each.served), ("rival", each.rival))
    ]
    table(("", "Ref", "Written", "Status", "Audience", "Text"), rows)
    note("Settle each with `deltos sync keep REF`.")
