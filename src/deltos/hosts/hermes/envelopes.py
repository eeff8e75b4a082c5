"""Keeping only what someone said, out of all that Hermes wraps around it."""

import re

from ...text.folding import storable
from ...text.messages import clean_message, text_of

_SKILL = "[IMPORTANT: The user has invoked the "
_SKILL_INSTRUCTION = (
    "The user has provided the following instruction alongside the skill invocation: "
)
_BUNDLE_INSTRUCTION = "\nUser instruction: "
_SUMMARY_STARTS = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]:")
_SUMMARY_END = re.compile(r"--- END OF CONTEXT SUMMARY[^\n]*")
_PRIOR_CONTEXT = re.compile(r"\[PRIOR CONTEXT[^\n]*\n")
#: Other people's messages come first, then one of these lines, then the speaker's.
_AFTER_BACKLOG = re.compile(r"\n\[(?:New message|Current addressed message[^\]\n]{0,200})\]\n")
_MACHINE_TURN = re.compile(
    r"\[(?:IMPORTANT: (?:Background process|MCP servers|You are running as a scheduled)"
    r"|Background process|ASYNC DELEGATION|System: (?:Your|The previous|Continue|You )"
    r"|Your active task list|Continuing toward your standing goal)"
)
_NOTE = re.compile(
    r"""\s*\[(?:
        Replying\ to[^"\n]{0,40}"[\s\S]{0,600}?"\](?=\s)
      | (?:System\ note:|System:|Note:\ model|Triggering\ message|Voice\ (?:input|channel)
          |The\ user\ (?:sent|attached)|User\ sent|If\ you\ need\ a\ closer|IMPORTANT:\ The\ ")
        [\s\S]{0,8000}?\](?=\s*\n|\s*$|\s)
      | \d{1,3}\ images?\]
      | (?:[A-Z][a-z]{2}\ )?\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,30}\]
    )""",
    re.VERBOSE,
)
_VOICE = re.compile(
    r"\[The user sent a voice message~ Here's what they said: \"([\s\S]{0,20000}?)\"\]"
)
_ATTACHED = re.compile(r"\n\n--- (?:Attached Context|Context Warnings) ---\n")
_HOST_NOTE = re.compile(r"\[System note: The following is recalled memory[^\]]{0,400}\]")
_MAX_NOTES = 20


def is_summary(content: object) -> bool:
    return any(start in text_of(content) for start in _SUMMARY_STARTS)


def is_from_host(content: object) -> bool:
    """Say whether Hermes wrote this "user" message itself.

    The reply to it only reports on tools.
    """
    text = text_of(content).strip()
    return bool(_MACHINE_TURN.match(text)) or (is_summary(text) and not _without_summary(text))


def clean(content: object, role: str, speaker_name: str | None = None) -> str:
    """Return the text to store and search for, which is empty if nobody said anything.

    A `[Name] ` prefix goes only if it is `speaker_name`. Any other was typed, and stays text.
    """
    text = _without_summary(storable(text_of(content)).strip())
    if role == "user":
        text = _unwrapped(text, speaker_name)
    return clean_message(_HOST_NOTE.sub("", text))


def _without_summary(text: str) -> str:
    """Remove a compaction summary, and keep any real message that is merged with it."""
    if prior := _PRIOR_CONTEXT.match(text):
        return text[prior.end() :].partition("[END OF PRIOR CONTEXT")[0].strip()
    if text.startswith(_SUMMARY_STARTS):
        end = _SUMMARY_END.search(text)
        return text[end.end() :].strip() if end else ""
    return text


def _unwrapped(text: str, speaker_name: str | None) -> str:
    if _MACHINE_TURN.match(text):
        return ""
    text = _without_notes(_VOICE.sub(r"\1", text[:20_000]) + text[20_000:])
    if text.startswith("[") and (backlog := _AFTER_BACKLOG.search(text)):
        text = _without_notes(text[backlog.end() :])
    if speaker_name:
        label = re.escape(" ".join(speaker_name.split()))
        text = _without_notes(re.sub(rf"^\[{label}(?: \| [^\]\n]{{0,80}})?\] ", "", text))
    if text.startswith(_SKILL):
        text = _instruction(text)
    return _ATTACHED.split(text, maxsplit=1)[0]


def _without_notes(text: str) -> str:
    start = 0
    for _ in range(_MAX_NOTES):
        if text.startswith(_SKILL, start) or not (note := _NOTE.match(text, start)):
            break
        start = note.end()
    return text[start:].lstrip()


def _instruction(text: str) -> str:
    """Return the user's own sentence in an expanded skill."""
    if " skill bundle," in text[:300]:
        return text.partition(_BUNDLE_INSTRUCTION)[2].partition("\n\n[Loaded as part of the ")[0]
    _, found, rest = text.rpartition(_SKILL_INSTRUCTION)
    return rest.partition("\n\n[Runtime note:")[0] if found else ""
