"""How Deltos stands with the Hermes home that the store belongs to."""

import re
import shlex

from ...model.people import OWNER, PeerKind
from ...model.release import VERSION
from ...runtime.hermes_config import memory_section, sole_gateway_users
from ...runtime.home import Home
from ...store.gate import Gate
from ..base import RequestContext
from . import Concern, Finding, check

#: The names under which Deltos can be Hermes's provider.
PROVIDER_NAMES = ("deltos", "local_memory")


def plugin_version(home: Home) -> str | None:
    try:
        manifest = (home.plugin / "plugin.yaml").read_text(encoding="utf-8")
    except OSError:
        return None
    match = re.search(r"^version:\s*[\"']?([\w.]+)", manifest, re.MULTILINE)
    return match[1] if match else None


def is_older(version: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)]

    return numbers(version) < numbers(VERSION)


@check("hermes")
def hermes(ctx: RequestContext) -> Finding:
    home = Home.around(ctx.engine.path)
    if home is None:
        return Finding()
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
    with ctx.read() as gate:
        concerns += [
            Concern(
                f"If {handle} is you, link it, so that it shares memory with your terminal.",
                f"deltos alias add {shlex.quote(handle)} --peer user --verified",
            )
            for handle in probably_the_owner(gate, home)
        ]
    return Finding({"home": home.root, "provider": provider, "plugin": installed}, concerns)


def probably_the_owner(gate: Gate, home: Home) -> list[str]:
    """Accounts that are not linked to the owner, though nobody else seems to use the gateway."""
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
