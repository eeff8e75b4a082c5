"""How an operation is declared, and what it is given when it runs."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from datetime import UTC, datetime, tzinfo
from enum import Enum, auto
from inspect import cleandoc
from typing import TYPE_CHECKING, Annotated, Any, Generic, Protocol, TypeVar, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import to_jsonable_python

from ..memory.facts import clean_cues
from ..model import time
from ..model.errors import Forbidden, InvalidInput, UnknownPeer
from ..model.people import ASSISTANT, OPERATOR, OWNER, Audience, PeerKind, Viewer
from ..model.refs import DEFAULT_WORKSPACE, check_name
from ..model.settings import Settings
from ..runtime.engine import Engine
from ..store.changeset import ChangeMeta, Changeset
from ..store.gate import Gate
from ..store.index_reader import NO_FILTERS, Filters
from ..store.store import Store
from ..text.decoding import check_encoding, user_files

if TYPE_CHECKING:
    from ..retrieval.dense import DenseRetriever
    from ..session.session import Session


class Params(BaseModel):
    """An operation's parameters. A field's description is its help text in every interface."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True
    )


@dataclass(frozen=True, slots=True)
class Positional:
    """Marks a field that the command line takes without a flag, and perhaps also with one."""

    also_flag: bool = False


def _timestamp(value: datetime, info: ValidationInfo) -> datetime:
    if not 1900 <= value.year < 9000:
        raise ValueError("the year must be between 1900 and 8999")
    return time.aware(value, (info.context or {}).get("zone", UTC))


def _name(value: str) -> str:
    try:
        return check_name(value, "it")
    except InvalidInput as error:
        raise ValueError(str(error)) from error


#: An instant. A time without an offset is in the zone that `parse` is given.
Timestamp = Annotated[datetime, AfterValidator(_timestamp)]
#: The id of a peer, session, workspace or record.
Name = Annotated[str, AfterValidator(_name)]
#: The requests that a fact bears on. A model's malformed cues must cost only the cues.
Cues = Annotated[list[str], BeforeValidator(lambda given: list(clean_cues(given)))]
CUES_HELP = "Kinds of request that it bears on, such as recipe, restaurant, snack; never shown"


class Previewed(Params):
    """The parameters of a bulk or destructive change, which is a dry run without `--apply`."""

    apply: bool = Field(False, description="Make the change; otherwise only preview it")

    @property
    def mode(self) -> str:
        return "apply" if self.apply else "dry-run"


class ReadsFiles(Params):
    """The parameters of a command that reads text from a user's files."""

    encoding: Annotated[str, AfterValidator(check_encoding)] | None = Field(
        None, description="How the files were saved, such as cp1251; by default UTF-8, -16 or -32"
    )


class InWorkspace(Params):
    """The parameters of an operation that can act in an application's workspace."""

    workspace: Name | None = Field(None, description="An application's partition of the store")


class BadParameter(InvalidInput):
    """One named parameter is wrong, so that each interface can spell the name its own way."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name, self.problem = name, problem


class Progress(Protocol):
    """A callback that is told how far a long task has got."""

    def __call__(self, task: str, done: int, total: int | None) -> None: ...


@dataclass(frozen=True, slots=True)
class RequestContext:
    """Who is asking, and of which store. An adapter makes it; no parameter can widen it."""

    engine: Engine
    viewer: Viewer = OPERATOR
    #: For the journal: `operator`, `agent`, `mcp`, `http`.
    actor: str = "operator"
    #: Whether a model chose the arguments. Its writes are screened, and can be held.
    by_model: bool = False
    read_only: bool = False
    #: The live conversation that a tool call is made from.
    session: "Session | None" = None
    progress: Progress = field(default=lambda task, done, total: None)
    #: Shows a result at once, for a command that goes on running.
    announce: Callable[[object], None] = field(default=lambda result: None)
    #: Asks the user a yes-or-no question. Where nobody can be asked, the answer is no.
    confirm: Callable[[str], bool] = field(default=lambda question: False)
    #: Asks the user for a line of text, offering a default. `None` where nobody can be asked.
    ask: Callable[[str, str], str] | None = None
    #: Receives each warning that the result has no `warnings` list for.
    warn: Callable[[str], None] = field(default=logging.getLogger(__name__).warning)

    @property
    def settings(self) -> Settings:
        return self.engine.settings

    @property
    def store(self) -> Store:
        """The store, which must exist."""
        return self.engine.store()

    @property
    def filters(self) -> Filters:
        return self.session.filters() if self.session else NO_FILTERS

    def retriever(self) -> "DenseRetriever":
        return self.session.retriever() if self.session else self.engine.retriever()

    def workspace(self, named: str | None) -> str:
        if named and self.viewer.workspace not in (None, named):
            raise Forbidden(f"this access is confined to the workspace {self.viewer.workspace!r}")
        return named or self.viewer.workspace or DEFAULT_WORKSPACE

    def as_peer(self, peer: str | None) -> "RequestContext":
        """Return this context with `peer` as the viewer. Only the operator may do that."""
        if peer is None:
            return self
        with self.read() as gate:
            if not self.viewer.is_operator:
                if not gate.people.same(peer, self.viewer.person):
                    raise Forbidden("you can only ask as yourself")
                return self
            gate.people.require(peer)
        return replace(self, viewer=Viewer(peer, workspace=self.viewer.workspace))

    def read(self, now: datetime | None = None) -> AbstractContextManager[Gate]:
        return self.store.read(self.viewer, now)

    def write(
        self, action: str, *, reason: str | None = None, apply: bool = True
    ) -> AbstractContextManager[Changeset]:
        """Open a changeset on the store, which is created if need be."""
        return self.engine.store(create=True).write(
            self.change_meta(action, reason=reason, apply=apply)
        )

    def change_meta(
        self, action: str, *, reason: str | None = None, apply: bool = True
    ) -> ChangeMeta:
        """Return the journal's description of a change that this caller makes."""
        if self.read_only:
            raise Forbidden("this access is read-only")
        is_off_record = self.by_model and self.session and self.session.is_off_record
        if is_off_record and action not in ("forget", "erase"):
            raise Forbidden("this turn is off the record, so nothing from it can be saved")
        actor = f"{self.actor} for {self.viewer.person}" if self.viewer.person else self.actor
        return ChangeMeta(actor, action, reason, viewer=self.viewer, dry_run=not apply)


class Effect(Enum):
    """Whether an operation only reads, writes, or destroys something."""

    READS = auto()
    WRITES = auto()
    DESTROYS = auto()


P = TypeVar("P", bound=Params)
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Operation(Generic[P, R]):
    """One thing that a user can do: its name, parameters, function and effect."""

    name: str  # as typed after `deltos`
    params: type[P]
    run: Callable[[RequestContext, P], R]
    effect: Effect
    #: Whether anyone but the operator may call it. It then has to go through the gate.
    for_viewers: bool
    #: Whether a result means that the command line should exit 1.
    failed: Callable[[R], bool]

    @property
    def help(self) -> str:
        return cleandoc(self.run.__doc__ or "")

    @property
    def summary(self) -> str:
        return " ".join(self.help.partition("\n\n")[0].split())

    def __call__(self, ctx: RequestContext, /, **arguments: object) -> R:
        return self.invoke(ctx, arguments)

    def invoke(self, ctx: RequestContext, arguments: Mapping[str, object], zone: tzinfo = UTC) -> R:
        """Check and run. A door for people or models gives the user's `zone`; programs get UTC."""
        if not (self.for_viewers or ctx.viewer == OPERATOR):
            raise Forbidden(f"only the operator can run `{self.name}`")
        if ctx.read_only and self.effect is not Effect.READS:
            raise Forbidden("this access is read-only")
        params = parse(self.params, arguments, zone)
        if isinstance(params, ReadsFiles):
            result = self._run_on_files(ctx, params, params.encoding)
        else:
            result = self.run(ctx, params)
        if self.effect is not Effect.READS and ctx.engine.resident:
            ctx.engine.embed_soon()
        return result

    def _run_on_files(self, ctx: RequestContext, params: P, encoding: str | None) -> R:
        """Run with files read in `encoding`, and pass on the warnings even if the run fails."""
        warn = ctx.warn
        with user_files(encoding) as warnings:
            try:
                result = self.run(ctx, params)
                if isinstance(listed := getattr(result, "warnings", None), list):
                    warn = listed.append
                return result
            finally:
                for warning in warnings:
                    warn(warning)


def operation(
    name: str,
    effect: Effect = Effect.READS,
    *,
    for_viewers: bool = False,
    failed: Callable[[Any], bool] = lambda _: False,
) -> Callable[[Callable[[RequestContext, P], R]], Operation[P, R]]:
    """Declare `run(ctx, params)` as an operation. Its docstring is the help text."""

    def declare(run: Callable[[RequestContext, P], R]) -> Operation[P, R]:
        return Operation(name, get_type_hints(run)["params"], run, effect, for_viewers, failed)

    return declare


def parse(params: type[P], arguments: Mapping[str, object], zone: tzinfo = UTC) -> P:
    """Validate `arguments`, reading times without an offset in `zone`."""
    try:
        return params.model_validate(arguments, context={"zone": zone})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = f"there is no such parameter; use {', '.join(params.model_fields)}"
        raise BadParameter(".".join(map(str, first["loc"])) or "arguments", problem) from error


def to_json(result: object, warnings: Sequence[str] = ()) -> Any:
    """Return a result as plain lists, dictionaries, strings and numbers, with any `warnings`."""
    plain = to_jsonable_python(result, fallback=str)
    return {**plain, "warnings": list(warnings)} if warnings else plain


class UtcStamp(str):
    """A time in UTC as hermes-local-memory's JSON has it: in seconds, and without an offset."""

    __slots__ = ()

    def in_zone(self, zone: tzinfo) -> str:
        """Return the same time as a clock in `zone` shows it."""
        return f"{time.aware(datetime.fromisoformat(self)).astimezone(zone):%Y-%m-%d %H:%M:%S}"


def in_zone(value: Any, zone: tzinfo, *, stamps: bool = False) -> Any:
    """Return a copy of a result with its times in `zone`. They stay the same instants.

    A `UtcStamp` has no offset to say so, and is converted only for display, with `stamps`.
    """
    if zone is UTC:
        return value
    if isinstance(value, datetime):
        return value.astimezone(zone)
    if isinstance(value, UtcStamp):
        return value.in_zone(zone) if stamps else value
    if type(value) in (list, tuple):
        return type(value)(in_zone(item, zone, stamps=stamps) for item in value)
    if type(value) is dict:
        return {key: in_zone(item, zone, stamps=stamps) for key, item in value.items()}
    if isinstance(value, BaseModel):
        return value.model_copy(update=in_zone(dict(value), zone, stamps=stamps))
    if is_dataclass(value) and not isinstance(value, type):
        value = copy(value)
        for name in (each.name for each in fields(value)):
            object.__setattr__(value, name, in_zone(getattr(value, name), zone, stamps=stamps))
    return value


# On whose behalf a call writes: its subject, its audience, its author, and whether it waits


def subject_for(ctx: RequestContext, gate: Gate, peer: str | None) -> str:
    """Return the handle of the person whom a write is about. To a viewer, `user` is themselves."""
    speaker = ctx.viewer.person
    if peer is None or (speaker and (peer == OWNER or gate.people.same(peer, speaker))):
        return speaker or OWNER
    if ctx.viewer.is_operator or peer == ASSISTANT:
        return gate.people.require(peer)
    known = known_to_viewer(gate, peer)
    if known is None:
        raise UnknownPeer(
            f"{peer!r} has not spoken in a chat that this one can see. Leave `peer` out, and name "
            "them in the text"
        )
    return known


def known_to_viewer(gate: Gate, peer: str) -> str | None:
    """Find someone who shares a chat with the viewer, by id, alias or a unique name."""
    handles = gate.people.members_of_chats(gate.audiences or ())
    named = [handle for handle in handles if gate.people.name(handle).casefold() == peer.casefold()]
    by_id = (handle for handle in handles if gate.people.same(handle, peer))
    return next(by_id, named[0] if len(named) == 1 else None)


def audience_for(
    ctx: RequestContext, gate: Gate, named: str | None, subject: str | None = None
) -> Audience:
    """Return the audience named, else the conversation's, or for the operator the subject alone."""
    if named:
        audience = Audience.parse(named)
        if audience.handle and ctx.viewer.is_operator:
            gate.people.require(audience.handle)
        return audience
    peer = gate.people.find(subject) if subject else None
    if ctx.viewer.is_operator and subject and peer and peer.kind is PeerKind.HUMAN:
        return Audience.person(subject)
    return ctx.viewer.audience


def author_of(ctx: RequestContext) -> str:
    """Return the handle under which this caller's writes are recorded."""
    return ASSISTANT if ctx.by_model else ctx.viewer.person or OWNER


def must_wait(ctx: RequestContext) -> bool:
    """Say whether what this caller saves needs the owner's approval."""
    return ctx.by_model and (ctx.settings.write_approval or ctx.engine.host.requires_approval())
