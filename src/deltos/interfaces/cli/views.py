"""How the result of each command is shown to a person. `VIEWS`, at the end, is the table.

Memories and changes to them are shown here, and reports on the store in `reports`.

Result types are imported for checking only, so that showing one result loads no other command.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any

from ...model.results import Block, Item, Recalled, SearchStatus
from ...operations.base import to_json
from ...runtime.plugins import load
from ...text.quoting import one_line, shorten
from .output import (
    bullets,
    note,
    pairs,
    print_json,
    say,
    show_fields,
    show_rows,
    table,
    undo_hint,
    wording,
)

if TYPE_CHECKING:
    from ...operations.facts import Card, Ended, Revised
    from ...operations.forgetting import Affected, Forgotten
    from ...operations.history import ChangesetRow, Explanation, Relative, TracedVersion, Undone
    from ...operations.listings import FactRow, SessionRow
    from ...operations.maintenance import BulkConsolidationPlan, ConsolidationPlan, Decided
    from ...operations.profile import ProfileChange, ProfileLine
    from ...operations.records import Reading
    from ...operations.review import PacketJson, Patched
    from ...operations.sessions import EarlierCure
    from ...retrieval.typed_search import Found

View = Callable[[Any], None]

_WHEN_EMPTY = {"search": "No fact has those words. `deltos recall` searches messages too."}


def show(command: str, result: object) -> None:
    """Print what `command` returned, and say so if it was only a preview."""
    if result == []:
        say(_WHEN_EMPTY.get(command, "(none)"))
    else:
        view_for(command)(result)
    if getattr(result, "mode", None) == "dry-run":
        note("This was a preview; nothing was changed.")


def view_for(command: str) -> View:
    """Return the view that `VIEWS` names for a command, or else the general one."""
    by_pattern = (v for key, v in VIEWS.items() if "*" in key and fnmatchcase(command, key))
    found = VIEWS.get(command) or next(by_pattern, show_fields)
    view: View = load(found) if isinstance(found, str) else found
    return view


def _columns(**headings: str) -> View:
    """Return a view of a listing that shows these attributes under these headings."""
    return partial(show_rows, headings=headings)


# What is remembered


def _sessions(sessions: list[SessionRow]) -> None:
    words = wording()
    about = words.conversations(each.id for each in sessions)
    rows = [
        {
            "when": each.updated_at[:16],
            "where": each.platform,
            "audience": each.audience,
            "project": about.get(each.id, ("", None))[1],
            "opening": about.get(each.id, (each.title, None))[0],
            "pinned": each.pinned or None,
            "id": each.id,
        }
        for each in sessions
    ]
    headings = ("Last active", "Where", "Who may know", "Project", "About", "Pinned", "Id")
    show_rows(rows, dict(zip(rows[0], headings, strict=True)))


_messages = _columns(
    id="No.", ref="Ref", created_at="When", peer_id="Who", content="Text", correction="Since then"
)
_facts = _columns(
    ref="Ref",
    subject_peer_id="About",
    content="Fact",
    status="Status",
    source="Source",
    updated_at="Changed",
)


def _fact(fact: FactRow) -> None:
    pairs(
        [
            *(
                ("ref", fact.ref.short),
                ("fact", fact.content),
                ("about", wording().person(fact.subject_peer_id)),
            ),
            *(("who may know", wording().audience(fact.audience)), ("status", fact.status)),
        ]
    )


def _card(card: Card) -> None:
    say(f"The card for {wording().person(card.peer)}", "bold")
    for ref, line in zip(card.refs, card.card, strict=True):
        say(f"[{ref.short}] {line}")
    for change in ("removed", "pending"):
        for line in (card.diff or {}).get(change, ()):
            say(f"{change}: {line}", "dim")


def _profile(lines: list[ProfileLine]) -> None:
    if lines:
        rows = [(e.ref.short, e.at.date(), "pinned" if e.pinned else e.sort, e.text) for e in lines]
        table(("Ref", "When", "Why", "Text"), rows)
    else:
        say("Nothing lasting has been said yet.")


def _profile_change(result: ProfileChange) -> None:
    for ref, line in zip(result.refs, result.lines, strict=True):
        say(f"[{ref.short}] {line}")
    if result.status != "active":
        say("It waits for approval; see `deltos pending`.")
    undo_hint(result.changeset)


def _recalled(found: Recalled) -> None:
    if found.items:
        rows = [
            (i.ref.short, i.at.date(), wording().person(i.author), i.kind, _item_text(i))
            for i in found.items
        ]
        table(("Ref", "When", "Who", "Kind", "Text"), rows)
    elif found.status is not SearchStatus.UNAVAILABLE:
        say("Nothing matched.")
    if found.why_not:
        say(f"\nThe ref you asked about: {found.why_not}")
    _note_reason(found.status, found.reason)


def _block(block: Block) -> None:
    if block.text:
        say(block.text)
    elif block.status is not SearchStatus.UNAVAILABLE:
        note("Nothing would be injected.")
    if block.relevance is not None:
        say(f"\nRelevance of history: {block.relevance:.2f} (it is injected from 0.50)")
        for item in block.items:
            say(
                f"[{item.ref.short}] {_score_parts(item) or 'given once in each conversation'}",
                "dim",
            )
    _note_reason(block.status, block.reason)


def _cure(cure: EarlierCure) -> None:
    say(cure.text or "(none)")


def _found(found: Found) -> None:
    if found.status is not SearchStatus.UNAVAILABLE:
        say(found.context or "Nothing matched.")
    if found.exclusions:
        table(("Ref", "Reason"), [(e.ref.short, e.reason) for e in found.exclusions], "\nLeft out")
    if found.coverage.candidate_truncated:
        note(f"Only the best {found.coverage.candidate_count} matches were considered.")
    _note_reason(found.status, found.reason)


def _reading(reading: Reading) -> None:
    if reading.text is None:
        note(f"{reading.ref} is not served: {reading.reason}")
        return
    say(reading.text)
    if remark := "This is a hypothesis." if reading.kind == "hypothesis" else reading.correction:
        note(remark)


def _item_text(item: Item) -> str:
    remarks = [
        item.correction,
        f"said {item.repeats} times" if item.repeats > 1 else None,
        _score_parts(item),
    ]
    return "\n".join(
        [" ".join((item.excerpt or item.text).split()), *(f"({r})" for r in remarks if r)]
    )


def _score_parts(item: Item) -> str | None:
    parts = ", ".join(f"{name} {part:+}" for name, part in list((item.why or {}).items())[:8])
    return f"score {item.score}: {parts}" if parts else None


def _note_reason(status: SearchStatus, reason: str | None) -> None:
    if reason:
        note(f"{status.capitalize()}: {reason}")


# Changes, and where a memory came from


def _forgotten(result: Forgotten) -> None:
    verb = "erase" if result.erase else "forget"
    done = f"Would {verb}" if result.mode == "dry-run" else "Erased" if result.erase else "Forgot"
    if result.has_changed:
        say("Memory has changed since that preview, so nothing was forgotten.", "yellow")
    say(f"{done} {result.count} record{'s' * (result.count != 1)}.", "bold")
    _affected(None, result.items)
    _affected("These come from the same words, and stay unless you name them too", result.spared)
    _affected("These may say the same, and stay unless you name them too", result.similar)
    say("\nOut of reach", "bold")
    for line in result.out_of_reach:
        say(f"- {line}")
    if result.erasure == "pending":
        say(
            "\nThe bytes are not gone yet: another program is reading the store. "
            "Run `deltos verify` later.",
            "yellow",
        )


def _affected(title: str | None, items: Sequence[Affected]) -> None:
    if items:
        rows = [(i.ref.short, i.kind, i.at.date(), i.why, _taken_and_kept(i)) for i in items]
        table(("Ref", "Kind", "When", "Why", "Text"), rows, title and f"\n{title}")


def _taken_and_kept(item: Affected) -> str | None:
    return f"{item.text} (keeps: {item.remainder})" if item.remainder else item.text


def _undo_command(changeset: int | None) -> str | None:
    return f"{wording().program} undo {changeset} --apply" if changeset else None


def _revised(result: Revised) -> None:
    pairs(
        [
            *(
                ("ref", result.ref.short),
                ("replaces", result.replaces.short),
                ("text", result.text),
            ),
            *(("status", result.status), ("who may know", wording().audience(result.audience))),
            ("no longer served", " ".join(ref.short for ref in result.stopped)),
            ("to take it back", _undo_command(result.changeset)),
        ]
    )


def _ended(result: Ended) -> None:
    then = result.successor
    pairs(
        [
            *(("ref", result.ref.short), ("text", result.text)),
            *(("held from", result.valid_from), ("held until", result.valid_until)),
            ("followed by", then and f"{then.content} [{then.ref.short}]"),
            ("no longer served", " ".join(ref.short for ref in result.stopped)),
            ("to take it back", _undo_command(result.changeset)),
        ]
    )


def _explanation(result: Explanation) -> None:
    r, conversation = result.record, result.session
    if conversation and (about := wording().conversations([conversation]).get(conversation)):
        conversation = f"{about[0]} ({', '.join(filter(None, [about[1], conversation]))})"
    pairs(
        [
            *(("ref", r.ref), ("kind", r.kind), ("text", r.text), ("state", _version_state(r))),
            *(
                ("since then", r.correction),
                ("by", wording().person(r.author)),
                ("about", wording().person(result.subject)),
            ),
            *(
                ("said", r.at),
                ("who may know", wording().audience(r.audience)),
                ("conversation", conversation),
            ),
            *(
                ("source", result.source),
                ("source id", result.source_id),
                ("shown in", result.shown_in),
            ),
        ]
    )
    if len(result.versions) > 1:
        _versions("\nVersions", result.versions)
    _relatives("\nIt comes from", result.parents)
    _relatives("\nWhat depends on it", result.dependents)


def _undone(result: Undone) -> None:
    verb = "Would undo" if result.mode == "dry-run" else "Undid"
    many = len(result.changesets) > 1
    say(
        f"{verb} {len(result.changesets)} changes."
        if many
        else f"{verb} change {result.changesets[0]}."
    )
    if result.versions:
        _versions(None, result.versions)


def _history(entries: Sequence[ChangesetRow]) -> None:
    rows = [(e.id, e.at, _actor(e.actor), e.action, _changeset_lines(e)) for e in entries]
    table(("No.", "When", "By", "Action", "What"), rows)


def _actor(actor: str) -> str:
    who, _, person = actor.partition(" for ")
    if not wording().verbose:
        who = {"operator": "you", "capture": "Deltos"}.get(who, who)
    return f"{who} for {wording().person(person)}" if person else who


def _changeset_lines(entry: ChangesetRow) -> list[str]:
    lines = [
        f"[{v.ref.short}] {v.kind}{'' if v.status == 'active' else f', {v.status}'}: "
        + _version_text(v, 70)
        for v in entry.versions[:3]
    ]
    if entry.written > len(lines):
        lines.append(f"and {entry.written - len(lines):,} more")
    remarks = (
        entry.reason and f"reason: {entry.reason}",
        entry.run and f"part of {entry.run}",
        entry.undone_by and f"undone by {entry.undone_by}",
    )
    return [*lines, *entry.changes[:3], *(remark for remark in remarks if remark)]


def _versions(title: str | None, versions: Sequence[TracedVersion]) -> None:
    rows = [(v.ref.short, v.written, _version_state(v), _version_text(v)) for v in versions]
    table(("Ref", "Written", "State", "Text"), rows, title)


def _relatives(title: str, relatives: Sequence[Relative]) -> None:
    if relatives:
        rows = [
            (
                v.ref.short,
                f"{r.relation} ({r.of.short})",
                v.kind,
                wording().person(v.author),
                v.at.date(),
                _version_state(v),
                _version_text(v),
            )
            for r in relatives
            for v in [r.version]
        ]
        table(("Ref", "Link", "Kind", "Who", "When", "State", "Text"), rows, title)


def _version_state(version: TracedVersion) -> str:
    wording = {"source_revoked": "forgotten", "version_not_current": "out of date"}
    return wording.get(version.refusal, version.refusal) if version.refusal else "served"


def _version_text(version: TracedVersion, limit: int = 300) -> str:
    return shorten(" ".join(version.text.split()), limit) if version.text else "(no text)"


# Review and maintenance


def _decided(result: Decided) -> None:
    if result.items:
        rows = ((item.id, wording().person(item.about), item.text) for item in result.items)
        table(("id", "about", "text"), rows, result.decision.capitalize())
    else:
        say(f"Nothing was {result.decision}.")
    undo_hint(result.changeset)
    if result.left:
        say(f"{result.left} more waiting; `all` leaves out questions and candidates.", "dim")


def _packet(document: PacketJson) -> None:
    print_json(to_json(document))


def _patched(result: Patched) -> None:
    if not result.validation.valid:
        say("The patch was refused, and nothing was changed:", "bold red")
        bullets(result.validation.errors)
        return
    if result.replayed:
        say("This patch was applied before; nothing was changed.")
        return
    say("The patch was applied." if result.mode == "apply" else "The patch is valid.", "bold")
    counts = result.would_write or result.writes
    if isinstance(counts, dict):
        pairs((name, value) for name, value in counts.items() if not isinstance(value, list))
    bullets(result.skipped)
    bullets([prompt["question"] for prompt in result.human_prompts or ()])
    undo_hint(result.changeset)


def _pair_plan(plan: ConsolidationPlan) -> None:
    subject, observer = map(wording().person, (plan.subject_peer_id, plan.observer_peer_id))
    say(f"About {subject}, as seen by {observer}", "bold")
    steps = [f"promote: {each.content}" for each in plan.candidate_promotions]
    steps += [f"drop as a duplicate: {each.content}" for each in plan.candidate_supersedes]
    steps += [f"put on the card: {line}" for line in plan.card_additions]
    for step in steps or ["nothing to do"]:
        say(f"- {one_line(step)}")
    undo_hint(plan.changeset)


def _all_pairs(plan: BulkConsolidationPlan) -> None:
    changed = [each for each in plan.pairs if each.changes_something]
    for each in changed:
        _pair_plan(each)
    say(f"Pairs with changes: {len(changed)} of {len(plan.pairs)}.")
    undo_hint(plan.run)


#: The view of each command, or of each that matches a pattern. A string names a function that is
#: imported when it is needed.
VIEWS: dict[str, View | str] = {
    "aliases": _columns(
        alias="Account or name", peer_id="Is", source="Source", verified="Verified"
    ),
    "apply-*": _patched,
    "approve": _decided,
    "around": _messages,
    "ask": "interfaces.cli.reports:show_answer",
    "card set": _card,
    "card show": _card,
    "cards": _columns(subject_peer_id="About", items="Card", updated_at="Changed"),
    "config": "interfaces.cli.reports:show_settings",
    "connect": "interfaces.cli.reports:show_connection",
    "consolidate": _pair_plan,
    "context": _block,
    "profile": _profile,
    "profile *": _profile_change,
    "session context": _block,
    "session cure": _cure,
    "correct": _revised,
    "doctor": "interfaces.cli.reports:show_diagnosis",
    "explain": _explanation,
    "export": "interfaces.cli.reports:show_export",
    "fact *": _fact,
    "facts": _facts,
    "forget": _forgotten,
    "history": _history,
    "import *": "interfaces.cli.reports:show_import",
    "import auto": "interfaces.cli.reports:show_imports",
    "maintain": "interfaces.cli.reports:show_maintenance",
    "maintenance": _all_pairs,
    "messages": _messages,
    "peers": _columns(id="Id", display_name="Name", kind="Kind", created_at="Since"),
    "pending": _columns(id="id", state="state", about="about", text="text", why="why"),
    "questions": _columns(id="id", asked_at="asked", question="question"),
    "read": _reading,
    "recall": _recalled,
    "reflection-maintenance": _packet,
    "reject": _decided,
    "end": _ended,
    "retract": _revised,
    "schedule": "interfaces.cli.reports:show_schedule",
    "schedule *": "interfaces.cli.reports:show_schedule",
    "schedule prompt": say,
    "search": _facts,
    "sessions": _sessions,
    "setup": "interfaces.cli.reports:show_setup",
    "backup": "interfaces.cli.reports:show_backup",
    "restore": "interfaces.cli.reports:show_restoration",
    "recover": "interfaces.cli.reports:show_recovery",
    "index": "interfaces.cli.reports:show_index",
    "share": _revised,
    "status": "interfaces.cli.reports:show_status",
    "sync": "interfaces.cli.reports:show_sync",
    "sync keep": "interfaces.cli.reports:show_kept",
    "sync rivals": "interfaces.cli.reports:show_conflicts",
    "typed-search": _found,
    "undo": _undone,
    "verify": "interfaces.cli.reports:show_verified",
    "*-packet": _packet,
    "demo": "interfaces.cli.foreground:show_demo",
    "serve": "interfaces.cli.foreground:show_address",
    "admit": "contrib.delivery.commands:show_admission",
    "changes": "contrib.delivery.feed:show_page",
    "demo admission": "contrib.delivery.commands:show_demo",
    "reconcile": "contrib.delivery.feed:show_repair",
    "render": "contrib.delivery.commands:show_rendering",
    "install-shim": "contrib.local_memory.plugin:show_shim",
    "policy *": "contrib.policies.commands:show_policy",
    "policy compare": "contrib.policies.commands:show_comparison",
    "policy list": "contrib.policies.commands:show_policies",
    "policy record": "contrib.policies.commands:show_recorded",
    "policy runs": "contrib.policies.commands:show_runs",
}
