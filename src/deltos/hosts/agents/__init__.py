"""Claude Code, Codex CLI and Gemini CLI as hosts. `AGENTS` is what differs between them.

`hook` receives their events, and `conversation` answers those that need the store. `connecting`
edits their settings, and `importing` takes in the files that `transcripts` reads.

The hook after a tool call loads this module, and may take twice as long as Python takes to start.
Importing `typing`, `dataclasses` or `pathlib` would use that up.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace

#: What a command printed, and its exit code if that is known.
CommandOutcome = tuple[str, int | None]

_TRANSCRIPT_TAIL_BYTES = 2 << 20


class CodingAgent(SimpleNamespace):
    """One agent's names for things, and where it keeps its files."""

    #: As it is typed. It is also the platform of its sessions and the source of its turns.
    name: str
    title: str
    #: Whose model it uses unless it is set up otherwise.
    provider: str
    #: Its folder in the user's home; and the variable that moves it, with what follows the value.
    folder: str
    folder_variable: tuple[str, str]
    #: The files in that folder: its hooks, the user's instructions, and patterns for the rest.
    settings_file: str
    instructions_file: str
    transcript_files: tuple[str, ...]
    memory_files: tuple[str, ...]
    #: What each of its events means: `prompt`, `tool`, `reply`, `compacted` or `end`.
    events: Mapping[str, str]
    #: How many of the units of its hooks' `timeout` make a second.
    timeout_units: int
    #: The field that holds the reply, when a turn ends.
    reply_field: str
    #: Whether that has all that the model said in the turn, and not only its last message.
    has_whole_reply: bool
    shell_tool: str
    file_tools: tuple[str, ...]
    #: Finds a command's outcome in the event that follows it.
    outcome: Callable[[object], CommandOutcome]
    #: Says whether an event comes from a run with nobody at the keyboard, if that can be told.
    is_unattended: Callable[[object], bool]
    #: What the user has to do there before the hooks run.
    approval: str

    def home(self) -> str:
        """Return the folder of its settings and transcripts."""
        variable, below = self.folder_variable
        if chosen := os.environ.get(variable, "").strip():
            return os.path.abspath(os.path.join(os.path.expanduser(chosen), below))
        return os.path.join(os.path.expanduser("~"), self.folder)

    def changed_files(self, tool: str, arguments: object) -> list[str]:
        """Return the paths that a call of one of its tools writes."""
        if tool not in self.file_tools:
            return []
        path = text_at(arguments, "file_path") or text_at(arguments, "notebook_path")
        in_patch = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)"
        return [path] if path else re.findall(in_patch, text_at(arguments, "command"))


def value_at(value: object, *keys: str) -> object:
    """Return what lies at a path in JSON of any shape, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: object, *keys: str) -> str:
    """Return the string at a path in JSON of any shape, or an empty one."""
    found = value_at(value, *keys)
    return found if isinstance(found, str) else ""


def list_at(value: object, *keys: str) -> list[object]:
    """Return the list at a path in JSON of any shape, or an empty one."""
    found = value_at(value, *keys)
    return found if isinstance(found, list) else []


def claude_failure(error: str) -> CommandOutcome:
    """Read Claude Code's text for a failure. It has no code if the command was never finished."""
    first, _, rest = error.partition("\n")
    code = first.removeprefix("Exit code ")
    return (rest, int(code)) if code.isdecimal() and len(code) < 12 else ("", None)


def gemini_output(text: str) -> CommandOutcome:
    """Read the text that Gemini CLI gives its model. A code of 0 is left out of it."""
    text = text.partition("<hook_context>")[0].strip().removesuffix("</untrusted_context>")
    _, has_run, output = text.partition("Output: ")
    lines, code = output.rstrip().split("\n"), 0 if has_run else None
    while lines and lines[-1].startswith(("Exit Code: ", "Signal: ", "Process Group", "Backgr")):
        label, _, value = lines.pop().partition(": ")
        if label == "Exit Code" and code is not None:
            code = int(value) if value.isdecimal() and len(value) < 12 else None
        elif label == "Signal":
            code = None
    return "\n".join(lines), code


def _claude_outcome(event: object) -> CommandOutcome:
    if error := text_at(event, "error"):
        return claude_failure(error)
    response = value_at(event, "tool_response")
    is_unfinished = value_at(response, "interrupted") or value_at(response, "backgroundTaskId")
    output = f"{text_at(response, 'stdout')}\n{text_at(response, 'stderr')}"
    return output, None if is_unfinished else 0


def _codex_outcome(event: object) -> CommandOutcome:
    """The event has no exit code, so it is looked up in the transcript, which is written first."""
    call = f'"CommandExecution","id":"{text_at(event, "tool_use_id")}"'.encode(errors="replace")
    tail = _read(text_at(event, "transcript_path"), from_end=True)
    line = tail.partition(call)[2].partition(b"\n")[0]
    # Inside a string these quotation marks would be escaped, so no output can pass for the key.
    code = line.partition(b'"exit_code":')[2].partition(b",")[0].strip(b" }")
    is_number = code.removeprefix(b"-").isdigit() and len(code) < 12
    return text_at(event, "tool_response"), int(code) if is_number else None


def _is_codex_exec(event: object) -> bool:
    first = _read(text_at(event, "transcript_path"), from_end=False).partition(b"\n")[0]
    return re.search(rb'"source": ?(?:"exec"|"mcp"|\{)', first) is not None


def _read(path: str, *, from_end: bool) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _TRANSCRIPT_TAIL_BYTES) * from_end)
            return file.read(_TRANSCRIPT_TAIL_BYTES)
    except OSError:
        return b""


_CLAUDE_CODE = CodingAgent(
    name="claude-code",
    title="Claude Code",
    provider="Anthropic",
    folder=".claude",
    folder_variable=("CLAUDE_CONFIG_DIR", ""),
    settings_file="settings.json",
    instructions_file="CLAUDE.md",
    transcript_files=("projects/*/*.jsonl",),
    memory_files=("projects/*/memory/*.md",),
    events={
        "UserPromptSubmit": "prompt",
        "PostToolUse": "tool",
        "PostToolUseFailure": "tool",
        "Stop": "reply",
        "SessionStart": "compacted",
        "SessionEnd": "end",
    },
    timeout_units=1,
    reply_field="last_assistant_message",
    has_whole_reply=False,
    shell_tool="Bash",
    file_tools=("Write", "Edit", "MultiEdit", "NotebookEdit"),
    outcome=_claude_outcome,
    is_unattended=lambda _: os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk"),
    approval="Start Claude Code anew, and accept its question about the folder if it asks. "
    "/hooks lists the hooks.",
)
_CODEX = CodingAgent(
    name="codex",
    title="Codex CLI",
    provider="OpenAI",
    folder=".codex",
    folder_variable=("CODEX_HOME", ""),
    settings_file="hooks.json",
    instructions_file="AGENTS.md",
    transcript_files=("sessions/**/rollout-*.jsonl*", "archived_sessions/rollout-*.jsonl*"),
    memory_files=("memories/MEMORY.md", "memories/memory_summary.md"),
    events={
        "UserPromptSubmit": "prompt",
        "PostToolUse": "tool",
        "Stop": "reply",
        "SessionStart": "compacted",
    },
    timeout_units=1,
    reply_field="last_assistant_message",
    has_whole_reply=False,
    shell_tool="Bash",
    file_tools=("apply_patch",),
    outcome=_codex_outcome,
    is_unattended=_is_codex_exec,
    approval="Start Codex, type /hooks, and trust each of Deltos's hooks. Until you do, Codex "
    "skips them without a warning, and so again after any change to them.",
)
_GEMINI = CodingAgent(
    name="gemini",
    title="Gemini CLI",
    provider="Google",
    folder=".gemini",
    folder_variable=("GEMINI_CLI_HOME", ".gemini"),
    settings_file="settings.json",
    instructions_file="GEMINI.md",
    transcript_files=("tmp/*/chats/session-*.json*",),
    memory_files=("tmp/*/memory/*.md",),
    # Its `PreCompress` comes before every request, and so does not tell of a compression.
    events={
        "BeforeAgent": "prompt",
        "AfterTool": "tool",
        "AfterAgent": "reply",
        "SessionEnd": "end",
    },
    timeout_units=1000,
    reply_field="prompt_response",
    has_whole_reply=True,
    shell_tool="run_shell_command",
    file_tools=("write_file", "replace"),
    outcome=lambda event: gemini_output(text_at(event, "tool_response", "llmContent")),
    is_unattended=lambda _: False,
    approval="Start Gemini CLI anew, and trust the folder if it asks. /hooks lists the hooks.",
)
AGENTS = {agent.name: agent for agent in (_CLAUDE_CODE, _CODEX, _GEMINI)}
