"""The secret filter of release 0.1, which must never change.

That release hashed forgotten text after masking it in this way. Today's filter masks differently,
so text that is offered again is also hashed in this form. Nothing that is stored passes through it.
"""

import re

from .patterns import lazy_pattern
from .secrets import MASK

_PRIVATE_KEY = lazy_pattern(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----)[\s\S])*+-----END [A-Z0-9 ]{0,50}-----"
    r"|(?:(?:\s|\\n)*+[A-Za-z0-9+/=]{16,}+)*+)"
)
_TOKEN = lazy_pattern(
    r"""(?<![A-Za-z0-9_-])(?:
        (?:sk|pk|rk)[-_](?=[A-Za-z0-9_-]{0,200}[0-9A-Z])[A-Za-z0-9_-]{16,}
      | (?:gh[pousr]|github_pat|hf|gsk|npm|r8|dop_v1|shpat|whsec|lin_api|ntn)_[A-Za-z0-9_]{20,}
      | (?:glpat|xox[abeprs]|xapp|xai|pplx|tvly|pypi|nvapi|hch)-[A-Za-z0-9_-]{16,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | AIza[A-Za-z0-9_-]{30,}
      | ya29\.[A-Za-z0-9_-]{20,}
      | SG\.[A-Za-z0-9_-]{16,}+\.[A-Za-z0-9_-]{16,}
      | AGE-SECRET-KEY-1[A-Z0-9]{40,}
      | eyJ[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]*
      | (?:bot)?[0-9]{8,10}:[A-Za-z0-9_-]{35}
      | [MNO][A-Za-z0-9_-]{23,27}\.[A-Za-z0-9_-]{6}\.[A-Za-z0-9_-]{27,}
    )""",
    re.VERBOSE | re.ASCII,
)
_IN_URL = lazy_pattern(
    r"(://[^\s:/@]{0,200}:)[^\s/@]{1,200}(?=@)"
    r"|(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]{20,}"
)
_AUTHORIZATION = lazy_pattern(
    r"((?i:\bbearer|authorization:[ ]{0,3}(?:basic|token))[ ]{1,3})"
    r"(?=[A-Za-z0-9._~+/-]{0,200}[0-9=])[A-Za-z0-9._~+/=-]{12,}"
)
_LABELLED = lazy_pattern(
    r"""(?P<name>(?:api|access|secret|private|auth|licen[cs]e)[ _-]?key
          |pass(?:word|wd|phrase|wort)|secret|token|credentials?)
        ["'`*]{0,2}
        (?:(?:[ ](?:for|to|of|on)(?:[ ][\w.'-]{1,30}){1,4}?)?
           (?:[ \t]{0,3}(?P<sign>[:=])>?|[ ](?:is|was|ist)(?:[ ]now)?:?(?=[ ]))
          |(?=[ ]))
        [ \t]{0,3}(?P<quote>["'`])?
        (?=(?P<value>(?(quote)[^"'`\n]{4,200}|[^\s"'`]{4,200})))""",
    re.VERBOSE | re.IGNORECASE,
)
_IN_COMMAND = lazy_pattern(
    r"""(\b(?:curl\b[^\n|;]{0,200}?[ ](?:-u|--user)[ =]?["']?[\w.@+-]{0,100}:
           |(?:mysql(?:dump|admin)?|mariadb)\b[^\n|;]{0,200}?[ ]-p["']?
           |sshpass[ ]-p[ ]?["']?))
        (?![$<\[{%])[^\s"'`]++""",
    re.VERBOSE,
)
_COMMANDS = ("curl ", "mysql", "mariadb", "sshpass")
_REST_OF_VALUE = lazy_pattern(r"""[^\s"'`]*""")
_HINTS = ("pass", "secret", "token", "key", "credential", "bearer", "authorization")
_SHORTEST_TOKEN = 18
_PLACEHOLDER = lazy_pattern(r"[$<\[{(%]|os\.|process\.|https?:|\w+\(|\*+$")


def masked_by_release(text: str) -> str:
    """Return `text` as release 0.1 would have stored it."""
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(MASK, text)
    if "://" in text:
        text = _IN_URL.sub(lambda match: (match[1] or match[2]) + MASK, text)
    if max(map(len, text.split()), default=0) >= _SHORTEST_TOKEN:
        text = _TOKEN.sub(MASK, text)
    if " -" in text and any(map(text.__contains__, _COMMANDS)):
        text = _IN_COMMAND.sub(rf"\1{MASK}", text)
    if any(map(text.lower().__contains__, _HINTS)):
        text = _AUTHORIZATION.sub(rf"\1{MASK}", text)
        text = _mask_labelled(text)
    return text


def _mask_labelled(text: str) -> str:
    kept: list[str] = []
    start = 0
    for match in _LABELLED.finditer(text):
        value = match["value"].rstrip(".,;)")
        already_masked = match.start() < start or value.startswith("removed]")
        if already_masked or _PLACEHOLDER.match(value) or not _looks_secret(match, value):
            continue
        kept += text[start : match.end()], MASK
        start = match.end() + len(value)
        if len(match["value"]) == 200 and (rest := _REST_OF_VALUE.match(text, start)):
            start = rest.end()
    return "".join([*kept, text[start:]])


def _looks_secret(match: re.Match[str], value: str) -> bool:
    """Tell "password is hunter2" from "password is too short", and "token: 500" from a token."""
    has_digit = any(char.isdigit() for char in value)
    if match["name"].lower().startswith("pass"):
        assigned = match["sign"] is not None or match["quote"] is not None
        odd = not value.replace("-", "").isalpha() or value[1:] != value[1:].lower()
        return assigned or has_digit or (value.isascii() and odd) or value.count("-") > 1
    if " " in value:
        return False
    return (has_digit and len(value) >= 10) or (match["sign"] is not None and len(value) >= 20)
