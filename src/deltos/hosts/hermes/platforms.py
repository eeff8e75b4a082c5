"""Who speaks and who listens on each of Hermes's platforms, and where the agent works.

`PLATFORMS` says what each of Hermes's adapters passes to a provider. `ChatContext` applies it to
one chat, and `place` adds what the settings and the store know. Whatever cannot be placed counts
as a group of its own, which sees nothing else but what everyone may.
"""

import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from ...memory.people import (
    SINGLE_USER_SOURCE,
    is_registered,
    is_unclaimed,
    leader,
    link_account,
    register_speaker,
    unlink_alias,
)
from ...model.errors import StoreBusy
from ...model.people import OPERATOR, OWNER, Audience, Speaker, Viewer
from ...model.records import LIVE_SOURCE
from ...model.settings import Settings
from ...runtime.engine import Engine
from ...session.conversation import Conversation
from ...session.session import INLINE_TIMEOUT
from ...store.changeset import ChangeMeta, Changeset
from ...store.files import side_file, write_atomically
from ...store.gate import Gate
from ...store.people import PeerResolver
from ...store.projects import project_at
from ...text.folding import storable
from .history import recorded_channel
from .home import Home, allowed_accounts, whatsapp_account


class Surface(Enum):
    """Who writes a platform's turns, and who reads the replies."""

    #: The owner at a keyboard, unless Hermes names a login.
    LOCAL = auto()
    #: People with accounts. What Hermes calls a `dm` is read by that account alone.
    MESSENGER = auto()
    #: Like a messenger, but every account is another agent.
    AGENTS = auto()
    #: Whoever holds the server's key. Hermes names nobody.
    API = auto()
    #: People write, and unknown others may read, even in a `dm`.
    SHARED = auto()
    #: A program writes, and the reply may be sent anywhere.
    AUTOMATION = auto()
    #: Nobody speaks. The agent works for a destination, and nothing is stored.
    BACKGROUND = auto()


@dataclass(frozen=True, slots=True)
class Platform:
    """One row of the identity table."""

    surface: Surface
    #: Matches the ids of chats that several people read, though the adapter may call them `dm`.
    group_ids: str | None = None
    #: A `dm` may have further members, which shows only when one of them writes.
    dm_may_grow: bool = False


PLATFORMS: Mapping[str, Platform] = {
    **dict.fromkeys(("cli", "tui", "desktop", "acp"), Platform(Surface.LOCAL)),
    **dict.fromkeys(
        """bluebubbles dingtalk discord email feishu google_chat line mattermost photon qqbot signal
        simplex sms wecom wecom_callback weixin whatsapp_cloud yuanbao""".split(),
        Platform(Surface.MESSENGER),
    ),
    # A direct message among several people is a `dm` too. Only one-to-one ids start with D.
    "slack": Platform(Surface.MESSENGER, group_ids=r"[^D]"),
    # These adapters fall back to `dm` for a kind of chat that they do not know.
    "telegram": Platform(Surface.MESSENGER, group_ids=r"-"),
    "teams": Platform(Surface.MESSENGER, group_ids=r"19:.*@thread"),
    "irc": Platform(Surface.MESSENGER, group_ids=r"[#&+!@%~]"),
    "whatsapp": Platform(Surface.MESSENGER, group_ids=r".*@(g\.us|broadcast|newsletter)$"),
    # Matrix keeps an unnamed room a `dm` however many join it, and Buzz guesses from one message.
    "matrix": Platform(Surface.MESSENGER, dm_may_grow=True),
    "buzz": Platform(Surface.MESSENGER, dm_may_grow=True),
    "a2a": Platform(Surface.AGENTS),
    "api_server": Platform(Surface.API),
    # An ntfy topic is a `dm` with itself. A relay that names no platform may front any.
    **dict.fromkeys(("ntfy", "relay", "local"), Platform(Surface.SHARED)),
    # Raft's bridge is one `dm` account for all who write there.
    **dict.fromkeys(
        ("webhook", "msgraph_webhook", "homeassistant", "raft", "bot_room"),
        Platform(Surface.AUTOMATION),
    ),
    **dict.fromkeys(
        ("cron", "subagent", "kanban", "curator", "tool"), Platform(Surface.BACKGROUND)
    ),
}
LOCAL_PLATFORMS = frozenset(n for n, each in PLATFORMS.items() if each.surface is Surface.LOCAL)
_UNKNOWN_PLATFORM = Platform(Surface.SHARED)
#: The dashboard's logins reach an agent under either name.
_SAME_LOGINS = {"desktop": "tui", "tui": "desktop"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_ID = 200
_THREAD = "thread"


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatContext:
    """The platform, account and chat of a turn, as Hermes names them and `place` completes them."""

    platform: str
    user_id: str | None = None
    user_id_alt: str | None = None
    user_name: str | None = None
    chat_id: str | None = None
    chat_type: str | None = None
    thread_id: str | None = None
    #: The channel that a thread belongs to, if the thread is to share its memory.
    parent_chat_id: str | None = None
    #: The gateway's key for it, such as `agent:main:telegram:dm:1001`.
    gateway_key: str | None = None
    #: `primary`, or what else is running: `cron`, `subagent`, `flush`.
    context: str = "primary"
    is_bot: bool = False
    #: The account is that of one turn's author, and not the one that opened the chat.
    is_guest: bool = False
    #: What the setting `platforms` says of this platform.
    treated_as: str | None = None
    #: It is a thread or an API call, and the setting `single_user` makes it the owner's.
    is_owners: bool = False
    #: It looks like a direct chat, but someone else is or may be in it.
    has_others: bool = False
    #: Who reads what a background run writes. It is empty if that is unknown.
    recipients: tuple[Audience, ...] = ()
    #: Where the agent works, if Hermes says. One desktop process serves many folders.
    cwd: str | None = None

    @property
    def surface(self) -> Surface:
        listed = PLATFORMS.get(self.platform, _UNKNOWN_PLATFORM).surface
        if listed in (Surface.LOCAL, Surface.BACKGROUND):
            return listed
        chosen = {"messenger": Surface.MESSENGER, "shared": Surface.SHARED}
        return chosen.get(self.treated_as or "", listed)

    @property
    def is_primary(self) -> bool:
        return self.context == "primary" and self.surface is not Surface.BACKGROUND

    @property
    def is_local(self) -> bool:
        """Whether the agent runs on a screen of this machine, whoever is logged in there."""
        return self.surface is Surface.LOCAL

    @property
    def account(self) -> str | None:
        return self.user_id or self.user_id_alt

    @property
    def kind(self) -> str | None:
        """Hermes's `chat_type`, which its session key holds too."""
        key = (self.gateway_key or "").split(":")
        return self.chat_type or (key[3] if len(key) > 3 else None)

    @property
    def is_thread(self) -> bool:
        """Whether it is a thread that is a chat of its own, as on Discord."""
        return self.surface is Surface.MESSENGER and self.kind == _THREAD

    @property
    def is_direct(self) -> bool:
        """Whether only the speaker reads the replies."""
        if self.has_others or self.surface is Surface.BACKGROUND:
            return False
        if self.is_local or self.is_owners or self._is_declared_owners:
            return True
        has_accounts = self.surface in (Surface.MESSENGER, Surface.AGENTS)
        return has_accounts and self.account is not None and self.looks_direct

    @property
    def looks_direct(self) -> bool:
        return self.kind == "dm" and not is_group_id(self.platform, self.chat_id)

    @property
    def _is_declared_owners(self) -> bool:
        is_one_to_one = self.kind is None or self.looks_direct
        return self.treated_as == "owner" and is_one_to_one and not (self.is_bot or self.has_others)

    @property
    def speaker(self) -> Speaker:
        if self.surface is Surface.BACKGROUND:
            only = self.recipients[0].handle if len(self.recipients) == 1 else None
            return Speaker(only or self.handle("unknown:anyone"), is_resolved=True)
        account = self.account
        if self._is_declared_owners or (account is None and self.is_direct):
            return Speaker(OWNER)
        is_bot = self.is_bot or self.surface in (Surface.AGENTS, Surface.AUTOMATION)
        if account is None:
            unknown = self.handle("unknown:" + (self.chat_id or "anyone"))
            return Speaker(unknown, self.user_name or "Someone", is_bot=is_bot)
        if self.is_local and is_bot:  # The same bot on each of the local screens.
            bot = replace(self, platform="bot").handle(account.removeprefix("bot:"))
            return Speaker(bot, self.user_name, is_bot=True)
        other = self.handle(self.user_id_alt) if self.user_id_alt not in (None, account) else None
        if twin := _SAME_LOGINS.get(self.platform):
            other = replace(self, platform=twin).handle(account)
        return Speaker(self.handle(account), self.user_name, other, is_bot=is_bot)

    def written_by(self, account: object, name: object, is_bot: object = False) -> "ChatContext":
        """Return this chat for a turn by the author named. A malformed one is a stranger."""
        called = name if isinstance(name, str) and name.strip() else None
        if account in (None, "") and not is_bot and called in (None, self.user_name):
            return self
        author = _id(account)
        is_bot = bool(is_bot) or (author or "").startswith("bot:")
        if author and author in (self.user_id, self.user_id_alt):
            return replace(self, user_name=called or self.user_name, is_bot=is_bot)
        # A bot's turn on a local screen is answered to that bot. Anyone else who writes in
        # another's chat shows that it has two readers.
        has_others = self.account is not None and not (self.is_local and is_bot)
        return replace(
            self,
            user_id=author or "unknown:author",
            user_id_alt=None,
            user_name=called,
            is_bot=is_bot,
            is_guest=True,
            has_others=self.has_others or has_others or author is None,
        )

    def handle(self, account: object) -> str:
        escaped = _CONTROL.sub(lambda match: f"%{ord(match[0]):02X}", storable(str(account)))
        return f"{self.platform}:{escaped}"

    def viewer(self, session: str, speaker: Speaker | None = None) -> Viewer:
        """Return the viewer for this chat: the speaker if it is direct, and else the chat."""
        person = (speaker or self.speaker).handle
        if self.is_direct:
            return Viewer(person)
        if self.surface is Surface.BACKGROUND:
            if len(self.recipients) == 1:
                return Viewer(person, None if self.recipients[0].handle else self.recipients[0])
            own = Audience.chat(self.handle(f"session:{session}"))
            return Viewer(person, own, recipients=self.recipients)
        chat = (self.is_thread and self.parent_chat_id) or self.chat_id or self.gateway_key
        is_named = self.user_id and not self.is_guest
        chat = chat or (f"with:{self.user_id}" if is_named else f"session:{session}")
        return Viewer(person, Audience.chat(self.handle(chat)))

    @property
    def topic(self) -> str | None:
        """The key of the thread or topic, if the chat is one."""
        if not (self.thread_id or self.is_thread):
            return None
        return (
            f"{_THREAD if self.is_thread else 'topic'}:{self.handle(self.chat_id)}:{self.thread_id}"
        )

    def conversation(self, session: str, profile: str, title: str | None) -> Conversation:
        """Describe one session in this chat. Only a local agent has a working directory."""
        directory, repository = working_directory(self.cwd) if self.is_local else (None, None)
        viewer = self.viewer(session)
        return Conversation(
            has_host_notes=True,
            id=session,
            speaker=self.speaker,
            chat=viewer.chat,
            recipients=viewer.recipients,
            topic=self.topic,
            source=LIVE_SOURCE,
            is_recorded=self.is_primary,
            profile=profile,
            platform=self.platform,
            external_id=self.chat_id or self.user_id,
            title=title,
            directory=directory,
            repository=repository,
        )

    def under(self, settings: Settings) -> "ChatContext":
        """Return this chat with the settings applied that need no store."""
        chat = replace(
            self,
            treated_as=settings.platforms.get(self.platform),
            parent_chat_id=self.parent_chat_id if settings.threads_follow_channel else None,
        )
        is_anonymous_call = chat.surface is Surface.API and chat.account is None
        return replace(
            chat, is_owners=settings.single_user and is_anonymous_call and chat.may_be_owners
        )

    @property
    def may_be_owners(self) -> bool:
        """Whether `single_user` gives such a chat to the owner, if the account is theirs."""
        if self.is_bot or self.has_others or not self.is_primary:
            return False
        if self.surface is Surface.API:
            return self.chat_type in (None, "dm")
        has_people = self.surface in (Surface.LOCAL, Surface.MESSENGER)
        return has_people and self.account is not None and (self.is_direct or self.is_thread)


def is_group_id(platform: str, chat: str | None) -> bool:
    """Say whether a chat's id shows that several people read it."""
    pattern = PLATFORMS.get(platform, _UNKNOWN_PLATFORM).group_ids
    return bool(pattern and chat and re.match(pattern, chat))


def _id(value: object) -> str | None:
    """Return an id as text, or `None` if it is missing or is not one."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        return None
    return str(value) if str(value).strip() and len(str(value)) <= _MAX_ID else None


# What Hermes tells a provider


def current_home() -> Home:
    """Ask Hermes which home is being served, which before `initialize` only it knows."""
    try:
        from hermes_constants import get_hermes_home
    except ImportError:
        return Home.default()
    return Home(Path(get_hermes_home()))


def chat_from(given: Mapping[str, Any], home: Home, session: str) -> ChatContext:
    """Read the arguments of `initialize`. Call it on Hermes's own thread."""

    def text(key: str) -> str | None:
        return None if given.get(key) in (None, "") else str(given[key])

    platform = re.sub(r"[^\w.-]+", "-", (text("platform") or "cli").strip().lower())[:64]
    if platform in LOCAL_PLATFORMS and os.environ.get("HERMES_KANBAN_TASK"):
        platform = "kanban"
    user_id = _id(given.get("user_id"))
    chat = ChatContext(
        platform=platform or "unknown",
        user_id=user_id,
        user_id_alt=_id(given.get("user_id_alt")),
        user_name=text("user_name"),
        chat_id=text("chat_id"),
        chat_type=text("chat_type"),
        thread_id=text("thread_id"),
        gateway_key=text("gateway_session_key"),
        context=text("agent_context") or "primary",
        cwd=text("cwd"),
        has_others=user_id is None and text("user_id") is not None,
    )
    if chat.is_local and not chat.account and chat.kind not in (None, "dm"):
        return replace(chat, has_others=True)
    if chat.is_thread:
        return replace(chat, parent_chat_id=_channel_of_thread(chat, home, session))
    return chat


def session_value(name: str) -> str | None:
    """Return a gateway variable of the turn in progress. Call it on Hermes's own thread.

    It is empty if unset, and `None` where the gateway's variables are out of reach, as they are
    when Hermes runs plugins in a process of their own.
    """
    context = sys.modules.get("gateway.session_context")
    return context.get_session_env(name) if context else None


def turn_in(chat: ChatContext, given: Mapping[str, Any]) -> ChatContext:
    """Return the chat with the author that `on_turn_start` is given, or the gateway's."""
    author = [given.get(key) for key in ("author_id", "author_name", "author_is_bot")]
    is_this_chat = chat.chat_id and session_value("HERMES_SESSION_CHAT_ID") == chat.chat_id
    if not any(author) and is_this_chat and not chat.is_direct:
        author = [session_value(f"HERMES_SESSION_USER_{key}") for key in ("ID", "NAME")]
    return chat.written_by(*author)


def turn_by(chat: ChatContext, author: object) -> ChatContext:
    """Return the chat with the author that `sync_turn` is given."""
    if not isinstance(author, Mapping):
        return chat.written_by([author], None)
    return chat.written_by(author.get("id"), author.get("name"), author.get("is_bot"))


def _channel_of_thread(chat: ChatContext, home: Home, session: str) -> str | None:
    """Return a thread's channel from the gateway's variables, or else from its session row."""
    is_this_chat = session_value("HERMES_SESSION_CHAT_ID") == chat.chat_id
    if is_this_chat and (channel := session_value("HERMES_SESSION_PARENT_CHAT_ID")):
        return channel
    return _id(recorded_channel(home.history, session, chat.chat_id))


def working_directory(cwd: str | None) -> tuple[str | None, str | None]:
    """Return the directory that the agent works in, and the project around it."""
    try:
        directory = Path(cwd or os.environ.get("TERMINAL_CWD") or Path.cwd()).expanduser().resolve()
    except (OSError, ValueError, RuntimeError):
        return None, None
    return str(directory), project_at(str(directory))


# What the settings and the store add


def place(chat: ChatContext, engine: Engine, home: Home) -> ChatContext:
    """Return the chat as it stands for its next turn, and make the links that this calls for.

    It runs before every turn, since the gateway keeps an agent while the settings change.
    """
    settings = engine.settings
    chat = chat.under(settings)
    if chat.platform == "whatsapp" and chat.user_id and not chat.user_id_alt:
        chat = replace(chat, user_id_alt=whatsapp_account(home, chat.user_id))
    if not chat.is_primary or (chat.is_local and chat.speaker.handle == OWNER):
        return chat
    store = engine.store(create=True)
    with store.read(OPERATOR) as gate:
        chat = _checked_against_history(chat, gate.people)
        is_due = _links_are_due(chat, gate, settings, home)
        was_owner = gate.people.same(_account_of(chat).handle, OWNER)
    if is_due:
        try:
            with store.write(ChangeMeta("capture", "turn"), timeout=INLINE_TIMEOUT) as change:
                _update_links(chat, change, settings, home)
        except StoreBusy:
            if was_owner:  # The link that was to go still stands.
                return replace(chat, is_owners=False, has_others=True)
    if settings.single_user and chat.may_be_owners and not chat.is_direct:
        with store.read(OPERATOR) as gate:
            chat = replace(chat, is_owners=gate.people.same(chat.speaker.handle, OWNER))
    return chat


def _checked_against_history(chat: ChatContext, people: PeerResolver) -> ChatContext:
    if chat.parent_chat_id and people.members_of_chats([Audience.chat(chat.handle(chat.chat_id))]):
        return replace(chat, parent_chat_id=None)  # It has a memory of its own already.
    may_grow = PLATFORMS.get(chat.platform, _UNKNOWN_PLATFORM).dm_may_grow
    if may_grow and chat.is_direct and chat.chat_id:
        others = people.others_in_chat(chat.platform, chat.chat_id, chat.speaker.handle)
        return replace(chat, has_others=others)
    return chat


def _account_of(chat: ChatContext) -> Speaker:
    """Return the speaker, or for an unnamed API call the account that stands for all such."""
    return replace(chat, is_owners=False).speaker


def _links_are_due(chat: ChatContext, gate: Gate, settings: Settings, home: Home) -> bool:
    speaker = _account_of(chat)
    if _stale_links(chat, gate.people, settings, home) or _is_owners_account(
        chat, gate, settings, home
    ):
        return True
    is_known = gate.people.find(speaker.handle) is not None
    viewer = replace(chat, is_owners=False).viewer("")
    return is_known and not is_registered(gate.people, speaker, viewer, settings)


def _update_links(chat: ChatContext, change: Changeset, settings: Settings, home: Home) -> None:
    speaker = _account_of(chat)
    for account in _stale_links(chat, change.gate.people, settings, home):
        unlink_alias(change, account, source=account.partition(":")[0])
    register_speaker(change, speaker, replace(chat, is_owners=False).viewer(""), settings)
    if _is_owners_account(chat, change.gate, settings, home):
        link_account(
            change,
            speaker.handle,
            OWNER,
            source=SINGLE_USER_SOURCE,
            verified=True,
            with_imported=True,
        )


def _stale_links(
    chat: ChatContext, people: PeerResolver, settings: Settings, home: Home
) -> list[str]:
    """Return the accounts that `single_user` linked, and that it would not link now."""
    linked = [each.alias for each in people.aliases_from(SINGLE_USER_SOURCE)]
    if not settings.single_user:
        return linked
    here = [account for account in linked if account.startswith(chat.handle(""))]
    allowed = only_allowed_account(chat.platform, home) if here else None
    return [account for account in here if allowed and account != leader(people, allowed)]


def _is_owners_account(chat: ChatContext, gate: Gate, settings: Settings, home: Home) -> bool:
    """Say whether `single_user` should now link the speaker to the owner."""
    people, speaker = gate.people, _account_of(chat)
    if not (settings.single_user and chat.may_be_owners) or people.same(speaker.handle, OWNER):
        return False
    if not is_unclaimed(gate, speaker.handle):
        return False
    if chat.account is None:
        return True
    if allowed := only_allowed_account(chat.platform, home):
        return allowed in (speaker.handle, speaker.other_handle)
    first = first_account(chat.platform, people)
    return first in (None, speaker.other_handle, speaker.handle) or people.same(
        first, speaker.handle
    )


def only_allowed_account(platform: str, home: Home) -> str | None:
    """Return the handle of the one account that Hermes lets in on a messenger, if it is one."""
    if PLATFORMS.get(platform, _UNKNOWN_PLATFORM).surface in (Surface.LOCAL, Surface.API):
        return None
    allowed = allowed_accounts(home, platform)
    return allowed[0] if len(allowed) == 1 and not allowed[0].endswith(":*") else None


def first_account(platform: str, people: PeerResolver) -> str | None:
    """Return the owner's account on a platform, or else the first that spoke where it could be."""
    owners = sorted(each for each in people.handles(OWNER) if each.startswith(f"{platform}:"))
    return next(iter(owners or direct_speakers(platform, people)), None)


def direct_speakers(platform: str, people: PeerResolver) -> list[str]:
    """Return the accounts that have spoken in a platform's direct chats and threads, in order."""
    return people.direct_speakers(platform, f"{_THREAD}:")


def direct_chat_with(
    people: PeerResolver, platform: str, chat: str, settings: Settings
) -> str | None:
    """Return the person whose direct chat this is. Older sessions may have been misjudged."""
    as_dm = ChatContext(platform=platform, user_id=chat, chat_id=chat, chat_type="dm")
    if not as_dm.under(settings).is_direct or as_dm.surface is Surface.API:
        return None
    return people.direct_chat_with(platform, chat, f"{_THREAD}:")


# What could not be placed, for `status`


def note_unplaced(chat: ChatContext, store: Path) -> None:
    """Remember a platform whose chats get less than their users may expect."""
    if chat.treated_as or chat.is_direct or chat.recipients:
        return
    is_lone_thread = chat.is_thread and not chat.parent_chat_id
    is_doubted = chat.looks_direct and chat.surface in (Surface.SHARED, Surface.AUTOMATION)
    is_unnamed = chat.looks_direct and chat.account is None
    is_unplaced = (
        chat.surface in (Surface.API, Surface.BACKGROUND) or chat.platform not in PLATFORMS
    )
    if is_lone_thread or is_doubted or is_unnamed or is_unplaced:
        noted = unplaced(store)
        key = f"{chat.platform}:{_THREAD}" if is_lone_thread else chat.platform
        if key not in noted:
            with suppress(OSError):
                write_atomically(side_file(store, "unplaced"), json.dumps([*noted, key]))


def unplaced(store: Path) -> list[str]:
    """Return the platforms that `note_unplaced` has seen, each as `NAME` or `NAME:thread`."""
    try:
        return [str(each) for each in json.loads(side_file(store, "unplaced").read_bytes())]
    except (OSError, ValueError, TypeError):
        return []
