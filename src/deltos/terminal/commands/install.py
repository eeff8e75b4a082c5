"""`deltos install` and `deltos uninstall`."""

import shlex
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from ...hermes import environment, installation
from ...model.people import OWNER
from ...model.release import VERSION
from ...operations.base import Effect, Params, RequestContext, operation
from ...operations.checks.hermes import is_older, plugin_version, probably_the_owner
from ...operations.people import add_alias
from ...runtime.engine import Engine
from ...runtime.hermes_config import memory_section
from ...runtime.home import Home
from ...store import migrations
from ...store.database import Database
from ..output import ask, note


class InHomeParams(Params):
    hermes_home: Path | None = Field(None, description="The Hermes home; by default $HERMES_HOME")

    def home(self, ctx: RequestContext) -> Home:
        return Home(self.hermes_home.expanduser().absolute()) if self.hermes_home else ctx.home


class InstallParams(InHomeParams):
    activate: bool = Field(False, description="Also set memory.provider in config.yaml")
    link_owner: bool | None = Field(
        None, description="Treat the gateway's only allowed user as you; asked if left out"
    )
    semantic: bool | None = Field(
        None, description="Add search by meaning to Hermes's Python; asked if left out"
    )


@dataclass(frozen=True, slots=True)
class Installed:
    plugin: Path
    version: str
    replaced_version: str | None
    store: Path
    active: bool
    linked_to_owner: list[str]
    semantic: str | None
    next_steps: list[str]


@operation("install", Effect.WRITES)
def install(ctx: RequestContext, params: InstallParams) -> Installed:
    """Put Deltos into a Hermes home, or upgrade it there. Memory is kept."""
    home = params.home(ctx)
    provider, previous = memory_section(home).get("provider"), plugin_version(home)
    installation.copy_plugin(home)  # first, so that no older plugin meets a migrated store
    with closing(Engine(home.store)) as engine:
        with engine.store(create=True).read() as gate:
            apart = probably_the_owner(gate, home)
        linked = [
            h for h in apart if _wanted(params.link_owner, f"Is {h} you? Share your memory with it")
        ]
        for handle in linked:
            add_alias(
                RequestContext(engine), alias=handle, peer=OWNER, source="install", verified=True
            )
    if params.activate:
        installation.set_provider(home, "deltos")
    active = params.activate or provider == "deltos"
    offer = "Also search by meaning? It adds fastembed to Hermes and fetches a 23 MB model"
    has_it = bool(installation.declared_dependencies(home.plugin))
    semantic = _wanted(False if has_it and not params.semantic else params.semantic, offer)
    steps = {
        "Turn it on: deltos install --activate": not active,
        "Restart the Hermes gateway, if one is running": active,
        "Search by meaning: deltos install --semantic": not (semantic or has_it),
    } | {
        f"If {h} is you: deltos alias add {shlex.quote(h)} --peer user --verified": h not in linked
        for h in apart
    }
    return Installed(
        plugin=home.plugin,
        version=VERSION,
        replaced_version=previous,
        store=home.store,
        active=active,
        linked_to_owner=linked,
        semantic=environment.add_semantic(home) if semantic else None,
        next_steps=[step for step, due in steps.items() if due],
    )


@dataclass(frozen=True, slots=True)
class Uninstalled:
    plugin_removed: bool
    deactivated: bool
    data_kept_in: Path


@operation("uninstall", Effect.WRITES)
def uninstall(ctx: RequestContext, params: InHomeParams) -> Uninstalled:
    """Remove the plugin and turn it off in config.yaml. Memory is kept."""
    home = params.home(ctx)
    was_active = memory_section(home).get("provider") == "deltos"
    removed = installation.remove_plugin(home)
    if was_active:
        installation.set_provider(home, "")
    return Uninstalled(removed, was_active, home.store.parent)


def upgrade_before_migrating(store: Path) -> None:
    """An older plugin would refuse the store once this command has migrated it."""
    home = Home.around(store)
    installed = plugin_version(home) if home else None
    if not (home and installed and is_older(installed) and store.exists()):
        return
    with closing(Database(store)) as database, database.reading() as db:
        would_migrate = migrations.format_of(db, store) < migrations.FORMAT
    if would_migrate:
        installation.copy_plugin(home)
        note(f"Upgraded the plugin from {installed} to {VERSION}. Restart the Hermes gateway.")


def _wanted(given: bool | None, question: str) -> bool:
    return ask(question) if given is None and sys.stdin.isatty() else bool(given)
