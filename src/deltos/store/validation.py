"""What must hold before a version is written."""

import json
from dataclasses import replace
from typing import TypeVar

from ..model.errors import (
    AliasConflict,
    AudienceTooWide,
    DependencyCycle,
    Forbidden,
    InvalidInput,
    ScopeMismatch,
    SourceRevoked,
    StaleParent,
    UnknownRef,
)
from ..model.people import EVERYONE, OWNER
from ..model.records import (
    MAX_DEPTH,
    MAX_PARENTS,
    MAX_TEXT_BYTES,
    NO_DETAILS,
    Content,
    Details,
    Draft,
    Record,
    Refusal,
    Status,
)
from ..model.refs import DEFAULT_WORKSPACE, check_name
from ..text.folding import storable
from ..text.secrets import remove_secrets
from . import rows
from .gate import Gate

C = TypeVar("C", bound=Content)


def sanitised(content: C, *, is_masked: bool = False) -> C:
    """Return `content` as it may be stored: no secrets, and nothing that SQLite cannot hold.

    With `is_masked`, the caller has seen the secret filter leave this very text unchanged.
    """
    if len(content.text) * 4 > MAX_TEXT_BYTES:
        size = len(content.text.encode(errors="replace"))
        if size > MAX_TEXT_BYTES:
            raise InvalidInput(f"the text has {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}")
    text = storable(content.text) if is_masked else remove_secrets(storable(content.text))
    if content.details is not NO_DETAILS:
        return replace(content, text=text, details=sanitised_details(content.details))
    return content if text == content.text else replace(content, text=text)


def check_draft(gate: Gate, draft: Draft, *, shared: bool) -> None:
    if not draft.text.strip():
        raise InvalidInput(f"a {draft.kind} needs some text")
    if draft.workspace != DEFAULT_WORKSPACE:
        check_name(draft.workspace, "a workspace")
    if draft.name is not None:
        check_name(draft.name, "a record's name")
    check_reach(gate, draft, shared=shared)
    begins, ends = draft.details.valid_from, draft.details.valid_until
    if begins and ends and ends <= begins:
        raise InvalidInput("valid_until must be later than valid_from")
    if draft.parents:
        _check_parents(gate, draft, shared=shared)


def check_reach(gate: Gate, content: Content, *, shared: bool) -> None:
    """Raise unless the viewer may write for this audience.

    A viewer writes only where they can read, and for everyone only by sharing.
    """
    viewer = gate.viewer
    if not gate.admits(content.audience, content.workspace):
        raise Forbidden(f"you cannot write for {content.audience} in {content.workspace!r}")
    may_widen = shared or viewer.is_operator or gate.people.same(viewer.person, OWNER)
    if content.audience == EVERYONE and not may_widen:
        raise Forbidden("only the owner can write for everyone on the profile")


def _check_parents(gate: Gate, draft: Draft, *, shared: bool) -> None:
    if len(draft.parents) > MAX_PARENTS:
        raise InvalidInput(f"{len(draft.parents)} parents were given; the limit is {MAX_PARENTS}")
    if len(set(draft.parents)) > len({link.ref for link in draft.parents}):
        raise AliasConflict("one parent is named twice, with different relations")
    strong = []
    for link in draft.parents:
        if link.ref.workspace != draft.workspace:
            raise ScopeMismatch(f"the parent {link.ref} is not in workspace {draft.workspace!r}")
        parent = rows.by_version(gate._db, link.ref.version)
        if parent is None or not gate.sees(parent):
            raise UnknownRef(f"no memory has the ref {str(link.ref)!r}")
        if link.relation.strong:
            _check_strong_parent(gate, draft, parent, shared=shared)
            strong.append(parent)
    _check_ancestors(gate, draft, strong)


def _check_strong_parent(gate: Gate, draft: Draft, parent: Record, *, shared: bool) -> None:
    # A line may be drafted on a fact that waits for review; it is served once that is active.
    usable = (Status.ACTIVE, Status.CANDIDATE, Status.PENDING)
    match gate.refusal(parent, usable, any_time=True):
        case None:
            pass
        case Refusal.SOURCE_REVOKED:
            raise SourceRevoked(f"the parent {parent.ref} was forgotten")
        case reason:
            raise StaleParent(f"the parent {parent.ref} is no longer served ({reason})")
    if not gate.people.within(draft.audience, parent.audience):
        if not shared:
            raise AudienceTooWide(
                f"{parent.ref.short} is for {parent.audience}, so what is derived from it "
                f"cannot be for {draft.audience} unless its owner shares it"
            )
        gate.require_owner(parent)


def _check_ancestors(gate: Gate, draft: Draft, level: list[Record]) -> None:
    for _ in range(MAX_DEPTH):
        if any(ancestor.name == draft.name for ancestor in level):
            raise DependencyCycle(f"{draft.name!r} would be derived from itself")
        above = {
            link.ref.version
            for record in level
            if record.derived
            for link in rows.parents(gate._db, record)
            if link.relation.strong
        }
        if not above:
            return
        level = rows.select(gate._db, f"version IN {rows.LIST}", rows.as_list(above))
    raise InvalidInput(f"the chain of parents would be longer than {MAX_DEPTH}")


def sanitised_details(details: Details) -> Details:
    def clean(value: object) -> object:
        if isinstance(value, str):
            return remove_secrets(storable(value))
        if isinstance(value, dict):
            return {storable(key): _labelled(key, clean(item)) for key, item in value.items()}
        return [clean(item) for item in value] if isinstance(value, list) else value

    dumped = rows.dump_details(details)
    return rows.load_details(dumped and json.dumps(clean(json.loads(dumped))))


def _labelled(key: str, value: object) -> object:
    """Mask the values that only their key shows to be secret, as in {"password": "…"}."""
    if not isinstance(value, str):
        return value
    label = f"{storable(key)}: "
    return remove_secrets(label + value).removeprefix(label)
