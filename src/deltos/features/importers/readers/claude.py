"""Claude's data export: its conversations, and what it has noted as memory."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from ....model.people import PeerKind
from ....model.records import Status
from ....model.refs import record_id
from .. import archives
from ..entry import Entry
from ..items import Case, Conversation, Fact, Item, Message, Person, Remark, Source

LABEL = "claude"

_ROLES = {"human": "user", "user": "user", "assistant": "assistant"}
_MEMORIES = re.compile(r"memories\.json", re.IGNORECASE)
_HEADING = re.compile(r"^(?:#+ .*|\*{1,2}[^*\n]+\*{1,2}|-{3,})$", re.MULTILINE)


def read(path: Path, user: str) -> Source:
    path = path.expanduser().absolute()
    return Source(LABEL, {"kind": LABEL, "path": path}, _items(path, user), str(path))


def _items(path: Path, user: str) -> Iterator[Item]:
    yield Person(LABEL, "Claude", PeerKind.AI)
    accounts: dict[str, None] = {}

    def handle(account: str) -> str:
        accounts[f"{LABEL}:{account}" if account else user] = None
        return f"{LABEL}:{account}" if account else user

    for chat in archives.entries(path):
        if "chat_messages" not in chat:
            hint = "; try `deltos import chatgpt`" if "mapping" in chat else ""
            raise chat.fault(f"this is not a Claude conversation: it has no 'chat_messages'{hint}")
        yield from _conversation(chat, handle(chat.within("account").name("uuid", "")))
    for memory in archives.entries(path, _MEMORIES):
        saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        yield from _noted(memory, handle(memory.name("account_uuid", "")), saved)
    # An organisation's export holds everyone's conversations, which are not one person's.
    is_shared = len(accounts.keys() - {user}) > 1
    if is_shared:
        yield Remark("the export holds several accounts; each is a peer, until it is linked")
    for account in accounts:
        yield Person(account, peer=None if is_shared else user, link_source="claude-import")


def _conversation(chat: Entry, user: str) -> Iterator[Item]:
    session, at = f"{LABEL}-{chat.name('uuid')}", chat.optional_moment("created_at")
    messages = _branch(list(chat.entries("chat_messages")))
    if messages:
        yield Conversation(
            id=session,
            members={user: "participant"},
            started=at,
            platform=LABEL,
            external_id=chat.name("uuid"),
            title=chat.text("name") or None,
        )
    for number, message in enumerate(messages):
        role = _ROLES.get(message.name("sender").lower())
        at = message.moment("created_at", at)
        if role is None:
            yield Case("messages from neither the user nor Claude, left out")
        else:
            id_, author = message.name("uuid", str(number)), user if role == "user" else LABEL
            yield Message(session, id_, author, role, at, _text(message))


def _branch(messages: list[Entry]) -> list[Entry]:
    """Without the attempts that an edit or a retry replaced, where the export tells them apart."""
    by_id = {message.text("uuid"): message for message in messages}
    if len(by_id) < len(messages) or not all(m.get("parent_message_uuid") for m in messages[1:]):
        return messages
    if not any(message.text("parent_message_uuid") in by_id for message in messages):
        return messages
    branch: dict[str, Entry] = {}
    key = messages[-1].text("uuid")
    while key in by_id and key not in branch:
        branch[key] = by_id[key]
        key = by_id[key].text("parent_message_uuid")
    return list(reversed(branch.values()))


def _text(message: Entry) -> str:
    """The flat `text` also holds the model's thinking, so blocks come first where there are any."""
    if isinstance(message.get("content"), str):
        return message.text("content")
    blocks = list(message.entries("content"))
    said = [block.text("text").strip() for block in blocks if block.keyword("type") == "text"]
    return "\n\n".join(filter(None, said)) if blocks else message.text("text")


def _noted(memory: Entry, user: str, at: datetime) -> Iterator[Fact]:
    """Each paragraph of Claude's notes about the user, as a candidate."""
    for paragraph in _HEADING.sub("", memory.text("conversations_memory")).split("\n\n"):
        if paragraph.strip():
            yield Fact(
                name=record_id("fact"),
                text=paragraph,
                subject=user,
                observer=LABEL,
                at=at,
                source="claude-memory",
                status=Status.CANDIDATE,
                interchangeable=True,
            )
