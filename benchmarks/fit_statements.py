"""Fit the statement classifier, and cross-validate it by line and by domain.

    ./dev bench fit_statements [--prefeval CASES CUES] [--write]

It learns from benchmarks/invented/*.txt, and from PrefEval's sentences if they are given.
"""

import argparse
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix

from deltos.text import frames, statements
from deltos.text.sentences import sentences
from deltos.text.statements import LABELS, Classifier, clauses, describe, find_statements

from .cases import read_cases
from .measure import print_table

INVENTED = Path(__file__).with_name("invented")
_MARK = re.compile(r"\[\[(\w)\|(.*?)\]\]", re.DOTALL)
_LETTERS = dict(zip("hcispf", LABELS, strict=True))
_LEAST_WORD, _LEAST_FEATURE, _LEAST_WEIGHT = 5, 4, 0.05
_PENALTY = 1.0
#: The source of lines that may hold unmarked statements, but tell of no change.
_NO_NEWS = "prefeval, other turns"


@dataclass(frozen=True)
class Line:
    """A message, with the span and label of each statement. The label may be unknown."""

    source: str
    text: str
    marks: tuple[tuple[int, int, str | None], ...]

    def mark_at(self, start: int, end: int) -> tuple[int, int, str | None] | None:
        for mark in self.marks:
            if 2 * (min(end, mark[1]) - max(start, mark[0])) >= min(end - start, mark[1] - mark[0]):
                return mark
        return None


def invented_lines() -> Iterator[Line]:
    for path in sorted(INVENTED.glob("*.txt")):
        for raw in path.read_text(encoding="utf-8").splitlines():
            text, marks, parts = "", [], _MARK.split(raw.replace("\\n", "\n"))
            for plain, letter, clause in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
                text += plain + clause
                marks.append((len(text) - len(clause), len(text), _LETTERS[letter]))
            if text := text + parts[-1]:
                yield Line(path.stem, text, tuple(marks))


def prefeval_lines(cases: Path, cues: Path) -> Iterator[Line]:
    """Yield the sentences that have cues as statements, and the unrelated chats as none."""
    labelled = map(json.loads, cues.read_text(encoding="utf-8").splitlines())
    lasting = {each["sentence"] for each in labelled if each["applies_to"]}
    seen = set()
    for case in read_cases(cases):
        evidence = {each for question in case.questions for each in question.evidence}
        personal = {m["session"] for m in case.messages if m["id"] in evidence}
        for message in case.messages:
            text = message["text"]
            if message["role"] != "user" or text in seen:
                continue
            seen.add(text)
            if message["session"] not in personal:
                yield Line("prefeval", text, ())
            elif message["id"] not in evidence:
                yield Line(_NO_NEWS, text, ())
            else:
                for sentence in lasting.intersection(sentences(text)):
                    yield Line("prefeval", sentence, ((0, len(sentence), None),))


def rearranged(lines: Sequence[Line]) -> Iterator[Line]:
    """Yield statements alone, and plain lines in pairs.

    Most invented statements stand beside a request, and most plain lines stand alone. Without
    these, the classifier would learn that from a message's shape.
    """
    plain = [line for line in lines if not line.marks and len(line.text) < 120]
    for one, other in zip(plain[::4], plain[1::4], strict=False):
        yield Line(one.source, f"{one.text.rstrip('.')}, {other.text}".replace("?,", "?"), ())
    for line in lines:
        for start, end, label in line.marks:
            if end - start < len(line.text) - 3:
                yield Line(line.source, line.text[start:end], ((0, end - start, label),))


def news_examples(lines: Sequence[Line]) -> Iterator[tuple[str, bool]]:
    """Yield messages that outdate an earlier one, and others. The pairs' model sees none."""
    for raw in (INVENTED / "changes-wording.jsonl").read_text(encoding="utf-8").splitlines():
        person = json.loads(raw)
        for sort in ("changes", "look_alikes"):
            for pair in person[sort]:
                yield from ((pair["old"], False), (pair["new"], sort == "changes"))
        yield from ((text, False) for text in person["chatter"])
    for raw in (INVENTED / "news.lines").read_text(encoding="utf-8").splitlines():
        yield raw[2:], raw.startswith("+")
    yield from ((line.text, False) for line in lines[::5] if line.source != "facts")


def fit(every: Sequence[Line]) -> Classifier:
    given = [line for line in every if line.source != _NO_NEWS]
    lines = [*given, *rearranged(given)]
    cut = [clauses(line.text) for line in lines]
    counts = Counter(
        word for found in cut[: len(given)] for word in {w for each in found for w in each.words}
    )
    told = [(clauses(text), is_news) for text, is_news in news_examples(every)]
    counts.update(w for found, is_news in told if is_news for each in found for w in each.words)
    vocabulary = frozenset(word for word, count in counts.items() if count >= _LEAST_WORD)
    rows = [
        (features, line.mark_at(clause.start, clause.end), line.source)
        for line, found in zip(lines, cut, strict=True)
        for clause, features in zip(found, describe(found, vocabulary), strict=True)
    ]
    # Facts teach the sorts alone: nobody types in the third person.
    typed = [(features, int(bool(mark))) for features, mark, source in rows if source != "facts"]
    labelled = [(f, list(LABELS).index(mark[2])) for f, mark, _ in rows if mark and mark[2]]
    no, yes = _regression(typed, 2)
    lasting = {name: yes[name] - no[name] for name in yes}
    marks = [sum(len(line.marks) for line in each) for each in (given, lines)]
    lasting["bias"] += math.log(marks[0] / marks[1])  # The copies made statements look commoner.
    labels = dict(zip(LABELS, map(_pruned, _regression(labelled, len(LABELS))), strict=True))
    no, yes = _regression([(set().union(*describe(f, vocabulary)), int(y)) for f, y in told], 2)
    news = _pruned({name: yes[name] - no[name] for name in yes})
    return Classifier(vocabulary, _pruned(lasting), labels, news)


def _regression(rows: Sequence[tuple[set[str], int]], classes: int) -> list[dict[str, float]]:
    counts = Counter(name for features, _ in rows for name in features)
    names = sorted(name for name, count in counts.items() if count >= _LEAST_FEATURE)
    column = {name: i for i, name in enumerate(names)}
    cells = [
        (i, column[n]) for i, (features, _) in enumerate(rows) for n in features if n in column
    ]
    x = csr_matrix((np.ones(len(cells)), tuple(np.array(cells).T)), (len(rows), len(names)))
    y = np.eye(classes)[[label for _, label in rows]]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        w = flat.reshape(-1, classes)
        scores = x @ w
        scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
        slope = x.T @ (np.exp(scores) - y) + 2 * _PENALTY * w
        return -(y * scores).sum() + _PENALTY * (w * w).sum(), slope.ravel()

    start, options = np.zeros(len(names) * classes), {"maxiter": 120}
    w = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x.reshape(-1, classes)
    return [dict(zip(names, each.tolist(), strict=True)) for each in w.T]


def _pruned(weights: dict[str, float]) -> dict[str, float]:
    return {name: round(w, 2) for name, w in weights.items() if abs(w) >= _LEAST_WEIGHT}


def tally(lines: Sequence[Line], model: Classifier) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in lines:
        in_game = frames.is_in_game(line.text, was_in_game=False)
        found = [] if in_game else find_statements(line.text, model)
        hits = {mark: each for each in found if (mark := line.mark_at(each.start, each.end))}
        counts.update(marks=len(line.marks), found=len(hits), plain=not line.marks)
        counts["sure"] += sum(each.confidence >= 0.6 for each in hits.values())
        counts["sorted"] += sum(LABELS[m[2]][0] is s.sort for m, s in hits.items() if m[2])
        if not line.marks:
            counts.update(taken=bool(found), surely=any(s.confidence >= 0.6 for s in found))
    return counts


def _row(name: str, n: Counter[str]) -> tuple[str, ...]:
    shares = (("found", "marks"), ("taken", "plain"), ("sure", "marks"), ("surely", "plain"))
    return (name, *(f"{n[a] / n[b]:.2f}" for a, b in (*shares, ("sorted", "found"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefeval", nargs=2, type=Path, metavar=("CASES", "CUES"))
    parser.add_argument("--write", action="store_true", help="replace the weights")
    arguments = parser.parse_args()
    lines = [
        *invented_lines(),
        *(prefeval_lines(*arguments.prefeval) if arguments.prefeval else ()),
    ]
    by_line: Counter[str] = Counter()
    for fold in range(5):
        model = fit([line for i, line in enumerate(lines) if i % 5 != fold])
        by_line += tally(
            [e for e in lines[fold::5] if e.source not in ("facts", "prefeval", _NO_NEWS)], model
        )
    rows = [_row("Lines held out", by_line)]
    for source in ("daily", "programming", "office"):
        model = fit([line for line in lines if not line.source.startswith(source)])
        held_out = [line for line in lines if line.source.startswith(source)]
        rows.append(_row(f"All of {source} held out", tally(held_out, model)))
    headings = ("Indexed", "Wrongly indexed", "At 0.6", "Wrongly at 0.6", "Right sort")
    print_table(("", *headings), rows)
    if arguments.write:
        model = fit(lines)
        weights = {
            "fitted_on": sorted({line.source for line in lines}),
            "vocabulary": sorted(model.vocabulary),
            "lasting": model.lasting,
            "labels": model.labels,
            "news": model.news,
        }
        text = json.dumps(weights, ensure_ascii=False, indent=0, separators=(",", ":"))
        statements.WEIGHTS_FILE.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
