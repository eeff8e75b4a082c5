"""Peers and their aliases, joined chats, and the listing of sessions and messages."""

from dataclasses import asdict, dataclass, replace
from shlex import quote
from typing import Annotated

from pydantic import Field

from ..memory.people import link_account, own_peer, resolve_alias, unlink_alias
from ..model.errors import AliasConflict, InvalidInput, NotFound, UnknownRef
from ..model.people import ASSISTANT, Audience, PeerKind
from ..model.records import Kind
from ..store.gate import Gate, Selection
from ..store.people import PeerResolver
from .base import Effect, Name, Params, Positional, RequestContext, operation
from .listings import AliasRow, MessageRow, PeerRow, SessionRow


@operation("peers")
def peers(ctx: RequestContext, params: Params) -> list[PeerRow]:
    """List the people and assistants that memory knows."""
    with ctx.read() as gate:
        return [PeerRow.of(peer) for peer in gate.people.peers()]


class AddPeerParams(Params):
    """The parameters of `peer add`."""

    id: Annotated[Name, Positional()] = Field(description="A short id, such as ines")
    display_name: str | None = Field(None, description="How to call them")
    kind: PeerKind = Field(PeerKind.HUMAN, description="What sort of peer")


@operation("peer add", Effect.WRITES)
def add_peer(ctx: RequestContext, params: AddPeerParams) -> PeerRow:
    """Add a person."""
    with ctx.write("peer add") as change:
        if known := change.gate.people.find(params.id):
            raise AliasConflict(f"{params.id!r} already means the peer {known.id!r}")
        return PeerRow.of(change.people.ensure(params.id, params.display_name, params.kind))


class RenamePeerParams(Params):
    """The parameters of `peer rename`."""

    id: Annotated[Name, Positional()] = Field(description="The peer")
    display_name: Annotated[Name, Positional()] = Field(description="How to call them")


@operation("peer rename", Effect.WRITES)
def rename_peer(ctx: RequestContext, params: RenamePeerParams) -> PeerRow:
    """Change how a peer is called. Questions that use the name then find what they said."""
    with ctx.write("peer rename") as change:
        peer = change.people.ensure(change.gate.people.require(params.id))
        return PeerRow.of(change.people.put_peer(replace(peer, display_name=params.display_name)))


@operation("aliases")
def aliases(ctx: RequestContext, params: Params) -> list[AliasRow]:
    """List platform ids and other names, with the peer that each one means."""
    with ctx.read() as gate:
        return [AliasRow.of(gate, alias) for alias in gate.people.aliases()]


class PreviewableParams(Params):
    """The parameter of a change that is made at once unless a preview is asked for."""

    dry_run: bool = Field(False, description="Only show what would change")

    @property
    def mode(self) -> str:
        return "dry-run" if self.dry_run else "apply"


class NamedAliasParams(PreviewableParams):
    """The parameter that names an alias."""

    alias: Annotated[Name, Positional()] = Field(description="A name such as telegram:1001")


class LinkParams(NamedAliasParams):
    """The parameters of `alias add` and `alias move`."""

    peer: Name = Field(description="The person that it means; `user` is the owner")
    source: Name = Field("manual", description="Where the link comes from")
    confidence: float = Field(1.0, ge=0, le=1, description="How sure the link is")
    verified: bool = Field(False, description="Mark the link as checked")


@dataclass(frozen=True, slots=True)
class Moved:
    """The names that now mean another person, and how much is filed under them."""

    names: list[str]
    messages: int
    facts: int


@dataclass(frozen=True, slots=True)
class Linked(AliasRow):
    """An alias as it stands after a link, and what went along with it."""

    moved: Moved
    mode: str


@operation("alias add", Effect.WRITES)
def add_alias(ctx: RequestContext, params: LinkParams) -> Linked:
    """Make a platform id mean a person, who then sees all that was said under it.

    The peer that the account arrived with, live or in an import, goes along.
    """
    return _link(ctx, params, "alias add", with_imported=True)


@operation("alias move", Effect.WRITES)
def move_alias(ctx: RequestContext, params: LinkParams) -> Linked:
    """Point an alias at another person. Moving it back puts everything as it was.

    Unlike `alias add`, it leaves behind a person whom an import had wrongly given the account.
    """
    return _link(ctx, params, "alias move", with_imported=False)


@dataclass(frozen=True, slots=True)
class Unlinked:
    """An alias that was removed, the peer that it meant, and what left that peer with it."""

    removed: str
    was_peer: str
    moved: Moved
    mode: str


@operation("alias remove", Effect.WRITES)
def remove_alias(ctx: RequestContext, params: NamedAliasParams) -> Unlinked:
    """Unlink an alias. What was said under it becomes a person of its own again."""
    with ctx.write("alias remove", apply=not params.dry_run) as change:
        people = change.gate.people
        name = _alias_meant(ctx, people, params.alias)
        if people.alias(name) is None:
            raise NotFound(f"there is no alias {name!r}; `deltos aliases` lists them")
        was, before = people.person(name), people.handles(name)
        unlink_alias(change, name)
        if people.person(name) == was != name:
            ctx.warn(f"{name} was linked to nobody else, and stays with its own peer.")
        return Unlinked(name, was, _moved(people, before, was), params.mode)


def _link(ctx: RequestContext, params: LinkParams, action: str, *, with_imported: bool) -> Linked:
    with ctx.write(action, apply=not params.dry_run) as change:
        people = change.gate.people
        to = people.require(params.peer if people.find(params.peer) else params.peer.strip())
        if to.startswith("chat:"):
            raise InvalidInput(f"{to!r} is a chat, and an alias must mean a person")
        name = _alias_meant(ctx, people, params.alias, to)
        was, before = people.person(name), people.handles(name)
        imported = own_peer(change.gate, name, with_imported=True)
        link_account(
            change,
            name,
            to,
            source=params.source,
            confidence=params.confidence,
            verified=params.verified,
            with_imported=with_imported,
        )
        if imported and not people.same(imported, name):
            ctx.warn(
                f"What was imported as {imported!r} stays with that peer. If it is the same "
                f"person, run: deltos alias add {quote(imported)} --peer {quote(to)}"
            )
        alias = people.alias(name)
        assert alias is not None
        row = asdict(AliasRow.of(change.gate, alias))
        return Linked(**row, moved=_moved(people, before, was), mode=params.mode)


def _alias_meant(
    ctx: RequestContext, people: PeerResolver, typed: str, to: str | None = None
) -> str:
    """Resolve what was typed. A new account is spelt as its platform will spell it."""
    name = resolve_alias(people, typed, to)
    return name if people.alias(name) else ctx.engine.host.account_handle(name)


def _moved(people: PeerResolver, names: frozenset[str], was: str) -> Moved:
    moved = sorted(name for name in names if people.person(name) != was)
    return Moved(moved, *people.filed_under(moved))


class NamedChatParams(PreviewableParams):
    """The parameter that names a group chat."""

    chat: Annotated[Name, Positional()] = Field(description="A chat such as discord:4242")


class JoinChatsParams(NamedChatParams):
    """The parameters of `chat join`."""

    other: Annotated[Name, Positional()] = Field(description="The chat to share a memory with")


@dataclass(frozen=True, slots=True)
class JoinedChats:
    """The chats that share one memory, and the people who can read it."""

    chats: list[str]
    members: list[str]
    mode: str


@operation("chat join", Effect.WRITES)
def join_chats(ctx: RequestContext, params: JoinChatsParams) -> JoinedChats:
    """Give two group chats one memory, with all that either has said. Their members see both."""
    with ctx.write("chat join", apply=not params.dry_run) as change:
        people = change.gate.people
        chat, other = (_known_chat(change.gate, each) for each in (params.chat, params.other))
        if not people.same(chat, other):
            change.people.ensure(other, other.removeprefix("chat:"), PeerKind.GROUP)
            change.people.link(people.person(chat), other, verified=True)
        return _joined(people, chat, params.mode)


@operation("chat separate", Effect.WRITES)
def separate_chat(ctx: RequestContext, params: NamedChatParams) -> JoinedChats:
    """Take a group chat out of a join. It keeps what was said in it, and the others stay joined."""
    with ctx.write("chat separate", apply=not params.dry_run) as change:
        people, writer = change.gate.people, change.people
        chat = _known_chat(change.gate, params.chat)
        others = sorted(people.joined_chats([chat]) - {chat})
        if not others:
            raise NotFound(f"{params.chat!r} is not joined to another chat")
        for each in (chat, *others):
            writer.unlink(each)
        for each in (chat, *others):
            writer.remove_peer(each)
        for each in others[1:]:
            writer.ensure(others[0], others[0].removeprefix("chat:"), PeerKind.GROUP)
            writer.link(each, others[0], verified=True)
        return _joined(people, chat, params.mode)


def _known_chat(gate: Gate, typed: str) -> Audience:
    chat = Audience.chat(typed.strip().removeprefix("chat:"))
    if not (gate.people.members_of_chats([chat]) or gate.people.find(chat)):
        raise NotFound(
            f"nobody has spoken in a group chat called {typed!r}. Give its platform and id, "
            "such as discord:4242; `deltos sessions --json` lists them"
        )
    return chat


def _joined(people: PeerResolver, chat: Audience, mode: str) -> JoinedChats:
    chats = people.joined_chats([chat])
    members = {people.name(each) for each in people.members_of_chats(chats) if each != ASSISTANT}
    names = sorted(each.removeprefix("chat:") for each in chats)
    return JoinedChats(names, sorted(members), mode)


@operation("sessions", for_viewers=True)
def sessions(ctx: RequestContext, params: Params) -> list[SessionRow]:
    """List conversations, the latest first."""
    with ctx.read() as gate:
        return [SessionRow.of(session) for session in gate.sessions()]


class NamedSessionParams(Params):
    """The parameter that names a session."""

    session: Annotated[Name, Positional()] = Field(description="A session's id")


@operation("sessions pin", Effect.WRITES)
def pin(ctx: RequestContext, params: NamedSessionParams) -> SessionRow:
    """Keep a session's messages from being pruned."""
    return _set_pinned(ctx, params.session, True)


@operation("sessions unpin", Effect.WRITES)
def unpin(ctx: RequestContext, params: NamedSessionParams) -> SessionRow:
    """Let a session's messages be pruned again."""
    return _set_pinned(ctx, params.session, False)


class MessagesParams(Params):
    """The parameters of `messages`."""

    session: Name | None = Field(None, description="Only this session")
    peer: Name | None = Field(None, description="Only messages by this person")
    after: int | None = Field(
        None, ge=0, lt=1 << 62, description="Start after the message with this id"
    )
    limit: int = Field(50, ge=1, le=100_000, description="How many at most")


@operation("messages", for_viewers=True)
def messages(ctx: RequestContext, params: MessagesParams) -> list[MessageRow]:
    """List messages, the oldest first."""
    with ctx.read() as gate:
        if params.session:
            gate.session(params.session)
        if params.peer and ctx.viewer.is_operator:
            gate.people.require(params.peer)
        selection = Selection(
            kinds=[Kind.MESSAGE],
            session=params.session,
            author=params.peer,
            after_id=params.after,
            limit=params.limit,
        )
        return [MessageRow.of(gate, message) for message in gate.select(selection)]


class AroundParams(Params):
    """The parameters of `around`."""

    ref: Annotated[str, Positional()] = Field(description="A message's ref or id")
    before: int = Field(5, ge=0, le=200, description="How many earlier messages")
    after: int = Field(5, ge=0, le=200, description="How many later messages")


@operation("around", for_viewers=True)
def around(ctx: RequestContext, params: AroundParams) -> list[MessageRow]:
    """Show the conversation around one message, or around the evidence for a fact."""
    with ctx.read() as gate:
        centre = gate.locate(params.ref)
        if centre.kind is not Kind.MESSAGE:
            evidence = gate.evidence(centre) if gate.refusal(centre) is None else []
            if not evidence:
                raise InvalidInput(f"{params.ref} is a {centre.kind} with no message behind it")
            centre = evidence[-1]
        if gate.refusal(centre):
            raise UnknownRef(f"the message {params.ref} is no longer served")
        talk = Selection(kinds=[Kind.MESSAGE], session=centre.session, with_actions=True)
        earlier = gate.select(
            replace(talk, before_id=centre.id, newest_first=True, limit=params.before)
        )
        later = gate.select(replace(talk, after_id=centre.id, limit=params.after))
        return [MessageRow.of(gate, message) for message in (*reversed(earlier), centre, *later)]


def _set_pinned(ctx: RequestContext, session: str, pinned: bool) -> SessionRow:
    with ctx.write("sessions pin") as change:
        change.people.pin(session, pinned)
        return SessionRow.of(change.gate.session(session))
