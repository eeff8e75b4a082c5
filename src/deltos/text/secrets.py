"""Removing keys, tokens and passwords from text, and keeping the words around them.

A secret is known by its own form (a token's prefix, a private key's armour), by its place (in a
URL, after a program's option) or by a label, which is the job of `secret_labels`.

Each search starts from a literal and reads a bounded stretch, so the time is linear in the text.
"""

import re
import string
from collections import deque
from collections.abc import Iterator

from .patterns import lazy_pattern
from .secret_labels import (
    LABEL_WORDS,
    REACH,
    labelled_secrets,
    occurrences,
    plain_letters,
    strong_value,
    unmistakable_passwords,
)
from .secret_rules import (
    ALPHANUMERIC_RUN,
    ATTRIBUTES,
    BLANK,
    COMMANDS,
    FUNCTION_WORDS,
    HEXADECIMAL,
    MAX_WORD,
    OTHER_VALUES,
    PUBLIC_QUALIFIERS,
    REFERENCE,
    TOKEN_PREFIXES,
    Span,
    ValueShape,
    is_random,
    shape_of,
)

MASK = "[secret removed]"

_MIN_TOKEN = 18
_MAX_PASSES = 6
#: The latest texts that hold no secret. A turn's are filtered when captured, and again when stored.
_recently_clean: deque[str] = deque(maxlen=4)


def remove_secrets(text: str) -> str:
    """Return `text` with each secret replaced by `MASK`. Applying it twice changes nothing."""
    if text in _recently_clean:
        return text
    # A mask can be shorter than what it replaces, and so bring another value into a label's reach.
    for _ in range(_MAX_PASSES):
        if not (spans := sorted(_find(text))):
            _recently_clean.append(text)
            break
        kept: list[str] = []
        position = 0
        for start, end in spans:
            if start >= position:
                kept += text[position:start], MASK
            if end > position:
                rest = _TOKEN_BODY.match(text, end) if end - start >= REACH else None
                position = rest.end() if rest else end
        text = "".join([*kept, text[position:]])
    return text


def secrets_in(text: str) -> list[str]:
    """Return the values that `remove_secrets` would mask."""
    return [text[start:end] for start, end in _find(text)]


def _find(text: str) -> Iterator[Span]:
    # With masks blanked out, "secret" in one is no label, and each is a single word.
    text = text.replace(MASK, BLANK * len(MASK))
    letters = plain_letters(text)
    present = _TELLING_WORDS.intersection(letters.split())
    yield from _tokens(text)
    if "PRIVATE" in text or "Private-Lines" in text:
        yield from (match.span() for match in _PRIVATE_KEY.finditer(text))
    yield from _in_addresses(text)
    if programs := _OPTIONS.keys() & present:
        yield from _in_commands(text, letters, programs)
    if "|" in text and ("echo" in present or "printf" in present):
        yield from _piped(text)
    if " -p" in text or " -P" in text:
        for option in _PASSWORD_OPTION.finditer(text):
            yield from unmistakable_passwords(text, option.end(), option.end() + 1)
    yield from labelled_secrets(text, letters, present)


# Secrets known by their form or place

_TOKEN_CHARACTERS = string.ascii_letters + string.digits + "_-.~+/=:"
_TOKEN_CLASS = bytes(ord("x") if chr(code) in _TOKEN_CHARACTERS else 32 for code in range(256))
_TOKEN_START = lazy_pattern(r"(?<![A-Za-z0-9_+-])[A-Za-z0-9][\w.~+/=:-]{17}", re.ASCII)
_TOKEN_BODY = lazy_pattern(r"(?:1//)?[\w~+-]++(?:(?:\.|/|%[0-9A-F]{2})[\w~+-]++)*+=*+", re.ASCII)
_TOKEN_FORM = lazy_pattern(
    r"""(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b(?<!EXAMPLE)
      | eyJ[\w-]{8,4000}+\.[\w-]{8,}+(?:\.[\w-]++){0,3}         # JSON Web Token
      | (?:bot)?[0-9]{8,12}:[\w-]{33,}+                         # Telegram
      | [MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}+                # Discord
      | [\w~.]{3}\dQ~[\w~.-]{30,}+                              # Azure
      | \w{14}\.atlasv1\.[\w=-]{40,}+                           # Terraform
      | SK[0-9a-f]{32}\b | [0-9a-f]{32}-us\d\d?\b               # Twilio, Mailchimp
      | pat\w{14}\.[0-9a-f]{64}\b                               # Airtable
      | LS0tLS1CRUdJTi(?:BSU0EgUFJJ|BQUklWQVRF|BFQyBQUklW|BPUEVOU1NI)[\w+/=]++  # a key in base64
    """,
    re.VERBOSE | re.ASCII,
)
#: Services that no table knows still tend to say what a token is: acme_live_…, acme_pat_….
_TELLING_PREFIX = lazy_pattern(
    r"(?:[a-z0-9]{1,12}[_-]){0,2}(?:live|sk|pat|secret|token|tok|key|apikey|api)[_-](?=\w{20})"
)
_UNKNOWN_PREFIX = lazy_pattern(
    r"(?<![/.])(?!sha\d)(?:[a-z][a-z0-9]{1,9}[_-]){1,3}"
    r"(?=[a-z0-9]{0,40}[A-Z])(?=[A-Z0-9]{0,40}[a-z])[A-Za-z0-9]{32}"
)
_SETTING = lazy_pattern(r"""(?:\b[A-Z][A-Z0-9_]{2,40}=["']?|[?&]code=)$""")
_NOT_SECRET_SETTINGS = ATTRIBUTES | OTHER_VALUES | PUBLIC_QUALIFIERS | {"cert"}
_AWS_SECRET = lazy_pattern(r"(?<![\w/+])[A-Za-z0-9/+]{40}(?![\w/+])")
_PRIVATE_KEY = lazy_pattern(
    r"-{4,5} ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
    r"(?:(?:(?!----)[\s\S])*+-{4,5} ?END [A-Z0-9 ]{0,50}-{4,5}"
    r"|(?:(?:[\s>]|\\n)*+(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info|Version): .*+))++)"
    r"|(?<=Private-Lines: )\d+(?:\s++[A-Za-z0-9+/=]{16,}+)++"
)
_USER_INFO = lazy_pattern(
    r"://(?:[^\s:/]{0,100}:(?!\d+/)(?P<password>[^\s\"'`]{1,200})|(?P<token>[\w-]{20,200}))"
    r"@(?=[\w\[$<{/])"
)
_COLON_THEN_AT = lazy_pattern(r":[^\s:]{4,140}@")
_BARE_USER_INFO = lazy_pattern(
    r"(?:(?<![^\s\"'`=])(?!mailto|sip|npm)[\w.-]{1,40}:|thin:\w{1,40}/)"
    r"(?P<password>[^\s\"'`/:]{4,100})@(?!sha256)[\w-]+[.:(/]"
)
_WEBHOOK = lazy_pattern(
    r"(?:https?://)?(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks"
    r"|[\w-]{1,60}\.webhook\.office\.com|hooks\.zapier\.com/hooks"
    r"|[\w.-]{1,40}\.(?:infura\.io|alchemy\.com)/v\d)/(?P<path>[\w/@-]{12,}+)"
)
_ACCOUNT_PAIR = lazy_pattern(r"(?:\badmin|\broot|@[\w.-]{3,60}) / ")
_PGPASS = lazy_pattern(r":(?:[56]\d{3}|\*):[A-Za-z_*][\w-]{0,60}:[A-Za-z_][\w-]{0,60}:(?=\S)")
_PASSWORD_OPTION = lazy_pattern(r""" -[pP] ?["']?""")
_ARGUMENT = lazy_pattern(r"""'([^'\n]{1,200})'|"([^"\n]{1,200})"|([^\s"'`]{1,400})""")
_OPTIONS = {name: option for names, option in COMMANDS.items() for name in names.split()}
_TELLING_WORDS = {*_OPTIONS, *LABEL_WORDS, "echo", "printf"}
_PIPED = lazy_pattern(
    r"""(?:echo|printf)[ ](?:-\w[ ]|.%s(?:\\n)?.[ ])?
        (?P<argument>"[^"\n]{1,200}"|'[^'\n]{1,200}'|\S{1,200})[ ]?\|
        [^\n|]{0,120}?(?:(?P<pair>chpasswd)|sudo[ ]-S|-stdin|--with-token|secret[ ]|cryptsetup
                        |kinit|--passphrase-fd)""",
    re.VERBOSE,
)


def _tokens(text: str) -> Iterator[Span]:
    classes = text.encode("ascii", "replace").translate(_TOKEN_CLASS)
    position, has_aws_id = 0, False
    while (position := classes.find(b"x" * _MIN_TOKEN, position)) >= 0:
        end = classes.find(b" ", position) % (len(text) + 1)
        while start := _TOKEN_START.search(text, position, end):
            position = start.start() + 1
            if stop := _token_end(text, start.start()) or _setting_end(text, start.start()):
                has_aws_id |= start[0].startswith(("AKIA", "ASIA"))
                yield start.start(), stop
                position = stop
        position = max(position, end)
    if has_aws_id:  # Its secret half has no prefix, and is usually pasted beside it.
        yield from (match.span() for match in _AWS_SECRET.finditer(text) if is_random(match[0]))


def _token_end(text: str, start: int) -> int | None:
    if form := _TOKEN_FORM.match(text, start):
        return form.end()
    has_prefix = text.startswith(TOKEN_PREFIXES, start) or _TELLING_PREFIX.match(text, start)
    if not (has_prefix or _UNKNOWN_PREFIX.match(text, start)):
        return None
    head = _TOKEN_BODY.match(text, start, start + REACH)
    if not head or len(head[0]) < _MIN_TOKEN or REFERENCE.match(head[0]):
        return None
    long_runs = (
        run for run in ALPHANUMERIC_RUN.findall(head[0]) if len(run) >= 20 and not run.isalpha()
    )
    if is_random(head[0]) or any(long_runs) or re.search(r"[0-9a-f-]{36}", head[0]):
        return (_TOKEN_BODY.match(text, start) or head).end()
    return None


def _setting_end(text: str, start: int) -> int | None:
    """Return the end of a long random value of an environment variable, or of a URL's `code`."""
    if not (name := _SETTING.search(text, max(start - 48, 0), start)):
        return None
    value = _TOKEN_BODY.match(text, start, start + MAX_WORD)
    parts = name[0].lower().strip("=\"'").split("_")
    if not value or len(value[0]) < 24 or not _NOT_SECRET_SETTINGS.isdisjoint(parts):
        return None
    return (
        value.end()
        if shape_of(value[0]) is ValueShape.RANDOM and not HEXADECIMAL.match(value[0])
        else None
    )


def _in_addresses(text: str) -> Iterator[Span]:
    if "@" in text:
        bare = _BARE_USER_INFO.finditer(text) if _COLON_THEN_AT.search(text) else ()
        for match in (*_USER_INFO.finditer(text), *bare):
            part = match.lastgroup or 0
            needed = ValueShape.WORD if match[0].startswith("://") else ValueShape.MIXED
            if shape_of(match[part]) >= (ValueShape.RANDOM if part == "token" else needed):
                yield match.span(part)
    if "hook" in text or "infura." in text or "alchemy." in text:
        yield from (
            m.span() for m in _WEBHOOK.finditer(text) if shape_of(m["path"]) >= ValueShape.MIXED
        )
    if " / " in text:
        for match in _ACCOUNT_PAIR.finditer(text):
            yield from strong_value(text, match.end())
    if ":" in text:
        for match in _PGPASS.finditer(text):
            yield from _argument(text, match.end())


def _in_commands(text: str, letters: str, programs: set[str]) -> Iterator[Span]:
    for program in programs:
        # A command goes on over escaped line ends, and stops at a pipe or at the next command.
        command = rf"(?:\\\r?\n|(?!{program}|&&| \| ).){{0,400}}?(?<=\s)(?:{_OPTIONS[program]})"
        for start in occurrences(letters, f" {program} "):
            if text.startswith("://", end := start + len(program)):
                continue
            if match := re.compile(command).match(text, end):
                # Without an option, the program's name may be a word of a sentence.
                in_prose = " -" not in match[0] and "/" not in match[0]
                yield from _argument(
                    text, match.end(), ValueShape.MIXED if in_prose else ValueShape.WORD
                )


def _argument(text: str, position: int, needed: ValueShape = ValueShape.WORD) -> Iterator[Span]:
    if (match := _ARGUMENT.match(text, position)) and match.lastindex:
        value = match[match.lastindex]
        if shape_of(value) >= needed and value[2:] and value.lower() not in FUNCTION_WORDS:
            yield match.span(match.lastindex)


def _piped(text: str) -> Iterator[Span]:
    for match in _PIPED.finditer(text):
        user_length = match["argument"].find(":") + 1 if match["pair"] else 0
        yield from _argument(text, match.start("argument") + user_length)
