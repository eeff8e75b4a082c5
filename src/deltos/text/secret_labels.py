"""Finding the secrets that a label announces, as in "password: …" or "my PIN is …".

A label is followed by a link, such as "=" or "is", and a value, which `secret_rules` judges. Each
search reads a bounded stretch around its label, so the time is linear in the text.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from .patterns import lazy_pattern
from .secret_rules import (
    ATTRIBUTES,
    BLANK,
    EXPRESSION,
    FILLERS,
    FUNCTION_WORDS,
    LABELS,
    LINKS,
    MAX_WORD,
    NUMBERED_NAME,
    PUBLIC_QUALIFIERS,
    WORD_PIECE,
    LabelKind,
    LabelLink,
    LabelValue,
    SecretLabel,
    Span,
    ValueShape,
    is_strong,
    judge,
    shape_of,
)

#: How far a value may stand from its label, in characters and in words.
REACH = 240
_REACH_WORDS = 14
#: Where the last row begins that was read of a column, by its kind, separator and index.
_ColumnsRead = dict[tuple[LabelKind, str, int], int]


def labelled_secrets(text: str, letters: str, present: set[str]) -> Iterator[Span]:
    """Yield the span of each value that a label announces.

    `letters` are the text's `plain_letters`, and `present` the `LABEL_WORDS` among them.
    """
    columns: _ColumnsRead = {}
    for label in _labels(text, letters, present):
        yield from _after_label(text, label, columns)


# Finding labels


class _Spelling(NamedTuple):
    kind: LabelKind
    letters: str
    joins_left: bool
    joins_right: bool


_SPELLINGS = [
    _Spelling(kind, entry.strip("*").replace("_", " "), entry[0] == "*", entry[-1] == "*")
    for kind, entries in LABELS.items()
    for entry in entries.split()
]
_IN_OTHER_SCRIPTS = {each.letters: each.kind for each in _SPELLINGS if not each.letters.isascii()}
_OTHER_SCRIPT_LABEL = lazy_pattern(
    "|".join(sorted(_IN_OTHER_SCRIPTS, key=len, reverse=True)).replace(" ", "[ -]")
)


def _index_spellings() -> tuple[dict[str, list[_Spelling]], dict[str, list[_Spelling]]]:
    """Index the Latin labels by a whole word that they hold, or else by their first letters."""
    by_word: dict[str, list[_Spelling]] = {}
    by_stem: dict[str, list[_Spelling]] = {}
    for each in _SPELLINGS:
        if not each.letters.isascii():
            continue
        if " " not in each.letters and (each.joins_left or each.joins_right):
            by_stem.setdefault(each.letters[:4], []).append(each)
        else:
            by_word.setdefault(each.letters.split()[0], []).append(each)
    return by_word, by_stem


_BY_WORD, _BY_STEM = _index_spellings()
#: The whole words by which labels are looked up.
LABEL_WORDS = frozenset(_BY_WORD)
_ACCENTED = lazy_pattern("[À-ɏḀ-ỿ]")
_WITHOUT_STROKE = str.maketrans("łŁøØıðđĐ", "lLoOiddD")
_LOWER_CASE = bytes(
    ord(chr(code).lower()) if code < 128 and chr(code).isalnum() else 32 for code in range(256)
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_CAPITALISED = lazy_pattern(r"[A-Z][a-z]")
_QUALIFIER = lazy_pattern(r"([A-Z]?[a-z]+|[A-Z]+)[ _-]?$")
_NAME_AFTER = lazy_pattern(r"[A-Za-z0-9À-ɏͰ-ۿ]{0,20}(?:[_-][A-Za-z0-9а-я]{1,20}){0,4}")


def plain_letters(text: str) -> str:
    """Return a space, then each Latin letter and digit in its plain form, or a space for others."""
    if not text.isascii():
        text = _ACCENTED.sub(
            lambda m: unicodedata.normalize("NFD", m[0])[0].translate(_WITHOUT_STROKE), text
        )
    return f" {text.encode('ascii', 'replace').translate(_LOWER_CASE).decode()} "


def occurrences(text: str, part: str) -> Iterator[int]:
    """Yield each position at which `part` begins."""
    position = -1
    while (position := text.find(part, position + 1)) >= 0:
        yield position


def _labels(text: str, letters: str, present: set[str]) -> Iterator[SecretLabel]:
    spellings = [each for word in present & LABEL_WORDS for each in _BY_WORD[word]]
    spellings += [each for stem in _BY_STEM if stem in letters for each in _BY_STEM[stem]]
    found = set()
    for kind, spelling, joins_left, joins_right in spellings:
        left = "" if joins_left else " "
        for position in occurrences(letters, left + spelling):
            start = position + len(left) - 1
            end = start + len(spelling)
            starts_word = text[end - 1].islower() and _CAPITALISED.match(text, end)
            if joins_right or not letters[end + 1].isalpha() or starts_word:
                found.add((start, end, kind))
    if not text.isascii():
        for match in _OTHER_SCRIPT_LABEL.finditer(text.replace("İ", "I").lower()):
            found.add((*match.span(), _IN_OTHER_SCRIPTS[match[0].replace("-", " ")]))
    if not found:
        return
    following: dict[LabelKind, int] = {}
    for start, end, kind in sorted(found, key=lambda each: each[:2], reverse=True):
        # Each label reads only up to the next of its kind, so dense labels cost no more.
        room = following.get(kind, len(text)) + 1
        if room - end > 0:
            following[kind] = start
            if name := _name_around(text, start, end, kind):
                limit = min(room, end + REACH)
                yield SecretLabel(kind, *name, limit, limit + min(4 * (limit - end), 4 * REACH))


def _name_around(text: str, start: int, end: int, kind: LabelKind) -> Span | None:
    """Return the name that a label is part of, unless it is one like KEY_FILE or "public key"."""
    before = text[max(start - 60, 0) : start]
    after = _NAME_AFTER.match(text, end)
    if not after or not ATTRIBUTES.isdisjoint(map(str.lower, WORD_PIECE.findall(after[0]))):
        return None
    if kind is LabelKind.PASSWORD:
        if before.endswith((" 1", "*1")) or before == "1":  # 1Password, the product
            return None
    elif (qualifier := _QUALIFIER.search(before[-14:])) and (
        qualifier[1].lower() in PUBLIC_QUALIFIERS
    ):
        return None
    return start - len(before) + len(before.rstrip(_NAME_CHARACTERS)), after.end()


# Finding a label's value


#: Scripts that put no space between a word and a value, and their punctuation.
_UNSPACED = lazy_pattern("[^\x00-\u0dff\u0f00-\u2fff]+")
_WORD = lazy_pattern(
    rf"""(?:[bfru]|\\)?(?P<quote>["'`]|\*\*)(?P<quoted>[^\s"'`*].{{0,{MAX_WORD}}}?)\\?(?P=quote)
         (?![a-z])(?!(?P=quote)\w)
       | [“‘„«「『][ ]?(?P<typeset>[^\n“”’»」』]{{1,200}}?)[ ]?[”’“»」』]
       | (?<=(?i:pwd)=)\{{(?P<braced>[^\s{{}}]{{4,100}})\}}(?=;)
       | (?P<bare>\S{{1,{MAX_WORD}}})""",
    re.VERBOSE,
)
_VALUE_END = lazy_pattern(
    r"""[;,&](?=[\w -]{1,30}=) | </ | \\n | ["'`](?:$|[,;:)}\]>/.]) | (?::?\*\*)?[.,;:?،।]*$""",
    re.VERBOSE,
)
_ASSIGNMENT = lazy_pattern(
    r"""(?: ["']?[ ]?,?\s{1,40}["']?value["']?[ ]?[:=]          # name: DB_PASS, value: …
          | </key>\s{0,40}<string>
          | (?:\\?["'`*_\]]|\[\d{0,3}\]){0,3}[ \t]{0,40}
            (?: :[ ]?[\w&\[\]]{1,20}[ ]=(?!=) | :=|=>|\?= | ={1,3} | [:：＝](?:[ ][|>]-?(?=\n))? )
          | (?P<call>["'],|\((?=["'])) | > | [*`]{0,2}[ ]{1,40}\|
        )(?:[*_]{1,2}(?=\s))?[ \t]{0,40}
        (?P<below>(?:\r?\n[ \t>]{0,40}){1,3}(?:```\w{0,12}\s{1,9})?(?:[-*][ ])?)?
        (?:(?i:bearer|basic|token|bot|apikey|api-key|ssws|key)[ ](?=\S{8}))?""",
    re.VERBOSE,
)
_INSIDE_CODE = lazy_pattern(r"""[(\[\]/@\\<]|\)[^ ]|\.\w|["'][>\])]""")
_LINK_BEFORE = lazy_pattern(
    r"(?<!\S)(\S+) (is|was|as|for|a|ist|als|es|como|est|é|è|<-+) (?:[\w']+ ){0,4}$"
)
_MAY_HOLD_TOKEN = lazy_pattern(r"\d|[A-Za-z]{16}")
_HEADER_CELL_END = lazy_pattern(r"[* ]{0,40}(?:([|\t,;])|\r?\n)")
_LINE_END = lazy_pattern(r" ?(?:\r?\n|$)")
_CODE = r"(?=[A-Za-z-]{0,40}\d|[A-Z]{4}|[a-z]{4,5}-[a-z]{4,5}\b)[A-Za-z0-9]{2,40}+(?:-\w{3,8}+)*+"
_CODE_LIST = lazy_pattern(
    rf"(?<![\w-]){_CODE}(?:(?:[\s,;/`*•-]|\b\d\d?[.)]|and ){{1,12}}{_CODE})*+"
)
_LETTER_GROUPS = lazy_pattern(r"\b(?:[a-z2-7]{4}[ -]){3,7}[a-z2-7]{4}\b")
_INTRODUCES_LIST = lazy_pattern(r"(?:^|[:：=\n]|\b(?:is|are))[\W\d]*$")
_SEED_WORDS = lazy_pattern(r"\b[A-Za-z]{3,8}(?:[\s,\d.)-]{1,9}[A-Za-z]{3,8}){11,}\b")
_CARD_NUMBER = lazy_pattern(r"(?<![\d-])[2-6]\d{3}(?:[ -]?\d){11,12}(?!\d)")
_COOKIE_VALUE = lazy_pattern(r"(?<=\w=)[^\s;\"'`]{8,}")
_SYMBOL_IN_WORD = lazy_pattern(r"[!@#$%&*](?:[A-Za-z0-9](?<=[A-Za-z0-9]..)|(?<=\d.))")
_FOUR_CLASSES = lazy_pattern(
    r"""(?<![^\s"'`(])(?=[\w!@#$%^&*+-]{8,40}+(?:[.,;]?(?:\s|$)|["'`)]))"""
    r"(?=\S{0,40}?[a-z])(?=\S{0,40}?[A-Z])(?=\S{0,40}?\d)"
    r"(?=\w[\w+-]*+(?:[!@#$%&]|\*\w))[\w!@#$%^&*+-]++",
    re.ASCII,
)
_LOGIN_PAIR = lazy_pattern(
    r"""(?:[\s:=`("'][\w.@+-]{2,60}`?(?: ?/ ?|:| and | \| )"""
    r"""|\(["'][\w.@+-]{2,60}["'], ?(?=["']))(?=\S)"""
)


def _after_label(text: str, label: SecretLabel, columns: _ColumnsRead) -> Iterator[Span]:
    if label.kind in (LabelKind.PASSWORD, LabelKind.PASS, LabelKind.LOGIN):
        yield from unmistakable_passwords(text, max(label.start - 80, 0), label.limit)
    match label.kind:
        case LabelKind.SEED_PHRASE | LabelKind.WALLET:
            yield from _seed_phrase(text, label)
        case LabelKind.CARD:
            numbers = _CARD_NUMBER.finditer(text, label.end, label.limit)
            yield from (number.span() for number in numbers if _passes_luhn(number[0]))
        case LabelKind.CODES:
            yield from _codes(text, label)
        case LabelKind.COOKIE:
            end = label.end + len(text[label.end : label.stop].partition("\n")[0])
            for value in _COOKIE_VALUE.finditer(text, label.end, end):
                if shape_of(value[0]) is ValueShape.RANDOM or is_strong(value[0]):
                    yield value.span()
            yield from _single_values(text, label)
        case LabelKind.LOGIN:
            yield from _login(text, label)
        case _:
            yield from _column(text, label, columns) or _single_values(text, label)


def unmistakable_passwords(text: str, start: int, end: int) -> Iterator[Span]:
    """Find words with both cases, a digit and a symbol, which little but a password has."""
    if _SYMBOL_IN_WORD.search(text, start, end + 40):
        for match in _FOUR_CLASSES.finditer(text, start, end + 45):
            is_password = shape_of(match[0]) >= ValueShape.MIXED and not NUMBERED_NAME.match(
                match[0]
            )
            if is_password and match.start() < end:
                yield match.span()


def _value_at(text: str, position: int) -> LabelValue:
    """Return the word at `position`, without the quotation marks and punctuation around it."""
    if not (match := _WORD.match(text, position)):
        return LabelValue("", position, False)
    group = match.lastgroup or "bare"
    value, start = match[group], match.start(group)
    if group != "bare":
        return LabelValue(value, start, True)
    if value[0] in "\"'`(“":
        value, start = value[1:], start + 1
    if not value.isascii() and (unspaced := _UNSPACED.search(value)):
        value = value[: unspaced.start()]
    if end := _VALUE_END.search(value):
        value = value[: end.start()]
    if not any(map(value.__contains__, "({[")):
        value = value.rstrip(")}].")
    return LabelValue(value, start, False)


def _words_after(text: str, label: SecretLabel) -> Iterator[tuple[int, str]]:
    """Yield the words in a label's reach with their places. A run of unspaced script is "is"."""
    position = label.end
    for _ in range(_REACH_WORDS):
        match = _WORD.search(text, position, label.stop)
        if not match or match.start() >= label.limit or BLANK in match[0]:
            return
        word, position = match[0], match.end()
        if match["bare"] and not word.isascii() and (unspaced := _UNSPACED.search(word)):
            if unspaced.start():
                word = word[: unspaced.start()]
                position = match.start() + len(word)
            else:
                word, position = "is", match.start() + len(unspaced[0].rstrip("「『"))
        yield match.start(), word.lower()
        if len(word) >= MAX_WORD:
            return


def _single_values(text: str, label: SecretLabel) -> Iterator[Span]:
    if sign := _ASSIGNMENT.match(text, label.end):
        value = _value_at(text, sign.end())
        if span := judge(text, label, value, _strength_of(sign, text, label, value)):
            yield span
        elif sign[0].strip("* \n") in (":", "：") and value.text.isalpha() and not value.quoted:
            yield from _values_after(text, label)
    elif text[label.start] == "-" and text.startswith(" ", label.end):
        if span := judge(text, label, _value_at(text, label.end + 1), LabelLink.ASSIGNED):
            yield span
    elif not _INSIDE_CODE.match(text, label.end):
        yield from list(_values_after(text, label)) or _value_before(text, label)


def _strength_of(
    sign: re.Match[str], text: str, label: SecretLabel, value: LabelValue
) -> LabelLink:
    """Say how firmly a sign ties a value. In code, what follows "=" is usually a variable."""
    following = text[value.end : value.end + 1]
    if sign["call"]:
        is_argument = "(" in sign["call"] + text[max(label.start - 3, 0) : label.start]
        return LabelLink.STATED if value.quoted and is_argument else LabelLink.NONE
    if not value.quoted:
        is_next_setting = sign["below"] and ("=" in sign[0] or "=" in value.text.rstrip("="))
        if is_next_setting or following == ":":
            return LabelLink.NONE
        is_code = "= " in sign[0] or following in (",", ")")
        is_variable = re.fullmatch(r"[a-z]+(?:_[a-z0-9]+)+|[a-z]+\d?|[A-Za-z_-]+", value.text)
        # An INI file has spaces around "=" too, but no indentation, and its values are no names.
        is_ini = text[label.start - 1 : label.start] in "\n" and following in "\r\n"
        if (
            is_code
            and is_variable
            and not (is_ini and value.text.isalnum() and value.text.islower())
        ):
            return LabelLink.NEAR
    if sign["below"] and text[value.end : value.end + 2].strip("\r\n`\"'*.")[:1] == " ":
        return LabelLink.NEAR
    is_cell = sign[0].rstrip().endswith("|")
    may_be_heading = not (value.text.isalpha() and value.text.islower())
    return LabelLink.ADJACENT if is_cell and may_be_heading else LabelLink.ASSIGNED


def _values_after(text: str, label: SecretLabel) -> Iterator[Span]:
    """Walk the words after a label, and judge each by the word before it."""
    takes_words = label.kind in (LabelKind.PASSWORD, LabelKind.PASS)
    if not takes_words and not _MAY_HOLD_TOKEN.search(text, label.end, label.limit + 16):
        return
    link, in_sentence, found = LabelLink.ADJACENT, True, False
    for count, (start, word) in enumerate(_words_after(text, label)):
        if "\n" in text[label.end : start]:
            # On a later line, only a value that has the line to itself is still in the sentence.
            in_sentence &= (
                link > LabelLink.NEAR and _LINE_END.match(text, start + len(word)) is not None
            )
        if count == 0 and word.strip(":*") in ATTRIBUTES and label.kind is not LabelKind.PIN:
            if not takes_words:
                return
            in_sentence = False
        if word in FILLERS and link > LabelLink.NEAR:
            continue
        if word in LINKS or word in ("'s", "’s"):
            link = LabelLink.STATED
            continue
        if link > LabelLink.NEAR or not word.isalpha() or len(word) >= 16:
            value = _value_at(text, start)
            if in_sentence and not found:
                is_close_pin = label.kind is LabelKind.PIN and count <= 3
                strength = max(link, LabelLink.ADJACENT) if is_close_pin else link
            elif (
                link > LabelLink.NEAR or text[value.end : value.end + 1] in "\n`" or len(word) > 19
            ):
                strength = LabelLink.NEAR
            else:
                strength = LabelLink.NONE
            if span := judge(text, label, value, strength):
                found = True
                yield span
        in_sentence &= word[-1] not in ".?!" or count == 0
        if word.rstrip("*").endswith((":", "=")):
            link = LabelLink.STATED
        elif count or any(map(str.isalnum, word)):
            link = LabelLink.NEAR


def _value_before(text: str, label: SecretLabel) -> Iterator[Span]:
    """Find the value in "hunter2 is the wifi password" and "use hunter2 as the password"."""
    start = max(label.start - 100, 0)
    if _MAY_HOLD_TOKEN.search(text, start, label.start) and (
        link := _LINK_BEFORE.search(text, start, label.start)
    ):
        strength = LabelLink.ADJACENT if label.kind is LabelKind.PIN else LabelLink.NEAR
        if span := judge(text, label, _value_at(text, link.start()), strength):
            yield span


def _seed_phrase(text: str, label: SecretLabel) -> Iterator[Span]:
    """Find twelve or more short words in a row, mostly different, that make no sentence."""
    for stretch in _SEED_WORDS.finditer(text, label.end, label.stop):
        found = re.finditer(r"[A-Za-z]+", stretch[0])
        for is_sentence, group in groupby(found, lambda m: m[0].lower() in FUNCTION_WORDS):
            run = list(group)
            if is_sentence or len(run) < 12 or len({word[0] for word in run}) < 8:
                continue
            start, end = stretch.start() + run[0].start(), stretch.start() + run[-1].end()
            is_plain = re.fullmatch(r"[a-z ]+", text[start:end])
            if start < label.limit and (is_plain or label.kind is LabelKind.SEED_PHRASE):
                yield start, end


def _codes(text: str, label: SecretLabel) -> Iterator[Span]:
    """Find a licence key or a list of recovery codes."""
    for pattern in (_CODE_LIST, _LETTER_GROUPS):
        for match in pattern.finditer(text, label.end, label.stop):
            gap = text[label.end : match.start()]
            if len(gap) > 120 or BLANK in gap:
                break
            codes = re.findall(r"[\w-]{4,}", match[0])
            is_introduced = bool(_INTRODUCES_LIST.search(gap))
            if pattern is _LETTER_GROUPS:
                found = is_introduced and FUNCTION_WORDS.isdisjoint(codes)
            else:
                found = (is_introduced or len(codes) > 2 or "-" in match[0]) and "_" not in match[0]
                found &= sum(map(len, codes)) >= 8 and any(
                    shape_of(code) >= ValueShape.NUMBER or code.count("-") > 2 for code in codes
                )
            if found:
                yield match.span()
                return


def _login(text: str, label: SecretLabel) -> Iterator[Span]:
    """Find the password in "login: ada / hunter22", or a bare one in "the wifi is Hunter#2"."""
    line = text[label.end : min(label.limit + 20, label.end + 120)].partition("\n")[0]
    if BLANK in line or not re.search(r"[\d!@#$]", line):
        return
    for pair in _LOGIN_PAIR.finditer(text, label.end, label.end + len(line)):
        yield from strong_value(text, pair.end())
    for start, word in islice(_words_after(text, label), 8):
        if start < label.end + len(line) and re.search(r"[!#$%&*]", word):
            yield from strong_value(text, start)


def strong_value(text: str, position: int) -> Iterator[Span]:
    """Yield the word at `position` if it looks like a password without any link to a label."""
    value = _value_at(text, position)
    is_code = not value.quoted and EXPRESSION.match(value.text)
    if is_strong(value.text) and shape_of(value.text) >= ValueShape.MIXED and not is_code:
        yield value.start, value.end


def _column(text: str, label: SecretLabel, columns: _ColumnsRead) -> list[Span]:
    """Return the cells under a label that heads a column of a Markdown or CSV table."""
    if not (cell_end := _HEADER_CELL_END.match(text, label.end)):
        return []
    before = text[max(label.start - REACH, 0) : label.start].rpartition("\n")[2]
    rest, line_end, _ = text[label.end : label.end + REACH].partition("\n")
    header = before + rest
    separator = cell_end[1] or next((each for each in "|\t,;" if each in header), None)
    if not line_end or not separator or (separator in ",;" and separator + " " in header):
        return []
    position, spans, index = label.end + len(rest) + 1, [], before.count(separator)
    end, column = position + 20 * REACH, (label.kind, separator, index)
    if separator == "|" and "--" not in text[position:end].partition("\n")[0]:
        return []
    # Every row may hold a label, and would otherwise have all the rows under it judged again.
    position = max(position, columns.get(column, 0))
    for row in text[position:end].split("\n"):
        columns[column] = position
        cells = row.split(separator)
        if len(cells) != header.count(separator) + 1 or text[label.start : label.end] in cells:
            break
        cell = cells[index].strip(' `"\r')
        start = position + sum(map(len, cells[:index])) + index + cells[index].find(cell)
        if span := judge(text, label, LabelValue(cell, start, False), LabelLink.ASSIGNED):
            spans.append(span)
        position += len(row) + 1
    return spans


def _passes_luhn(number: str) -> bool:
    digits = [int(each) for each in reversed(number) if each.isdigit()]
    return sum(digits[::2] + [sum(divmod(2 * each, 10)) for each in digits[1::2]]) % 10 == 0
