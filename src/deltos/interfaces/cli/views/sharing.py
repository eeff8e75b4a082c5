"""Views of an exchange and of rival corrections."""

from ....operations.sync import Rivalry, RivalVersion, Synced
from ..output import note, say, table
from . import LISTINGS, view

_ASIDES_SHOWN = 20


@view.register
def _synced(result: Synced) -> None:
    for each in result.exchanges:
        moved = f"sent {each.sent:,}, received {each.received:,}"
        say(f"{each.remote}: {moved if each.sent or each.received else 'nothing new'}")
        if each.refilled:
            note("The database had lost changes, so this store offered it everything again.")
        if each.set_aside:
            table(
                ("Going", "What", "Why"),
                [(a.direction, a.what, a.reason) for a in each.set_aside[:_ASIDES_SHOWN]],
                f"Set aside: {len(each.set_aside):,} (--retry tries them again)",
            )
    if result.rivals:
        note(f"Concurrent corrections wait for review: {result.rivals}. See `deltos sync rivals`.")


@view.register
def _kept(side: RivalVersion) -> None:
    say(f"Kept [{side.ref.short}] {side.text}")


def _rivalries(rivalries: list[Rivalry]) -> None:
    rows = [
        (role, s.ref.short, f"{s.written:%Y-%m-%d %H:%M}", s.status, s.audience, s.text)
        for each in rivalries
        for role, s in (("served", each.served), ("rival", each.rival))
    ]
    table(("", "Ref", "Written", "Status", "Audience", "Text"), rows)
    note("Settle each with `deltos sync keep REF`.")


LISTINGS[Rivalry] = _rivalries
