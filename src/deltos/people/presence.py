"""Who is in a conversation, and therefore what it may see."""

import re
from dataclasses import dataclass, replace

from ..model.people import OWNER, Audience, Viewer
from ..text.folding import storable

#: On these platforms the person at the keyboard is the owner.
LOCAL_PLATFORMS = frozenset({"cli", "tui", "desktop", "acp"})
_BACKGROUND = frozenset({"cron", "subagent"})
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class Speaker:
    handle: str
    name: str | None = None
    #: Another id that the platform gives the same account.
    other_handle: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatContext:
    """A conversation as its host describes it. Nothing here comes from a model or a message."""

    platform: str
    user_id: str | None = None
    user_id_alt: str | None = None
    user_name: str | None = None
    chat_id: str | None = None
    chat_type: str | None = None
    #: The gateway's key for it, such as `agent:main:telegram:dm:1001`.
    gateway_key: str | None = None
    #: `primary`, or what else is running: `cron`, `subagent`, `flush`.
    context: str = "primary"

    @property
    def is_primary(self) -> bool:
        return self.context == "primary" and self.platform not in _BACKGROUND

    @property
    def is_local(self) -> bool:
        """Whether this is the owner's own machine, or a job with no other destination."""
        unaddressed = self.platform in _BACKGROUND and not (self.chat_id or self.user_id)
        return self.platform in LOCAL_PLATFORMS or unaddressed

    @property
    def speaker(self) -> Speaker:
        if self.is_local:
            return Speaker(OWNER)
        account = self.user_id or self.user_id_alt
        if account is None:
            return Speaker(self.handle("unknown:" + (self.chat_id or "anyone")), "Someone")
        other = self.user_id_alt if self.user_id_alt != account else None
        return Speaker(self.handle(account), self.user_name, other and self.handle(other))

    def author(self, account: object, name: object) -> Speaker | None:
        """The writer of one turn, where the host names one. At the terminal it is the owner."""
        if account in (None, "") or self.is_local:
            return None
        if str(account) in (self.user_id, self.user_id_alt):
            return replace(self.speaker, name=str(name or "") or self.user_name)
        return Speaker(self.handle(str(account)), str(name) if name else None)

    def handle(self, account: str) -> str:
        escaped = _CONTROL.sub(lambda match: f"%{ord(match[0]):02X}", storable(account))
        return f"{self.platform}:{escaped}"

    def viewer(self, session: str, speaker: Speaker | None = None) -> Viewer:
        """Anything that is not known to be a direct chat with a known account is a group."""
        person = (speaker or self.speaker).handle
        key = (self.gateway_key or "").split(":")
        chat_type = self.chat_type or (key[3] if len(key) > 3 else None)
        if self.is_local or (chat_type == "dm" and (self.user_id or self.user_id_alt)):
            return Viewer(person)
        chat = self.chat_id or self.gateway_key
        chat = chat or (f"with:{self.user_id}" if self.user_id else f"session:{session}")
        return Viewer(person, Audience.chat(self.handle(chat)))
