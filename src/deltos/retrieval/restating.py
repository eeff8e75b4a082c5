"""Judging whether a passage gives away something that a person said.

Sharing a word is not enough: "greys live 60 years" does not restate "Lives in Berlin". So a fitted
model weighs which words a sentence shares that its prompt did not supply, whether it speaks of
the person, and how close it is in meaning. `./dev bench forgetting --fit` fits it.
"""

import math
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from typing import Self

from ..text.folding import fold
from ..text.patterns import lazy_pattern
from ..text.sentences import sentences
from ..text.terms import terms, word_set, words
from .dense import DenseRetriever
from .fitted import RARE, fitted, probability, surprise
from .prompt import FILLER_EMPHASIS, read_prompt

_FORGET_WORDS = """forget erase delete remove wipe scrub purge rid vergiss lösche oublie efface
    olvida borra esquece dimentica vergeet zapomnij unut забудь удали 忘记 忘掉 删除 忘れ 잊어"""
_FRAME_WORDS = "user person everything fact memory stuff info information details bit part whole"
SECOND_PERSON = word_set(
    """you your yours you're you've you'd you'll user user's du dein deine deinem deinen deiner
    tu tú tus ton ta tes vous votre usted você teu tua seu sua ты твой твоя твоё вы ваш ваша
    dir dich deines te tuo tua jouw twój twoja twoje senin тебе тебя твоей твоего 你 您"""
)
#: A name or a number singles out what was said more than its frequency shows.
_PARTICULAR = 2.0
_NAME = lazy_pattern(r"(?<=[\w,] )[A-Z]\w+")
_RECALLS = lazy_pattern(
    r"\b(?:since|as|because|now that|while|after|with|given|considering|about|from|on|for)"
    r"(?: that| all| the| everything)? your?\b(?! (?:can|may|might|want|like|need|go)\b)"
    r"|\byou(?:'ve| have| had)? (?:mentioned|said|told|been)\b|\b(?:given|considering)\b"
)
_OWNS = lazy_pattern(
    r"\b(?:your|dein\w*|tus?|ton|ta|tes|votre|teu|tua|sua|seu|тво\w+)((?: \S+){1,4})"
)
_SUPPOSES = lazy_pattern(r"\b(?:if|when|whether|unless) you\b|\byou (?:can|could|might|may)\b")
#: Of all the sentences in one judgement, at most this many are compared by meaning.
_EMBEDDED = 80
_MAX_SENTENCES, _SENTENCE_CHARS = 120, 500


@cache  # Splitting these scripts takes a pattern that most processes never compile.
def forget_terms() -> frozenset[str]:
    """Return the terms of the verbs that ask for something to be forgotten."""
    return frozenset(terms(_FORGET_WORDS)) - frozenset("记掉除")


@cache
def _frame_terms() -> frozenset[str]:
    return forget_terms().union(terms(_FRAME_WORDS))


@dataclass(frozen=True, slots=True)
class TopicTerms:
    """The topic terms of one wording, each weighted by how unusual it is."""

    weights: dict[str, float]

    @classmethod
    def of(cls, text: str, speaker: str = "") -> Self:
        """Read them from `text`, leaving out the `speaker`'s name."""
        skip = _frame_terms().union(terms(speaker))
        names = set(terms(" ".join(_NAME.findall(text))))
        weights = {
            word.term: surprise(word.term) + _PARTICULAR * (is_particular and len(word.term) > 3)
            for word in read_prompt(text).words
            for is_particular in [word.term in names or _is_value(word.term) or "." in word.term]
            if word.term not in skip and (is_particular or word.emphasis > FILLER_EMPHASIS)
        }
        return cls(weights)

    @property
    def rarest(self) -> list[str]:
        return sorted(self.weights, key=self.weights.__getitem__, reverse=True)

    @property
    def values(self) -> set[str]:
        """The terms that hold a digit."""
        return set(filter(_is_value, self.weights))

    def share_in(self, found: Set[str]) -> float:
        held = sum(weight for term, weight in self.weights.items() if term in found)
        return held / sum(self.weights.values()) if held else 0.0


def _is_value(term: str) -> bool:
    return any(map(str.isdigit, term))


@dataclass(frozen=True, slots=True)
class Sayings:
    """The wordings of something that must not be given away."""

    topics: Sequence[TopicTerms]
    #: The same as text, as far as that may be known.
    texts: Sequence[str] = ()
    #: The name of the person whom they are about.
    name: str = ""
    #: Turns a term into the form that `topics` hold.
    key: Callable[[str], str] = field(default=str)

    @classmethod
    def of(cls, texts: Iterable[str], name: str = "") -> Self:
        found = {text: TopicTerms.of(text, name) for text in texts}
        found = {text: topics for text, topics in found.items() if topics.weights}
        return cls(list(found.values()), list(found), name)

    def held_by(self, text: str) -> frozenset[str]:
        return frozenset(map(self.key, set(terms(text))))

    def share_in(self, found: Set[str]) -> float:
        """Return the largest share of any one wording that these terms make up."""
        return max((each.share_in(found) for each in self.topics), default=0.0)

    def heaviest_in(self, found: Set[str]) -> float:
        held = (w for each in self.topics for term, w in each.weights.items() if term in found)
        return max(held, default=0.0)

    def is_echoed_in(self, text: str, prompt: str) -> bool:
        """Say whether `text` has much of one of them, with an unusual word, that `prompt` lacks."""
        held = self.held_by(text) - self.held_by(prompt)
        if not self.texts and self.heaviest_in(held) >= RARE + _PARTICULAR:
            return True  # These words were to leave no trace, so a rare name is too much.
        return any(
            len(own := each.weights.keys() & held) > 1
            and each.share_in(own) >= 0.5
            and max(each.weights[term] for term in own) >= RARE
            for each in self.topics
        )

    def is_named_in(self, text: str) -> bool:
        """Say whether `text` holds one of their rare names, numbers or addresses."""
        return self.heaviest_in(self.held_by(text)) >= RARE + _PARTICULAR


@dataclass(frozen=True, slots=True)
class Passage:
    """Some of what the assistant wrote, and the prompt that it answered."""

    text: str
    prompt: str
    #: Whether "you" is the person whom the sayings are about.
    is_to_subject: bool = True
    #: How close its message is in meaning, if that is known without the model.
    closeness: float = 0.3


@dataclass(frozen=True, slots=True)
class PassageVerdict:
    """Whether a passage gives the sayings away."""

    is_sure: bool = False
    is_possible: bool = False
    #: It holds nearly all the words of one of them, so it needs no provenance to be sure.
    is_plain: bool = False


def verdicts(
    sayings: Sayings,
    passages: Sequence[Passage],
    retriever: DenseRetriever,
    embedded: int = _EMBEDDED,
) -> list[PassageVerdict]:
    """Judge each passage by the sentence of it that is likeliest to give the sayings away."""
    found = []
    for passage, rows in zip(
        passages, sentence_features(sayings, passages, retriever, embedded), strict=True
    ):
        is_sure = is_possible = is_plain = False
        for row in rows:
            model = "semantic_restating" if "meaning" in row else "lexical_restating"
            sure, possible = fitted("thresholds", (f"{model}_sure", model)).weights
            chance = probability(model, row)
            is_whole = row["covered_unprompted"] > 0.95 and row["words_unprompted"] > 1.3
            is_about_them = passage.is_to_subject or row["speaks_of_them"]
            is_possible |= chance >= possible or is_whole
            if is_about_them and (chance >= sure or is_whole):
                is_sure = True
                is_plain |= row["covered"] >= 0.7
        found.append(PassageVerdict(is_sure, is_possible, is_plain))
    return found


def sentence_features(
    sayings: Sayings,
    passages: Sequence[Passage],
    retriever: DenseRetriever,
    embedded: int = _EMBEDDED,
) -> list[list[dict[str, float]]]:
    """Describe the sentences of each passage. Those of meaning go to the most promising ones."""
    described = [list(_of_words(sayings, passage)) for passage in passages]
    promising = sorted(
        (
            (probability("lexical_restating", row) + passage.closeness, sentence, passage, row)
            for passage, rows in zip(passages, described, strict=True)
            for sentence, row in rows
            if row["speaks_of_them"] or row["covered"] or len(rows) <= 4
        ),
        key=lambda each: -each[0],
    )[:embedded]
    texts = [text for _, sentence, passage, _ in promising for text in (sentence, passage.prompt)]
    if cosines := retriever.likeness(sayings.texts, texts):
        for (*_, row), own, prompts in zip(promising, cosines[::2], cosines[1::2], strict=True):
            row |= {
                "meaning": own,
                "meaning_of_prompt": prompts,
                "meaning_beyond_prompt": max(0.0, own - max(0.1, prompts)),
                "meaning_of_them": own * row["speaks_of_them"],
            }
    return [[row for _, row in rows] for rows in described]


def _of_words(sayings: Sayings, passage: Passage) -> Iterable[tuple[str, dict[str, float]]]:
    asked, name = sayings.held_by(passage.prompt), set(words(sayings.name)[:1]) - {"user"}
    every = {term for each in sayings.topics for term in each.weights}
    parts = sentences(passage.text)
    for sentence in parts[:_MAX_SENTENCES]:
        held, folded = sayings.held_by(sentence) & every, fold(sentence[:_SENTENCE_CHARS])
        unprompted, said = held - asked, {*words(folded), *folded[:80]}
        is_addressed = passage.is_to_subject and not SECOND_PERSON.isdisjoint(said)
        speaks_of_them = is_addressed or not name.isdisjoint(said)
        owned = sayings.held_by(" ".join(_OWNS.findall(folded))) if is_addressed else frozenset()
        covered = sayings.share_in(unprompted)
        yield (
            sentence[:_SENTENCE_CHARS],
            {
                "bias": 1.0,
                "covered": sayings.share_in(held),
                "covered_unprompted": covered,
                "words_unprompted": math.log1p(len(unprompted)),
                "rarest_unprompted": (sayings.heaviest_in(unprompted) / RARE) ** 2,
                "speaks_of_them": speaks_of_them,
                "speaks_of_them_in_its_words": speaks_of_them * covered,
                "calls_it_theirs": not owned.isdisjoint(every),
                "recalls": speaks_of_them and bool(_RECALLS.search(folded)),
                "supposes": bool(_SUPPOSES.search(folded)),
                "prompt_covered": sayings.share_in(asked),
                "length_of_reply": math.log(len(parts)) / 2,
            },
        )
