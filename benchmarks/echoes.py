"""How many messages are wrongly marked as repeating an outdated fact, and what looking costs.

Each history gets invented facts that nobody in it stated, which are then retracted. So any mark is
counted as wrong. In the second pass every conversation counts as having been shown every fact.
"""

import argparse
import re
import statistics
import tempfile
import time
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from deltos.model.people import OPERATOR
from deltos.model.records import Draft, Kind, Status
from deltos.retrieval.outdated import echoes
from deltos.store import impressions
from deltos.store.changeset import ChangeMeta
from deltos.store.gate import Selection
from deltos.store.impressions import Impression
from deltos.store.store import Store

from .cases import loaded, read_cases

FACTS = re.findall(
    r"\[\[\w\|(.*?)\]\]", Path(__file__).with_name("invented").joinpath("facts.txt").read_text()
)
MESSAGES = Selection(kinds=[Kind.MESSAGE])


def retract_facts(store, asker, texts=FACTS):
    """Save and retract the facts, as if they had held throughout, and return their versions."""
    with store.write(ChangeMeta("benchmark", "retract")) as change:
        audience = next(m.audience for m in change.gate.select(MESSAGES))
        same = {"author": asker, "subject": asker, "audience": audience}
        long_ago = datetime(2000, 1, 1, tzinfo=UTC)
        facts = [change.put(Draft(kind=Kind.FACT, text=t, at=long_ago, **same)) for t in texts]
        for fact in facts:
            change.revise(fact, status=Status.RETRACTED)
    return facts


def marked(store, role):
    """Return, for each message in this role, the echoes that are found in it."""
    with store.read(OPERATOR) as gate:
        return [echoes(gate, m) for m in gate.select(MESSAGES) if m.role == role]


def seconds(memory, case):
    start = time.process_time()
    for question in case.questions:
        memory.context(question.text, peer=case.asker, now=case.now)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--limit", type=int, default=10, help="how many histories")
    parser.add_argument("--facts", type=int, default=len(FACTS), help="how many to retract")
    parser.add_argument("--show", action="store_true", help="print each marked sentence")
    options = parser.parse_args()
    found = {"people's messages": [], "replies": [], "replies, shown every fact": []}
    ratios = []
    for case in islice(read_cases(options.cases), options.limit):
        with (
            tempfile.TemporaryDirectory() as scratch,
            loaded(case, Path(scratch, "plain"), semantic=False) as plain,
            loaded(case, Path(scratch, "changed"), semantic=False) as changed,
        ):
            store = Store.open(Path(scratch, "changed", case.name, "memory.db"))
            facts = retract_facts(store, case.asker, FACTS[: options.facts])
            turns = [(seconds(changed, case), seconds(plain, case)) for _ in range(25)]
            ratios.append(min(a for a, _ in turns) / min(b for _, b in turns))
            found["people's messages"] += marked(store, "user")
            found["replies"] += marked(store, "assistant")
            with store.write(ChangeMeta("benchmark", "show")) as change:
                sessions = [session.id for session in change.gate.sessions()]
                shown = (Impression(s, fact.version, 0) for s in sessions for fact in facts)
                impressions.save(change, shown)
            found["replies, shown every fact"] += marked(store, "assistant")
            store.close()
    print(f"{options.facts} retracted facts add {statistics.median(ratios) - 1:.0%} to context()")
    for name, each in found.items():
        print(f"{name}: {sum(map(bool, each))} of {len(each)} marked")
        for echo in (echo for some in each for echo in some) if options.show else ():
            print(f"    {echo.latest.text!r} in {echo.sentence[:160]!r}")


if __name__ == "__main__":
    main()
