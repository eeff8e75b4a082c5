"""Turning text in any script into the stemmed terms that the index holds and queries ask for.

Languages without one here are served at query time, by matching words that begin alike.
"""

import re
from functools import cache, lru_cache
from itertools import chain, pairwise

from .folding import fold
from .stopwords import ENGLISH

_IRREGULAR = {
    form: forms[0]
    for entry in """
        become,became begin,began,begun break,broke,broken bring,brought build,built buy,bought
        catch,caught child,children choose,chose,chosen come,came draw,drew,drawn
        drink,drank,drunk drive,drove,driven eat,ate,eaten fall,fell,fallen feed,fed feel,felt
        fight,fought find,found fly,flew,flown foot,feet forget,forgot,forgotten give,gave,given
        go,went,gone,goes,going grow,grew,grown hang,hung hear,heard hide,hid,hidden hold,held
        keep,kept knife,knives know,knew,known lead,led learn,learnt lend,lent lose,lost
        make,made man,men mean,meant meet,met mouse,mice pay,paid person,people ride,rode,ridden
        run,ran say,said see,saw,seen sell,sold send,sent shelf,shelves shoot,shot sing,sang,sung
        sit,sat sleep,slept speak,spoke,spoken spend,spent stand,stood steal,stole,stolen
        swim,swam,swum take,took,taken teach,taught tell,told think,thought throw,threw,thrown
        tooth,teeth understand,understood use,used,using wake,woke,woken wear,wore,worn wife,wives
        win,won woman,women write,wrote,written die,died,dying favorite,favourite,fave,fav
        color,colour,colours gray,grey mother,mom,mum,moms father,dad,dads
    """.split()
    for forms in [entry.split(",")]
    for form in forms[1:]
}
_INVARIANT = frozenset({"news", "evening", "morning", "series", "species", "lens", "during"})
_VOWEL = re.compile("[aeiouy]")
_SYLLABLE = re.compile("[aeiouy]+[^aeiouy]")
_SHORT = re.compile("[^aeiou]*[aeiouy][^aeiouwxy]")
_DERIVED = re.compile(
    "(?:i[sz]ation|ational|fulness|iveness|ation|ement|ment|ness|ful|ively|ive|ally|ly|al"
    "|i[sz]e|ate|ance|ence|ity|ous|(?<=[st])ion)$"
)
_CYRILLIC_ENDING = re.compile(
    "(?<=...)(?:иями|ями|ами|ого|его|ому|ему|ыми|ими|ешь|ете|ишь|ите|ться|тся|ов|ев|еи|ои|ии|ыи"
    "|ая|яя|ое|ее|ую|юю|ые|ие|ых|их|ым|им|ом|ем|ам|ям|ах|ях|ою|ею|ью|ия|ию|ів|[аяие]л[аои]|[аяие]ть"
    "|[аеиоуыьюяії])$"
)
_ARABIC_AFFIX = re.compile("^(?:[وبكف]?ال|لل)(?=..)|(?<=...)(?:ات|ون|ين|ها|تي|ة|ه|ي)$")


def stem(word: str) -> str:
    """Return the stem under which a folded word is indexed."""
    if word.isascii():
        return _english(_IRREGULAR.get(word, word)) if word.isalpha() else word
    if "\u0400" <= word[0] <= "\u04ff":
        return _CYRILLIC_ENDING.sub("", word)
    if "\u0600" <= word[0] <= "\u06ff":
        return _ARABIC_AFFIX.sub("", word)
    return word


def _english(word: str) -> str:
    if len(word) < 3 or word in _INVARIANT:
        return word
    word = _without_tense(_singular(word))
    ending = _DERIVED.search(word)
    if ending and len(_SYLLABLE.findall(word, 0, ending.start())) > 1 and ending.start() > 4:
        word = word[: ending.start()]
    if word.endswith("e") and len(word) > 3 and not _SHORT.fullmatch(word[:-1]):
        word = word[:-1]
    if word.endswith("y") and len(word) > 2 and word[-2] not in "aeiou":
        return word[:-1] + "i"
    return word[:-1] if word.endswith("ll") and len(word) > 5 else word


def _singular(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return word[:-2]
    if word.endswith("s") and not word.endswith(("ss", "us", "is")) and len(word) > 3:
        return word[:-1]
    return word


def _without_tense(word: str) -> str:
    if word.endswith("eed"):
        return word
    base = word.removesuffix("ing") if word.endswith("ing") else word.removesuffix("ed")
    if base == word or len(base) < 3 or not _VOWEL.search(base):
        return word
    if base[-1] == base[-2] and base[-1] not in "lszaeiouf" and len(base) > 3:
        return base[:-1]
    return base + "e" if _SHORT.fullmatch(base) or base.endswith(("at", "iz")) else base


MAX_TERM_CHARS = 64

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_KANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_HANGUL = "\uac00-\ud7a3"
_THAI_LIKE = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
_UNSPACED = _HAN + _KANA + _KATAKANA + _HANGUL + _THAI_LIKE

# \w leaves out the vowel signs of Indic scripts, which belong to their word.
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_SPACED_WORD = r"#?{0}+(?:['./:@_-]{0}+)*(?:\+\+|#)?"
_ASCII_WORD = re.compile(_SPACED_WORD.format("[a-z0-9]"))
_JOINERS = re.compile(r"['./:@_#+-]+")
_CONTRACTION = re.compile(r"'(?:s|m|d|re|ve|ll)$")
_CLUSTER = re.compile(r"\w\W*")
_KOREAN_PARTICLE = re.compile(
    "(?<=.)(?:에서는|에서|에게|한테|으로|부터|까지|입니다|이에요|예요|이야|이랑|에는|[은는이가을를의에도로와과만랑])$"
)


def words(text: str) -> list[str]:
    """Return the folded words of `text`. A run of a script without spaces counts as one."""
    folded = fold(text)
    return (_ASCII_WORD if folded.isascii() else _any_word()).findall(folded)


@cache  # slow to compile, and many processes never need it
def _any_word() -> re.Pattern[str]:
    runs = (f"[{script}]+" for script in (_HAN, _KANA, _KATAKANA, _HANGUL, _THAI_LIKE))
    return re.compile("|".join((*runs, _SPACED_WORD.format(_LETTER))))


def terms(text: str) -> list[str]:
    """Return every term of `text`, in order and with repeats."""
    return terms_of_each(words(text))


def terms_of_each(found: list[str]) -> list[str]:
    """Return the terms of several `words`, in order and with repeats."""
    are_short = max(map(len, found), default=0) <= MAX_TERM_CHARS
    return list(chain.from_iterable(map(_cached_terms if are_short else terms_of, found)))


def terms_of(word: str) -> tuple[str, ...]:
    """Return the terms under which one of `words` is indexed."""
    return _cached_terms(word) if len(word) <= MAX_TERM_CHARS else _terms(word)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and re.match(f"[{_UNSPACED}]", word) is not None


def pairs(run: str) -> tuple[str, ...]:
    """Return overlapping pairs of characters, which stand for words in unspaced scripts."""
    if "\uac00" <= run[0] <= "\ud7a3":
        run = _KOREAN_PARTICLE.sub("", run)
    units = _CLUSTER.findall(run) or [run]
    if len(units) == 1:
        return (units[0][:MAX_TERM_CHARS],)
    return tuple((a + b)[:MAX_TERM_CHARS] for a, b in pairwise(units))


def _terms(word: str) -> tuple[str, ...]:
    if is_unspaced(word):
        # A single Han character is often a whole word.
        return (
            (*pairs(word), *word) if len(word) > 1 and re.match(f"[{_HAN}]", word) else pairs(word)
        )
    if word in ENGLISH:
        return ()
    word = _CONTRACTION.sub("", word)
    parts = _JOINERS.split(word)
    stems = tuple(stem(part[:MAX_TERM_CHARS]) for part in parts if part and part not in ENGLISH)
    if len(parts) == 1 or "'" in word or len(word) > MAX_TERM_CHARS:
        return stems
    if word.endswith(("+", "#")) and len(parts) == 2:
        return (word,)  # C++ is not C
    # An identifier such as kiln-07 or lib/oven.py is found whole and by its parts.
    return (word, *stems)


_cached_terms = lru_cache(maxsize=65_000)(_terms)
