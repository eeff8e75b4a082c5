"""What `status` and `doctor` check in the Hermes home that a store belongs to."""

import json
import shlex
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from ...memory.people import UNNAMED, is_unclaimed
from ...model.errors import BadSettings
from ...model.people import OWNER, PeerKind
from ...model.release import VERSION
from ...model.results import Concern, Finding
from ...model.settings import Settings
from ...store import curation_state
from ...store.gate import Gate
from . import cron
from .home import Home, provider_name, sole_gateway_users
from .installation import is_older, plugin_version
from .platforms import (
    LOCAL_PLATFORMS,
    PLATFORMS,
    ChatContext,
    Surface,
    direct_speakers,
    first_account,
    only_allowed_account,
    unplaced,
)

#: The names under which Deltos can be Hermes's provider.
PROVIDER_NAMES = ("deltos", "local_memory")

#: The variables in which Hermes lists who may use each messenger.
ALLOW_LISTS = [f"{name.upper()}_ALLOWED_USERS" for name in (*PLATFORMS, "qq", "gateway")]

_MAX_NAMED = 5
_SINGLE_USER = "deltos config single_user true"
_UNNAMED = "A chat on {name} named no user, so it counts as a group", "owner"
_MAY_BE_SHARED = (
    "A direct chat on {name} may have other readers, so it counts as a group",
    "messenger",
)
#: For each surface, why it was not placed, and the value of `platforms` that would place it.
_WHY_UNPLACED = {
    Surface.LOCAL: _UNNAMED,
    Surface.MESSENGER: _UNNAMED,
    Surface.AGENTS: _UNNAMED,
    Surface.SHARED: _MAY_BE_SHARED,
    Surface.AUTOMATION: _MAY_BE_SHARED,
    Surface.API: ("{name} names no user, so each conversation there starts afresh", "owner"),
    Surface.BACKGROUND: ("A {name} run whose readers are unknown is not the owner", "owner"),
}
_WHEN_TO_CHANGE = {
    "owner": "If only you use and read it",
    "messenger": "If each of its direct chats has one reader",
}


def findings(home: Home, gate: Gate, settings: Settings) -> dict[str, Finding]:
    """Check the plugin, who is who, and maintenance. A file that cannot be read is a concern."""
    found = {}
    for name, check in (("hermes", _plugin), ("people", _people), ("maintenance", _maintenance)):
        try:
            found[name] = check(home, gate, settings)
        except BadSettings as error:
            found[name] = Finding(concerns=[Concern(str(error))])
    return found


def _plugin(home: Home, gate: Gate, settings: Settings) -> Finding:
    installed, provider = plugin_version(home), provider_name(home)
    concerns = []
    if provider not in PROVIDER_NAMES:
        concerns.append(Concern("Deltos is not Hermes's memory provider.", "deltos setup"))
    if installed and is_older(installed):
        concerns.append(
            Concern(
                f"The plugin ({installed}) is older than this command ({VERSION}).",
                "deltos install",
            )
        )
    concerns += [
        Concern(f"A value from the desktop app's settings form is ignored: {problem}.")
        for problem in home.settings_form.edits()[1]
    ]
    return Finding({"home": home.root, "provider": provider, "plugin": installed}, concerns)


def _people(home: Home, gate: Gate, settings: Settings) -> Finding:
    people = gate.people
    accounts = sorted(h for h in people.handles(OWNER) if ":" in h and UNNAMED not in h)
    concerns = _unplaced(home, accounts, settings)
    if settings.single_user:
        concerns += _second_accounts(home, gate, settings)
        # Those that will be linked when they next speak.
        expected = {
            *sole_gateway_users(home),
            *filter(None, _owners_by_platform(home, gate, settings).values()),
        }
        accounts = sorted({*accounts, *(each for each in expected if is_unclaimed(gate, each))})
    else:
        concerns += [
            Concern(
                f"If {handle} is you, link it, so that it shares memory with your terminal.",
                link_command(handle),
                optional=True,
            )
            for handle in probably_the_owner(gate, home)
            if handle.partition(":")[0] not in LOCAL_PLATFORMS
        ]
        concerns += [
            Concern(
                f"The login {handle} is a person of its own, and gets nothing of the owner's "
                "memory. If it is you, link it.",
                link_command(handle),
                optional=True,
            )
            for handle in _logins_apart(gate)
        ]
    facts = {"single_user": settings.single_user, "owner_accounts": ", ".join(accounts) or None}
    return Finding(facts, concerns)


def link_command(handle: str) -> str:
    """Return the command that makes an account the owner's."""
    return f"deltos alias add {shlex.quote(handle)} --peer user --verified"


def accounts_apart(gate: Gate, platforms: Collection[str] | None = None) -> list[str]:
    """Return one account of each human whom nobody has linked to anyone, or kept apart."""
    people = gate.people
    return [
        each.alias
        for each in people.aliases()
        if each.source == each.alias.partition(":")[0] and UNNAMED not in each.alias
        if platforms is None or each.source in platforms
        if not people.same(each.alias, OWNER) and is_unclaimed(gate, each.alias)
    ]


def _logins_apart(gate: Gate) -> list[str]:
    """Return the dashboard's logins, for as long as none of them is the owner's."""
    is_settled = any(h.partition(":")[0] in LOCAL_PLATFORMS for h in gate.people.handles(OWNER))
    return [] if is_settled else accounts_apart(gate, LOCAL_PLATFORMS)[:_MAX_NAMED]


def _owners_by_platform(home: Home, gate: Gate, settings: Settings) -> dict[str, str | None]:
    """Return the account that `single_user` takes for the owner, where any is still apart."""
    names = sorted({account.partition(":")[0] for account in accounts_apart(gate)})
    with_people = (Surface.LOCAL, Surface.MESSENGER, Surface.API)
    return {
        name: only_allowed_account(name, home) or first_account(name, gate.people)
        for name in names
        if ChatContext(platform=name).under(settings).surface in with_people
    }


def _second_accounts(home: Home, gate: Gate, settings: Settings) -> list[Concern]:
    """Warn of accounts that spoke where `single_user` expects only the owner."""
    people, concerns = gate.people, []
    apart = accounts_apart(gate)
    for platform, owner in _owners_by_platform(home, gate, settings).items():
        concerns += [
            Concern(
                f"single_user is on, but {account} is a second account beside {owner}. It gets "
                "nothing of the owner's. If it is someone else, turn single_user off; if it is "
                "you, link it.",
                link_command(account),
            )
            for account in direct_speakers(platform, people)
            if account in apart and not people.same(account, owner)
        ][:_MAX_NAMED]
    return concerns


def _unplaced(home: Home, owners_accounts: list[str], settings: Settings) -> list[Concern]:
    """Explain each platform that gets less than its users may expect, and give the remedy."""
    doubted = (Surface.SHARED, Surface.AUTOMATION)
    linked = [account.partition(":")[0] for account in owners_accounts]
    linked = [name for name in linked if name in PLATFORMS and PLATFORMS[name].surface in doubted]
    concerns = []
    for key in dict.fromkeys([*unplaced(home.store), *linked]):
        name, _, thread = key.partition(":")
        surface = ChatContext(platform=name).surface
        is_covered = settings.single_user and (thread or surface is Surface.API)
        if (
            name in settings.platforms
            or is_covered
            or (thread and not settings.threads_follow_channel)
        ):
            continue
        if thread:
            message = (
                f"Some threads on {name} have a memory of their own, since Hermes did not tell "
                "their channel. `deltos chat join` joins two. If only you read them, turn on "
                "single_user."
            )
            concerns.append(Concern(message, _SINGLE_USER))
            continue
        why, choice = _WHY_UNPLACED[surface]
        if name not in PLATFORMS:
            why = "Deltos does not know the platform {name}, so each of its chats counts as a group"
        chosen = shlex.quote(json.dumps({**settings.platforms, name: choice}))
        fix = _SINGLE_USER if surface is Surface.API else f"deltos config platforms {chosen}"
        message = (
            f"{why.format(name=name)}, and gets no private memory. Nothing is lost. "
            f'{_WHEN_TO_CHANGE[choice]}, run the command below; or else set it to "shared" under '
            "`platforms`, which ends this notice."
        )
        concerns.append(Concern(message, fix))
    return concerns


def probably_the_owner(
    gate: Gate, home: Home, variables: Mapping[str, str] | None = None
) -> list[str]:
    """Return accounts not linked to the owner, though nobody else seems to use the gateway."""
    people = gate.people
    handles = sole_gateway_users(home, variables)
    if not handles:
        humans = [
            p for p in people.peers() if p.kind is PeerKind.HUMAN and not people.same(p.id, OWNER)
        ]
        accounts = (
            [
                a.alias
                for a in people.aliases(of=humans[0].id)
                if ":" in a.alias and UNNAMED not in a.alias
            ]
            if len(humans) == 1
            else []
        )
        linked = any(":" in handle for handle in people.handles(OWNER))
        handles = [] if linked else accounts[:1]
    return [handle for handle in handles if not people.same(handle, OWNER)]


_RECENT = timedelta(days=2)
_IN_BACKGROUND = "deltos config learning true"


def _maintenance(home: Home, gate: Gate, settings: Settings) -> Finding:
    last = curation_state.last_maintenance(gate)
    is_recent = last is not None and gate.now - datetime.fromisoformat(last) < _RECENT
    jobs = [each for each in cron.jobs(home) if each.enabled]
    concerns = []
    if any(each.last_status == "error" for each in jobs):
        concerns.append(Concern("The last maintenance job failed.", "hermes cron list"))
    if not (settings.learning or settings.maintain_every_turns or is_recent):
        if jobs and not cron.gateway_is_running(home):
            message = "The maintenance job cannot fire: the Hermes gateway is not running."
            concerns.append(Concern(f"{message} Start it, or learn as you chat.", _IN_BACKGROUND))
        elif not jobs and gate.people.has_sessions():
            message = (
                "Learning is off. It would turn conversations into facts, with calls to your "
                "own model."
            )
            concerns.append(Concern(message, _IN_BACKGROUND, optional=True))
    return Finding({"job": jobs[0].schedule if jobs else None}, concerns)
