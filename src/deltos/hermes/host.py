"""What Deltos takes from a running Hermes, each found by looking for it."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..people.presence import LOCAL_PLATFORMS, ChatContext, Speaker
from ..runtime.engine import Engine
from ..runtime.home import Home


def current_home() -> Home:
    """Before `initialize`, only Hermes knows which profile is being served."""
    try:
        from hermes_constants import get_hermes_home
    except ImportError:
        return Home.default()
    return Home(Path(get_hermes_home()))


def place_from(given: dict[str, Any]) -> ChatContext:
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
    """A gateway variable of the turn in progress. Only valid on Hermes's own thread."""
    context = sys.modules.get("gateway.session_context")
    return (context.get_session_env(name) or None) if context else None


def gateway_author(place: ChatContext) -> Speaker | None:
    """Who wrote this turn of a shared chat, on a Hermes that does not pass it to the hook."""
    if place.viewer("").chat is None or session_value("HERMES_SESSION_CHAT_ID") != place.chat_id:
        return None
    return place.author(*map(session_value, ("HERMES_SESSION_USER_ID", "HERMES_SESSION_USER_NAME")))


def destination(place: ChatContext, engine: Engine, parent_session: object = None) -> ChatContext:
    """A cron job sees what the chat that it reports to may see, a subagent what its parent may.

    Hermes does not say what sort of chat that is, so it is a group unless the store knows it
    as someone's direct chat.
    """
    if place.is_primary or place.chat_id or place.user_id:
        return place
    prefix = "HERMES_CRON_AUTO_DELIVER" if place.platform == "cron" else "HERMES_SESSION"
    platform, chat = session_value(f"{prefix}_PLATFORM"), session_value(f"{prefix}_CHAT_ID")
    with engine.store(create=True).read() as gate:
        if parent := gate.people.session(str(parent_session or "")):
            platform = None if parent.platform in LOCAL_PLATFORMS else parent.platform
            chat = parent.external_id or f"session:{parent.id}"
        if not (platform and chat):
            return place
        target = ChatContext(platform=platform.lower(), chat_id=chat, context="background")
        direct = "platform = ? AND external_id = ? AND scope = 'private' LIMIT 1"
        for session in gate.people.sessions(direct, target.platform, chat):
            account = (session.audience.handle or "").removeprefix(f"{target.platform}:")
            return replace(target, user_id=account, chat_type="dm")
    return target


def working_directory() -> tuple[str | None, str | None]:
    """The directory that the agent works in, and the repository around it."""
    try:
        directory = Path(os.environ.get("TERMINAL_CWD") or Path.cwd()).expanduser().resolve()
        root = next(
            (p for p in (directory, *directory.parents) if (p / ".git").exists()), directory
        )
    except OSError:
        return None, None
    return str(directory), str(root)
