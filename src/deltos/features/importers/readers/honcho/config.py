"""What Hermes's Honcho provider was told: where the server is, and who is who."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .....hosts.hermes import home as hermes_config
from .....hosts.hermes.home import Home
from ...entry import Entry
from ...files import parse_json, read_hermes_file

HOSTED = "https://api.honcho.dev"
#: Where Honcho's SDK goes for `"environment": "local"`.
LOCAL = "http://localhost:8000"

_SETTING = re.compile(r"^\s*(?:export\s+)?(HONCHO_\w+)\s*=\s*['\"]?([^\s'\"]*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class HonchoConfig:
    workspace: str = "hermes"
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    #: Whether there was a file, so that the workspace is known to be this Hermes's.
    found: bool = False
    owner: str | None = None
    assistant: str | None = None
    #: From a platform's user id to a peer's name.
    aliases: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    #: Whether everyone on the gateway was filed as the owner.
    pinned: bool = False

    def at(self, base_url: str | None) -> "HonchoConfig":
        """With another address. A key that was saved for one server is not sent to another."""
        if base_url is None:
            return self
        if _server(self.base_url or HOSTED) != _server(base_url):
            return replace(self, base_url=base_url, api_key=os.environ.get("HONCHO_API_KEY"))
        return replace(self, base_url=base_url)


def file_for(home: Home) -> Path | None:
    """The first of those that Hermes tries."""
    shared = home.root.parent.parent if home.profile != "default" else Path.home() / ".hermes"
    places = (
        home.root / "honcho.json",
        shared / "honcho.json",
        Path.home() / ".honcho/config.json",
    )
    return next((path for path in places if path.is_file()), None)


def load(home: Home) -> HonchoConfig:
    path, dotenv = file_for(home), home.root / ".env"
    root = Entry(parse_json(read_hermes_file(path), path) if path else {}, path)
    environment = {
        **os.environ,
        **dict(_SETTING.findall(read_hermes_file(dotenv) if dotenv.is_file() else "")),
    }
    host, block = _host(root, home.profile)

    def setting(key: str) -> str:
        return block.text(key).strip() or root.text(key).strip()

    aliases = (block if "userPeerAliases" in block else root).mapping("userPeerAliases")
    pins = (each.get(key) for each in (block, root) for key in ("pinUserPeer", "pinPeerName"))
    in_yaml = hermes_config.config(home).get("honcho")
    is_local = (setting("environment") or environment.get("HONCHO_ENVIRONMENT")) == "local"
    addresses = (  # in the order in which Hermes tries them
        root.text("baseUrl").strip(),
        environment.get("HONCHO_BASE_URL"),
        Entry(in_yaml if isinstance(in_yaml, dict) else {}, home.config).text("base_url").strip(),
        LOCAL if is_local else None,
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


def peer_name(text: str) -> str:
    """As Hermes spells it for Honcho."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)


def _server(url: str) -> str:
    return url.strip().lower().rstrip("/").removesuffix("/v3")


def _host(root: Entry, profile: str) -> tuple[str, Entry]:
    own = root.text("defaultHost") or "hermes" if profile == "default" else f"hermes_{profile}"
    host, hosts = os.environ.get("HERMES_HONCHO_HOST", "").strip() or own, root.mapping("hosts")
    return host, root.beside(hosts.get(host) or hosts.get(host.replace("_", ".", 1)) or {})
