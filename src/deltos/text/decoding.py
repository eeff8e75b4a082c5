"""Reading text however it was saved."""

import codecs
import io
import json

REPLACEMENT = "\ufffd"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_encoding(start: bytes) -> str | None:
    """The encoding that a file's first bytes announce, by a mark or by their NULs."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    sample = start[:400]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) * 5 > len(sample):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, else Windows-1252; with every line ending as a newline."""
    if encoding := wide_encoding(data):
        text = data.decode(encoding, errors="replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_utf8(data: bytes) -> str:
    """Decode a file that a program keeps in UTF-8, replacing each byte that is not valid.

    A byte order mark, which an editor may have added, is obeyed and dropped.
    """
    detected = json.detect_encoding(data)
    encoding = detected if detected in ("utf-16", "utf-32") else "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()
