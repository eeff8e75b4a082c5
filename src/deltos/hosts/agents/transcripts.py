"""Reading the transcripts of Claude Code, Codex CLI and Gemini CLI.

Each reader reduces one transcript to the turns that the hooks would have stored, in the same
words, so that a turn which they did store, or which was forgotten since, is recognised. The
formats are internal to their programs: a line that is not understood is counted and passed over.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from ...features.importers.reading import (
    open_text,
    parse_timestamp,
    quoted_word,
    read_text,
)
from ...text.actions import Action
from ...text.json_reader import MAX_LINE_CHARS
from . import CodingAgent, claude_failure, gemini_output, list_at, text_at, value_at
from .parsing import is_machine_written

_BOOKKEEPING = "lines of the agent's own bookkeeping, such as context that hooks added"
_NOT_TYPED = "messages that the agent wrote in the user's name"
_SUBAGENTS = "lines of subagents"
_UNDONE = "turns that were undone"
#: Of a line that is too long, this much of each end is read.
_END_CHARS = 200_000
#: Stands where the middle of such a line was.
_CUT = "\x00cut\x00"

Line = dict[str, Any]


@dataclass(slots=True)
class PastTurn:
    """A prompt in a transcript, with what was said and done in answer to it."""

    id: str
    prompt: str
    at: datetime | None
    is_automated: bool
    replies: list[str] = field(default_factory=list)
    replied_at: datetime | None = None
    actions: list[Action] = field(default_factory=list)


@dataclass(slots=True)
class AgentTranscript:
    """What a reader has made of one file so far."""

    agent: CodingAgent
    session: str = ""
    directory: str | None = None
    turns: list[PastTurn] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def prompt(self, id_: str, text: str, line: Line, *, is_automated: bool = False) -> None:
        is_automated = is_automated or is_machine_written(text)
        self.turns.append(PastTurn(id_, text.partition(_CUT)[0], _time(line), is_automated))

    def reply(self, text: str, line: Line) -> None:
        if self.turns and text.strip():
            self.turns[-1].replies.append(text.partition(_CUT)[0])
            self.turns[-1].replied_at = _time(line)

    def called(self, actions: Iterable[Action] = ()) -> None:
        """Note a tool call, after which anything said before it is not the turn's last message."""
        if self.turns:
            self.turns[-1].actions += actions
            if not self.agent.has_whole_reply:
                self.turns[-1].replies.clear()

    def wrote(self, paths: Iterable[str]) -> None:
        self.called(Action.changed(path, self.directory) for path in paths)

    def undo_from(self, place: int) -> None:
        self.left_out[_UNDONE] += len(self.turns[place:])
        del self.turns[place:]

    def pass_over(self, kind: str, known: Iterable[str]) -> None:
        unknown = f"lines of the unknown type {quoted_word(kind)}"
        self.left_out[_BOOKKEEPING if kind in known else unknown] += 1


def read_transcript(agent: CodingAgent, file: Path) -> AgentTranscript:
    """Read as much of one transcript as can be understood."""
    transcript = AgentTranscript(agent, directory=project_root(file.parent.parent))
    _READERS[agent.name](transcript, _lines(file, transcript.left_out))
    if not (transcript.session.isprintable() and len(transcript.session) <= 200):
        transcript.session = ""
    return transcript


def project_root(folder: Path) -> str | None:
    """Return the directory that Gemini CLI notes beside a project's transcripts."""
    marker = folder / ".project_root"
    return read_text(marker, 10_000).strip() if marker.is_file() else None


def _lines(file: Path, left_out: Counter[str]) -> Iterator[Line]:
    with open_text(file) as text:
        # Older releases of Gemini CLI wrote one document.
        take = text.read if file.suffix == ".json" else text.readline
        while line := take(MAX_LINE_CHARS):
            if len(line) == MAX_LINE_CHARS and not line.endswith("\n"):
                value = _without_middle(line, take)
                lost = "lines" if value is None else "middles of lines"
                left_out[f"{lost} of more than {MAX_LINE_CHARS:,} characters"] += 1
            elif (value := _object(line)) is None and line.strip():
                left_out["lines that are cut off or are no JSON object"] += 1
            if value is not None:
                yield value


def _object(line: str) -> Line | None:
    try:
        value = json.loads(line.lstrip("\ufeff").strip(), strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _without_middle(start: str, take: Callable[[int], str]) -> Line | None:
    """Read to the end of a long line, and return the object that its two ends make, if they do.

    It is usually long because of one string, such as a pasted image. Dropping a prompt's line
    would file the reply under the prompt before it.
    """
    end = start
    while not end.endswith("\n") and (more := take(MAX_LINE_CHARS)):
        end = end[-_END_CHARS:] + more
    head, tail = start[:_END_CHARS], end[-_END_CHARS:]
    # Either cut may fall inside an escape.
    if (escape := head.rfind("\\", -6)) >= 0:
        head = head[:escape].rstrip("\\")
    return _object(head + _CUT + tail) or _object(head + _CUT + tail[1:])


def _time(line: Line) -> datetime | None:
    try:
        return parse_timestamp(line.get("timestamp"))
    except ValueError:
        return None


def _texts(parts: object) -> str:
    """Join the text of a message's parts, without reasoning."""
    if isinstance(parts, list):
        return "\n".join(
            text for part in parts if not value_at(part, "thought") if (text := _part_text(part))
        )
    return _part_text(parts)


def _part_text(part: object) -> str:
    return part if isinstance(part, str) else text_at(part, "text")


# Claude Code

_CLAUDE_TYPES = frozenset(
    """ai-title api-request api-request-blob api-request-route api-request-shape atis-latch
    attachment call-started cost-state custom-title file-history-snapshot last-prompt mode
    progress queue-operation summary system tools-used""".split()
)
_CLAUDE_OWN_WORDS = ("<local-command-", "<bash-", "[Request interrupted")
_SLASH_COMMAND = re.compile(r"<command-(name|args)>([^<]*+(?:<(?!/?command-)[^<]*+)*+)")


def _claude_turns(transcript: AgentTranscript, lines: Iterable[Line]) -> None:
    calls: dict[str, object] = {}
    #: The place of the turn that follows each line. A second one there has replaced the first.
    places: dict[str, int] = {}
    for line in lines:
        kind, content = text_at(line, "type"), value_at(line, "message", "content")
        transcript.session = transcript.session or text_at(line, "sessionId")
        transcript.directory = transcript.directory or text_at(line, "cwd")
        results = [each for each in list_at(content) if text_at(each, "type") == "tool_result"]
        if kind not in ("user", "assistant"):
            transcript.pass_over(kind, _CLAUDE_TYPES)
        elif line.get("isSidechain"):
            transcript.left_out[_SUBAGENTS] += 1
        elif line.get("forkedFrom"):
            transcript.left_out["lines that a fork repeats"] += 1
        elif kind == "assistant":
            if not line.get("isApiErrorMessage"):
                transcript.reply(_texts(content), line)
            for block in list_at(content):
                if text_at(block, "type") == "tool_use":
                    calls[text_at(block, "id")] = block
                    transcript.called()
        elif results:
            for result in results:
                call = calls.pop(text_at(result, "tool_use_id"), None)
                _claude_result(transcript, call, result, line.get("toolUseResult"))
        elif (
            (text := _texts(content).strip()).startswith(_CLAUDE_OWN_WORDS)
            or line.get("isMeta")
            or line.get("isCompactSummary")
        ):
            transcript.left_out[_NOT_TYPED] += 1
            if text.startswith("<local-command-stdout>") and _is_local_command(transcript.turns):
                transcript.turns.pop()
        else:
            if text.startswith("<command-"):
                given = dict(_SLASH_COMMAND.findall(text))
                text = f"{given.get('name', '')} {given.get('args', '')}"
            if parent := text_at(line, "parentUuid"):
                transcript.undo_from(places.setdefault(parent, len(transcript.turns)))
            is_automated = text_at(line, "entrypoint").startswith("sdk")
            transcript.prompt(text_at(line, "uuid"), text, line, is_automated=is_automated)


def _claude_result(
    transcript: AgentTranscript, call: object, result: object, response: object
) -> None:
    agent, tool, arguments = transcript.agent, text_at(call, "name"), value_at(call, "input")
    command, output = text_at(arguments, "command"), _texts(value_at(result, "content"))
    if value_at(result, "is_error"):
        output, code = claude_failure(output)
        if tool == agent.shell_tool and code is not None:  # Otherwise it may have been refused.
            transcript.called([Action.ran(command, output, code)])
    elif tool == agent.shell_tool:
        _, code = agent.outcome({"tool_response": response})
        transcript.called([Action.ran(command, output, code)])
    else:
        transcript.wrote(agent.changed_files(tool, arguments))


def _is_local_command(turns: list[PastTurn]) -> bool:
    """Say whether the last prompt is one such as `/model`, which never reached the model."""
    return any(t.prompt.startswith("/") and not (t.replies or t.actions) for t in turns[-1:])


# Codex CLI

_CODEX_TYPES = frozenset("compacted event_msg response_item turn_context world_state".split())
_CODEX_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)


def _codex_turns(transcript: AgentTranscript, lines: Iterable[Line]) -> None:
    meta: object = None
    turn_id, commands = "", dict[str, str]()
    for line in lines:
        outer, payload = text_at(line, "type"), line.get("payload")
        item = value_at(payload, "item")
        kind = text_at(item, "type") or text_at(payload, "type")
        # The older history mode keeps commands only as the model saw them.
        is_legacy = text_at(meta, "history_mode") != "paginated"
        if outer == "session_meta":
            meta = meta or payload
            transcript.session = text_at(meta, "id")
            transcript.directory = text_at(meta, "cwd")
        elif value_at(meta, "source", "subagent"):
            transcript.left_out[_SUBAGENTS] += 1
        elif kind == "task_started":
            turn_id = text_at(payload, "turn_id")
        elif kind in ("UserMessage", "user_message"):
            text = _texts(value_at(item, "content")) or text_at(payload, "message")
            source = value_at(meta, "source")
            is_automated = source in ("exec", "mcp") or isinstance(source, dict)
            transcript.prompt(turn_id, text, line, is_automated=is_automated)
        elif kind in ("AgentMessage", "agent_message") and outer == "event_msg":
            transcript.reply(_texts(value_at(item, "content")) or text_at(payload, "message"), line)
        elif kind == "CommandExecution":
            code, output = value_at(item, "exit_code"), text_at(item, "aggregated_output")
            command = _shell_command(value_at(item, "command"))
            ran = Action.ran(command, output, code if isinstance(code, int) else None)
            transcript.called([ran] * (text_at(item, "status") != "declined"))
        elif kind == "FileChange":
            changes = value_at(item, "changes")
            is_done = text_at(item, "status") == "completed"
            transcript.wrote(changes if is_done and isinstance(changes, dict) else ())
        elif kind == "thread_rolled_back":
            count = value_at(payload, "num_turns")
            if isinstance(count, int):
                transcript.undo_from(max(0, len(transcript.turns) - count))
        elif is_legacy and kind == "function_call":
            commands[text_at(payload, "call_id")] = _called_command(text_at(payload, "arguments"))
        elif is_legacy and kind == "function_call_output":
            head, _, output = text_at(payload, "output").partition("\nOutput:\n")
            command, ended = commands.pop(text_at(payload, "call_id"), ""), _CODEX_EXIT.search(head)
            transcript.called([Action.ran(command, output, int(ended[1]))] if ended else ())
        elif is_legacy and kind == "custom_tool_call":
            patch = {"command": text_at(payload, "input")}
            transcript.wrote(transcript.agent.changed_files(text_at(payload, "name"), patch))
        else:
            transcript.pass_over(outer, _CODEX_TYPES)


def _called_command(arguments: str) -> str:
    given = _object(arguments)
    return text_at(given, "cmd") or _shell_command(value_at(given, "command"))


def _shell_command(command: object) -> str:
    """Return a command without the `bash -lc` that Codex runs it with."""
    words = [word for word in list_at(command) if isinstance(word, str)]
    is_wrapped = len(words) >= 3 and words[-2].lower() in ("-lc", "-c", "-command")
    return words[-1] if is_wrapped else " ".join(words) or text_at(command)


# Gemini CLI

_GEMINI_OWN_WORDS = ("<session_context>", "<state_snapshot>")
_GEMINI_KEYS = ("sessionId", "$set", "$patch", "$rewindTo")


def _gemini_turns(transcript: AgentTranscript, lines: Iterable[Line]) -> None:
    agent = transcript.agent
    for id_, message in _replayed(transcript, lines).items():
        kind = text_at(message, "type")
        text = _texts(message.get("displayContent") or message.get("content"))
        if kind == "gemini":
            transcript.reply(text, message)
        elif kind != "user":
            transcript.pass_over(kind, ("info", "error", "warning"))
        elif text.lstrip().startswith(_GEMINI_OWN_WORDS) or any(
            value_at(part, "functionResponse") for part in list_at(message, "content")
        ):
            transcript.left_out[_NOT_TYPED] += 1
        else:  # It may be an image without words.
            transcript.prompt(id_, text, message)
        for call in list_at(message, "toolCalls"):
            tool, arguments = text_at(call, "name"), value_at(call, "args")
            if text_at(call, "status") == "success" and tool != agent.shell_tool:
                transcript.wrote(agent.changed_files(tool, arguments))
            for result in list_at(call, "result")[:1] if tool == agent.shell_tool else ():
                if output := text_at(result, "functionResponse", "response", "output"):
                    command = text_at(arguments, "command")
                    transcript.called([Action.ran(command, *gemini_output(output))])


def _replayed(transcript: AgentTranscript, lines: Iterable[Line]) -> dict[str, Line]:
    """Return the messages that are left once the file's later lines have changed the earlier."""
    messages: dict[str, Line] = {}
    is_subagent = False
    for line in lines:
        transcript.session = transcript.session or text_at(line, "sessionId")
        is_subagent = is_subagent or line.get("kind") == "subagent"
        for message in (line, *list_at(line, "messages"), *list_at(line, "$set", "messages")):
            if isinstance(message, dict) and (id_ := text_at(message, "id")):
                messages[id_] = message
        for update in list_at(line, "$patch", "updates"):
            if isinstance(update, dict) and text_at(update, "id") in messages:
                messages[update["id"]] |= update
        if (rewound := text_at(line, "$rewindTo")) in messages:
            while messages.popitem()[0] != rewound:
                transcript.left_out["messages that were undone"] += 1
            transcript.left_out["messages that were undone"] += 1
        elif not text_at(line, "id"):
            key = next(filter(line.__contains__, _GEMINI_KEYS), next(iter(line), ""))
            transcript.pass_over(text_at(line, "type") or key, _GEMINI_KEYS)
    transcript.left_out[_SUBAGENTS] += len(messages) * is_subagent
    return {} if is_subagent else messages


_READERS: dict[str, Callable[[AgentTranscript, Iterable[Line]], None]] = {
    "claude-code": _claude_turns,
    "codex": _codex_turns,
    "gemini": _gemini_turns,
}
