"""What the secret filter masks, what it wrongly alters, and what it costs.

    ./dev bench secret_filter [CASES.jsonl.xz ...] [--show] [--against FILE.py]

Reads each benchmarks/invented/secrets-*.jsonl. A line there is {"text", "secrets", "kind"}: each
{N} in the text stands for the Nth secret, which is given in parts so that no scanner takes the
file for a leak. A case without secrets must stay as it is. Of the case files' distinct messages,
the share that is altered is reported.
"""

import argparse
import json
import runpy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from deltos.text.secrets import MASK, remove_secrets

from .cases import read_cases
from .measure import print_table

INVENTED = Path(__file__).parent / "invented"
#: A secret counts as masked only if no stretch of this many of its characters is left.
LEAK_LENGTH = 5

Filter = Callable[[str], str]


@dataclass(frozen=True)
class SecretCase:
    template: str
    secrets: list[str]
    kind: str

    @property
    def text(self) -> str:
        text = self.template
        for number, secret in enumerate(self.secrets):
            text = text.replace(f"{{{number}}}", secret)
        return text

    def leaks(self, remove: Filter) -> list[str]:
        """Return the secrets of which a stretch is left that the words around do not explain."""
        left = remove(self.text).replace(MASK, "\0")
        return [
            secret
            for secret in self.secrets
            if any(left.count(part) > self.template.count(part) for part in _stretches(secret))
        ]


def _stretches(secret: str) -> Iterator[str]:
    for start in range(max(len(secret) - LEAK_LENGTH, 0) + 1):
        yield secret[start : start + LEAK_LENGTH]


def read_secret_cases(path: Path) -> list[SecretCase]:
    lines = path.read_text(encoding="utf-8").split("\n")
    return [
        SecretCase(raw["text"], ["".join(parts) for parts in raw["secrets"]], raw["kind"])
        for raw in map(json.loads, filter(None, lines))
    ]


def share(part: int, whole: int, digits: int = 1) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.{digits}%})" if whole else "none"


def report_invented(path: Path, filters: Mapping[str, Filter], show: bool) -> None:
    cases = read_secret_cases(path)
    harmless = [case.text for case in cases if not case.secrets]
    groups = {
        kind: [c for c in cases if c.kind == kind] for kind in sorted({c.kind for c in cases})
    }
    rows = []
    for name, group in (groups | {"all secrets": cases}).items():
        total = sum(len(case.secrets) for case in group)
        leaked = (sum(len(case.leaks(remove)) for case in group) for remove in filters.values())
        rows.append((f"Masked: {name}", *(share(total - each, total) for each in leaked)))
    altered = (sum(remove(text) != text for text in harmless) for remove in filters.values())
    rows.append(("Look-alikes altered", *(share(each, len(harmless)) for each in altered)))
    print_table((path.name, *filters), rows)
    for case in cases if show else ():
        left = remove_secrets(case.text)
        if case.leaks(remove_secrets) or (not case.secrets and left != case.text):
            print("missed:" if case.secrets else f"altered: {case.text!r} to", repr(left))


def report_messages(paths: list[Path], filters: Mapping[str, Filter], show: bool) -> None:
    rows = []
    for path in paths:
        texts = list({line["text"]: 0 for case in read_cases(path) for line in case.messages})
        altered, seconds = dict.fromkeys(filters, 0), dict.fromkeys(filters, 0.0)
        for text in texts:
            for name, remove in filters.items():
                start = time.process_time()
                left = remove(text)
                seconds[name] += time.process_time() - start
                altered[name] += left != text
                if show and left != text and remove is remove_secrets:
                    print(*(repr(line[:200]) for line in left.split("\n") if MASK in line))
        rows += [
            (path.name, name, share(altered[name], len(texts), 3), 1e6 * seconds[name] / len(texts))
            for name in filters
        ]
    print_table(("Messages", "Filter", "Altered", "Mean time, µs"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print what was missed or altered")
    parser.add_argument("--against", help="a Python file with another `remove_secrets`")
    arguments = parser.parse_args()
    filters: dict[str, Filter] = {"Deltos": remove_secrets}
    if arguments.against:
        filters[Path(arguments.against).name] = runpy.run_path(arguments.against)["remove_secrets"]
    for path in sorted(INVENTED.glob("secrets-*.jsonl")):
        report_invented(path, filters, arguments.show)
    if arguments.cases:
        report_messages(arguments.cases, filters, arguments.show)


if __name__ == "__main__":
    main()
