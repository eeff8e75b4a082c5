"""Who speaks and who listens on each of Hermes's platforms, and where the agent works."""

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...model.people import OPERATOR, OWNER, Audience, Speaker, Viewer
from ...model.records import LIVE_SOURCE
from ...runtime.engine import Engine
from ...session.session import Conversation
from ...text.folding import storable
from .home import Home

#: On these platforms the person at the keyboard is the owner.
LOCAL_PLATFORMS = frozenset({"cli", "tui", "desktop", "acp"})
_BACKGROUND = frozenset({"cron", "subagent"})
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatContext:
    """The platform, account and chat that Hermes names when it starts a provider."""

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
        """Return the writer of one turn, where the host names one.

        At the terminal it is the owner.
        """
        if account in (None, "") or self.is_local:
            return None
        if str(account) in (self.user_id, self.user_id_alt):
            return replace(self.speaker, name=str(name or "") or self.user_name)
        return Speaker(self.handle(str(account)), str(name) if name else None)

    def handle(self, account: str) -> str:
        escaped = _CONTROL.sub(lambda match: f"%{ord(match[0]):02X}", storable(account))
        return f"{self.platform}:{escaped}"

    def viewer(self, session: str, speaker: Speaker | None = None) -> Viewer:
        """Return the viewer for this chat.

        Anything that is not known to be a direct chat with a known account is a group.
        """
        person = (speaker or self.speaker).handle
        key = (self.gateway_key or "").split(":")
        chat_type = self.chat_type or (key[3] if len(key) > 3 else None)
        if self.is_local or (chat_type == "dm" and (self.user_id or self.user_id_alt)):
            return Viewer(person)
        chat = self.chat_id or self.gateway_key
        chat = chat or (f"with:{self.user_id}" if self.user_id else f"session:{session}")
        return Viewer(person, Audience.chat(self.handle(chat)))

    def conversation(self, session: str, profile: str, title: str | None) -> Conversation:
        """Describe one session in this chat. Only a local agent has a working directory."""
        directory, repository = working_directory() if self.is_local else (None, None)
        return Conversation(
            id=session,
            speaker=self.speaker,
            chat=self.viewer(session).chat,
            source=LIVE_SOURCE,
            is_recorded=self.is_primary,
            profile=profile,
            platform=self.platform,
            external_id=self.chat_id or self.user_id,
            title=title,
            directory=directory,
            repository=repository,
        )


def current_home() -> Home:
    """Ask Hermes which home is being served, which before `initialize` only it knows."""
    try:
        from hermes_constants import get_hermes_home
    except ImportError:
        return Home.default()
    return Home(Path(get_hermes_home()))


def chat_from(given: dict[str, Any]) -> ChatContext:
    def text(key: str) -> str | None:
        return None if given.get(key) in (None, "") else str(given[key])

    return ChatContext(
        platform=(text("platform") or "cli").lower(),
        user_id=text("user_id"),
        user_id_alt=text("user_id_alt"),
        user_name=text("user_name"),
        chat_id=text("chat_id"),
        chat_type=text("chat_type"),
        gateway_key=text("gateway_session_key"),
        context=text("agent_context") or "primary",
    )


def session_value(name: str) -> str | None:
    """Return a gateway variable of the turn in progress. Call it on Hermes's own thread."""
    context = sys.modules.get("gateway.session_context")
    return (context.get_session_env(name) or None) if context else None


def gateway_author(context: ChatContext) -> Speaker | None:
    """Return who wrote this turn of a shared chat, where Hermes does not pass it to the hook."""
    if (
        context.viewer("").chat is None
        or session_value("HERMES_SESSION_CHAT_ID") != context.chat_id
    ):
        return None
    return context.author(
        *map(session_value, ("HERMES_SESSION_USER_ID", "HERMES_SESSION_USER_NAME"))
    )


def destination(context: ChatContext, engine: Engine, parent_session: object = None) -> ChatContext:
    """Return the chat on whose behalf a cron job or a subagent reads.

    A cron job sees what the chat that it reports to may see, and a subagent what its parent may.

    Hermes does not say what sort of chat that is, so it is a group unless the store knows it
    as someone's direct chat.
    """
    if context.is_primary or context.chat_id or context.user_id:
        return context
    prefix = "HERMES_CRON_AUTO_DELIVER" if context.platform == "cron" else "HERMES_SESSION"
    platform, chat = session_value(f"{prefix}_PLATFORM"), session_value(f"{prefix}_CHAT_ID")
    with engine.store(create=True).read(OPERATOR) as gate:
        if parent := gate.people.session(str(parent_session or "")):
            platform = None if parent.platform in LOCAL_PLATFORMS else parent.platform
            chat = parent.external_id or f"session:{parent.id}"
        if not (platform and chat):
            return context
        target = ChatContext(platform=platform.lower(), chat_id=chat, context="background")
        if person := gate.people.direct_chat_with(target.platform, chat):
            account = person.removeprefix(f"{target.platform}:")
            return replace(target, user_id=account, chat_type="dm")
    return target


def working_directory() -> tuple[str | None, str | None]:
    """Return the directory that the agent works in, and the repository around it."""
    try:
        directory = Path(os.environ.get("TERMINAL_CWD") or Path.cwd()).expanduser().resolve()
        root = next(
            (p for p in (directory, *directory.parents) if (p / ".git").exists()), directory
        )
    except OSError:
        return None, None
    return str(directory), str(root)
