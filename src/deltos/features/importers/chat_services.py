"""Reading the data exports of ChatGPT and Claude.

A conversation is a tree, of which the branch last shown is read. What the service noted about the
user becomes candidate facts. Neither publishes a schema, so all that is unknown is counted.
"""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from ...model.people import PeerKind
from ...model.records import Status
from ...model.refs import record_id
from ...text.folding import fold
from .archives import CONVERSATIONS, ExportArchive, files_named
from .items import (
    ImportSource,
    LeftOut,
    MessageKey,
    SourceFact,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceSession,
    SourceWarning,
)
from .reading import BadSource, SourceRow, parse_timestamp, quoted_word, read_json

CHATGPT, CLAUDE = "chatgpt", "claude"

#: A generator that counts what it passes over, and returns the text that it kept.
_Text = Generator[LeftOut, None, str]

_REPLACED = "messages that an edit or a retry replaced"
_REASONING = "passages of reasoning"
_ATTACHMENTS = "attachments"
_HEADING = re.compile(r"^(?:#+ .*|\*{1,2}[^*\n]+\*{1,2}|-{3,})$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n|\s.*\n)+?---\n")

#: What ChatGPT's page draws as a link, a name or a widget: its kind, then its fields.
_SPAN = re.compile("\ue200([^\ue200\ue201]*)\ue201|[\ue200-\ue206]|(【[^】†]{0,40}†[^】]{0,200}】)")
_SPAN_FIELD = "\ue202"
_NUMBERED = re.compile(r"^\d+\.\s(?:\[(\d{4}-\d\d-\d\d)\]\.?\s)?", re.MULTILINE)
#: ChatGPT wraps custom instructions in a note to its model.
_WRAPPED = re.compile(r"\AThe user provided [^`]*```(.*)```\s*\Z", re.DOTALL)
_CHATGPT_CONTENT = {"thoughts": _REASONING, "reasoning_recap": _REASONING}

_CLAUDE_ROLES = {"human": "user", "user": "user", "assistant": "assistant"}
_CLAUDE_BLOCKS = {"thinking": _REASONING, "tool_result": "tool results"}
_MEMORIES, _PROJECTS = "memories", "projects"
_MEMORY_KEYS = ("account_uuid", "conversations_memory", "project_memories", "memory_files")
_MANIFEST = re.compile(r"manifest.*\.json", re.IGNORECASE)


def read_chatgpt(path: Path, user: str) -> ImportSource:
    """Return ChatGPT's export at `path` as a source, with its conversations filed under `user`."""
    path = path.expanduser().absolute()
    about = {"kind": CHATGPT, "path": path}
    return ImportSource(CHATGPT, about, _ChatGptReader(user).items(path), str(path))


def read_claude(path: Path, user: str) -> ImportSource:
    """Return Claude's export at `path` as a source, with its conversations filed under `user`."""
    path = path.expanduser().absolute()
    about = {"kind": CLAUDE, "path": path}
    return ImportSource(CLAUDE, about, _ClaudeReader(user).items(path), str(path))


class _ChatGptReader:
    def __init__(self, user: str) -> None:
        self._user = user
        #: Conversations repeat the instructions and the memory list as they then stood. For each
        #: of the two: the time and facts of its newest copy, and the texts of all copies.
        self._newest: dict[str, tuple[datetime, list[SourceFact]]] = {}
        self._ever: dict[str, set[str]] = {}

    def items(self, path: Path) -> Iterator[SourceItem]:
        yield SourcePerson(self._user)
        yield SourcePerson(CHATGPT, "ChatGPT", PeerKind.AI)
        archive = ExportArchive(path, {CONVERSATIONS: files_named(CONVERSATIONS)})
        for _, chat in archive.rows():
            if "mapping" not in chat:
                is_claudes = "chat_messages" in chat or "data_files" in chat
                hint = "; try `deltos import claude`" if is_claudes else ""
                raise chat.error(f"this is not a ChatGPT conversation: it has no 'mapping'{hint}")
            if chat.get("is_do_not_remember") is True:
                yield LeftOut("conversations that ChatGPT was told not to remember")
            else:
                yield from self._conversation(chat)
        for kind, (_, facts) in self._newest.items():
            yield from facts
            gone = self._ever[kind] - {fact.text for fact in facts}
            yield LeftOut(f"{kind} that were later changed or removed", len(gone))
        yield from archive.left_out()

    def _conversation(self, chat: SourceRow) -> Iterator[SourceItem]:
        nodes = {key: chat.wrap(node) for key, node in chat.mapping("mapping").items() if node}
        branch = _ancestry(nodes, _current_node(chat, nodes), "parent")
        if not branch:
            yield LeftOut("empty conversations")
            return
        yield LeftOut(_REPLACED, sum(bool(nodes[k].get("message")) for k in nodes.keys() - branch))
        external_id = chat.name("conversation_id", chat.text("id") or branch[0])
        session, at = f"{CHATGPT}-{external_id}", chat.optional_timestamp("create_time")
        yield SourceSession(
            id=session,
            members={self._user: "participant"},
            started=at,
            platform=CHATGPT,
            external_id=external_id,
            title=chat.text("title") or None,
        )
        asked: tuple[MessageKey, ...] = ()
        for node in branch:
            message = nodes[node].within("message")
            if not nodes[node].get("message"):
                continue
            at = message.optional_timestamp("create_time") or at
            if self._note_standing_context(message, at):
                continue
            if not (text := (yield from _chatgpt_text(message))):
                continue
            at, id_ = message.timestamp("create_time", at), message.name("id", node)
            if message.keyword("recipient") == "bio":  # the tool with which ChatGPT saves a memory
                yield replace(
                    _noted(CHATGPT, text, self._user, at),
                    name=f"{CHATGPT}-memory-{id_}",
                    session=session,
                    evidence=asked,
                    interchangeable=False,
                )
            elif message.within("author").keyword("role") == "user":
                asked = ((session, id_),)
                yield SourceMessage(session, id_, self._user, "user", at, text)
            else:
                yield SourceMessage(session, id_, CHATGPT, "assistant", at, text)

    def _note_standing_context(self, message: SourceRow, at: datetime | None) -> bool:
        """Keep the custom instructions or the memory list, and say whether this was either."""
        content = message.within("content")
        bare = message.within("metadata").within("user_context_message_data")
        if content.keyword("content_type") == "model_editable_context":
            if not (listed := content.text("model_set_context")):
                return True  # Newer exports keep the node, and never fill it.
            at = message.timestamp("create_time", at)
            self._keep("memories", at, _memory_list(listed, self._user, at))
            return True
        about = bare.text("about_user_message") or content.text("user_profile")
        style = bare.text("about_model_message") or content.text("user_instructions")
        if not (about or style):
            return False
        at = message.timestamp("create_time", at)
        # The user wrote these, so they need no approval.
        own = (
            replace(
                _noted(CHATGPT, paragraph, self._user, at),
                observer=self._user,
                source="chatgpt-instructions",
                status=Status.ACTIVE,
                category=category,
            )
            for text, category in ((about, "user_profile"), (style, "preference"))
            for paragraph in _paragraphs(_WRAPPED.sub(r"\1", text))
        )
        self._keep("custom instructions", at, own)
        return True

    def _keep(self, kind: str, at: datetime, found: Iterable[SourceFact]) -> None:
        facts = list(found)
        self._ever.setdefault(kind, set()).update(fact.text for fact in facts)
        if kind not in self._newest or at >= self._newest[kind][0]:
            self._newest[kind] = at, facts


def _current_node(chat: SourceRow, nodes: dict[str, SourceRow]) -> str:
    """Return the node last shown, or else the latest leaf."""
    if (key := chat.text("current_node")) in nodes:
        return key

    def created_at(leaf: str) -> float:
        at = nodes[leaf].within("message").optional_timestamp("create_time")
        return at.timestamp() if at else 0

    parents = {node.text("parent") for node in nodes.values()}
    return max((key for key in reversed(nodes) if key not in parents), key=created_at, default="")


def _memory_list(listed: str, user: str, at: datetime) -> Iterator[SourceFact]:
    """Yield the entries of a list such as "1. [2025-03-02]. Has a cat.", each with its date."""
    before, *rest = _NUMBERED.split(listed)
    yield from (_noted(CHATGPT, paragraph, user, at) for paragraph in _paragraphs(before))
    for day, text in zip(rest[::2], rest[1::2], strict=True):
        try:
            saved = parse_timestamp(day)
        except ValueError:
            saved = at
        yield _noted(CHATGPT, text.strip(), user, saved)


def _chatgpt_text(message: SourceRow) -> _Text:
    """Return what was typed or spoken, written in a canvas, or reported by deep research."""
    content, metadata = message.within("content"), message.within("metadata")
    role, recipient = message.within("author").keyword("role"), message.keyword("recipient")
    sort = content.keyword("content_type") or "text"
    widget = _json_object(message, metadata.within("chatgpt_sdk").get("widget_state"))
    if isinstance(widget.get("report_message"), dict):
        return (yield from _parts(widget.within("report_message").within("content")))
    if role == "assistant" and recipient.startswith("canmore.") and (text := _canvas(content)):
        return text
    if role == "tool":
        yield LeftOut("tool results")
    elif recipient not in ("", "all", "bio"):
        yield LeftOut(f"calls of the tool {quoted_word(recipient)}")
    elif sort not in ("text", "multimodal_text"):
        yield LeftOut(_CHATGPT_CONTENT.get(sort) or f"messages of the type {quoted_word(sort)}")
    elif role == "system" or metadata.get("is_visually_hidden_from_conversation"):
        yield LeftOut("hidden messages", int(any(content.values("parts"))))
    elif role not in ("user", "assistant"):
        yield LeftOut(f"messages with the role {quoted_word(role)}")
    else:
        yield LeftOut(_ATTACHMENTS, len(metadata.values("attachments")))
        return (yield from _parts(content))
    return ""


def _canvas(content: SourceRow) -> str:
    """Return the whole text that a call writes into a canvas, or nothing if it only edits."""
    call = _json_object(content, content.get("text") or next(iter(content.values("parts")), None))
    text, updates = call.get("content"), call.get("updates")
    for update in updates if isinstance(updates, list) else ():
        if isinstance(update, dict) and update.get("pattern") == ".*":
            text = update.get("replacement")
    return text if isinstance(text, str) else ""


def _parts(content: SourceRow) -> _Text:
    texts = []
    for part in content.values("parts"):
        text = content.wrap(part).text("text") if isinstance(part, dict) else part
        if isinstance(text, str) and text:
            texts.append(text)
        elif isinstance(part, dict):
            sort = content.wrap(part).keyword("content_type")
            is_media = sort.endswith("asset_pointer")
            yield LeftOut(
                "pictures and recordings" if is_media else f"parts of the type {quoted_word(sort)}"
            )
    if not any(content.values("parts")):
        yield LeftOut("messages without text")
    dropped: list[str] = []
    text = _SPAN.sub(lambda span: _span_text(span, dropped), "\n".join(texts))
    yield from map(LeftOut, dropped)
    return text.strip()


def _span_text(span: re.Match[str], dropped: list[str]) -> str:
    """Return the words that ChatGPT's page shows for a span, or else add its kind to `dropped`."""
    kind, *fields = (span[1] or "").split(_SPAN_FIELD)
    if kind in ("url", "link_title", "video") and fields:
        address = next((each for each in fields[1:] if each.startswith("http")), fields[0])
        return fields[0] if address == fields[0] else f"{fields[0]} ({address})"
    if fields and (kind.endswith("entity") or kind == "product"):
        match _json_value(fields[0]):
            case [_, str(name), *_] | {"name": str(name)}:
                return name
    if span[2] or "cite" in kind:
        dropped.append("citations")
    elif span[1]:
        dropped.append(f"widgets of the type {quoted_word(kind)}")
    return ""


class _ClaudeReader:
    def __init__(self, user: str) -> None:
        self._user = user
        self._accounts: dict[str, None] = {}

    def items(self, path: Path) -> Iterator[SourceItem]:
        yield SourcePerson(CLAUDE, "Claude", PeerKind.AI)
        archive = _claude_archive(path)
        notes: dict[str, list[SourceRow]] = {_MEMORIES: [], _PROJECTS: []}
        for sort, row in archive.rows():
            if sort == CONVERSATIONS:
                yield from self._conversation(row)
            else:
                notes[sort].append(row)
        saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        projects = {each.text("uuid"): each.text("name") for each in notes[_PROJECTS]}
        for memory in notes[_MEMORIES]:
            yield from self._memories(memory, projects, saved)
        # An organisation's export holds everyone's conversations, which are not one person's.
        is_shared = len(self._accounts.keys() - {self._user}) > 1
        for project in notes[_PROJECTS]:
            yield from self._project(project, saved, is_shared=is_shared)
        if archive.path == path:  # What lies beside a manifest need not be the export's.
            yield from archive.left_out()
        if lacking := [sort for sort in (CONVERSATIONS, _MEMORIES) if sort not in archive.found]:
            yield SourceWarning(
                f"no {' or '.join(lacking)} were found. If the export came as several files, put "
                "them all in one folder and name that"
            )
        if is_shared:
            yield SourceWarning(
                "the export holds several accounts; each is a peer, until it is linked"
            )
        peer = None if is_shared else self._user
        yield from (SourcePerson(a, peer=peer, link_source="claude-import") for a in self._accounts)

    def _handle(self, account: str) -> str:
        handle = f"{CLAUDE}:{account}" if account else self._user
        self._accounts[handle] = None
        return handle

    def _conversation(self, chat: SourceRow) -> Iterator[SourceItem]:
        if "chat_messages" not in chat:
            hint = "; try `deltos import chatgpt`" if "mapping" in chat else ""
            raise chat.error(f"this is not a Claude conversation: it has no 'chat_messages'{hint}")
        user = self._handle(chat.within("account").name("uuid", ""))
        session, at = f"{CLAUDE}-{chat.name('uuid')}", chat.optional_timestamp("created_at")
        if not (everything := list(chat.entries("chat_messages"))):
            yield LeftOut("empty conversations")
            return
        messages = _last_attempts(everything)
        yield LeftOut(_REPLACED, len(everything) - len(messages))
        yield LeftOut("summaries of conversations", int(bool(chat.get("summary"))))
        yield SourceSession(
            id=session,
            members={user: "participant"},
            started=at,
            platform=CLAUDE,
            external_id=chat.name("uuid"),
            title=chat.text("name") or None,
        )
        for number, message in enumerate(messages):
            sender, at = message.name("sender").lower(), message.timestamp("created_at", at)
            if role := _CLAUDE_ROLES.get(sender):
                id_, author = message.name("uuid", str(number)), user if role == "user" else CLAUDE
                text = yield from _claude_text(message)
                yield SourceMessage(session, id_, author, role, at, text)
            else:
                yield LeftOut(f"messages from the sender {quoted_word(sender)}")

    def _memories(
        self, memory: SourceRow, projects: dict[str, str], saved: datetime
    ) -> Iterator[SourceItem]:
        """Yield each paragraph of Claude's notes as a candidate fact."""
        user = self._handle(memory.name("account_uuid", ""))
        for paragraph in (yield from _notes(memory.text("conversations_memory"))):
            yield _noted(CLAUDE, paragraph, user, saved)
        for project, notes in memory.mapping("project_memories").items():
            for paragraph in (yield from _notes(memory.wrap({"notes": notes}).text("notes"))):
                yield _noted(CLAUDE, _in_project(projects.get(project), paragraph), user, saved)
        for file in memory.entries("memory_files"):
            # A file's name may be all that says whom or what its notes are about.
            topic = PurePosixPath(file.text("path")).stem.replace("-", " ")
            for paragraph in (yield from _notes(file.text("content"))):
                text = paragraph if fold(topic) in fold(paragraph) else f"{topic}: {paragraph}"
                fact = _noted(CLAUDE, text, user, file.timestamp("updated_at", saved))
                yield replace(fact, metadata={"source_file": file.text("path")})
        for key in memory.other_keys(_MEMORY_KEYS):
            yield LeftOut(f"memories under the key {quoted_word(key)}")

    def _project(
        self, project: SourceRow, saved: datetime, *, is_shared: bool
    ) -> Iterator[SourceItem]:
        """Yield a project's instructions as a candidate, since they were not meant for all work."""
        yield LeftOut("documents of projects", len(project.values("docs")))
        yield LeftOut("descriptions of projects", int(bool(project.text("description"))))
        if not (instructions := project.text("prompt_template").strip()):
            return
        creator = project.within("creator").name("uuid", "")
        if project.get("is_starter_project") or (is_shared and not creator):
            yield LeftOut("instructions of projects that name no user as their creator")
            return
        text = _in_project(project.text("name"), instructions)
        fact = _noted(
            CLAUDE,
            text,
            self._handle(creator if is_shared else ""),
            project.timestamp("updated_at", saved),
        )
        yield replace(fact, source="claude-instructions", category="preference")


def _claude_archive(path: Path) -> ExportArchive:
    """Open an export. Its manifest stands for the zips that were downloaded beside it."""
    if _MANIFEST.fullmatch(path.name) and "data_files" in SourceRow(read_json(path), path):
        if not any(path.parent.glob(f"{CONVERSATIONS}*")):
            raise BadSource(
                path, "this only lists the export's files; download them into its folder first"
            )
        path = path.parent
    wanted = {sort: files_named(sort, or_in_folder=True) for sort in (_MEMORIES, _PROJECTS)}
    return ExportArchive(path, {CONVERSATIONS: files_named(CONVERSATIONS), **wanted})


def _last_attempts(messages: list[SourceRow]) -> list[SourceRow]:
    """Drop the attempts that an edit or a retry replaced, where the export tells them apart."""
    by_id = {message.text("uuid"): message for message in messages}
    if len(by_id) < len(messages) or not all(m.get("parent_message_uuid") for m in messages[1:]):
        return messages
    if not any(message.text("parent_message_uuid") in by_id for message in messages):
        return messages
    return [
        by_id[key] for key in _ancestry(by_id, messages[-1].text("uuid"), "parent_message_uuid")
    ]


def _claude_text(message: SourceRow) -> _Text:
    """Return what was typed or spoken. Blocks are preferred, as `text` includes thinking too."""
    yield LeftOut(_ATTACHMENTS, max(len(message.values(key)) for key in ("attachments", "files")))
    if isinstance(message.get("content"), str):
        return message.text("content")
    said = []
    for block in message.entries("content"):
        sort = block.keyword("type")
        if sort in ("text", "voice_note"):
            said.append(block.text("text").strip())
        elif sort == "tool_use":
            yield LeftOut(f"calls of the tool {quoted_word(block.text('name'))}")
        else:
            yield LeftOut(_CLAUDE_BLOCKS.get(sort) or f"blocks of the type {quoted_word(sort)}")
    return "\n\n".join(filter(None, said)) if message.values("content") else message.text("text")


def _in_project(name: str | None, text: str) -> str:
    return f'In the project "{name}": {text}' if name else text


def _ancestry(nodes: dict[str, SourceRow], key: str, parent_key: str) -> list[str]:
    """Return the keys from the root down to `key`. A loop ends the walk."""
    branch: dict[str, None] = {}
    while key in nodes and key not in branch:
        branch[key] = None
        key = nodes[key].text(parent_key)
    return list(reversed(branch))


def _noted(service: str, text: str, user: str, at: datetime) -> SourceFact:
    """Return a service's note about the user as a candidate, known again by its words."""
    return SourceFact(
        name=record_id("fact"),
        text=text,
        subject=user,
        observer=service,
        at=at,
        source=f"{service}-memory",
        status=Status.CANDIDATE,
        interchangeable=True,
    )


def _paragraphs(text: str) -> list[str]:
    return [each.strip() for each in re.split(r"\n\s*\n", text) if each.strip()]


def _notes(markdown: str) -> Generator[LeftOut, None, list[str]]:
    """Return the paragraphs of notes that Claude wrote, and count the headings between them."""
    text, headings = _HEADING.subn("", _FRONT_MATTER.sub("", markdown))
    yield LeftOut("headings of memories", headings)
    return _paragraphs(text)


def _json_value(text: str) -> object:
    """Parse JSON that a model wrote, giving `None` where it wrote it badly."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def _json_object(row: SourceRow, value: object) -> SourceRow:
    parsed = _json_value(value) if isinstance(value, str) else value
    return row.wrap(parsed if isinstance(parsed, dict) else {})
