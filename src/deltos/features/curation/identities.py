"""Peer review: which accounts nobody has vouched for, and linking them."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ...model.errors import Forbidden
from ...model.people import ASSISTANT, OWNER, Peer, PeerKind
from ...model.settings import Settings
from ...store.changeset import Changeset
from ...store.gate import Gate
from ...store.people import PeerResolver
from ...store.rows import LIST, as_list
from . import questions
from .editing import Editor, Outcome
from .packets import Packet, Review, Row, Shown, fitting, size_of
from .patches import HumanPrompt, PeerPatch, Refused, repeats

_IMPORTED = "honcho:"
#: An id that a platform hands out, as opposed to a name that anyone can choose.
_ISSUED_ID = re.compile(r"[0-9]{4,}|[UW](?=[A-Z]*[0-9])[A-Z0-9]{8,}")
_MAX_ALIASES = 20


def unverified(gate: Gate) -> list[Peer]:
    """Peers that a platform or an import made, or that have an unchecked alias."""
    _require_owner(gate)
    return [peer for peer in gate.people.peers() if _is_unverified(gate.people, peer)]


def build(gate: Gate, peers: Sequence[Peer], *, limit: int, budget: int) -> Packet:
    """A packet on the first of `peers`. It holds names, and nothing that anyone said."""
    people = gate.people
    rows = fitting((_row(people, peer) for peer in peers[:limit]), budget * 2 // 3)
    listed = {row["id"] for row in rows}
    others = [p for p in people.peers() if p.id not in listed and not _is_provisional(people, p)]
    canonical = fitting((_row(people, peer) for peer in others[:limit]), budget - size_of(rows))
    content = {
        "unverified_peers": rows,
        "candidate_canonical_peers": canonical,
        "next_cursor": rows[-1]["id"] if len(rows) < len(peers) else None,
    }
    return Packet(Review.PEERS, content, Shown(aliases=_names(people, peers[: len(rows)])))


def apply(change: Changeset, editor: Editor, patch: PeerPatch, shown: Shown | None) -> Outcome:
    """A model's link without hard evidence is not made; the owner is asked instead."""
    people = change.gate.people
    _require_owner(change.gate)
    _check(people, patch, shown.aliases if shown else _names(people, unverified(change.gate)))
    writes: dict[str, Any] = {"aliases_moved": 0}
    merges, skipped, links = [], [], []

    def allowed(alias: str, target: str) -> bool:
        if not editor.by_model or (
            not editor.must_wait and is_proven(people, editor.settings, alias, target)
        ):
            links.append(f"{alias} now means {people.person(target)}")
            return True
        if not people.same(alias, target):
            questions.ask(change, alias, people.person(target))
            skipped.append(f"linking {alias} to {target} is left to the owner")
        return False

    for prompt in patch.human_prompts:
        questions.ask(change, people.person(prompt.peer_id), _guess(people, prompt))
    for move in patch.alias_moves:
        if allowed(move.alias, move.to_peer_id):
            change.people.link(
                move.alias,
                move.to_peer_id,
                source=move.source,
                confidence=move.confidence,
                verified=move.verified,
            )
            writes["aliases_moved"] += 1
    for merge in patch.peer_merges:
        if allowed(merge.from_peer_id, merge.to_peer_id):
            merges.append(_merged(change, merge.from_peer_id, merge.to_peer_id))
            change.people.link(
                merge.from_peer_id, merge.to_peer_id, source=merge.source, verified=merge.verified
            )
    writes["human_prompts_recorded"] = len(patch.human_prompts)
    if patch.peer_merges:
        writes |= {"peers_merged": len(merges), "peer_merge_results": merges}
    return Outcome(writes, skipped=skipped, links=links)


def is_proven(people: PeerResolver, settings: Settings, alias: str, target: str) -> bool:
    """Whether the settings, or one platform id under two sources, say that both are one."""
    if alias in (OWNER, ASSISTANT):
        return False
    moving = people.handles(alias) if people.peer_row(alias) else {alias}
    theirs = people.handles(target) - moving
    accounts = [name for name in moving if ":" in name]

    def proven(account: str) -> bool:
        configured = settings.aliases.get(account) or settings.aliases.get(account.split(":")[1])
        return people.same(configured, target) or any(_same_id(account, each) for each in theirs)

    return OWNER not in moving and bool(accounts) and all(map(proven, accounts))


def namesakes(people: PeerResolver, peer: Peer) -> list[str]:
    """The other people who go by the name of `peer`."""
    name = peer.display_name.casefold().strip()
    return [
        other.id
        for other in people.peers()
        if other.kind is PeerKind.HUMAN and other.id != peer.id
        if name in (other.display_name.casefold().strip(), other.id.casefold())
    ]


def _same_id(one: str, other: str) -> bool:
    """Two platforms may hand out the same number, so one of the two must be an import's."""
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
    errors = [f"{names[place]} is named twice" for place in repeats(names)]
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
        raise Refused(*errors)


def _guess(people: PeerResolver, prompt: HumanPrompt) -> str | None:
    named = [prompt.to_peer_id] if prompt.to_peer_id else prompt.suggested_aliases
    found = {people.person(name) for name in named if name == OWNER or people.find(name)}
    found.discard(people.person(prompt.peer_id))
    return found.pop() if len(found) == 1 else None


def _merged(change: Changeset, source: str, target: str) -> Row:
    """What will count as the target's. No row moves: an alias hides the source."""
    handles = change.gate.people.handles(source)

    def count(query: str) -> int:
        return int(change.db.execute(query, (as_list(handles),)).fetchone()[0])

    def records(kind: str, column: str, what: str = "*") -> int:
        return count(
            f"""SELECT count({what}) FROM versions
                WHERE kind = '{kind}' AND standing = 0 AND {column} IN {LIST}"""
        )

    return {
        "source_peer_id": source,
        "target_peer_id": change.gate.people.person(target),
        "deleted": True,
        "source_alias_added": True,
        "moved": {
            "aliases": len(handles) - 1,
            "messages": records("message", "author"),
            "session_peers": count(f"SELECT count(*) FROM members WHERE handle IN {LIST}"),
            "subject_facts": records("fact", "subject"),
            "observer_facts": records("fact", "observer"),
            "subject_cards": records("card", "subject", "DISTINCT observer"),
            "observer_cards": records("card", "observer", "DISTINCT subject"),
        },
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
    """Whether its id was made from an account, by a platform or an import."""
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
        "metadata": metadata if size_of(metadata) < 1000 else {},
    }
