"""Views of the policy registry."""

import json

from ...interfaces.cli.output import pairs, say, table
from ...interfaces.cli.views import LISTINGS, view
from ...text.quoting import shorten
from .assessment import Assessment, Block
from .book import SHORT_LENGTH, State
from .commands import Comparison, Recorded
from .registry import Inspection, RunRow
from .values import Gates, Trial

_LISTED_CASES = 20
_FOUND = {True: "found", False: "missed", None: "unobserved"}


@view.register
def _inspection(found: Inspection) -> None:
    policy = found.policy
    pairs(
        [
            ("policy", f"{found.id[:SHORT_LENGTH]}  {policy.name} ({policy.family})"),
            ("state", f"{_state(found)}, seq {found.seq}"),
            ("candidate", _brief(policy.body)),
            ("baseline", _brief(policy.baseline)),
            ("rests on", policy.rests_on),
            ("blocking", ", ".join(found.blocking)),
        ]
    )
    if found.assessment:
        say()
        _assessment(found.assessment, policy.protocol)
    if found.effective_state is State.EVALUATED and not found.blocking and not policy.effects:
        command = f"deltos policy admit {found.id[:SHORT_LENGTH]} --expected-seq {found.seq}"
        say(f"\nTo record that it may be used: {command}")
    if found.effective_state is State.ADMITTED:
        say("\nAdmission activates nothing: putting the policy to use is up to you.")


@view.register
def _comparison(result: Comparison) -> None:
    if result.passed:
        say("The candidate passes.\n", "bold green")
    else:
        say("The candidate does not pass.\n", "bold yellow")
    _inspection(result.policy)
    notable = [case for case in result.cases if not (case.baseline and case.candidate)]
    notable.sort(key=lambda case: case.baseline == case.candidate)
    if notable:
        table(
            ("Run", "Question", "Baseline", "Candidate", "Note"),
            (
                (c.run, shorten(c.question, 80), _FOUND[c.baseline], _FOUND[c.candidate], c.note)
                for c in notable[:_LISTED_CASES]
            ),
            "\nQuestions that were not found by both",
        )
    if len(notable) > _LISTED_CASES:
        say(f"and {len(notable) - _LISTED_CASES} more; --json lists them all", "dim")


@view.register
def _recorded(result: Recorded) -> None:
    say(f"Recorded as runs {result.runs[0]} to {result.runs[-1]}.")


def _assessment(a: Assessment, gates: Gates) -> None:
    is_enough = {Block.INSUFFICIENT, Block.UNOBSERVED}.isdisjoint(a.blocking)
    rows = [
        (
            "evidence",
            is_enough,
            f"{a.observed} observed, {a.unobserved} unobserved",
            f"at least {gates.min_observed} observed, at most {gates.max_unobserved} not",
        )
    ]
    if a.baseline and a.candidate:
        or_fast = f", or {gates.fast_enough_ms:g} ms" if gates.fast_enough_ms else ""
        rows += [
            (
                "quality",
                a.quality_gate_met,
                f"{a.candidate.success_rate:.0%} against {a.baseline.success_rate:.0%}: "
                f"{a.wins} won, {a.losses} lost, p = {a.p_value:.2g}",
                f"at least {gates.min_success_rate:.0%}, and a gain of {gates.min_gain:.0%}",
            ),
            (
                "latency",
                a.latency_gate_met,
                f"p95 {a.candidate.p95_ms:,.1f} ms against {a.baseline.p95_ms:,.1f} ms: "
                f"{a.p95_ratio:.2f} times",
                f"at most {gates.max_p95_ratio:g} times{or_fast}",
            ),
        ]
    table(("Gate", "Met", "Measured", "Needed"), rows)


def _policies(rows: list[Inspection]) -> None:
    table(
        ("Policy", "Name", "Family", "State", "Seq", "Blocking"),
        (
            (f.id[:SHORT_LENGTH], f.policy.name, f.policy.family, _state(f), f.seq, f.blocking)
            for f in rows
        ),
    )


def _runs(rows: list[RunRow]) -> None:
    table(
        ("Run", "Case", "Status", "Baseline", "Candidate"),
        ((r.id, r.case, r.status, _trial(r.baseline), _trial(r.candidate)) for r in rows),
    )


def _trial(trial: Trial | None) -> str | None:
    if trial is None:
        return None
    return f"{'success' if trial.success else 'failure'}, {trial.total_ms:,.1f} ms"


def _state(found: Inspection) -> str:
    automatic = " (automatic)" if found.effective_state is not found.state else ""
    return f"{found.effective_state}{automatic}"


def _brief(value: object) -> str | None:
    return None if value is None else shorten(json.dumps(value, ensure_ascii=False), 400)


LISTINGS[Inspection] = _policies
LISTINGS[RunRow] = _runs
