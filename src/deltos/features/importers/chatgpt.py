"""Reading ChatGPT's data export. Of each conversation's tree, the branch last shown is read."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...model.people import PeerKind
from ...model.records import Status
from .plan import (
    CountedWarning,
    ImportSource,
    MessageKey,
    SourceFact,
    SourceItem,
    SourceMessage,
    SourcePerson,
    SourceSession,
)
from .reading import (
    SourceRow,
    archive_rows,
)

LABEL = "chatgpt"

_SPOKEN = ("text", "multimodal_text")
#: Citations, which the web page turns into links.
_CITATION = re.compile(
    "\ue200[^\ue201]{0,2000}\ue201|[\ue200-\ue206]|【[^】†]{0,40}†[^】]{0,200}】"
)


def read(path: Path, user: str) -> ImportSource:
    """Return the export at `path` as a source, with its conversations filed under `user`."""
    path = path.expanduser().absolute()
    return ImportSource(LABEL, {"kind": LABEL, "path": path}, _items(path, user), str(path))


def _items(path: Path, user: str) -> Iterator[SourceItem]:
    yield SourcePerson(user)
    yield SourcePerson(LABEL, "ChatGPT", PeerKind.AI)
    for chat in archive_rows(path):
        if "mapping" not in chat:
            hint = "; try `deltos import claude`" if "chat_messages" in chat else ""
            raise chat.error(f"this is not a ChatGPT conversation: it has no 'mapping'{hint}")
        if chat.get("is_do_not_remember") is True:
            yield CountedWarning("conversations that ChatGPT was told not to remember, left out")
        else:
            yield from _conversation(chat, user)


def _conversation(chat: SourceRow, user: str) -> Iterator[SourceItem]:
    branch = _branch(chat)
    if not branch:
        return
    external_id = chat.name("conversation_id", chat.text("id") or branch[0][0])
    session, at = f"{LABEL}-{external_id}", chat.optional_timestamp("create_time")
    yield SourceSession(
        id=session,
        members={user: "participant"},
        started=at,
        platform=LABEL,
        external_id=external_id,
        title=chat.text("title") or None,
    )
    asked: tuple[MessageKey, ...] = ()
    for node, message in branch:
        role, text = message.within("author").keyword("role"), _text(message)
        if role not in ("user", "assistant") or not text:
            continue
        at, id_ = message.timestamp("create_time", at), message.name("id", node)
        recipient = message.keyword("recipient") or "all"
        if recipient == "all":
            asked = ((session, id_),) if role == "user" else asked
            yield SourceMessage(session, id_, user if role == "user" else LABEL, role, at, text)
        elif recipient == "bio":  # the tool with which ChatGPT saves a memory
            yield SourceFact(
                name=f"{LABEL}-memory-{id_}",
                text=text,
                subject=user,
                observer=LABEL,
                at=at,
                source="chatgpt-memory",
                status=Status.CANDIDATE,
                session=session,
                evidence=asked,
            )


def _branch(chat: SourceRow) -> list[tuple[str, SourceRow]]:
    """Return each node's id and message, from the root to the current node or latest leaf."""
    nodes = {key: chat.wrap(node) for key, node in chat.mapping("mapping").items() if node}
    key = chat.text("current_node")
    if key not in nodes:
        parents = {node.text("parent") for node in nodes.values()}
        leaves = [each for each in reversed(nodes) if each not in parents]
        key = max(leaves, key=lambda leaf: _created_at(nodes[leaf]), default="")
    branch = {}
    while key in nodes and key not in branch:
        branch[key] = nodes[key].within("message")
        key = nodes[key].text("parent")
    return list(reversed(branch.items()))


def _created_at(node: SourceRow) -> float:
    at = node.within("message").optional_timestamp("create_time")
    return at.timestamp() if at else 0


def _text(message: SourceRow) -> str:
    """Return what was typed or spoken, without reasoning, code that ran, or hidden context."""
    content = message.within("content")
    hidden = message.within("metadata").get("is_visually_hidden_from_conversation")
    if hidden or (content.keyword("content_type") or "text") not in _SPOKEN:
        return ""
    parts = (
        content.wrap(part).text("text") if isinstance(part, dict) else part
        for part in content.values("parts")
    )
    return _CITATION.sub("", "\n".join(p for p in parts if isinstance(p, str) and p)).strip()
