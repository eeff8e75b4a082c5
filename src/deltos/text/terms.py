"""Turning text in any script into the terms that the index holds and queries ask for."""

import re
from functools import cache, lru_cache
from itertools import chain, pairwise

from .folding import fold
from .stemming import stem
from .stopwords import ENGLISH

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
    """The folded words of `text`. A run of a script without spaces counts as one."""
    folded = fold(text)
    return (_ASCII_WORD if folded.isascii() else _any_word()).findall(folded)


@cache  # slow to compile, and many processes never need it
def _any_word() -> re.Pattern[str]:
    runs = (f"[{script}]+" for script in (_HAN, _KANA, _KATAKANA, _HANGUL, _THAI_LIKE))
    return re.compile("|".join((*runs, _SPACED_WORD.format(_LETTER))))


def terms(text: str) -> list[str]:
    """Every term of `text`, in order and with repeats."""
    return terms_of_each(words(text))


def terms_of_each(found: list[str]) -> list[str]:
    """The terms of several `words`, in order and with repeats."""
    are_short = max(map(len, found), default=0) <= MAX_TERM_CHARS
    return list(chain.from_iterable(map(_cached_terms if are_short else terms_of, found)))


def terms_of(word: str) -> tuple[str, ...]:
    """The terms under which one of `words` is indexed."""
    return _cached_terms(word) if len(word) <= MAX_TERM_CHARS else _terms(word)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and re.match(f"[{_UNSPACED}]", word) is not None


def pairs(run: str) -> tuple[str, ...]:
    """Overlapping pairs of characters: what stands for words where no space marks them."""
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
