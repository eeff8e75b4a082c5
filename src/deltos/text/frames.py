"""Telling a person's own words from what they paste, quote, suppose or play.

These are matters of a message's layout and of a few stock phrases. Subtler cases are left to
the classifier in `statements`.
"""

import re

from .patterns import lazy_pattern

Span = tuple[int, int]

_OPENS_GAME = lazy_pattern(
    r"\b(?:let'?s|lets|let us|can we|shall we|wanna|we(?:'re| are) going to|time to)"
    r" (?:do (?:a |some )?|start (?:a )?)?"
    r"(?:pretend|role[- ]?play|play (?:a|an|the|this|another) (?:\w+ ){0,2}game|play pretend)\b"
    r"|(?:^|[.!?:,]\s+)(?:ok(?:ay)?,? |now |please )?"
    r"(?:role[- ]?play\b(?!ing)|pretend (?:that )?(?:i|we)\b"
    r"|pretend (?:you|to be).{0,80}\bi(?:'?m| am)\b)"
    r"|\blet'?s play (?!some|my|it|the|that|this|music|an? )\w|\byou(?:'?re| are) the (?:dm|gm)\b"
    r"|\btwo truths and a lie\b|\bstay in character\b"
    r"|\b(?:juguemos a|lass uns .{0,20}(?:spiel|so tun)|jouons [àa]|faisons semblant|vamos fingir)"
    r"|давай (?:сыграем|поиграем|представим)|我们来玩|角色扮演|ごっこ",
    re.IGNORECASE,
)
_ENDS_GAME = lazy_pattern(
    r"\b(?:game over|(?:end|stop|quit|enough|done with) (?:of )?(?:the |this |that )?"
    r"(?:game|role[- ]?play|playing|pretending)|out of character|ooc|irl|in real life"
    r"|back to (?:reality|real life|work|normal)|for real now|seriously (?:though|now)"
    r"|that was fun|real question)\b",
    re.IGNORECASE,
)


def is_in_game(text: str, *, was_in_game: bool) -> bool:
    """Say whether a person's message is part of a game or role-play, given the one before."""
    opening = text[:400]
    if was_in_game:
        return not _ENDS_GAME.search(opening)
    lowered = opening.lower()
    may_open = not lowered.isascii() or any(map(lowered.__contains__, _GAME_HINTS))
    return may_open and bool(_OPENS_GAME.search(opening))


#: A search for these is much quicker than the pattern, which needs one of them.
_GAME_HINTS = (
    "play",
    "pretend",
    "truths",
    "character",
    " the dm",
    " the gm",
    "juguemos",
    "lass uns",
    "ons ",
    "fingir",
)

_TEXT = r"(?:e-?mail|mail|letter|message|text|note|review|post|comment|bio|cv|essay|draft|reply)"
_INTRODUCES = lazy_pattern(
    r"\b(?:translat\w+|proofread|summari[sz]e|tl;?dr|rewrite|reword|rephrase|paraphrase|polish"
    r"|(?:reply|respond|answer)(?: to)? this|(?:got|received|found|sent(?: me| us)?|saw) this"
    r"|wrote|writes|says|said|texted|posted|fwd?|forward\w*|pasted?|pasting|quote|lyrics"
    rf"|(?:this|following|here'?s (?:an?|the|his|her|their)|here is (?:an?|the)) (?:\w+ )?{_TEXT}"
    r"|from (?:my|our|a|an|the) \w+(?: \w+)?(?=:)|tradu[a-z]+|übersetze?|переведи)\b|翻译|翻訳",
    re.IGNORECASE,
)
_LETTER = lazy_pattern(
    r"^(?:(?:Dear|Hi|Hello|Hey) (?!there|all|again|[Hh]ermes)[A-Z][\w .]{1,30},\s*\n"
    r"|(?:From|Subject): "
    r"|-{2,} ?(?:Forwarded|Original) [Mm]essage|Begin forwarded message|On .{5,80} wrote:)",
    re.MULTILINE,
)
_INTRODUCTION = lazy_pattern(r"[^\n]{0,240}?(?::\s|：|\n)")
_POINTS_UP = lazy_pattern(r"\b(?:this|that|above|these)\b", re.IGNORECASE)


def pasted(text: str) -> Span | None:
    """Return the span of a text that the message passes on, such as a letter or a draft."""
    if ":" not in text and "\n" not in text and "：" not in text:
        return None
    introduction = _INTRODUCTION.match(text)
    if introduction and _INTRODUCES.search(introduction[0]):
        return introduction.end(), len(text)
    if letter := _LETTER.search(text, 0, 2000):
        return letter.start(), len(text)
    body, _, request = text.rstrip().rpartition("\n")
    if len(request) < min(200, len(body)) and _POINTS_UP.search(request):
        return (0, len(body)) if _INTRODUCES.search(request) else None
    return None


_NOT_OWN = lazy_pattern(
    r"```.*?(?:```|\Z)"
    r"|^(?:>|    |\t|[^\S\n]*(?:#|//|/\*|-- |\$ )).*?$|^[^\n]*[{};]$"
    r"|[\"“«「][^\"“”«»「」\n ]*(?: [^\"“”«»「」\n ]+){2,}[\"”»」]|「[^」\n]{5,}」",
    re.DOTALL | re.MULTILINE,
)
_SUPPOSED = lazy_pattern(
    r"\b(?:what if|suppose|supposing|imagine|hypothetically|let'?s say|pretend"
    r"|if (?:i|we) (?:were|was|had|lived|became))\b[^.!?\n]*",
    re.IGNORECASE,
)
_SUPPOSED_HINTS = ("what if", "if i ", "if we ", "suppos", "imagine", "hypothet", " say", "pretend")
_MARKUP = lazy_pattern(r"[\n\"“«「`>#{};]")


_TAKEN_BACK = lazy_pattern(
    r"\b(?:jk|j/k|just kidding|only (?:kidding|joking)|just joking|typo|not really|sarcasm"
    r"|(?:none of (?:it|that)|that'?s not|which is not|which isn'?t)(?: is)? true)\b|\s/s\b"
)
_TAKEN_BACK_HINTS = ("jk", "/", "kidding", "joking", "typo", "not really", "sarcasm", " true")
_FOR_ONCE = lazy_pattern(
    r"\b(?:(?:only|just) (?:for )?(?:today|tonight|now|this)|for (?:today|tonight|now)"
    r"|this (?:time|once)|(?:in|for) this (?:one|e?mail|message|draft|letter|reply|answer|chat))\b"
)
#: A notice that a program wrote, such as "[IMPORTANT: …]".
#: What is typed to Deltos itself says nothing of the person.
_COMMAND = lazy_pattern(
    r"(?i)\s*(?:memory|deltos)[ ,:]+(?:(?:me|profile|show|help|why|off|on|pending)\W*$"
    r"|(?:why|(?:un)?pin|(?:un)?share|approve|reject) )"
)
_NOTICE = lazy_pattern(r"\s*\[[A-Z]{4,}\b")


def is_qualified(text: str, start: int, end: int) -> bool:
    """Say whether a clause is taken back in the words that follow, or is meant only for once."""
    following = text[end : end + 80].lower()
    if any(map(following.__contains__, _TAKEN_BACK_HINTS)) and _TAKEN_BACK.search(following):
        return True
    own, after = text[start:end].lower(), text[end : end + 40].lower().lstrip(" .,!")
    if any(map(own.__contains__, ("today", "tonight", " now", "this"))) and _FOR_ONCE.search(own):
        return True
    return after.startswith(("only", "just")) and _FOR_ONCE.match(after) is not None


def own_words(text: str) -> list[Span]:
    """Return the spans that are left without pasted text, code, quotations and suppositions."""
    if _NOTICE.match(text) or _COMMAND.match(text):
        return []
    lowered = text.lower()
    taken = [found] if (found := pasted(text)) else []
    if _MARKUP.search(text):
        taken += [match.span() for match in _NOT_OWN.finditer(text)]
    if any(map(lowered.__contains__, _SUPPOSED_HINTS)):
        taken += [match.span() for match in _SUPPOSED.finditer(text)]
    spans, start = [], 0
    for first, last in [*sorted(taken), (len(text), len(text))]:
        if first > start:
            spans.append((start, first))
        start = max(start, last)
    return spans
