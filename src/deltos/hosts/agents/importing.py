"""Importing a coding agent's transcripts and memory files."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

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
    read_text,
)
from ...features.importers.report import ImportReport
from ...model.people import ASSISTANT, OWNER, Audience, PeerKind
from ...operations.base import Effect, Positional, RequestContext, operation
from ...operations.importing import ImportParams, import_source
from ...text.actions import condense
from ...text.block import without_block
from ...text.folding import normalise, storable
from ...text.messages import OMISSION, split_private
from . import AGENTS, CodingAgent
from .parsing import AUTOMATION, clean, front_matter, markdown_entries
from .transcripts import AgentTranscript, project_root, read_transcript

_OWNERS = Audience.person(OWNER)
_MAX_MEMORY_CHARS = 1 << 20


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
            yield from _memories(agent, file, directories.get(project) or project_root(project))
        except BadSource as error:
            if is_named:
                raise
            yield SourceWarning(f"{error}. It was left out")


def _creation_order(file: Path) -> tuple[str, float, str]:
    """Sort by the time in a file's name, or else by its age."""
    named, status = re.search(r"\d{4}-\d\d-\d\dT[\d-]{5,8}", file.name), file.stat()
    return named[0] if named else "", getattr(status, "st_birthtime", status.st_mtime), file.name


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


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:20]


# Memory files

#: Claude Code says in a note's front matter whether it is about the user.
_ABOUT_THE_USER = re.compile(r"^ *type: *(?:user|feedback)\b", re.MULTILINE)
#: A line of an index, which only points to another note.
_POINTER = re.compile(r"\[[^\]\n]*\]\([^)\n]*\.md\)|@\S+$")


def _memories(agent: CodingAgent, file: Path, directory: str | None) -> Iterator[SourceItem]:
    """Yield each entry of a Markdown file as a fact, in the project that the file is kept for."""
    text = storable(read_text(file, _MAX_MEMORY_CHARS))
    is_instructions = file.name == agent.instructions_file
    is_about_the_user = is_instructions or _ABOUT_THE_USER.search(front_matter(text))
    subject = OWNER if is_about_the_user else ASSISTANT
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
