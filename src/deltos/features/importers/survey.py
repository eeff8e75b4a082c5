"""Finding what a Hermes home remembers already."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...hosts.hermes import home as hermes_config
from ...hosts.hermes.home import Home
from .items import Source
from .readers import hermes_markdown, hermes_sessions, holographic, local_memory
from .readers.honcho import api as honcho_api
from .readers.honcho import config as honcho_config


def sources_in(home: Home) -> dict[str, Callable[[], Source]]:
    """By the name of their command. Those that know best who is who come first."""
    found: dict[str, Callable[[], Source]] = {}
    if (database := home.root / "memory" / "local_memory.sqlite").is_file():
        found[local_memory.LABEL] = partial(local_memory.read, database)
    # A file outside the home may be another program's, unless Hermes is set to use Honcho.
    provider = hermes_config.memory_section(home).get("provider")
    if provider == "honcho" or (home.root / "honcho.json").is_file():
        found[honcho_api.LABEL] = lambda: honcho_api.read(honcho_config.load(home))
    if any(path.is_file() for path in hermes_markdown.files_in(home.memories).values()):
        found[hermes_markdown.LABEL] = partial(
            hermes_markdown.read, home.memories, hermes_markdown.Names()
        )
    if (store := holographic_store(home)).is_file():
        found[holographic.LABEL] = partial(holographic.read, store)
    if home.history.is_file():
        found[hermes_sessions.LABEL] = partial(hermes_sessions.read, home.history, home.profile)
    return found


def holographic_store(home: Home) -> Path:
    chosen: object = hermes_config.config(home)
    for key in ("plugins", "hermes-memory-store", "db_path"):
        chosen = chosen.get(key) if isinstance(chosen, dict) else None
    if not isinstance(chosen, str):
        return home.root / "memory_store.db"
    return Path(
        chosen.replace("${HERMES_HOME}", "$HERMES_HOME").replace("$HERMES_HOME", str(home.root))
    ).expanduser()
