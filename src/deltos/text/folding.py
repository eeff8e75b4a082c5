"""Making texts comparable, whatever their case, accents or Unicode form."""

import re
import unicodedata

# Accents of Latin, Greek and Cyrillic, Hebrew and Arabic points, and invisible joiners.
_MARKS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670\u00ad\u200c\u200d\ufe0f]"
)
# Letters that Unicode does not decompose, but that people type without their stroke.
_STROKED = {
    "ł": "l",
    "ø": "o",
    "đ": "d",
    "ð": "d",
    "ı": "i",
    "ħ": "h",
    "æ": "ae",
    "œ": "oe",
    "’": "'",
}
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def fold(text: str) -> str:
    """Return `text` in lower case, without accents, in one normal form."""
    if text.isascii():
        return text.lower()
    bare = _MARKS.sub("", unicodedata.normalize("NFKD", _tame(text)).casefold())
    for stroked, plain in _STROKED.items():  # This is many times quicker than `translate`.
        bare = bare.replace(stroked, plain)
    return unicodedata.normalize("NFC", bare)


def compose(name: str) -> str:
    """Return the form (NFC) that all encodings of the same letters and accents share."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def normalise(text: str) -> str:
    """Return the form in which two texts count as the same words.

    Only case, spacing and a closing full stop are ignored: "C" is not "C++".
    """
    composed = text if text.isascii() else unicodedata.normalize("NFKC", _tame(text))
    return " ".join(composed.casefold().split()).rstrip(".!。 ")


def storable(text: str) -> str:
    """Return `text` without NUL, and with a replacement character for each lone surrogate."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub(lambda match: "" if match[0] == "\x00" else "\ufffd", text)


_LONG_RUN = re.compile(r"([^\x00-\x7f\w\s][^\x00-\x7f\w\s]{29})[^\x00-\x7f\w\s]+")


def _tame(text: str) -> str:
    """Cap each run of combining marks, which normalising would sort in quadratic time."""
    return _LONG_RUN.sub(r"\1", text)
