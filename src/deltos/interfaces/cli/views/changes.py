"""Views of changes and of where a memory came from."""

from collections.abc import Sequence

from ....operations.facts import Revised
from ....operations.forgetting import Affected, Forgotten
from ....operations.history import ChangesetRow, Explanation, Relative, TracedVersion, Undone
from ....text.quoting import shorten
from ..output import pairs, say, table
from . import LISTINGS, view


@view.register
def _forgotten(result: Forgotten) -> None:
    verb = "erase" if result.erase else "forget"
    done = f"Would {verb}" if result.mode == "dry-run" else "Erased" if result.erase else "Forgot"
    say(f"{done} {result.count} record{'s' * (result.count != 1)}.", "bold")
    _affected(None, result.items)
    _affected("These come from the same words, and stay unless you name them too", result.spared)
    _affected("These say something like it, and stay unless you name them too", result.similar)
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
        rows = [(i.ref.short, i.kind, i.at.date(), i.why, i.text) for i in items]
        table(("Ref", "Kind", "When", "Why", "Text"), rows, title and f"\n{title}")


@view.register
def _revised(result: Revised) -> None:
    pairs(
        [
            *(
                ("ref", result.ref.short),
                ("replaces", result.replaces.short),
                ("text", result.text),
            ),
            *(("status", result.status), ("audience", result.audience)),
            ("no longer served", " ".join(ref.short for ref in result.stopped)),
            ("to take it back", result.changeset and f"deltos undo {result.changeset} --apply"),
        ]
    )


@view.register
def _explanation(result: Explanation) -> None:
    r = result.record
    pairs(
        [
            *(("ref", r.ref), ("kind", r.kind), ("text", r.text), ("state", _state(r))),
            *(("since then", r.correction), ("author", r.author), ("about", result.subject)),
            *(("said", r.at), ("audience", r.audience), ("session", result.session)),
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


@view.register
def _undone(result: Undone) -> None:
    verb = "Would undo" if result.mode == "dry-run" else "Undid"
    many = len(result.changesets) > 1
    say(
        f"{verb} {len(result.changesets)} changesets."
        if many
        else f"{verb} changeset {result.changesets[0]}."
    )
    if result.versions:
        _versions(None, result.versions)


def _history(entries: Sequence[ChangesetRow]) -> None:
    rows = [(e.id, e.at, e.actor, e.action, _what(e)) for e in entries]
    table(("No.", "When", "By", "Action", "What"), rows)


LISTINGS[ChangesetRow] = _history


def _what(entry: ChangesetRow) -> list[str]:
    lines = [f"[{v.ref.short}] {v.kind}, {v.status}: {_text(v, 70)}" for v in entry.versions[:3]]
    if entry.written > len(lines):
        lines.append(f"{entry.written:,} versions in all")
    remarks = (
        entry.reason and f"reason: {entry.reason}",
        entry.run and f"part of {entry.run}",
        entry.undone_by and f"undone by {entry.undone_by}",
    )
    return [*lines, *entry.changes[:3], *(remark for remark in remarks if remark)]


def _versions(title: str | None, versions: Sequence[TracedVersion]) -> None:
    rows = [(v.ref.short, v.written, _state(v), _text(v)) for v in versions]
    table(("Ref", "Written", "State", "Text"), rows, title)


def _relatives(title: str, relatives: Sequence[Relative]) -> None:
    if relatives:
        rows = [
            (
                v.ref.short,
                f"{r.relation} ({r.of.short})",
                v.kind,
                v.author,
                v.at.date(),
                _state(v),
                _text(v),
            )
            for r in relatives
            for v in [r.version]
        ]
        table(("Ref", "Link", "Kind", "Who", "When", "State", "Text"), rows, title)


def _state(version: TracedVersion) -> str:
    wording = {"source_revoked": "forgotten", "version_not_current": "out of date"}
    return wording.get(version.refusal, version.refusal) if version.refusal else "served"


def _text(version: TracedVersion, limit: int = 300) -> str:
    return shorten(" ".join(version.text.split()), limit) if version.text else "(no text)"
