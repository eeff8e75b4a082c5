"""Views of rendered text, of deliveries and of the feed."""

from ...interfaces.cli.output import pairs, say, table
from ...interfaces.cli.views import view
from ...text.quoting import one_line, shorten
from .feed import Page, Repair
from .results import Admission, NotRendered, Rendered


@view.register
def _rendered(result: Rendered) -> None:
    pairs([("status", result.status), ("words", result.words), ("omitted", result.omitted)])
    say(f"\n{result.body}\n")
    table(
        ("Fact", "Source", "Span", "Value is in the span"),
        ((s.fact_id, s.source, "{}-{}".format(*s.span), s.verbatim) for s in result.segments),
    )


@view.register
def _not_rendered(result: NotRendered) -> None:
    pairs([("status", result.status), ("field", result.field), ("reason", result.reason)])


@view.register
def _admission(result: Admission) -> None:
    handoff, receipt = result.handoff, result.receipt
    pairs(
        [
            ("decision", result.decision),
            ("field", receipt.field),
            ("reason", receipt.reason),
            ("delivery", ": ".join(filter(None, (handoff.status, handoff.reason, handoff.detail)))),
            ("envelope", receipt.envelope_id),
        ]
    )
    if result.envelope:
        say(f"\n{result.envelope.body}")
    if handoff.status == "unknown":
        say("\nThe sink may have received it. Look there before delivering again.", "yellow")


@view.register
def _page(page: Page) -> None:
    if page.reset:
        say("Empty the index first: this begins a listing of everything.", "yellow")
    _differences(page)
    say(f"\n{'More follows' if page.more else 'Up to date'}. Go on with: --cursor {page.cursor}")


@view.register
def _repair(repair: Repair) -> None:
    if not (repair.upserts or repair.removals):
        say(f"The index agrees with the store ({repair.held:,} refs).")
        return
    _differences(repair)
    if repair.more:
        say("\nMore is missing. Add these, then reconcile again.", "yellow")


def _differences(page: Page | Repair) -> None:
    table(
        ("Do", "Ref", "Text or reason"),
        [
            *(("remove", removal.ref, removal.reason) for removal in page.removals),
            *(
                ("upsert", each.ref, shorten(one_line(each.text[:400]), 80))
                for each in page.upserts
            ),
        ],
    )
