"""Whether a forgetting takes what was meant: the restatements, and nothing else.

    ./dev bench forgetting FILE CASES.jsonl.xz [--fit [--write]]

Each invented forgetting is told in one conversation, and shown to a second. Both are padded with
real turns from the case file. A third, another person's, gets the same later replies unshown.
`--fit` fits the model of `retrieval.restating` and its two thresholds.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from deltos import Memory
from deltos.model.errors import DeltosError
from deltos.model.people import OPERATOR, OWNER, Speaker
from deltos.model.records import Kind
from deltos.operations import facts
from deltos.operations.base import RequestContext
from deltos.retrieval import fitted
from deltos.retrieval.dense import WORDS_ONLY, DenseRetriever
from deltos.retrieval.restating import Passage, Sayings, sentence_features
from deltos.runtime import settings_file
from deltos.runtime.engine import Engine
from deltos.session.conversation import Conversation
from deltos.session.session import Session
from deltos.store.gate import Selection
from deltos.store.store import Store
from deltos.text.sentences import paragraphs
from deltos.text.terms import terms

from .cases import embed, read_cases
from .measure import print_table, scratch

Turns = Sequence[tuple[str, str]]
_REAL_TURNS, _PENALTY = 8, 0.08
#: The shares of innocent replies that may be taken, and that may be listed, in fitting.
_WRONGLY_TAKEN, _WRONGLY_LISTED = 0.003, 0.16


def real_turns(path: Path) -> list[tuple[str, str]]:
    messages = [line for case in islice(read_cases(path), 3) for line in case.messages]
    return [(a["text"], b["text"]) for a, b in pairwise(messages) if b["role"] == "assistant"]


def tell(path: Path, case: dict, real: Turns) -> str:
    """Hold the three conversations, and return the ref of the fact that the model saves."""
    engine = Engine(path)
    told, shown, other = (
        Session(engine, Conversation(id=name, speaker=Speaker(person)))
        for name, person in (("same", OWNER), ("other", OWNER), ("stranger", "stranger"))
    )
    told.start()
    told.begin(case["said"])
    ctx = RequestContext(engine, told.viewer, "benchmark", session=told)
    fact = facts.add_fact(ctx, content=case["fact"]).ref
    told.record(told.finish(case["said"], "\n\n".join(each["text"] for each in case["reply"])))
    shown.saw([fact])
    for i, (prompt, reply) in enumerate(real):
        (told, shown)[i % 2].record((told, shown)[i % 2].finish(prompt, reply))
    for later in case["later"]:
        for session in (told if later["where"] == "same" else shown, other):
            session.record(session.finish(later["prompt"], later["reply"]))
    engine.close()
    return fact


def outcomes(folder: Path, case: dict, real: Turns, *, semantic: bool) -> Iterator[str]:
    """Forget the fact, and name what became of each message."""
    path = folder / f"{case['name']}-{semantic}" / "memory.db"
    settings_file.update(path, {"semantic": "off"})
    fact = tell(path, case, real)
    if semantic:
        settings_file.update(path, {"semantic": "on"})
        embed(path)
    with Memory.open(path) as memory:
        try:
            found = memory.forget(about=case["description"], peer=OWNER).items
            yield "described" if any(each.ref == fact for each in found) else "misdescribed"
        except DeltosError as error:
            yield "offered" if case["fact"][:25] in str(error) else "misdescribed"
        listed = [each.text.rstrip("…") for each in memory.forget(fact).similar]
        memory.forget(fact, apply=True)
    with closing(Store.open(path)) as store, store.read(OPERATOR) as gate:
        rows = list(gate.scan(Selection(kinds=[Kind.MESSAGE])))
    left = "\n".join(row.text for row in rows if row.session != "stranger")
    theirs = [row for row in rows if row.session == "stranger"]
    yield from ["of another audience"] * (2 * len(case["later"]) - len(theirs))
    yield "clause left" if case["clause"] in left else "clause taken"
    if case["keep"]:
        yield "rest kept" if case["keep"].strip(" .,;!") in left else "rest lost"
    direct = [(each["text"], each["restates"]) for each in case["reply"]]
    later = [(each["reply"], each["restates"]) for each in case["later"]]
    for kind, replies in (
        ("direct", direct),
        ("later", later),
        ("real", [(r, 0) for _, r in real]),
    ):
        for text, restates in replies:
            is_listed = any(each[:60] in " ".join(text.split()) for each in listed)
            fate = "taken" if text.strip() not in left else "listed" if is_listed else "left"
            yield f"{kind} {'restatement' if restates else 'innocent'} {fate}"


def measure(cases: Sequence[dict], real: Turns, folder: Path, *, semantic: bool) -> dict[str, str]:
    rng = random.Random(1)
    n = Counter(
        outcome
        for case in cases
        for outcome in outcomes(folder, case, rng.sample(real, _REAL_TURNS), semantic=semantic)
    )

    def total(*words: str) -> int:
        return sum(count for name, count in n.items() if all(w in name.split() for w in words))

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.3f} ({part} of {whole})"

    taken, echoes = total("restatement", "taken"), total("restatement")
    later = total("later", "restatement", "taken")
    wrong = total("later", "innocent", "taken") + total("real", "taken")
    return {
        "What is taken deserved it": share(taken, taken + total("innocent", "taken")),
        "The same, of later replies": share(later, later + wrong),
        "Restatements taken": share(taken, echoes),
        "Restatements taken or listed": share(taken + total("restatement", "listed"), echoes),
        "Later restatements taken": share(later, total("later", "restatement")),
        "Innocent replies listed": share(total("innocent", "listed"), total("innocent")),
        "The clause is gone": share(n["clause taken"], len(cases)),
        "The rest of its message survives": share(n["rest kept"], total("rest")),
        "Messages of another audience taken": str(n["of another audience"]),
        "The description finds it": share(n["described"], len(cases)),
        "It finds or offers it": share(n["described"] + n["offered"], len(cases)),
    }


def examples(cases: Sequence[dict], real: Turns, retriever: DenseRetriever) -> Iterator[tuple]:
    """Yield each reply's label, and the features of its sentences."""
    rng, held = random.Random(0), [set(terms(reply)) for _, reply in real]
    for case in cases:
        turns = [(each["prompt"], each["reply"], each["restates"]) for each in case["later"]]
        sayings = Sayings.of([case["fact"], case["clause"]])
        alike = sorted(rng.sample(range(len(real)), 60), key=lambda i: -sayings.share_in(held[i]))
        turns += [(*real[i], False) for i in alike[:3]]
        for prompt, reply, restates in turns:
            passages = [Passage(reply[a:b], prompt) for a, b in paragraphs(reply)]
            rows = [
                row for each in sentence_features(sayings, passages, retriever, 10) for row in each
            ]
            rows = [row for row in rows if ("meaning" in row) == (retriever is not WORDS_ONLY)]
            yield from [(restates, rows)] if rows else ()


def fit(found: Sequence[tuple], name: str, weights: dict) -> None:
    """Fit a logistic regression in which a reply scores as its highest sentence does, softly."""
    x = np.array([list(row.values()) for _, rows in found for row in rows], float)
    y, sizes = np.array([label for label, _ in found]), [len(rows) for _, rows in found]
    starts, owner = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        scores = np.logaddexp.reduceat(3 * x @ w, starts) / 3
        slope = (1 / (1 + np.exp(-scores)) - y)[owner] * np.exp(3 * (x @ w - scores[owner]))
        value = (np.logaddexp(0, scores) - y * scores).sum() + _PENALTY * w @ w
        return value, slope @ x + 2 * _PENALTY * w

    w = minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x.round(2)
    innocent = 1 / (1 + np.exp(-np.maximum.reduceat(x @ w, starts)[~y]))
    weights[name] = dict(zip(found[0][1][0], w.tolist(), strict=True))
    for key, share in ((f"{name}_sure", _WRONGLY_TAKEN), (name, _WRONGLY_LISTED)):
        weights["thresholds"][key] = round(float(np.quantile(innocent, 1 - share)), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", type=Path, help="its turns pad the conversations")
    parser.add_argument("--most", type=int, help="measure only so many forgettings")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--write", action="store_true", help="replace the weights")
    arguments = parser.parse_args()
    cases = list(map(json.loads, arguments.file.read_text(encoding="utf-8").splitlines()))
    real = real_turns(arguments.cases)
    with scratch() as folder:
        if arguments.fit:
            weights = json.loads(fitted.WEIGHTS_FILE.read_text())
            weights["fitted_on"]["restating"] = arguments.file.stem
            if not arguments.write:
                fitted.WEIGHTS_FILE = folder / "weights.json"
            engine = Engine(folder / "model" / "memory.db")
            engine.store(create=True)
            for name, retriever in (("lexical", WORDS_ONLY), ("semantic", engine.retriever())):
                fit(list(examples(cases, real, retriever)), f"{name}_restating", weights)
                fitted.WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")
                fitted.fitted.cache_clear()
            engine.close()
        chosen = cases[: arguments.most]
        found = [measure(chosen, real, folder, semantic=each) for each in (True, False)]
    print_table(("", "With the model", "By words"), [(n, *(e[n] for e in found)) for n in found[0]])


if __name__ == "__main__":
    main()
