"""Importing a coding agent's transcripts and memory files.

Each reader reduces one transcript to the turns that the hooks would have stored, in the same
words, so that a turn which they did store, or which was forgotten since, is recognised. The
formats are internal to their programs: a line that is not understood is counted and passed over.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...features.importers.items import (
    ImportSource,
    LeftOut,
    SourceActions,
    SourceFact,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceSession,
    SourceWarning,
)
from ...features.importers.reading import (
    BadSource,
    open_text,
    parse_timestamp,
    quoted_word,
    read_text,
)
from ...features.importers.report import ImportReport
from ...model.people import ASSISTANT, OWNER, Audience, PeerKind
from ...operations.base import Effect, Positional, RequestContext, operation
from ...operations.importing import ImportParams, import_source
from ...text.actions import Action, condense
from ...text.block import without_block
from ...text.folding import normalise, storable
from ...text.json_reader import MAX_LINE_CHARS
from ...text.messages import OMISSION, split_private
from . import AGENTS, CodingAgent, claude_failure, gemini_output, list_at, text_at, value_at
from .conversation import AUTOMATION, clean, is_machine_written, markdown_entries

_OWNERS = Audience.person(OWNER)
_BOOKKEEPING = "lines of the agent's own bookkeeping, such as context that hooks added"
_NOT_TYPED = "messages that the agent wrote in the user's name"
_SUBAGENTS = "lines of subagents"
_UNDONE = "turns that were undone"
_MAX_MEMORY_CHARS = 1 << 20

Line = dict[str, Any]


class FromAgentParams(ImportParams):
    """The parameters of an import from a coding agent."""

    path: Annotated[Path | None, Positional()] = Field(
        None, description="A transcript, a memory file or a folder; by default the agent's own"
    )


@operation("import claude-code", Effect.WRITES)
def import_claude_code(ctx: RequestContext, params: FromAgentParams) -> ImportReport:
    """Import Claude Code's transcripts, its memory folders and your CLAUDE.md."""
    return import_source(ctx, params, read(AGENTS["claude-code"], params.path))


@operation("import codex", Effect.WRITES)
def import_codex(ctx: RequestContext, params: FromAgentParams) -> ImportReport:
    """Import Codex CLI's transcripts, its memories and your AGENTS.md."""
    return import_source(ctx, params, read(AGENTS["codex"], params.path))


@operation("import gemini", Effect.WRITES)
def import_gemini(ctx: RequestContext, params: FromAgentParams) -> ImportReport:
    """Import Gemini CLI's transcripts, its memory folders and your GEMINI.md."""
    return import_source(ctx, params, read(AGENTS["gemini"], params.path))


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
        self.turns.append(PastTurn(id_, text, _time(line), is_automated))

    def reply(self, text: str, line: Line) -> None:
        if self.turns and text.strip():
            self.turns[-1].replies.append(text)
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


def read(agent: CodingAgent, path: Path | None) -> ImportSource:
    """Return an agent's folder, a folder of its transcripts, or one file as a source."""
    path = (path or Path(agent.home())).expanduser().absolute()
    if not path.exists():
        raise BadSource(path, f"there is no such file or folder; name {agent.title}'s")
    if path.is_dir():
        patterns = agent.instructions_file, *agent.memory_files
        notes = [file for pattern in patterns for file in sorted(path.glob(pattern))]
        files = [file for pattern in agent.transcript_files for file in path.glob(pattern)]
        if not (files or notes):
            files = list(path.rglob("*.jsonl"))
        if not (files or notes):
            raise BadSource(path, f"it holds no transcript or memory file of {agent.title}")
    else:
        files, notes = ([], [path]) if path.suffix.lower() == ".md" else ([path], [])
    items = _items(agent, [file for file in files if file.is_file()], notes, path.is_file())
    label = f"{agent.name}-import"
    about = {"kind": agent.name, "path": path}
    return ImportSource(label, about, items, str(path), renumbers=True, shares_turns=True)


def _items(
    agent: CodingAgent, files: list[Path], notes: list[Path], is_named: bool
) -> Iterator[SourceItem]:
    yield SourcePerson(OWNER)
    yield SourcePerson(ASSISTANT, kind=PeerKind.AI)
    seen: set[str] = set()
    directories: dict[Path, str | None] = {}
    # A fork begins with a copy of its parent, which therefore has to be read first.
    for file in sorted(files, key=_creation_order):
        if file.suffix == ".zst" and not is_named:
            yield LeftOut("compressed transcripts, which `zstd -d` unpacks")
            continue
        try:
            transcript = read_transcript(agent, file)
            if not transcript.session and (is_named or transcript.turns):
                raise BadSource(file, f"this is not a transcript of {agent.title}")
        except BadSource as error:
            if is_named:
                raise
            yield SourceWarning(f"{error}. It was left out")
            continue
        directories.setdefault(file.parent, transcript.directory)
        yield from _conversation(transcript, seen)
        yield from (LeftOut(kind, count) for kind, count in transcript.left_out.items())
    for file in notes:
        project = file.parent.parent
        try:
            yield from _memories(agent, file, directories.get(project) or _project_root(project))
        except BadSource as error:
            if is_named:
                raise
            yield SourceWarning(f"{error}. It was left out")


def read_transcript(agent: CodingAgent, file: Path) -> AgentTranscript:
    """Read as much of one transcript as can be understood."""
    transcript = AgentTranscript(agent, directory=_project_root(file.parent.parent))
    _READERS[agent.name](transcript, _lines(file, transcript.left_out))
    if not (transcript.session.isprintable() and len(transcript.session) <= 200):
        transcript.session = ""
    return transcript


def _creation_order(file: Path) -> tuple[str, float, str]:
    """Sort by the time in a file's name, or else by its age."""
    named, status = re.search(r"\d{4}-\d\d-\d\dT[\d-]{5,8}", file.name), file.stat()
    return named[0] if named else "", getattr(status, "st_birthtime", status.st_mtime), file.name


def _lines(file: Path, left_out: Counter[str]) -> Iterator[Line]:
    with open_text(file) as text:
        # Older releases of Gemini CLI wrote one document.
        take = text.read if file.suffix == ".json" else text.readline
        while line := take(MAX_LINE_CHARS):
            if len(line) == MAX_LINE_CHARS and not line.endswith("\n"):
                while (rest := take(MAX_LINE_CHARS)) and not rest.endswith("\n"):
                    pass
                left_out[f"lines of more than {MAX_LINE_CHARS:,} characters"] += 1
            elif line := line.lstrip("\ufeff").strip():
                try:
                    value = json.loads(line, strict=False)
                except (ValueError, RecursionError):
                    value = None
                if isinstance(value, dict):
                    yield value
                else:
                    left_out["lines that are cut off or are no JSON object"] += 1


def _conversation(transcript: AgentTranscript, seen: set[str]) -> Iterator[SourceItem]:
    agent, session = transcript.agent, transcript.session.strip()
    said: list[SourceItem] = []
    for turn in transcript.turns:
        prompt = clean(turn.prompt)
        replies = turn.replies if agent.has_whole_reply else turn.replies[-1:]
        id_ = _digest(turn.id or f"{session} {turn.at}", prompt)
        if turn.at is None or id_ in seen:
            yield LeftOut("turns that a fork repeats" if turn.at else "turns without a valid time")
            continue
        seen.add(id_)
        author = AUTOMATION.handle if turn.is_automated else OWNER
        if turn.is_automated:
            yield SourcePerson(author, AUTOMATION.name, PeerKind.AI)
        said.append(SourceMessage(session, id_, author, "user", turn.at, prompt))
        if reply := clean("\n".join(replies)):
            at = max(turn.at, turn.replied_at or turn.at)
            said.append(SourceMessage(session, f"{id_}-reply", ASSISTANT, "assistant", at, reply))
        if done := condense(turn.actions):
            said.append(SourceActions(session, id_, done))
    if said:
        yield _session(agent, session, transcript.directory)
        yield from said


def _session(agent: CodingAgent, id_: str, directory: str | None) -> SourceSession:
    return SourceSession(
        id=id_,
        audience=_OWNERS,
        members={OWNER: "participant", ASSISTANT: "assistant"},
        platform=agent.name,
        directory=storable(directory or "") or None,
    )


def _time(line: Line) -> datetime | None:
    try:
        return parse_timestamp(line.get("timestamp"))
    except ValueError:
        return None


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:20]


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
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        return ""
    return text_at(given, "cmd") or _shell_command(value_at(given, "command"))


def _shell_command(command: object) -> str:
    """Return a command without the `bash -lc` that Codex runs it with."""
    words = [word for word in list_at(command) if isinstance(word, str)]
    is_wrapped = len(words) >= 3 and words[-2].lower() in ("-lc", "-c", "-command")
    return words[-1] if is_wrapped else " ".join(words) or text_at(command)


# Gemini CLI

_GEMINI_OWN_WORDS = ("<session_context>", "<state_snapshot>")


def _gemini_turns(transcript: AgentTranscript, lines: Iterable[Line]) -> None:
    agent = transcript.agent
    for id_, message in _replayed(transcript, lines).items():
        kind = text_at(message, "type")
        text = _texts(message.get("displayContent") or message.get("content"))
        if kind == "gemini":
            transcript.reply(text, message)
        elif kind != "user":
            transcript.pass_over(kind, ("info", "error", "warning"))
        elif text.strip() and not text.lstrip().startswith(_GEMINI_OWN_WORDS):
            transcript.prompt(id_, text, message)
        else:
            transcript.left_out[_NOT_TYPED] += 1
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
            kind = text_at(line, "type") or next(iter(line), "")
            transcript.pass_over(kind, ("sessionId", "$set", "$patch", "$rewindTo"))
    transcript.left_out[_SUBAGENTS] += len(messages) * is_subagent
    return {} if is_subagent else messages


_READERS: dict[str, Callable[[AgentTranscript, Iterable[Line]], None]] = {
    "claude-code": _claude_turns,
    "codex": _codex_turns,
    "gemini": _gemini_turns,
}


# Memory files

#: Claude Code says in a note's front matter whether it is about the user.
_ABOUT_THE_USER = re.compile(r"^ *type: *(?:user|feedback)\b", re.MULTILINE)
#: A line of an index, which only points to another note.
_POINTER = re.compile(r"\[[^\]\n]*\]\([^)\n]*\.md\)|@\S+$")


def _project_root(folder: Path) -> str | None:
    """Return the directory that Gemini CLI notes beside a project's transcripts."""
    marker = folder / ".project_root"
    return read_text(marker, 10_000).strip() if marker.is_file() else None


def _memories(agent: CodingAgent, file: Path, directory: str | None) -> Iterator[SourceItem]:
    """Yield each entry of a Markdown file as a fact, in the project that the file is kept for."""
    text = storable(read_text(file, _MAX_MEMORY_CHARS))
    is_instructions = file.name == agent.instructions_file
    front_matter = text.partition("\n---\n")[0] if text.startswith("---\n") else ""
    subject = OWNER if is_instructions or _ABOUT_THE_USER.search(front_matter) else ASSISTANT
    session = f"{agent.name}-memory-{_digest(directory)}" if directory else None
    if session:
        yield _session(agent, session, directory)
    for entry in markdown_entries(without_block(split_private(text)[0].replace(OMISSION, ""))):
        if _POINTER.match(entry):
            yield LeftOut("lines that only point to another file")
            continue
        yield SourceFact(
            name=f"{agent.name}-{_digest(subject, session or '', normalise(entry))}",
            text=clean(entry),
            subject=subject,
            audience=_OWNERS,
            at=datetime.fromtimestamp(file.stat().st_mtime, UTC),
            source=f"{agent.name}-import",
            session=session,
            interchangeable=True,
            metadata={"source_file": file.name},
        )
