"""Reading Claude's data export: its conversations, and its notes about the user."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from ...model.people import PeerKind
from ...model.records import Status
from ...model.refs import record_id
from .plan import (
    CountedWarning,
    ImportSource,
    SourceFact,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceSession,
    SourceWarning,
)
from .reading import (
    SourceRow,
    archive_rows,
)

LABEL = "claude"

_ROLES = {"human": "user", "user": "user", "assistant": "assistant"}
_MEMORIES = re.compile(r"memories\.json", re.IGNORECASE)
_HEADING = re.compile(r"^(?:#+ .*|\*{1,2}[^*\n]+\*{1,2}|-{3,})$", re.MULTILINE)


def read(path: Path, user: str) -> ImportSource:
    """Return the export at `path` as a source, with its conversations filed under `user`."""
    path = path.expanduser().absolute()
    return ImportSource(LABEL, {"kind": LABEL, "path": path}, _items(path, user), str(path))


def _items(path: Path, user: str) -> Iterator[SourceItem]:
    yield SourcePerson(LABEL, "Claude", PeerKind.AI)
    accounts: dict[str, None] = {}

    def handle(account: str) -> str:
        accounts[f"{LABEL}:{account}" if account else user] = None
        return f"{LABEL}:{account}" if account else user

    for chat in archive_rows(path):
        if "chat_messages" not in chat:
            hint = "; try `deltos import chatgpt`" if "mapping" in chat else ""
            raise chat.error(f"this is not a Claude conversation: it has no 'chat_messages'{hint}")
        yield from _conversation(chat, handle(chat.within("account").name("uuid", "")))
    for memory in archive_rows(path, _MEMORIES):
        saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        yield from _memories(memory, handle(memory.name("account_uuid", "")), saved)
    # An organisation's export holds everyone's conversations, which are not one person's.
    is_shared = len(accounts.keys() - {user}) > 1
    if is_shared:
        yield SourceWarning("the export holds several accounts; each is a peer, until it is linked")
    for account in accounts:
        yield SourcePerson(account, peer=None if is_shared else user, link_source="claude-import")


def _conversation(chat: SourceRow, user: str) -> Iterator[SourceItem]:
    session, at = f"{LABEL}-{chat.name('uuid')}", chat.optional_timestamp("created_at")
    messages = _branch(list(chat.entries("chat_messages")))
    if messages:
        yield SourceSession(
            id=session,
            members={user: "participant"},
            started=at,
            platform=LABEL,
            external_id=chat.name("uuid"),
            title=chat.text("name") or None,
        )
    for number, message in enumerate(messages):
        role = _ROLES.get(message.name("sender").lower())
        at = message.timestamp("created_at", at)
        if role is None:
            yield CountedWarning("messages from neither the user nor Claude, left out")
        else:
            id_, author = message.name("uuid", str(number)), user if role == "user" else LABEL
            yield SourceMessage(session, id_, author, role, at, _text(message))


def _branch(messages: list[SourceRow]) -> list[SourceRow]:
    """Drop the attempts that an edit or a retry replaced, where the export tells them apart."""
    by_id = {message.text("uuid"): message for message in messages}
    if len(by_id) < len(messages) or not all(m.get("parent_message_uuid") for m in messages[1:]):
        return messages
    if not any(message.text("parent_message_uuid") in by_id for message in messages):
        return messages
    branch: dict[str, SourceRow] = {}
    key = messages[-1].text("uuid")
    while key in by_id and key not in branch:
        branch[key] = by_id[key]
        key = by_id[key].text("parent_message_uuid")
    return list(reversed(branch.values()))


def _text(message: SourceRow) -> str:
    """Return what was said. Blocks are preferred, as the flat `text` includes thinking too."""
    if isinstance(message.get("content"), str):
        return message.text("content")
    blocks = list(message.entries("content"))
    said = [block.text("text").strip() for block in blocks if block.keyword("type") == "text"]
    return "\n\n".join(filter(None, said)) if blocks else message.text("text")


def _memories(memory: SourceRow, user: str, at: datetime) -> Iterator[SourceFact]:
    """Yield each paragraph of Claude's notes about the user as a candidate fact."""
    for paragraph in _HEADING.sub("", memory.text("conversations_memory")).split("\n\n"):
        if paragraph.strip():
            yield SourceFact(
                name=record_id("fact"),
                text=paragraph,
                subject=user,
                observer=LABEL,
                at=at,
                source="claude-memory",
                status=Status.CANDIDATE,
                interchangeable=True,
            )
