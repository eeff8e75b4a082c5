"""Reading a prompt as language: its topic words and what kind of answer it wants."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from ..text.dates import period_words
from ..text.folding import fold, storable
from ..text.patterns import lazy_pattern
from ..text.sentences import sentences, stated_and_asked
from ..text.small_talk import is_small_talk
from ..text.terms import (
    ENGLISH,
    FILLER,
    MEASURES,
    OTHER_LANGUAGES,
    UNSPACED,
    is_unspaced,
    pairs,
    terms,
    terms_of,
    word_set,
    words,
)

#: Of a longer prompt, only this many characters at each end are read.
_READ_CHARS = 12_000
_FOCUS_CHARS = 420

_UNSPACED_STOP = lazy_pattern("|".join(sorted(map(fold, UNSPACED), key=len, reverse=True)))
_KOREAN_STOP = word_set("내 내가 나 나는 나의 제 제가 저 저는 저의 우리 그 이 뭐 몇 좀 왜")
_HIRAGANA = lazy_pattern("[\u3041-\u309f]")
_FIRST_PERSON = word_set("i i'm i've i'd my me mine myself we our")
_POINTS_BACK = word_set("that it its this those they them their he she him her his there then")

_ASKING = "wh", "how", "and ", "tell me about", "tell me wh"
_WHEN = re.compile(r"\bwhen\b|\b(?:what|which) (?:year|month|date|day|time)\b|\bhow long\b")
_AMOUNT = re.compile(r"\bhow (?:many|much|long|old|often|far)\b|\b(?:total|average|number of)\b")
_NAME = re.compile(r"\b(?:where|who|which|name|named|called|title)\b")
_WHY = re.compile(r"\b(?:why|warum|wieso|por ?que|pourquoi|почему)\b|为什么|なぜ")
_SEVERAL = re.compile(
    r"\bhow many\b|\b(?:total|both|different|all the)\b"
    r"|\b(?:what|which)(?: \w+){0,3}? \w+[^s ]s (?:do|does|did|has|have|are|were)\b"
)
_ADVICE = re.compile(
    r"\b(?:recommend|suggest|advi[cs]|ideas?\b|tips?\b|should (?:i|we)|best|good|plan\b|pick|choose"
    r"|help me|find (?:me|us)|what are some|ways to|how (?:to|can i|should i)\b)"
)
_OF_ASSISTANT = re.compile(
    r"\byou(?:'ve| have| had)? (?:\w+ed|said|told|gave|wrote|made|sent)\b|\bdid you\b"
    r"|\byour (?:\w+ )?(?:answer|advice|suggestion|recommendation|list|idea)s?\b"
    r"|\b(?:our|the) (?:previous|last|earlier) (?:\w+ )?(?:chat|conversation|discussion)\b"
)
_OF_JOINT_WORK = re.compile(r"\b(?:did|have|had) we\b|\bwe \w+ed\b|\bwhat was the (?:fix|solution)")
_OF_THE_PAST = re.compile(
    r"\b(?:did|was|were|have|had|am) (?:i|we|my|our)\b|\b(?:remind me|remember wh|recall wh)"
    r"|^(?:do|does|is|are) (?:i|we|my|our) (?!need|have to|should)"
    r"|\b(?:wh\w+|how(?: \w+){1,3})(?:'?s| is| are| was| were) (?:\w+ ){0,4}(?:my|our)\b"
    r"|\b(?:wh\w+(?: \w+){0,3}|how (?:many|much|often|long)(?: \w+){0,4}) do (?:i|we)\b"
)
#: These look back only in a question. In a statement they bring news.
_ASKS_OF_THE_PAST = re.compile(
    r"\b(?:i|we) (?:(?!need)\w+ed|said|told|had|was(?! (?:wonder|think|hop)ing))\b"
    r"|\b(?:remember|recall|again|earlier|last time)\b"
)
_OF_LAST_CONVERSATION = re.compile(
    r"\b(?:we|you and i)\b.{0,60}\b(?:last(?: time)?|before|earlier|previously)\W*$"
    r"|\b(?:last|previous) (?:conversation|chat|session)\b|\blast time we\b"
    r"|\bwhere (?:were we|(?:did |had )?we (?:leave off|left off|stop))|\bwhat (?:were|did) we\b"
)
_OF_PLANS = re.compile(
    r"\b(?:coming up|upcoming|(?:i|we) (?:got |have )?(?:any(?:thing)? )?(?:planned|plans|booked)"
    r"|(?:my|our) (?:plans|schedule|calendar|agenda)"
    r"|what(?:'?s| is) (?:on|happening)|what (?:do|have) (?:i|we) (?:have|got)"
    r"|was steht (?:\w+ ){0,3}an|que (?:tengo (?:pendiente|planeado)|planes (?:tengo|tenemos)))\b"
)
_OF_THE_SPEAKER = re.compile(r"\b(?:about|of) (?:me|myself)\b|\bwho (?:am i|i am)\b")
#: The same question in other languages, folded. It must be nearly the whole prompt.
_KNOW = (
    "wei(?:ss|ß)t|wissen|erinner|erzähl|sab(?:es?|éis)|recuerd|acuerd|lembr|conh?oc?e|sais|savez"
    "|connais|souvien|sai|ricord|weet|herinner|vet|ved|wiesz|pamięt|víš|știi|tahu|ketahui|biết"
    "|знае|помни|пам.ята|ξέρεις|تعرف|יודע"
)
_ABOUT_ME = (
    "(?:über|von|an) mi(?:ch|r)|(?:de|sobre) mim?|(?:sur|de) moi|(?:di|su) me"
    "|(?:over|van) m(?:ij|e)|om m[ie]g|o mn(?:ie|ě)|despre mine|tentang (?:saya|aku)|về tôi"
    "|обо мне|про мен[ея]|για μένα|عني|עליי?"
)
_OF_THE_SPEAKER_ELSEWHERE = fold(
    rf"(?:{_KNOW}).{{0,30}}? (?:{_ABOUT_ME})(?: \w+){{0,2}}[^\w]*$"
    rf"|(?:^| )(?:{_ABOUT_ME}) (?:{_KNOW})\w*[^\w]*$"
    r"|^[^\w]*(?:wer bin ich|quién soy|qui suis-je|chi sono|quem sou|кто я)(?: \w+)?[^\w]*$"
    "|(?:hakkımda|benimle ilgili) ne|tiedät minusta|tudsz rólam|รู้อะไรเกี่ยวกับ(?:ฉัน|ผม)"
    "|[关關][于於]我[^的].{0,8}(?:知道|了解|记得|記得)|[对對]我[^的]{0,4}了解|我是[谁誰]"
    "|(?:知道|了解|记得|記得).{0,3}我的?(?:什[么麼]|多少|哪些)"
    "|(?:私|僕|俺|わたし)(?:について|のこと).{0,10}(?:知|覚え)"
    "|(?:나|저)에 ?대해.{0,10}(?:알|아는|기억)|मेरे बारे में.{0,12}(?:जान|पता|याद)"
)
#: Words that ask for a survey without narrowing it to a topic.
_OVERVIEW_TERMS = frozenset(
    terms("""last time session let's leave left stop work speak cover happen recap summary summarize
             summarise pick learn everything far stored saved memory information
             come plan book schedule calendar agenda ahead next steht tengo tenemos
             pendiente planeado planes""")
)


class Overview(Enum):
    """A subject that a prompt asks about as a whole."""

    LAST_CONVERSATION = auto()
    THE_SPEAKER = auto()
    PLANS = auto()


class Language(Enum):
    """The language that a prompt seems to be in."""

    ENGLISH = auto()
    OTHER = auto()
    UNKNOWN = auto()  # bare keywords in plain ASCII


@dataclass(frozen=True, slots=True)
class Word:
    """One word of a prompt, and how much it counts."""

    term: str
    written: str
    #: 1 for a topic word; less for filler, for half a word, or for the bulk of a long paste.
    emphasis: float
    #: Whether it is in the prompt's question, and not in what leads up to that.
    is_asked: bool = False


@dataclass(frozen=True, slots=True)
class Prompt:
    """What can be read from a prompt without the store."""

    text: str  # the part that asks, where the whole is long
    whole: str
    words: list[Word]
    language: Language
    first_person: bool
    possessive: bool
    points_back: bool
    asks: bool
    wants_time: bool
    wants_amount: bool
    wants_name: bool
    wants_reason: bool
    #: It asks for a count or a list, whose items may have been told on different days.
    wants_several: bool
    #: It asks for a recommendation or a plan, which taste and circumstances bear on.
    wants_advice: bool
    about_assistant: bool
    #: It asks what the speaker and the assistant did, or what the assistant said.
    about_joint_work: bool
    about_the_past: bool
    states_and_asks: bool
    #: It only greets, thanks, agrees or says to go on.
    is_small_talk: bool
    #: Set if it asks for an overview, and names no topic.
    overview: Overview | None

    @property
    def is_foreign(self) -> bool:
        return self.language is Language.OTHER

    @property
    def is_keywords(self) -> bool:
        """Whether it is one or two bare words, as typed into a search box."""
        return self.language is not Language.ENGLISH and len(self.text.split()) <= 2

    @property
    def is_follow_up(self) -> bool:
        """Whether it leans on the turn before, as "and when was that?" does."""
        topics = sum(word.emphasis for word in self.words if word.emphasis > FILLER_EMPHASIS)
        continues = self.points_back or self.text.lower().startswith(("and ", "what about "))
        return (
            self.asks
            and not (self.overview or self.is_small_talk)
            and (topics == 0 or (continues and topics <= 2))
        )


FILLER_EMPHASIS = 0.3
BULK_EMPHASIS = 0.25


def read_prompt(text: str) -> Prompt:
    if len(text) > 2 * _READ_CHARS:
        text = f"{text[:_READ_CHARS]}\n{text[-_READ_CHARS:]}"
    text = storable(text).strip()
    focus = _focus(text)
    folded = fold(focus)
    written = words(focus)
    language, stop = _language(written, folded)
    found = _topic_words(written, stop)
    wants_time, wants_amount = bool(_WHEN.search(folded)), bool(_AMOUNT.search(folded))
    dating = set(words(period_words(focus)))
    for term, word in found.items():
        if word.written in dating or ((wants_time or wants_amount) and word.written in MEASURES):
            found[term] = Word(term, word.written, FILLER_EMPHASIS)
    stated, asked = stated_and_asked(focus)
    question = fold(" ".join(asked)) or folded
    is_question = bool(asked) or (
        len(stated) == 1 and folded.startswith((*_ASKING, "do you", "find"))
    )
    for term in _topic_words(words(question), stop).keys() & found.keys():
        found[term] = Word(term, found[term].written, found[term].emphasis, is_asked=True)
    if focus != text:
        for word in _topic_words(words(text), stop).values():
            found.setdefault(
                word.term, Word(word.term, word.written, BULK_EMPHASIS * word.emphasis)
            )
    return Prompt(
        text=focus,
        whole=text,
        words=list(found.values()),
        language=language,
        first_person=not _FIRST_PERSON.isdisjoint(written),
        possessive="my" in written or "our" in written,
        points_back=not _POINTS_BACK.isdisjoint(written),
        asks="?" in folded or folded.startswith(_ASKING),
        wants_time=wants_time,
        wants_amount=wants_amount,
        wants_name=bool(_NAME.search(folded)),
        wants_reason=bool(_WHY.search(folded)),
        wants_several=bool(_SEVERAL.search(folded)),
        wants_advice=bool(_ADVICE.search(folded)),
        about_assistant=bool(_OF_ASSISTANT.search(folded)),
        about_joint_work=bool(_OF_JOINT_WORK.search(folded) or _OF_ASSISTANT.search(folded)),
        about_the_past=bool(
            _OF_THE_PAST.search(question) or (is_question and _ASKS_OF_THE_PAST.search(question))
        ),
        states_and_asks=bool(stated and asked),
        is_small_talk=is_small_talk(text),
        overview=_overview(folded, found.values()),
    )


def _overview(folded: str, found: Iterable[Word]) -> Overview | None:
    if len(folded) < 90 and re.search(_OF_THE_SPEAKER_ELSEWHERE, folded):
        return Overview.THE_SPEAKER
    if any(word.emphasis > FILLER_EMPHASIS and word.term not in _OVERVIEW_TERMS for word in found):
        return None
    if _OF_PLANS.search(folded):
        return Overview.PLANS
    if _OF_THE_SPEAKER.search(folded):
        return Overview.THE_SPEAKER
    return Overview.LAST_CONVERSATION if _OF_LAST_CONVERSATION.search(folded) else None


def _focus(text: str) -> str:
    """In a long prompt, the request is in its questions, or else at its two ends."""
    if len(text) <= _FOCUS_CHARS:
        return text
    parts = sentences(text)
    last = len(parts) - 1
    questions = [i for i in range(last, -1, -1) if parts[i].endswith(("?", "？"))][:2]
    if questions and not _POINTS_BACK.isdisjoint(words(parts[questions[0]])):
        questions.append(max(0, questions[0] - 1))
    chosen: dict[int, str] = {}
    room = _FOCUS_CHARS
    for i in dict.fromkeys(questions or (last, 0)):
        if room > 40:
            chosen[i] = parts[i][-room:] if i else parts[i][:room]
            room -= len(chosen[i])
    return " ".join(chosen[i] for i in sorted(chosen))


def _language(written: list[str], folded: str) -> tuple[Language, frozenset[str]]:
    """The language whose function words the prompt uses most, and those words."""
    english = sum(word in ENGLISH or word in FILLER or "'" in word for word in written)
    stop = max(OTHER_LANGUAGES.values(), key=lambda known: len(known.intersection(written)))
    other = sum(word in stop for word in written)
    foreign_letters = sum(not word.isascii() for word in written)
    if english and english >= other and 2 * foreign_letters <= len(written) - english:
        return Language.ENGLISH, frozenset()
    # One such word among bare keywords is no sign: "son birthday", "Plan C".
    convincing = other > 1 or (other and (foreign_letters or "?" in folded))
    if convincing and not stop.issuperset(written):
        return Language.OTHER, stop
    return (Language.OTHER if foreign_letters else Language.UNKNOWN), frozenset()


def _topic_words(written: list[str], stop: frozenset[str]) -> dict[str, Word]:
    found: dict[str, Word] = {}
    for word in dict.fromkeys(written):
        if is_unspaced(word):
            for piece in _unspaced_words(word):
                found.setdefault(piece.term, piece)
            continue
        parts = word.split("'") if stop else [word]
        for part in parts:
            terms = () if part in stop else terms_of(part)
            for i, term in enumerate(terms):
                emphasis = FILLER_EMPHASIS if part in FILLER else 0.6 if i else 1.0
                found.setdefault(term, Word(term, term if i else part.removesuffix("'s"), emphasis))
    return found


def _unspaced_words(run: str) -> list[Word]:
    if run in _KOREAN_STOP:
        return []
    # Hiragana is mostly grammar, and a pair is only part of a word.
    emphasis = (0.0 if len(run) == 1 else 0.2) if _HIRAGANA.match(run) else 0.7
    pieces = _UNSPACED_STOP.split(run) if emphasis else []
    return [Word(term, term, emphasis) for piece in pieces if piece for term in pairs(piece)]
