"""The commands that import what Hermes and its other memory providers have stored.

They find their sources, and the settings for them, in a Hermes home.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from ...features.importers import local_memory
from ...features.importers.items import ImportSource, SourceFact, SourceItem, SourcePerson
from ...features.importers.peers import IdentityMap
from ...features.importers.plan import ImportPlan
from ...features.importers.reading import SourceRow, existing_file, open_tables, parse_json
from ...features.importers.report import CombinedReport, ImportReport
from ...features.importers.writer import PlanWriter
from ...model.errors import DeltosError, InvalidInput
from ...model.people import OWNER, Audience
from ...model.records import Status
from ...model.settings import Settings
from ...operations.base import BadParameter, Effect, Name, Positional, RequestContext, operation
from ...operations.importing import (
    FromFileParams,
    ImportParams,
    import_source,
    plan_import,
    report_on,
    run_import,
)
from . import history_import, honcho, memory_files, mnemosyne
from . import home as hermes_config
from .envelopes import clean
from .home import Home
from .honcho import HonchoConfig, peer_name
from .installation import ask_for_variables
from .memory_files import read_hermes_file
from .platforms import LOCAL_PLATFORMS

_HOLOGRAPHIC = "holographic"

#: Below this the provider does not serve a fact, unless it was set up otherwise.
_MIN_TRUST = 0.3

#: Where Honcho's SDK goes for `"environment": "local"`.
_LOCAL_HONCHO = "http://localhost:8000"
_HONCHO_VARIABLES = ("HONCHO_API_KEY", "HONCHO_BASE_URL", "HONCHO_ENVIRONMENT")


class FromHomeParams(ImportParams):
    """The parameters of an import that looks into a Hermes home."""

    hermes_home: Path | None = Field(None, description="By default the store's, or $HERMES_HOME")

    def home(self, ctx: RequestContext) -> Home:
        return Home.meant_by(ctx.engine.path, self.hermes_home)


SourceName = Literal[
    "local-memory", "honcho-api", "hermes-markdown", "holographic", "hermes-sessions", "mnemosyne"
]


class AutoParams(FromHomeParams):
    """The parameters of `import auto`."""

    skip: list[SourceName] = Field([], description="Leave out a source")


@operation("import auto", Effect.WRITES)
def import_auto(ctx: RequestContext, params: AutoParams) -> CombinedReport:
    """Find all that a Hermes home remembers already, and import it as one run."""
    home, identities = params.home(ctx), IdentityMap.load(params.identity_map)
    if not home.root.is_dir():
        raise InvalidInput(f"there is no Hermes home at {home.root}; name one with --hermes-home")
    with ExitStack() as stack:
        plans: dict[str, ImportPlan] = {}
        for name, source in find_sources(home, ctx.settings).items():
            if name in params.skip:
                continue
            try:
                plans[name] = plan_import(ctx, source(), identities)
            except DeltosError as error:
                raise InvalidInput(f"{error}. To go on without it, add --skip {name}") from error
            stack.callback(plans[name].close)
        if not plans:
            return CombinedReport(params.mode, home.root, [], None, None)
        if honcho.API_LABEL in plans and history_import.LABEL in plans:
            plans[honcho.API_LABEL].drop_duplicates_of(plans[history_import.LABEL])
        everyone = [person for plan in plans.values() for person in plan.people.values()]
        *_, last = plans.values()
        last.counts.warnings.extend(identities.unmatched(everyone))
        writers = [PlanWriter(plan, ctx.settings) for plan in plans.values()]
        done = run_import(ctx, params, ", ".join(plans), writers)
        reports = [report_on(ctx, params, plan, done) for plan in plans.values()]
    return CombinedReport(params.mode, home.root, reports, done.backup, done.run)


@operation("import local-memory", Effect.WRITES)
def import_local_memory(ctx: RequestContext, params: FromFileParams) -> ImportReport:
    """Import a hermes-local-memory database, whole."""
    return import_source(ctx, params, local_memory.read(params.file, LOCAL_PLATFORMS))


class MarkdownParams(ImportParams):
    """The parameters of `import hermes-markdown`."""

    source_dir: Path | None = Field(None, description="By default the Hermes home's memories")
    user_peer: Name = Field(OWNER, description="Whom USER.md describes")
    assistant_peer: Name = Field("assistant", description="Who wrote the files")
    user_display_name: Name | None = Field(None, description="The user's name, if the peer is new")
    assistant_display_name: Name | None = Field(None, description="The same for the assistant")
    session_id: Name = Field("hermes-markdown-import", description="The session that marks it")


@operation("import hermes-markdown", Effect.WRITES)
def import_hermes_markdown(ctx: RequestContext, params: MarkdownParams) -> ImportReport:
    """Import USER.md as one person's facts and card, and MEMORY.md as the whole profile's."""
    if params.user_peer == params.assistant_peer:
        raise BadParameter("assistant_peer", "it must differ from the user's peer")
    names = memory_files.MarkdownNames(
        params.user_peer,
        params.assistant_peer,
        params.user_display_name,
        params.assistant_display_name,
        params.session_id,
    )
    source = memory_files.read(params.source_dir or Home.meant_by(ctx.engine.path).memories, names)
    return import_source(ctx, params, source, in_full=True)


class FromDatabaseParams(FromHomeParams):
    """The parameters of an import from one of a Hermes home's SQLite files."""

    file: Annotated[Path | None, Positional()] = Field(None, description="By default the home's")


@operation("import hermes-sessions", Effect.WRITES)
def import_hermes_sessions(ctx: RequestContext, params: FromDatabaseParams) -> ImportReport:
    """Import the conversations in Hermes's state.db. Hermes may be running."""
    home = params.home(ctx)
    return import_source(
        ctx, params, history_import.read(params.file or home.history, home.profile, ctx.settings)
    )


@operation("import holographic", Effect.WRITES)
def import_holographic(ctx: RequestContext, params: FromDatabaseParams) -> ImportReport:
    """Import the facts of Hermes's Holographic provider, as the owner's."""
    return import_source(
        ctx, params, _read_holographic(params.file or _holographic_store(params.home(ctx)))
    )


@operation("import mnemosyne", Effect.WRITES)
def import_mnemosyne(ctx: RequestContext, params: FromDatabaseParams) -> ImportReport:
    """Import the store of the Mnemosyne provider, each memory for the chat that it came from."""
    home = params.home(ctx)
    stores = [params.file] if params.file else mnemosyne.stores_in(home)
    return import_source(ctx, params, mnemosyne.read(stores, home))


class FromHonchoParams(FromHomeParams):
    """The parameters that both imports from Honcho take."""

    workspace: Name | None = Field(None, description="By default honcho.json's, or hermes")

    def config(self, ctx: RequestContext) -> HonchoConfig:
        """Return honcho.json's settings. What it says of people holds only in its own workspace."""
        found = honcho_config(self.home(ctx))
        if self.workspace in (None, found.workspace):
            return found
        return HonchoConfig(self.workspace or "", found.base_url, found.api_key)


class HonchoApiParams(FromHonchoParams):
    """The parameters of `import honcho-api`."""

    base_url: str | None = Field(None, description="The server; by default honcho.json's")
    api_key: SecretStr | None = Field(
        None, description="By default honcho.json's, or $HONCHO_API_KEY"
    )
    page_size: int = Field(100, ge=1, le=100, description="Rows per request")


@operation("import honcho-api", Effect.WRITES)
def import_honcho_api(ctx: RequestContext, params: HonchoApiParams) -> ImportReport:
    """Import a Honcho workspace over HTTP, without changing it. Conclusions become candidates."""
    config = params.config(ctx).with_base_url(params.base_url)
    if params.api_key:
        config = replace(config, api_key=params.api_key.get_secret_value())
    return import_source(
        ctx, params, honcho.read_api(config, clean, params.page_size), in_full=True
    )


class HonchoExportParams(FromHonchoParams):
    """The parameters of `import honcho`."""

    source_db: Annotated[Path, Positional(also_flag=True)] = Field(description="The SQLite file")


@operation("import honcho", Effect.WRITES)
def import_honcho(ctx: RequestContext, params: HonchoExportParams) -> ImportReport:
    """Import Honcho's tables from a SQLite export. Documents become candidates."""
    source = honcho.read_export(params.source_db, params.config(ctx), clean)
    return import_source(ctx, params, source, in_full=True)


def find_sources(home: Home, settings: Settings) -> dict[str, Callable[[], ImportSource]]:
    """Return a home's sources by command name, those that know best who is who first."""
    found: dict[str, Callable[[], ImportSource]] = {}
    if (database := home.root / "memory" / "local_memory.sqlite").is_file():
        found[local_memory.LABEL] = partial(local_memory.read, database, LOCAL_PLATFORMS)
    # A file outside the home may be another program's, unless Hermes is set to use Honcho.
    provider = hermes_config.memory_section(home).get("provider")
    if provider == "honcho" or (home.root / "honcho.json").is_file():
        found[honcho.API_LABEL] = lambda: honcho.read_api(honcho_config(home), clean)
    if any(path.is_file() for path in memory_files.files_in(home.memories).values()):
        found[memory_files.LABEL] = partial(
            memory_files.read, home.memories, memory_files.MarkdownNames()
        )
    if (store := _holographic_store(home)).is_file():
        found[_HOLOGRAPHIC] = partial(_read_holographic, store)
    if home.history.is_file():
        found[history_import.LABEL] = partial(
            history_import.read, home.history, home.profile, settings
        )
    if (stores := mnemosyne.stores_in(home))[0].is_file():
        found[mnemosyne.LABEL] = partial(mnemosyne.read, stores, home)
    return found


def _holographic_store(home: Home) -> Path:
    chosen: object = hermes_config.config(home)
    for key in ("plugins", "hermes-memory-store", "db_path"):
        chosen = chosen.get(key) if isinstance(chosen, dict) else None
    if not isinstance(chosen, str):
        return home.root / "memory_store.db"
    return Path(
        chosen.replace("${HERMES_HOME}", "$HERMES_HOME").replace("$HERMES_HOME", str(home.root))
    ).expanduser()


def _read_holographic(path: Path) -> ImportSource:
    """Return the Holographic provider's store as a source. All of it is the owner's."""
    path = existing_file(path)
    return ImportSource(
        _HOLOGRAPHIC, {"kind": _HOLOGRAPHIC, "db_path": path}, _holographic_items(path), str(path)
    )


def _holographic_items(path: Path) -> Iterator[SourceItem]:
    needed = {"facts": "fact_id content trust_score created_at"}
    with open_tables(path, "a Holographic store", needed) as tables:
        yield SourcePerson(OWNER)
        for row in tables.rows("facts"):
            at, trust = row.timestamp("created_at"), row.number("trust_score", 0.5)
            category = row.text("category") or "general"
            tags = [tag.strip() for tag in row.text("tags").split(",") if tag.strip()]
            yield SourceFact(
                # With its time, so that the stores of two profiles do not share names.
                name=f"holographic-{at:%Y%m%d%H%M%S}-{row.name('fact_id')}",
                text=row.text("content"),
                subject=OWNER,
                audience=Audience.person(OWNER),
                at=at,
                source=_HOLOGRAPHIC,
                status=Status.ACTIVE if trust >= _MIN_TRUST else Status.CANDIDATE,
                category={"user_pref": "preference", "general": "note"}.get(category, category),
                confidence=trust,
                interchangeable=True,
                metadata={"tags": tags} if tags else {},
            )
        yield from tables.unread("facts")


def _honcho_file(home: Home) -> Path | None:
    """Return the first of the settings files that Hermes's Honcho provider tries."""
    shared = home.root.parent.parent if home.profile != "default" else Path.home() / ".hermes"
    places = (
        home.root / "honcho.json",
        shared / "honcho.json",
        Path.home() / ".honcho/config.json",
    )
    return next((path for path in places if path.is_file()), None)


def honcho_config(home: Home) -> HonchoConfig:
    """Read what Hermes's Honcho provider was told: where the server is, and who is who."""
    path = _honcho_file(home)
    root = SourceRow(parse_json(read_hermes_file(path), path) if path else {}, path)
    environment = {**os.environ, **ask_for_variables(home, _HONCHO_VARIABLES)}
    host, block = _honcho_host(root, home.profile)

    def setting(key: str) -> str:
        return block.text(key).strip() or root.text(key).strip()

    aliases = (block if "userPeerAliases" in block else root).mapping("userPeerAliases")
    pins = (each.get(key) for each in (block, root) for key in ("pinUserPeer", "pinPeerName"))
    in_yaml = hermes_config.config(home).get("honcho")
    is_local = (setting("environment") or environment.get("HONCHO_ENVIRONMENT")) == "local"
    addresses = (  # in the order in which Hermes tries them
        root.text("baseUrl").strip(),
        environment.get("HONCHO_BASE_URL"),
        SourceRow(in_yaml if isinstance(in_yaml, dict) else {}, home.config)
        .text("base_url")
        .strip(),
        _LOCAL_HONCHO if is_local else None,
    )
    return HonchoConfig(
        workspace=setting("workspace") or host,
        base_url=next(filter(None, addresses), None),
        api_key=setting("apiKey") or environment.get("HONCHO_API_KEY") or None,
        found=path is not None,
        owner=peer_name(setting("peerName")) or None,
        assistant=peer_name(setting("aiPeer") or host) if path else None,
        aliases={
            key.strip(): peer_name(str(name).strip()) for key, name in aliases.items() if name
        },
        prefix=peer_name(setting("runtimePeerPrefix")),
        pinned=next((pin for pin in pins if pin is not None), False) is True,
    )


def _honcho_host(root: SourceRow, profile: str) -> tuple[str, SourceRow]:
    own = root.text("defaultHost") or "hermes" if profile == "default" else f"hermes_{profile}"
    host, hosts = os.environ.get("HERMES_HONCHO_HOST", "").strip() or own, root.mapping("hosts")
    return host, root.wrap(hosts.get(host) or hosts.get(host.replace("_", ".", 1)) or {})
