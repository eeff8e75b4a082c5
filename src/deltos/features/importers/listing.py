"""A plan as rows, under the names that hermes-local-memory gives them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from .items import Card, Fact
from .plan import Plan

Row = dict[str, Any]


def listed(plan: Plan, limit: int) -> dict[str, list[Row]]:
    """The first `limit` rows of each kind. People are given by the peer ids that are planned."""
    listers = {
        "peers": _peers,
        "aliases": _aliases,
        "sessions": _sessions,
        "session_peers": _session_peers,
        "messages": _messages,
        "cards": _cards,
        "facts": _facts,
    }
    return {name: list(islice(lister(plan), limit)) for name, lister in listers.items()}


def _peer_id(plan: Plan, handle: str) -> str:
    person = plan.people.get(handle)
    return person.peer or handle if person else handle


def _peers(plan: Plan) -> Iterator[Row]:
    rows: dict[str, Row] = {}
    for person in plan.people.values():
        peer = _peer_id(plan, person.handle)
        row = {"id": peer, "display_name": person.name or peer, "kind": person.kind}
        origin = person.metadata.get("honcho_peer_name")
        rows.setdefault(
            peer, row | ({"source_name": origin} if origin else {}) | {"metadata": person.metadata}
        )
    yield from rows.values()
    for handle, account in plan.accounts.items():
        if handle not in plan.people:
            name = account.speaker.name or handle
            yield {"id": handle, "display_name": name, "kind": "human", "metadata": {}}


def _aliases(plan: Plan) -> Iterator[Row]:
    keys = ("alias", "peer_id", "source", "confidence", "verified")
    for p in plan.people.values():
        if p.peer not in (None, p.handle):
            yield dict(zip(keys, (p.handle, p.peer, p.link_source, 1.0, False), strict=True))
    for link in plan.links.values():
        values = link.alias, _peer_id(plan, link.to), link.source, link.confidence, link.verified
        yield dict(zip(keys, values, strict=True))


def _sessions(plan: Plan) -> Iterator[Row]:
    for each in plan.conversations():
        origin = each.metadata.get("honcho_session_name")
        yield {
            "id": each.id,
            **({"source_name": origin} if origin else {}),
            "profile_id": each.profile,
            "platform": each.platform,
            "external_id": each.external_id,
            "title": each.title,
            "scope": each.scope,
            "metadata": each.metadata,
        }


def _session_peers(plan: Plan) -> Iterator[Row]:
    for each in plan.conversations():
        roles = {_peer_id(plan, handle): role for handle, role in each.members.items()}
        for peer, role in roles.items():
            yield {"session_id": each.id, "peer_id": peer, "role": role, "left_at": None}


def _messages(plan: Plan) -> Iterator[Row]:
    for message in plan.messages():
        yield {
            "session_id": message.session,
            "peer_id": _peer_id(plan, message.author),
            "role": message.role,
            "content": message.text,
            "source_message_id": message.id,
            "created_at": message.at,
            "metadata": message.metadata or {},
        }


def _cards(plan: Plan) -> Iterator[Row]:
    rows: dict[tuple[str, str], Row] = {}
    for card in plan.knowledge(Card):
        subject, observer = _peer_id(plan, card.subject), _peer_id(plan, card.observer)
        pair = {"subject_peer_id": subject, "observer_peer_id": observer}
        empty = {"scope": "global", "scope_id": "", "items": [], "source": card.source}
        row = rows.setdefault((subject, observer), pair | empty)
        row["items"] = list(dict.fromkeys((*row["items"], *card.lines)))
    yield from rows.values()


def _facts(plan: Plan) -> Iterator[Row]:
    for fact in plan.knowledge(Fact):
        yield {
            "id": fact.name,
            "subject_peer_id": _peer_id(plan, fact.subject),
            "observer_peer_id": _peer_id(plan, fact.observer),
            "kind": fact.category,
            "content": fact.text,
            "confidence": fact.confidence,
            "status": fact.status,
            "source": fact.source,
            "evidence_message_ids": [id_ for _, id_ in fact.evidence],
            "metadata": fact.metadata,
        }
