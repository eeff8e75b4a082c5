"""Giving each platform account a peer, and linking accounts to people and back.

An account arrives with a peer of its own, made on its first turn or by an import, and records may
be filed under either name. So a link moves both. Each name that goes along with an account gets
an alias whose source is `with ACCOUNT`, by which unlinking finds it again on any machine.
"""

import hashlib
import re
from dataclasses import replace
from shlex import quote

from ..model.errors import AliasConflict, InvalidInput
from ..model.people import ASSISTANT, OWNER, WITH_ACCOUNT, Alias, PeerKind, Speaker, Viewer
from ..model.settings import Settings
from ..store import journal
from ..store.changeset import Changeset
from ..store.gate import Gate
from ..store.journal import IMPORT, Entity
from ..store.people import PeerResolver

SETTINGS_SOURCE = "settings"
SINGLE_USER_SOURCE = "single_user"
#: Marks the handle that stands in where a host names no account.
UNNAMED = ":unknown:"


# Accounts that arrive


def is_registered(
    people: PeerResolver, speaker: Speaker, viewer: Viewer, settings: Settings
) -> bool:
    """Say whether `register_speaker` has nothing to do that bears on what the speaker may see."""
    return (
        people.find(speaker.handle) is not None
        and not (speaker.other_handle and people.find(speaker.other_handle) is None)
        and not _link_due(people, speaker, viewer, settings)
        and not _is_mistaken_for_human(people, speaker, settings)
    )


def register_speaker(
    change: Changeset, speaker: Speaker, viewer: Viewer, settings: Settings
) -> None:
    """Give the speaker's account a peer, and apply any link that the settings ask for.

    A display name is only ever a label: it links nobody to anybody.
    """
    people, writer = change.gate.people, change.people
    handle, other, platform = speaker.handle, speaker.other_handle, _platform(speaker.handle)
    if other and people.find(other) and people.find(handle) is None:
        writer.link(handle, other, source=WITH_ACCOUNT + leader(people, other), verified=True)
    if wanted := _link_due(people, speaker, viewer, settings):
        writer.ensure(wanted, speaker.name if wanted != OWNER else None)
        link_account(change, handle, wanted, source=SETTINGS_SOURCE, verified=True)
    elif handle == OWNER:
        writer.ensure(OWNER)
    elif people.find(handle) is None:
        peer = writer.ensure(
            _new_peer_id(people, handle),
            speaker.name or handle.partition(":")[2],
            PeerKind.AI if speaker.is_bot else None,
        )
        writer.link(handle, peer.id, source=platform, verified=True)
    elif _is_mistaken_for_human(people, speaker, settings):
        unlink_alias(change, handle, source=platform)
        if own := people.find(handle):
            writer.put_peer(replace(own, kind=PeerKind.AI))
        else:  # Nothing was filed under it, so the unlinking left no peer.
            register_speaker(change, speaker, viewer, settings)
    if other and people.find(other) is None:
        writer.link(other, handle, source=WITH_ACCOUNT + leader(people, handle), verified=True)


def is_unclaimed(gate: Gate, handle: str) -> bool:
    """Say whether an account is new, or is a human whom nobody has linked or unlinked."""
    people = gate.people
    alias = people.alias(leader(people, handle))
    return alias is None or (
        alias.source not in (SETTINGS_SOURCE, "manual")
        and own_peer(gate, alias.alias, with_imported=True) == people.person(handle)
        and people.is_human(handle)
    )


def end_single_user(change: Changeset) -> list[str]:
    """Take back the links that the setting `single_user` made, and return their named accounts."""
    accounts = [each.alias for each in change.gate.people.aliases_from(SINGLE_USER_SOURCE)]
    for account in accounts:
        unlink_alias(change, account, source=_platform(account))
    return [account for account in accounts if UNNAMED not in account]


def _link_due(
    people: PeerResolver, speaker: Speaker, viewer: Viewer, settings: Settings
) -> str | None:
    """Return the peer that the settings name for this speaker, unless a link by hand differs."""
    handle, wanted = speaker.handle, _configured_peer(speaker, settings)
    if wanted is None and settings.user_peer and viewer.chat is None and not speaker.is_bot:
        known = people.find(handle)
        is_known_bot = handle != OWNER and known and known.kind is PeerKind.AI
        wanted = None if is_known_bot else settings.user_peer
    if wanted is None or speaker.is_resolved or people.same(handle, wanted):
        return None
    alias = people.alias(leader(people, handle))
    is_automatic = (
        alias is None
        or alias.source in (_platform(alias.alias), SETTINGS_SOURCE, SINGLE_USER_SOURCE, "builtin")
        or alias.peer_id == handle == OWNER
    )
    return wanted if is_automatic else None


def _configured_peer(speaker: Speaker, settings: Settings) -> str | None:
    handle = speaker.handle
    names = handle, handle.partition(":")[2], speaker.other_handle or ""
    return next((settings.aliases[name] for name in names if name in settings.aliases), None)


def _is_mistaken_for_human(people: PeerResolver, speaker: Speaker, settings: Settings) -> bool:
    """Say whether a bot was registered as a person. A host may tell only once its turn begins."""
    if not speaker.is_bot or _configured_peer(speaker, settings):
        return False
    alias = people.alias(speaker.handle)
    if alias is None or not people.is_human(speaker.handle):
        return False
    is_own_peer = alias.source == _platform(alias.alias) and (
        people.person(alias.alias) in _peer_ids(alias.alias)
    )
    return is_own_peer or alias.source in (SETTINGS_SOURCE, SINGLE_USER_SOURCE)


# Linking and unlinking


def resolve_alias(people: PeerResolver, typed: str, to: str | None = None) -> str:
    """Return the alias that the operator means by `typed`.

    A display name or a bare id is refused: it would become an alias that nothing is filed under.
    """
    if people.alias(typed) or people.peer_row(typed):
        name = typed
    else:
        platform, colon, account = (part.strip() for part in typed.partition(":"))
        name = f"{platform.lower()}:{account}" if colon else platform
        if not platform or (colon and not account):
            raise InvalidInput(f"{typed!r} names no account; give one such as telegram:1001")
    if name.startswith("chat:"):
        raise InvalidInput(f"{name!r} is a chat; use `deltos chat join` or `deltos chat separate`")
    if people.find(name) is None and name not in (OWNER, ASSISTANT):
        meant = _lookalikes(people, name)
        if meant and not all(people.same(each, to) and ":" not in name for each in meant):
            raise InvalidInput(
                f"{name!r} is not an account or a peer's id. Did you mean {' or '.join(meant[:5])}?"
            )
    return name


def link_account(
    change: Changeset,
    alias: str,
    to: str,
    *,
    source: str | None = "manual",
    confidence: float = 1.0,
    verified: bool = False,
    with_imported: bool = False,
) -> None:
    """Make `alias` mean the person that `to` means, together with its own peer and other ids.

    The peer that an import gave the account goes along only `with_imported`, since the link may
    be meant to correct that import. Linking an account to its own peer undoes the link.
    """
    people, writer = change.gate.people, change.people
    alias = alias if alias == to else leader(people, alias)
    own = own_peer(change.gate, alias, with_imported=with_imported)
    followers = _followers(people, alias)
    if own and own in people.chain(to):
        if people.person(own) != own:
            writer.unlink(own)
        to = own
    elif own and not people.same(own, to):
        followers.add(own)
    writer.link(alias, to, source=source, confidence=confidence, verified=verified)
    for name in sorted(followers - {to}):
        writer.link(name, to, source=WITH_ACCOUNT + alias, verified=True)


def unlink_alias(change: Changeset, alias: str, *, source: str = "manual") -> None:
    """Unlink `alias`. It goes back to its own peer, which is made if anything is filed under it."""
    people, writer = change.gate.people, change.people
    if alias in (OWNER, ASSISTANT):
        raise AliasConflict(
            f"{alias!r} cannot be unlinked, since its memory would be out of reach. To make it "
            f"mean another peer, run: deltos alias move {quote(alias)} --peer PEER"
        )
    alias = leader(people, alias)
    own = own_peer(change.gate, alias, with_imported=True)
    if own and (people.person(alias) != own or own in _peer_ids(alias)):
        link_account(change, alias, own, source=source, verified=True, with_imported=True)
        return
    names = [alias, *sorted(_followers(people, alias))]
    for name in names:
        writer.unlink(name)
    if people.find(alias) is None and any(map(writer.is_in_use, names)):
        peer = writer.ensure(_new_peer_id(people, alias), alias)
        for name in (name for name in names if name != peer.id):
            origin = source if name == alias else WITH_ACCOUNT + alias
            writer.link(name, peer.id, source=origin, verified=True)


def leader(people: PeerResolver, name: str) -> str:
    """Return the account that `name` goes along with, or else `name` itself."""
    alias = people.alias(name)
    account = alias.went_with if alias else None
    return account if account and people.alias(account) else name


def own_peer(gate: Gate, account: str, *, with_imported: bool) -> str | None:
    """Return the id of the peer that `account` arrived with, unless they have been parted."""
    people = gate.people
    alias = people.alias(account)
    if alias is None or people.peer_row(account) or account in (OWNER, ASSISTANT):
        return None
    if taken_along := [name for name in _followers(people, account) if people.peer_row(name)]:
        return taken_along[0]
    made = next((each for each in _peer_ids(account) if people.peer_row(each)), None)
    own = made or (_imported_peer(gate, alias) if with_imported else None)
    if own is None or own in (OWNER, ASSISTANT) or own in people.chain(OWNER):
        return None
    is_left_alone = made and people.handles(own) == {own}
    return own if alias.peer_id == own or is_left_alone else None


def _imported_peer(gate: Gate, alias: Alias) -> str | None:
    """Return the peer that `alias` points at, if one import brought it pointing there."""
    of_alias, of_peer = (
        sorted(journal.that_touched(gate, entity, key), key=lambda entry: entry.id)
        for entity, key in ((Entity.ALIAS, alias.alias), (Entity.PEER, alias.peer_id))
    )
    if not (of_alias and of_peer and of_alias[0].action == IMPORT):
        return None
    if (of_alias[0].run or of_alias[0].id) != (of_peer[0].run or of_peer[0].id):
        return None
    # What the second change found is what the import had written.
    as_imported = (
        touched.before[1]
        for entry in of_alias[1:2]
        for touched in journal.changes(gate, entry)
        if (touched.entity, touched.key) == (Entity.ALIAS, alias.alias) and touched.before
    )
    return alias.peer_id if next(as_imported, alias.peer_id) == alias.peer_id else None


def _followers(people: PeerResolver, account: str) -> set[str]:
    return {each.alias for each in people.aliases_from(WITH_ACCOUNT + account)}


def _lookalikes(people: PeerResolver, name: str) -> list[str]:
    """Return the accounts and peers whose display name or bare id is `name`, in any case."""
    platform, _, word = name.rpartition(":")
    word, found = word.casefold().removeprefix("@"), set()
    for peer in people.peers():
        accounts = [each for each in people.handles(peer.id) if ":" in each]
        accounts = [each for each in accounts if platform in ("", _platform(each))]
        if word in (peer.display_name.casefold(), peer.id.casefold()):
            found.update(accounts or ([] if platform else [peer.id]))
        found.update(each for each in accounts if each.partition(":")[2].casefold() == word)
    return sorted(found)


def _platform(handle: str) -> str:
    return handle.partition(":")[0]


def _peer_ids(handle: str) -> list[str]:
    """Return the ids that an account's own peer may have: with a hash, and perhaps without.

    `telegram:1001` gives `telegram-1001`. The hash keeps apart ids that would collapse.
    """
    plain = handle.replace(":", "-", 1)
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", plain).strip("-")[:80]
    hashed = f"{slug}-{hashlib.sha256(handle.encode(errors='replace')).hexdigest()[:10]}"
    return [hashed, slug] if slug == plain else [hashed]


def _new_peer_id(people: PeerResolver, handle: str) -> str:
    hashed, *plain = _peer_ids(handle)
    return next((each for each in plain if people.find(each) is None), hashed)
