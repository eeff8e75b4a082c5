"""Finding unverified accounts, linking them to people, and asking the owner when unsure."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...memory.people import link_account
from ...model.errors import Forbidden, InvalidInput
from ...model.people import ASSISTANT, OWNER, Peer, PeerKind
from ...model.settings import Settings
from ...store import curation_state
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...store.people import PeerResolver
from ...text.quoting import one_line, quote, shorten
from .packets import Packet, PacketSnapshot, Review, Row, json_size, rows_within
from .patches import Editor, HumanPrompt, PatchOutcome, PatchRefused, PeerPatch, duplicate_positions

_IMPORTED = "honcho:"
#: An id that a platform hands out, as opposed to a name that anyone can choose.
_ISSUED_ID = re.compile(r"[0-9]{4,}|[UW](?=[A-Z]*[0-9])[A-Z0-9]{8,}")
_MAX_ALIASES = 20


def unverified_peers(gate: Gate) -> list[Peer]:
    """Return the peers that a platform or an import made, or that have an unchecked alias."""
    _require_owner(gate)
    return [peer for peer in gate.people.peers() if _is_unverified(gate.people, peer)]


def peer_packet(gate: Gate, peers: Sequence[Peer], *, limit: int, budget: int) -> Packet:
    """Build a packet on the first of `peers`. It holds names, and nothing that anyone said."""
    people = gate.people
    rows = rows_within((_row(people, peer) for peer in peers[:limit]), budget * 2 // 3)
    listed = {row["id"] for row in rows}
    others = [p for p in people.peers() if p.id not in listed and not _is_provisional(people, p)]
    canonical = rows_within(
        (_row(people, peer) for peer in others[:limit]), budget - json_size(rows)
    )
    content = {
        "unverified_peers": rows,
        "candidate_canonical_peers": canonical,
        "next_cursor": rows[-1]["id"] if len(rows) < len(peers) else None,
    }
    return Packet(Review.PEERS, content, PacketSnapshot(aliases=_names(people, peers[: len(rows)])))


def apply_peer_patch(
    change: Changeset, editor: Editor, patch: PeerPatch, shown: PacketSnapshot | None
) -> PatchOutcome:
    """Make the patch's links. A model's link without hard evidence becomes a question instead."""
    people = change.gate.people
    _require_owner(change.gate)
    _check(people, patch, shown.aliases if shown else _names(people, unverified_peers(change.gate)))
    writes: dict[str, Any] = {"aliases_moved": 0}
    merges, skipped, links = [], [], []

    def allowed(alias: str, target: str) -> bool:
        if not editor.by_model or (
            not editor.must_wait and is_proven(people, editor.settings, alias, target)
        ):
            links.append(f"{alias} now means {people.person(target)}")
            return True
        if not people.same(alias, target):
            curation_state.add_question(change, alias, people.person(target))
            skipped.append(f"linking {alias} to {target} is left to the owner")
        return False

    for prompt in patch.human_prompts:
        curation_state.add_question(
            change, people.person(prompt.peer_id), _suggested_peer(people, prompt)
        )
    for move in patch.alias_moves:
        if allowed(move.alias, move.to_peer_id):
            link_account(
                change,
                move.alias,
                move.to_peer_id,
                source=move.source,
                confidence=move.confidence,
                verified=move.verified,
            )
            writes["aliases_moved"] += 1
    for merge in patch.peer_merges:
        if allowed(merge.from_peer_id, merge.to_peer_id):
            merges.append(_merge_result(change, merge.from_peer_id, merge.to_peer_id))
            change.people.link(
                merge.from_peer_id, merge.to_peer_id, source=merge.source, verified=merge.verified
            )
    writes["human_prompts_recorded"] = len(patch.human_prompts)
    if patch.peer_merges:
        writes |= {"peers_merged": len(merges), "peer_merge_results": merges}
    return PatchOutcome(writes, skipped=skipped, links=links)


def is_proven(people: PeerResolver, settings: Settings, alias: str, target: str) -> bool:
    """Say whether the settings, or one platform id under two sources, show both to be one."""
    if alias in (OWNER, ASSISTANT):
        return False
    moving = people.handles(alias) if people.peer_row(alias) else {alias}
    theirs = people.handles(target) - moving
    accounts = [name for name in moving if ":" in name]

    def proven(account: str) -> bool:
        configured = settings.aliases.get(account) or settings.aliases.get(account.split(":")[1])
        return people.same(configured, target) or any(_same_id(account, each) for each in theirs)

    return OWNER not in moving and bool(accounts) and all(map(proven, accounts))


def peers_with_same_name(people: PeerResolver, peer: Peer) -> list[str]:
    """Return the ids of the other people who go by the name of `peer`."""
    name = peer.display_name.casefold().strip()
    return [
        other.id
        for other in people.peers()
        if other.kind is PeerKind.HUMAN and other.id != peer.id
        if name in (other.display_name.casefold().strip(), other.id.casefold())
    ]


def _same_id(one: str, other: str) -> bool:
    """Say whether an imported handle holds the account id of a platform's own handle.

    Two platforms may hand out the same number, so two handles from platforms never match.
    """
    imported, native = (one, other) if one.startswith(_IMPORTED) else (other, one)
    platform, _, account = native.partition(":")
    if not imported.startswith(_IMPORTED) or native.startswith(_IMPORTED) or not account:
        return False
    name = imported.removeprefix(_IMPORTED)
    qualified = {f"{platform}{joiner}{account}" for joiner in "-_:"}
    return name in qualified or (name == account and _ISSUED_ID.fullmatch(name) is not None)


def _check(people: PeerResolver, patch: PeerPatch, under_review: dict[str, str]) -> None:
    links = [(move.alias, move.to_peer_id) for move in patch.alias_moves]
    links += [(merge.from_peer_id, merge.to_peer_id) for merge in patch.peer_merges]
    names = [name for name, _ in links]
    errors = [f"{names[place]} is named twice" for place in duplicate_positions(names)]
    for name in [*names, *(prompt.peer_id for prompt in patch.human_prompts)]:
        if name not in under_review:
            errors.append(f"{name} is not among the packet's unverified peers and their aliases")
        elif people.person(name) != under_review[name]:
            errors.append(f"{name} was linked since this packet was built; build a new one")
    targets = [target for _, target in links] + [p.to_peer_id for p in patch.human_prompts]
    for target in filter(None, targets):
        if target != OWNER and people.find(target) is None:
            errors.append(f"unknown target peer id: {target}")
    for merge in patch.peer_merges:
        if people.person(merge.from_peer_id) != merge.from_peer_id:
            errors.append(f"{merge.from_peer_id} is an alias, not a peer; use alias_moves")
        elif people.same(merge.from_peer_id, merge.to_peer_id):
            errors.append(f"{merge.from_peer_id} cannot be merged into itself")
    if errors:
        raise PatchRefused(*errors)


def _suggested_peer(people: PeerResolver, prompt: HumanPrompt) -> str | None:
    named = [prompt.to_peer_id] if prompt.to_peer_id else prompt.suggested_aliases
    found = {people.person(name) for name in named if name == OWNER or people.find(name)}
    found.discard(people.person(prompt.peer_id))
    return found.pop() if len(found) == 1 else None


def _merge_result(change: Changeset, source: str, target: str) -> Row:
    """Count what will become the target's. No row moves: an alias hides the source."""
    handles = change.gate.people.handles(source)
    return {
        "source_peer_id": source,
        "target_peer_id": change.gate.people.person(target),
        "deleted": True,
        "source_alias_added": True,
        "moved": {"aliases": len(handles) - 1, **curation_state.merge_counts(change.gate, handles)},
    }


def _require_owner(gate: Gate) -> None:
    viewer = gate.viewer
    if not (viewer.is_operator or (viewer.chat is None and gate.people.same(viewer.person, OWNER))):
        raise Forbidden("only the owner can review who is who, and only in a direct chat")


def _names(people: PeerResolver, peers: Sequence[Peer]) -> dict[str, str]:
    return {name: peer.id for peer in peers for name in people.handles(peer.id)}


def _metadata(peer: Peer) -> Row:
    try:
        found = json.loads(peer.metadata_json)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _is_provisional(people: PeerResolver, peer: Peer) -> bool:
    """Say whether the peer's id was made from an account, by a platform or an import."""
    platforms = {name.partition(":")[0] for name in people.handles(peer.id) if ":" in name}
    made = peer.id.startswith(tuple(f"{each}-" for each in {*platforms, "telegram", "honcho"}))
    return made or bool(_metadata(peer).get("external_id"))


def _is_unverified(people: PeerResolver, peer: Peer) -> bool:
    return _is_provisional(people, peer) or not all(a.verified for a in people.aliases(of=peer.id))


def _row(people: PeerResolver, peer: Peer) -> Row:
    aliases = people.aliases(of=peer.id)[:_MAX_ALIASES]
    metadata = _metadata(peer)
    return {
        "id": peer.id,
        "display_name": peer.display_name[:100],
        "kind": peer.kind,
        "created_at": f"{peer.created_at:%Y-%m-%d %H:%M:%S}",
        "aliases": [alias.alias for alias in aliases],
        "verified_aliases": [alias.alias for alias in aliases if alias.verified],
        "unverified_aliases": [alias.alias for alias in aliases if not alias.verified],
        "metadata": metadata if json_size(metadata) < 1000 else {},
    }


@dataclass(frozen=True, slots=True, kw_only=True)
class IdentityQuestion:
    """A question for the owner about who is who. Only its ids are stored, not its wording."""

    id: str
    question: str
    #: The alias or peer in question, and the peer that it means now.
    alias: str
    peer_id: str
    #: Whom approving would link it to.
    suggested_peer_id: str | None
    asked_at: datetime


def open_questions(gate: Gate) -> list[IdentityQuestion]:
    """Return the questions that still need an answer, the oldest first."""
    people = gate.people
    stored = curation_state.unanswered_questions(gate)
    guessed = {people.person(each.alias) for each in stored if each.target}
    return [
        IdentityQuestion(
            id=each.id,
            question=_wording(people, each.alias, each.target),
            alias=each.alias,
            peer_id=people.person(each.alias),
            suggested_peer_id=people.person(each.target) if each.target else None,
            asked_at=each.at,
        )
        for each in stored
        if people.find(each.alias) and not people.same(each.alias, each.target)
        if each.target or people.person(each.alias) not in guessed
    ]


def record_answer(change: Changeset, question: IdentityQuestion, *, yes: bool) -> None:
    """Close a question, and on a yes make the link that it suggests."""
    if yes:
        if question.suggested_peer_id is None:
            raise InvalidInput(
                f"{question.id} suggests nobody. Link it with `deltos alias move "
                f"{question.alias} --peer PEER`, or reject it to keep them apart"
            )
        link_account(
            change, question.alias, question.suggested_peer_id, source="owner", verified=True
        )
    curation_state.set_answered(change, question.id)


def _wording(people: PeerResolver, alias: str, target: str) -> str:
    def described(handle: str) -> str:
        return f"{one_line(shorten(handle, 80))} ({quote(shorten(people.name(handle), 60))})"

    if not target:
        return f"Who is {described(alias)}?"
    other = "you" if people.same(target, OWNER) else described(target)
    return f"Is {described(alias)} the same person as {other}? They would share all memory."
