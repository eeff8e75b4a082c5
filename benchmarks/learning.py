"""What a model learns from invented people, given exactly what Deltos would send it.

./dev bench learning prompts PEOPLE.jsonl DIR    writes DIR/N.prompt.txt for each person, from 0
./dev bench learning apply PEOPLE.jsonl DIR      reads the model's replies from DIR/N.answer.txt

`apply` writes PEOPLE.learned.jsonl, which `./dev bench tasks` measures as "after learning".
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from deltos.features.curation.language_model import ChatMessage
from deltos.features.curation.maintenance import MaintenanceReport
from deltos.features.curation.scheduling import MaintenanceMode
from deltos.model.people import OPERATOR
from deltos.model.records import Kind
from deltos.operations.base import RequestContext
from deltos.operations.maintenance import approve, run_maintenance
from deltos.runtime.engine import Engine
from deltos.store.gate import Selection

from .cases import Case, loaded
from .measure import print_table, scratch
from .people import read_people


@contextmanager
def opened(case: Case) -> Iterator[RequestContext]:
    with (
        scratch() as folder,
        loaded(case, folder, semantic=False),
        closing(Engine(folder / case.name / "memory.db")) as engine,
    ):
        yield RequestContext(engine)


def learn(ctx: RequestContext, answer: str) -> tuple[str, MaintenanceReport]:
    """Run one call of learning that gets `answer`, and return its prompt and its report."""
    prompts = []

    def model(messages: Sequence[ChatMessage]) -> str:
        prompts.append("\n\n".join(f"[{m['role']}]\n{m['content']}" for m in messages))
        return answer

    report = run_maintenance(
        ctx, model, MaintenanceMode.APPLY, max_calls=1, min_messages=1, only_learning=True
    )
    return "".join(prompts[:1]), report


def write_prompts(cases: Sequence[Case], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, case in enumerate(cases):
        with opened(case) as ctx:
            prompt, report = learn(ctx, "{}")
        if report.stopped:
            raise SystemExit(f"{case.name} has said more than one packet holds")
        (folder / f"{number}.prompt.txt").write_text(prompt + "\n", encoding="utf-8")
    print(f"Wrote {len(cases)} prompts to {folder}.")


def active_facts(ctx: RequestContext) -> list[dict]:
    with ctx.store.read(OPERATOR) as gate:
        return [
            {
                "sentence": fact.text,
                "applies_to": list(fact.details.applies_to),
                "importance": fact.details.importance,
                "messages": [message.source_id for message in gate.evidence(fact)],
            }
            for fact in gate.select(Selection(kinds=[Kind.FACT]))
            if fact.source == "agent-reflection"
        ]


def apply_answers(cases: Sequence[Case], folder: Path, output: Path) -> None:
    rows, lines = [], []
    for number, case in enumerate(cases):
        answer = (folder / f"{number}.answer.txt").read_text(encoding="utf-8")
        with opened(case) as ctx:
            _, report = learn(ctx, answer)
            if report.waiting:  # These people tell far more in one packet than real ones do.
                approve(ctx, ids=["all"])
            facts = active_facts(ctx)
        for skipped in report.skipped:
            print(f"{number}: {skipped.why}")
        if not report.counts and report.stopped:
            print(f"{number}: the answer was refused, and the model would be asked again")
        told = {m["id"] for m in case.messages if m["role"] == "user" and "told" in m["id"]}
        found = told & {message for fact in facts for message in fact["messages"]}
        on_chatter = sum(told.isdisjoint(fact["messages"]) for fact in facts)
        rows.append((number, len(told), len(found), len(facts), on_chatter, len(report.waiting)))
        lines.append(json.dumps(facts, ensure_ascii=False) + "\n")
    output.write_text("".join(lines), encoding="utf-8")
    total = ("All", *map(sum, list(zip(*rows, strict=True))[1:]))
    headers = ("Person", "told", "in a fact", "facts", "on chatter alone", "needed approval")
    print_table(headers, [*rows, total])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["prompts", "apply"])
    parser.add_argument("people", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    cases = [case for case, _ in read_people(options.people)]
    if options.step == "prompts":
        write_prompts(cases, options.folder)
    else:
        apply_answers(cases, options.folder, options.people.with_suffix(".learned.jsonl"))


if __name__ == "__main__":
    main()
