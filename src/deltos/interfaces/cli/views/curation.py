"""Packets, patches, plans, the maintenance report and the schedule."""

from itertools import groupby

from ....contrib.local_memory.plugin import Shimmed
from ....features.curation.approval import State, Waiting
from ....features.curation.asking import Answer
from ....features.curation.maintenance.marks import Mode
from ....features.curation.maintenance.report import Report
from ....hosts.hermes.commands import Schedule
from ....operations.base import to_json
from ....operations.maintenance import AllPairsPlan, PairPlan
from ....operations.review import PacketJson, Patched
from ....text.quoting import one_line, shorten
from ..main import print_json
from ..output import note, pairs, say
from . import view

#: The report is also a chat message, so each of its lists is kept short.
_MAX_LINES = 12


@view.register
def _document(document: PacketJson) -> None:
    print_json(to_json(document))


@view.register
def _patched(result: Patched) -> None:
    if not result.validation.valid:
        say("The patch was refused, and nothing was changed:", "bold red")
        _bullets(result.validation.errors)
        return
    if result.replayed:
        say("This patch was applied before; nothing was changed.")
        return
    say("The patch was applied." if result.mode == "apply" else "The patch is valid.", "bold")
    counts = result.would_write or result.writes
    if isinstance(counts, dict):
        pairs((name, value) for name, value in counts.items() if not isinstance(value, list))
    _bullets(result.skipped)
    _bullets([prompt["question"] for prompt in result.human_prompts or ()])
    _undo_hint(result.changeset)


@view.register
def _pair_plan(plan: PairPlan) -> None:
    say(f"{plan.subject_peer_id}, as seen by {plan.observer_peer_id}", "bold")
    steps = [f"promote: {each.content}" for each in plan.candidate_promotions]
    steps += [f"drop as a duplicate: {each.content}" for each in plan.candidate_supersedes]
    steps += [f"put on the card: {line}" for line in plan.card_additions]
    for step in steps or ["nothing to do"]:
        say(f"- {one_line(step)}")
    _undo_hint(plan.changeset)


@view.register
def _all_pairs(plan: AllPairsPlan) -> None:
    changed = [each for each in plan.pairs if each.changes_something]
    for each in changed:
        view(each)
    say(f"Pairs with changes: {len(changed)} of {len(plan.pairs)}.")
    _undo_hint(plan.run)


@view.register
def _report(report: Report) -> None:
    applied = report.mode is Mode.APPLY
    counts = ", ".join(f"{count} {what}" for what, count in report.counts.items())
    if counts:
        outcome = counts if applied else f"with --apply, {counts}"
    else:
        outcome = "no change" if report.model_calls or report.stopped else "nothing new is due"
    title = "Memory maintenance" if applied else "Memory review, changing nothing"
    say(f"{title}: {outcome}. Model calls: {report.model_calls}.", "bold")
    changes = sorted(report.changed, key=lambda change: change.what)
    for what, group in groupby(changes, key=lambda change: change.what):
        lines = [
            (f"{c.about}: " if c.about else "")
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


@view.register
def _answer(result: Answer) -> None:
    say(result.answer or "Memory does not tell.")
    _section(
        "From",
        [
            f"{item.at:%Y-%m-%d} {item.author}: "
            f"{shorten(one_line(item.excerpt or item.text), 160)} [{item.ref.short}]"
            for item in result.citations
        ],
    )


@view.register
def _schedule(result: Schedule) -> None:
    for job in result.jobs:
        view(job)
    if not result.jobs:
        say("There is no maintenance job. `deltos schedule create` makes one.")
    if result.every_turns:
        say(f"A short maintenance runs in the background every {result.every_turns} turns.")
    elif result.jobs and not result.gateway_running:
        note(
            "The job fires only while the Hermes gateway runs, and it is not running. Without "
            "one, use: deltos config maintain_every_turns 20"
        )


@view.register
def _shimmed(result: Shimmed) -> None:
    say(str(result.shim))
    cleanup = result.copied_skill_cleanup
    if cleanup.action:
        note(f"{'Removed' if cleanup.removed else 'Kept'} {cleanup.target}; {cleanup.action}.")


def _waiting(item: Waiting) -> str:
    text = shorten(one_line(item.text.replace("\n", "; ")), 400)
    return text if item.state is State.QUESTION else f"{text} ({item.why})"


def _section(title: str, lines: list[str]) -> None:
    if lines:
        say(f"\n{title}", "bold")
        more = len(lines) - _MAX_LINES
        _bullets(lines[:_MAX_LINES] + [f"and {more} more"] * (more > 0))


def _bullets(lines: list[str]) -> None:
    for line in lines:
        say(f"- {one_line(line)}")


def _undo_hint(change: int | str | None) -> None:
    if change:
        say(f"To take it back: deltos undo {change} --apply", "dim")
