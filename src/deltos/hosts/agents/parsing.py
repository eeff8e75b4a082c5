"""An agent's prompts, replies and memory files, reduced to the words that Deltos keeps.

Hooks and importers both use this, so that an import recognises what a hook has stored.
"""

import re

from ...model.people import Speaker
from ...text.messages import clean_message

#: The author of prompts that a program wrote. They are history, and not the owner's statements.
AUTOMATION = Speaker("automation", "automated run", is_resolved=True, is_bot=True)
_MACHINE_OPENING = re.compile(
    r"<(?:task-notification|scheduled-task|teammate-message|cross-session-message|channel"
    r"|subagent_notification|hook_prompt|heartbeat)[\s>]"
)
_INJECTED_TAGS = ("system-reminder", "hook_context", "ide_selection", "ide_opened_file")
_ATTACHED_FILES = "--- Content from referenced files ---"
_NO_REPLY = ("[no response text]", "No response requested.")
_ENTRY_START = re.compile(r"^(?:[-*+]|\d{1,3}[.)])\s+")
_FRONT_MATTER = re.compile(r"---[^\S\n]*\n.*?\n---[^\S\n]*(?:\n|\Z)", re.DOTALL)


def clean(text: str) -> str:
    """Return a prompt or reply without secrets, and without what the agent or a hook added."""
    for tag in _INJECTED_TAGS:
        first, *pieces = text.split(f"<{tag}>")
        closed = (piece.partition(f"</{tag}>") for piece in pieces)
        text = first + "".join(rest if end else f"<{tag}>{inside}" for inside, end, rest in closed)
    text = clean_message(text.partition(_ATTACHED_FILES)[0])
    return "" if text in _NO_REPLY else text


def is_machine_written(prompt: str) -> bool:
    """Say whether a prompt is in one of the envelopes that an agent sends itself."""
    return _MACHINE_OPENING.match(prompt.lstrip()) is not None


def front_matter(text: str) -> str:
    """Return the YAML that a Markdown file opens with, and its two rules, or an empty string."""
    return found[0] if (found := _FRONT_MATTER.match(text)) else ""


def markdown_entries(text: str) -> list[str]:
    """Split a memory file into its list items and paragraphs, without headings or front matter."""
    text = text.removeprefix(front_matter(text))
    entries: list[list[str]] = [[]]
    is_code = False
    for line in text.split("\n"):
        is_fence = line.lstrip().startswith("```")
        if is_code or is_fence:
            if not entries[-1] and len(entries) > 1:
                entries.pop()  # Code belongs to the words that introduce it.
            entries[-1].append(line)
            is_code ^= is_fence
        elif not line.strip(" \t-=*_") or line.startswith(("# ", "##", "<!--")):
            entries += [[]] * bool(entries[-1])
        elif _ENTRY_START.match(line):
            entries.append([_ENTRY_START.sub("", line)])
        else:
            entries[-1].append(line)
    return [entry for lines in entries if (entry := "\n".join(lines).strip())]
