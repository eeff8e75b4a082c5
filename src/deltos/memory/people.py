"""Giving each platform account a peer, and applying the links that the settings ask for."""

import hashlib
import re

from ..model.people import OWNER, Speaker, Viewer
from ..model.settings import Settings
from ..store.changeset import Changeset
from ..store.people import PeerResolver

SETTINGS_SOURCE = "settings"


def is_registered(
    people: PeerResolver, speaker: Speaker, viewer: Viewer, settings: Settings
) -> bool:
    return people.find(speaker.handle) is not None and not _link_due(
        people, speaker, viewer, settings
    )


def register_speaker(
    change: Changeset, speaker: Speaker, viewer: Viewer, settings: Settings
) -> None:
    """Give the speaker's account a peer, and apply any link that the settings ask for.

    A display name is only ever a label: it links nobody to anybody.
    """
    people, writer = change.gate.people, change.people
    handle, platform = speaker.handle, speaker.handle.partition(":")[0]
    if wanted := _link_due(people, speaker, viewer, settings):
        writer.ensure(wanted, speaker.name if wanted != OWNER else None)
        writer.link(handle, wanted, source=SETTINGS_SOURCE, verified=True)
    elif handle == OWNER:
        writer.ensure(OWNER)
    elif people.find(handle) is None:
        known = speaker.other_handle and people.find(speaker.other_handle)
        peer = known or writer.ensure(
            _new_peer_id(people, handle), speaker.name or handle.partition(":")[2]
        )
        writer.link(handle, peer.id, source=platform, verified=True)
    if speaker.other_handle and people.find(speaker.other_handle) is None:
        writer.link(speaker.other_handle, handle, source=platform, verified=True)


def unlink_alias(change: Changeset, alias: str) -> None:
    """Unlink `alias`. If anything was filed under it, it goes back to a peer of its own."""
    people, writer = change.gate.people, change.people
    writer.unlink(alias)
    if alias == OWNER:
        writer.ensure(OWNER)
        writer.link(OWNER, OWNER, source="builtin", verified=True)
    elif writer.is_in_use(alias) and people.find(alias) is None:
        first_peer = alias.replace(":", "-", 1)
        unused = people.peer_row(first_peer) and people.handles(first_peer) == {first_peer}
        peer = writer.ensure(first_peer if unused else _new_peer_id(people, alias), alias)
        if peer.id != alias:
            writer.link(alias, peer.id, verified=True)


def _link_due(
    people: PeerResolver, speaker: Speaker, viewer: Viewer, settings: Settings
) -> str | None:
    """Return the peer that the settings name for this speaker, unless a link by hand says
    otherwise.
    """
    handle = speaker.handle
    platform, _, account = handle.partition(":")
    wanted = settings.aliases.get(handle) or settings.aliases.get(account)
    wanted = wanted or (settings.user_peer if viewer.chat is None else None)
    if wanted is None or speaker.is_resolved or people.same(handle, wanted):
        return None
    alias = people.alias(handle)
    automatic = alias is None or alias.source in (platform, SETTINGS_SOURCE, "builtin")
    automatic = automatic or (alias is not None and alias.peer_id == handle == OWNER)
    return wanted if automatic else None


def _new_peer_id(people: PeerResolver, handle: str) -> str:
    """Make a peer id from an account: `telegram:1001` gives `telegram-1001`.

    A hash keeps apart ids that would collapse.
    """
    plain = handle.replace(":", "-", 1)
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", plain).strip("-")[:80]
    if slug == plain and people.find(slug) is None:
        return slug
    return f"{slug}-{hashlib.sha256(handle.encode()).hexdigest()[:10]}"
