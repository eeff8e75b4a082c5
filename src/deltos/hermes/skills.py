"""The maintenance skill and the cron prompts, for those who let the agent drive."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..model.errors import InvalidInput
from ..model.release import VERSION
from ..runtime.home import Home
from ..store.files import write_atomically

FOLDER = Path(__file__).resolve().parent / "skill"
SKILL = FOLDER / "SKILL.md"

#: hermes-local-memory's marker, so that either program knows a copy that it may replace.
_MARKER = ".hermes-local-memory-source.json"


@dataclass(frozen=True, slots=True)
class Synced:
    skill: str
    source: Path
    target: Path
    changed: bool
    removed_existing: bool


@dataclass(frozen=True, slots=True)
class Cleanup:
    skill: str
    target: Path
    exists: bool
    removed: bool
    managed: bool
    reason: str
    action: str | None = None


def skill_name(provider: str) -> str:
    return f"{provider.replace('_', '-')}-maintenance"


def cron_prompt(*, report_only: bool) -> str:
    name = "report-only.txt" if report_only else "autonomous.txt"
    return (FOLDER / name).read_text(encoding="utf-8").strip()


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
