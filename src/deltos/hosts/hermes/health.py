"""What `status` and `doctor` check in the Hermes home that a store belongs to."""

import shlex
from datetime import datetime, timedelta

from ...model.errors import BadSettings
from ...model.people import OWNER, PeerKind
from ...model.release import VERSION
from ...model.results import Concern, Finding
from ...model.settings import Settings
from ...store import curation_state
from ...store.gate import Gate
from . import cron
from .home import Home, memory_section, sole_gateway_users
from .installation import is_older, plugin_version

#: The names under which Deltos can be Hermes's provider.
PROVIDER_NAMES = ("deltos", "local_memory")


def findings(home: Home, gate: Gate, settings: Settings) -> dict[str, Finding]:
    """Check the plugin and the maintenance job. A file that cannot be read is a concern."""
    found = {}
    for name, check in (("hermes", _plugin), ("maintenance", _maintenance)):
        try:
            found[name] = check(home, gate, settings)
        except BadSettings as error:
            found[name] = Finding(concerns=[Concern(str(error))])
    return found


def _plugin(home: Home, gate: Gate, settings: Settings) -> Finding:
    installed, provider = plugin_version(home), memory_section(home).get("provider") or None
    concerns = []
    if provider not in PROVIDER_NAMES:
        concerns.append(
            Concern("Deltos is not Hermes's memory provider.", "deltos install --activate")
        )
    if installed and is_older(installed):
        concerns.append(
            Concern(
                f"The plugin ({installed}) is older than this command ({VERSION}).",
                "deltos install",
            )
        )
    concerns += [
        Concern(
            f"If {handle} is you, link it, so that it shares memory with your terminal.",
            f"deltos alias add {shlex.quote(handle)} --peer user --verified",
        )
        for handle in probably_the_owner(gate, home)
    ]
    return Finding({"home": home.root, "provider": provider, "plugin": installed}, concerns)


def probably_the_owner(gate: Gate, home: Home) -> list[str]:
    """Return accounts not linked to the owner, though nobody else seems to use the gateway."""
    people = gate.people
    handles = sole_gateway_users(home)
    if not handles:
        humans = [
            p for p in people.peers() if p.kind is PeerKind.HUMAN and not people.same(p.id, OWNER)
        ]
        accounts = (
            [a.alias for a in people.aliases(of=humans[0].id) if ":" in a.alias]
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
            message = "Nothing turns talk into facts and cards: maintenance is not set up."
            concerns.append(Concern(message, f"deltos schedule create   # or: {_IN_BACKGROUND}"))
    return Finding({"job": jobs[0].schedule if jobs else None}, concerns)
