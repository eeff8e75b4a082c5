"""What Deltos takes from a running Hermes, each found by looking for it."""

import os
import sys
from pathlib import Path
from typing import Any

from ..people.presence import Place
from ..runtime.home import Home


def current_home() -> Home:
    """Before `initialize`, only Hermes knows which profile is being served."""
    try:
        from hermes_constants import get_hermes_home
    except ImportError:
        return Home.default()
    return Home(Path(get_hermes_home()))


def place_from(given: dict[str, Any]) -> Place:
    def text(key: str) -> str | None:
        return None if given.get(key) in (None, "") else str(given[key])

    return Place(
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


def cron_destination(place: Place) -> Place:
    """A job sees what the chat that it reports to may see.

    Hermes does not say what sort of chat that is, so it is a group unless the store has
    it as a direct one; `Conversation` looks that up.
    """
    platform = session_value("HERMES_CRON_AUTO_DELIVER_PLATFORM")
    chat = session_value("HERMES_CRON_AUTO_DELIVER_CHAT_ID")
    if place.platform != "cron" or not (platform and chat):
        return place
    return Place(platform=platform.lower(), chat_id=chat, context="cron")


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
