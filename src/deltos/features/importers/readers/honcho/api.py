"""A Honcho workspace over HTTP: peers, sessions, messages, summaries, conclusions and cards."""

from collections.abc import Iterator
from contextlib import closing
from itertools import product
from typing import TYPE_CHECKING

from .....model import time
from ...items import Item, Source, Summary
from .config import HOSTED, HonchoConfig
from .workspace import Workspace

if TYPE_CHECKING:
    from .client import Client

LABEL = "honcho-api"

#: Cards cannot be listed. Up to this many peers every pair is asked for; then, those who met.
_FEW_PEERS = 20


def read(config: HonchoConfig, page_size: int = 100) -> Source:
    from .client import HonchoFailed, shown  # Every command loads this module; few need httpx.

    if not (config.base_url or config.api_key):
        raise HonchoFailed("no honcho.json says where Honcho is; pass --base-url")
    address = shown(config.base_url or HOSTED)
    about = {
        "kind": LABEL,
        "base_url": address,
        "workspace": config.workspace,
        "exported_at": time.iso(time.now()),
    }
    return Source(LABEL, about, _items(address, config, page_size), address, shares_turns=True)


def _items(address: str, config: HonchoConfig, page_size: int) -> Iterator[Item]:
    from .client import Client, HonchoFailed

    workspace = Workspace(LABEL, config)
    with closing(Client(address, config.workspace, config.api_key, page_size)) as client:
        for row in client.peers():
            workspace.add_peer(row.name("id"), row)
        listed = workspace.peers
        if not listed:  # which is also how Honcho answers for a workspace that does not exist
            raise HonchoFailed(
                f"Honcho at {address} has nobody in a workspace called {config.workspace!r}. "
                "Check --workspace; its case matters"
            )
        for row in client.sessions():
            workspace.add_session(row.name("id"), row)
            yield from _session(client, workspace, row.name("id"))
        met = {pair for each in workspace.members.values() for pair in product(each, each)}
        for row in client.conclusions():
            observer, subject = row.name("observer_id"), row.name("observed_id")
            met.add((observer, subject))
            yield workspace.candidate(
                row,
                f"honcho-api-conclusion-{row.name('id')}",
                "honcho-api-conclusion",
                subject=subject,
                observer=observer,
                session=row.text("session_id"),
                category="conclusion",
            )
        for observer, subject in product(listed, listed):
            if observer == subject or len(listed) <= _FEW_PEERS or (observer, subject) in met:
                lines = client.card(observer, subject)
                yield workspace.card(observer, subject, lines, "honcho-api-card")
    yield from workspace.people()


def _session(client: "Client", workspace: Workspace, name: str) -> Iterator[Item]:
    for member in client.members(name):
        workspace.join(name, member.name("id"))
    first = None
    for row in client.messages(name):
        message = workspace.message(row, name, row.name("peer_id"))
        first = first or (message if message.text else None)
        yield message
    if first is None:
        return
    summaries = client.summaries(name)
    for length in ("short", "long"):
        summary = summaries.within(f"{length}_summary")
        if summary.text("content"):
            last = summary.name("message_id", first.id)
            yield Summary(
                name=f"{first.session}-{length}-summary-{last}",
                session=first.session,
                text=summary.text("content"),
                at=summary.moment("created_at", time.now()),
                source="honcho-api-summary",
                covers=(first.id, f"{LABEL}:{last}"),
            )
