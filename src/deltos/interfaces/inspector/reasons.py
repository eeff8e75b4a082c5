"""Why a line was chosen, in a person's words."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...model.results import Block, Item
from ...text.block import Heading
from ...text.stopwords import ENGLISH
from ...text.terms import terms

_SECTIONS: dict[str, str] = {
    Heading.NOTICES: "The conversation was given this earlier, and it no longer holds.",
    Heading.IDENTITY: "It tells Hermes who is speaking.",
    Heading.CARD: "It is on the speaker's card, which each conversation is given once.",
    Heading.FACTS: "It is one of the newest facts about the speaker.",
    Heading.SUMMARY: "It sums up this conversation so far.",
    Heading.RELEVANT: "It bears on the prompt.",
}
#: Features that mean much the same to a reader are added up. The first pattern that fits wins.
_FEATURES = {
    r".*_(before|after|two_away)|.*(exchange|window).*": "the turns around it match",
    r"answers_.*|follows_question": "answers a matching question",
    r"session_.*|.*_session": "its conversation matches",
    r"meaning.*|soft_.*|prefix_matches": "similar in meaning",
    r".*word.*": "shares words",
    r".*person_asked|by_someone_else": "who is asked about",
    r"assistant_.*": "said by the assistant",
    r".*_period|latest_wanted": "the time asked about",
    r".*_wanted": "the sort of answer wanted",
    r"is_a_.*": "a stated memory",
    r"repeats_the_question": "repeats the question",
    r".*": "how it is worded",
}
_WORD = re.compile(r"(\w+)")


@dataclass(frozen=True, slots=True)
class Explained:
    line: str
    reason: str
    item: Item | None


def of_block(block: Block) -> list[Explained]:
    items = {f"[{item.ref.short}]": item for item in block.items}
    explained, reason = [], ""
    for line in block.text.split("\n")[1:]:
        if line in _SECTIONS:
            reason = _SECTIONS[line]
        else:
            item = items.get(line.rpartition(" ")[2])
            explained.append(Explained(line.removeprefix("- "), reason, item))
    return explained


def of_score(why: Mapping[str, float]) -> list[tuple[str, float]]:
    """The few things that weighed most, for or against."""
    totals: Counter[str] = Counter()
    for feature, part in why.items():
        label = next(words for form, words in _FEATURES.items() if re.fullmatch(form, feature))
        totals[label] += round(100 * part)
    heaviest = sorted(totals.items(), key=lambda pair: -abs(pair[1]))[:4]
    return [(label, total / 100) for label, total in heaviest if abs(total) >= 10]


def marked(text: str, query: str) -> list[tuple[str, bool]]:
    """`text` in pieces, each with whether it is a word of the query."""
    asked = {t for w in _WORD.findall(query) if w.casefold() not in ENGLISH for t in terms(w)}
    if not asked:
        return [(text, False)]
    return [(piece, not asked.isdisjoint(terms(piece))) for piece in _WORD.split(text)]
