"""`install-shim` and `sync-skills`: standing in for the hermes-local-memory plugin."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...hosts.hermes import installation
from ...hosts.hermes.commands import InHomeParams
from ...hosts.hermes.cron import SKILL
from ...hosts.hermes.home import Home, memory_section
from ...interfaces.cli.output import note, say
from ...model.errors import InvalidInput
from ...model.release import VERSION
from ...operations.base import BadParameter, Effect, RequestContext, operation
from ...store.files import write_atomically

_HEADER = '"""Written by `deltos install-shim`.'

_FILES = {
    "__init__.py": '''{header} It gives Hermes Deltos as its MemoryProvider."""

from .target import load


def register(ctx):
    load("hermes.provider").register_with(ctx, {name!r})
''',
    "cli.py": '''{header} It gives `hermes {name} ...`."""

from .target import load

register_cli = load("cli").register_cli
{name}_command = load("cli").deltos_command
''',
    "target.py": '''{header} It says where Deltos is."""

import importlib
import sys
import types
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / {place!r}


def load(module):
    name = __name__ + "_package"
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(PACKAGE.resolve())]
    return importlib.import_module(name + "." + module)
''',
    "plugin.yaml": "name: {name}\nversion: {version}\ndescription: Deltos, as {name}\n",
}


def install(home: Home, name: str, package_root: Path | None) -> Path:
    """Return the plugin's `__init__.py`. Without a `package_root`, the home gets its own copy."""
    folder = home.root / "plugins" / name
    if package_root is None:
        installation.copy_plugin(home)
        place = "../deltos"
    else:
        place = str(_package_in(package_root, folder))
        if folder == home.plugin:
            installation.remove_plugin(home)
    entry = folder / "__init__.py"
    if package_root or folder != home.plugin:
        if entry.exists() and not entry.read_bytes().startswith(_HEADER.encode()):
            shutil.copy2(entry, folder / "__init__.py.before-deltos")
        for file, text in _FILES.items():
            filled = text.format(header=_HEADER, name=name, place=place, version=VERSION)
            write_atomically(folder / file, filled)
    return entry


def _package_in(root: Path, folder: Path) -> Path:
    root = root.expanduser().resolve()
    for package in (root / "deltos", root / "src" / "deltos", root):
        if (package / "hermes" / "provider.py").is_file():
            if package.is_relative_to(folder.resolve()):
                raise InvalidInput(f"{package} is where the shim itself would go")
            return package
    raise InvalidInput(f"{root} holds no `deltos` package; leave out --package-root to copy it in")


#: hermes-local-memory's marker, so that either program knows a copy that it may replace.
_MARKER = ".hermes-local-memory-source.json"


@dataclass(frozen=True, slots=True)
class Synced:
    """Where `sync-skills` copied the skill, and whether that changed anything."""

    skill: str
    source: Path
    target: Path
    changed: bool
    removed_existing: bool


@dataclass(frozen=True, slots=True)
class Cleanup:
    """What became of an earlier copy of the skill, and why."""

    skill: str
    target: Path
    exists: bool
    removed: bool
    managed: bool
    reason: str
    action: str | None = None


def skill_name(provider: str) -> str:
    return f"{provider.replace('_', '-')}-maintenance"


def sync(home: Home, provider: str) -> Synced:
    """Copy the skill to where every Hermes finds it. A skill of the user's own is not replaced."""
    name = skill_name(provider)
    target = home.root / "skills" / name / "SKILL.md"
    text = SKILL.read_text(encoding="utf-8").replace(skill_name("deltos"), name)
    existed = target.exists()
    changed = not existed or target.read_bytes() != text.encode()
    if changed and existed and not _is_managed(target.parent):
        raise InvalidInput(f"{target} is not a copy that sync-skills made; move it away first")
    if changed:
        write_atomically(target, text)
    marker = {"package": "hermes-deltos", "skill": name, "version": VERSION}
    write_atomically(target.parent / _MARKER, json.dumps(marker, indent=2) + "\n")
    return Synced(name, SKILL, target, changed, changed and existed)


def clean_up(home: Home, provider: str, *, keep: bool, force: bool) -> Cleanup:
    """Remove a copied skill, which would go stale beside the one that the plugin offers."""
    name = skill_name(provider)
    folder = home.root / "skills" / name
    exists, managed, action = folder.exists(), _is_managed(folder), None
    removed = exists and not keep and (managed or force)
    if removed:
        folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
        reason = "managed_copy_superseded_by_plugin_skill" if managed else "forced"
        action = "if Hermes cannot load a plugin's skills (0.19), run `deltos sync-skills`"
    elif exists and not keep:
        reason = "unmanaged_copy_preserved"
        action = "remove it yourself, or add --force-remove-copied-skill"
    else:
        reason = "kept_by_request" if exists else "not_present"
    return Cleanup(name, folder / "SKILL.md", exists, removed, managed, reason, action)


def _is_managed(folder: Path) -> bool:
    try:
        marker = json.loads((folder / _MARKER).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(marker, dict) and marker.get("skill") == folder.name


class NamedParams(InHomeParams):
    """The parameter that names the provider."""

    name: Literal["deltos", "local_memory"] | None = Field(
        None, description="The provider's name; by default the one of these in config.yaml"
    )

    def provider(self, home: Home) -> str:
        in_use = memory_section(home).get("provider")
        return self.name or ("local_memory" if in_use == "local_memory" else "deltos")


class InstallShimParams(NamedParams):
    """The parameters of `install-shim`."""

    package_root: Path | None = Field(
        None, description="Load Deltos from this checkout, instead of copying it into the home"
    )
    keep_copied_skill: bool = Field(False, description="Keep a skill that sync-skills copied")
    force_remove_copied_skill: bool = Field(False, description="Remove it even if it is your own")


@dataclass(frozen=True, slots=True)
class Shimmed:
    """What `install-shim` wrote and removed."""

    shim: Path
    plugin_skill: dict[str, str]
    copied_skill_cleanup: Cleanup


@operation("install-shim", Effect.WRITES)
def install_shim(ctx: RequestContext, params: InstallShimParams) -> Shimmed:
    """Install the plugin as `deltos` or as `local_memory`. It leaves config.yaml alone."""
    keep, force = params.keep_copied_skill, params.force_remove_copied_skill
    if keep and force:
        raise BadParameter("keep_copied_skill", "it cannot go with --force-remove-copied-skill")
    home = params.home(ctx)
    name = params.provider(home)
    return Shimmed(
        install(home, name, params.package_root),
        {"name": f"{name}:maintenance", "source": str(SKILL)},
        clean_up(home, name, keep=keep, force=force),
    )


def show_shim(result: Shimmed) -> None:
    say(str(result.shim))
    cleanup = result.copied_skill_cleanup
    if cleanup.action:
        note(f"{'Removed' if cleanup.removed else 'Kept'} {cleanup.target}; {cleanup.action}.")


@operation("sync-skills", Effect.WRITES)
def sync_skills(ctx: RequestContext, params: NamedParams) -> Synced:
    """Copy the maintenance skill into the Hermes home's skills."""
    home = params.home(ctx)
    return sync(home, params.provider(home))
