"""Hermes's cron: the maintenance job, and who reads what a background run delivers.

The file of jobs is read here, and only `hermes` changes it.
"""

import json
import re
import time as clock
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...model.errors import BadSettings, InvalidInput
from ...model.people import EVERYONE, OPERATOR, OWNER, Audience, Viewer
from ...model.settings import Settings
from ...runtime.engine import Engine
from ...store.files import write_atomically
from ...store.gate import Gate
from ...store.people import PeerResolver
from ...text.decoding import decode_utf8
from .home import Home
from .installation import PACKAGE, run_hermes
from .platforms import ChatContext, direct_chat_with, session_value

NAME = "deltos-maintenance"
SCRIPT = "deltos_maintain.py"
REPORT_ONLY_SCRIPT = "deltos_report.py"
#: Hermes kills a job's script after an hour, so a run stops by itself before that.
MAX_RUN_MINUTES = 45

#: The gateway looks for due jobs every minute, and notes the time when it does.
_SILENT_SECONDS = 600
_THREADS_AFTER_COLON = ("telegram", "discord", "slack")


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job in Hermes's cron that maintains this store."""

    id: str
    name: str
    schedule: str | None
    #: `autonomous`, `report-only`, or `agent` for one that a skill drives.
    mode: str
    deliver: str | None
    enabled: bool
    next_run_at: str | None
    last_run_at: str | None
    last_status: str | None


def jobs(home: Home) -> list[Job]:
    """Return the maintenance jobs in Hermes's cron, including those that a skill drives."""
    return [
        Job(
            id=str(entry.get("id")),
            name=str(entry.get("name")),
            schedule=entry.get("schedule_display"),
            mode=mode,
            deliver=entry.get("deliver"),
            enabled=bool(entry.get("enabled", True)),
            next_run_at=entry.get("next_run_at"),
            last_run_at=entry.get("last_run_at"),
            last_status=entry.get("last_status"),
        )
        for entry in _entries(home)
        if (mode := _mode(entry))
    ]


def _entries(home: Home) -> list[dict[str, Any]]:
    """Return every job in Hermes's cron, as its file has it."""
    path = home.root / "cron" / "jobs.json"
    try:
        stored = json.loads(decode_utf8(path.read_bytes()), strict=False)
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {path}; `hermes cron list` may repair it") from error
    entries = stored.get("jobs") if isinstance(stored, dict) else stored
    listed = entries if isinstance(entries, list) else []
    return [entry for entry in listed if isinstance(entry, dict)]


def gateway_is_running(home: Home) -> bool:
    try:
        # Newer gateways write their process id after the time.
        beat = float((home.root / "cron" / "ticker_heartbeat").read_bytes().split()[0])
    except (OSError, ValueError, IndexError):
        return False
    return clock.time() - beat < _SILENT_SECONDS


def report_reader(gate: Gate, destination: str | None, settings: Settings) -> Viewer:
    """Return who reads what cron delivers to `destination`; without one, the operator does.

    A destination that is not known sees only what everyone may.
    """
    if destination is None:
        return OPERATOR
    readers = _readers(gate.people, destination.split(","), settings)
    if len(readers) != 1:
        return Viewer(chat=EVERYONE, recipients=readers)
    return Viewer(readers[0].handle) if readers[0].handle else Viewer(chat=readers[0])


def recipients(
    chat: ChatContext, engine: Engine, home: Home, session: str, parent_session: object
) -> tuple[Audience, ...]:
    """Return who reads the result of a background run, or nothing if that is unknown.

    A cron job reports to each of its targets, and a subagent to its parent's chat. Call it on
    Hermes's own thread.
    """
    settings = engine.settings
    found: tuple[Audience, ...] = ()
    with engine.store(create=True).read(OPERATOR) as gate:
        if chat.platform == "cron":
            found = _readers(gate.people, _targets_of_run(home, session), settings)
        elif chat.platform == "subagent":
            found = _parents_readers(gate.people, str(parent_session or ""), settings)
    is_declared_owners = settings.platforms.get(chat.platform) == "owner"
    return found or ((Audience.person(OWNER),) if is_declared_owners else ())


def _targets_of_run(home: Home, session: str) -> list[str]:
    """Return the targets of the job that a session runs, as `deliver` would spell them.

    The gateway's variables name only a job's first target, so the job itself is looked up.
    """
    try:
        entries = _entries(home)
    except BadSettings:
        return []
    platform, chat = (
        session_value(f"HERMES_CRON_AUTO_DELIVER_{n}") for n in ("PLATFORM", "CHAT_ID")
    )
    run = re.fullmatch(r"cron_(.+)_[0-9]{8}_[0-9]{6}", session)
    job = next((each for each in entries if run and str(each.get("id")) == run[1]), None)
    if job is None:  # A run of no job in particular is the owner's only if no job leaves this home.
        leaves = chat or any((each.get("deliver") or "local") != "local" for each in entries)
        return [] if leaves or session.startswith("cron_") else ["local"]
    deliver, origin = job.get("deliver") or "local", job.get("origin")
    listed = ",".join(map(str, deliver)) if isinstance(deliver, list) else str(deliver)
    targets = [each.strip() for each in listed.split(",") if each.strip()]
    # Hermes has resolved a lone target: a platform's home channel, a chat's name, or the origin.
    if len(targets) == 1 and targets[0].lower() != "all" and platform and chat:
        return [f"{platform}:{chat}"]
    if isinstance(origin, dict) and origin.get("platform") and origin.get("chat_id"):
        came_from = f"{origin['platform']}:{origin['chat_id']}"
        return [came_from if each == "origin" else each for each in targets]
    return ["local"] if targets == ["origin"] and platform == "" else targets


def _parents_readers(
    people: PeerResolver, session: str, settings: Settings
) -> tuple[Audience, ...]:
    platform, chat = (session_value(f"HERMES_SESSION_{name}") for name in ("PLATFORM", "CHAT_ID"))
    if parent := people.session(session):
        speakers = {
            people.person(m.handle) for m in people.members(session) if m.role == "participant"
        }
        return (parent.audience,) if parent.scope != "private" or len(speakers) == 1 else ()
    return _readers(people, [f"{platform}:{chat}"], settings) if platform and chat else ()


def _readers(people: PeerResolver, targets: list[str], settings: Settings) -> tuple[Audience, ...]:
    """Return who reads at each target, or nothing if any of them is unknown."""
    remote = [each.strip() for each in targets if each.strip() != "local"]
    if targets and not remote:
        return (Audience.person(OWNER),)
    found: dict[str, Audience] = {}
    for target in remote:
        platform, _, rest = target.partition(":")
        if not rest:
            return ()
        reader = _reader_at(people, platform.lower(), rest, settings)
        found.setdefault(people.person(reader.handle or reader), reader)
    return tuple(found.values())


def _reader_at(people: PeerResolver, platform: str, address: str, settings: Settings) -> Audience:
    """Return who reads at `CHAT` or `CHAT:THREAD`. Some platforms have colons in a chat's id."""
    for chat in (address, address.rpartition(":")[0] or address):
        if person := direct_chat_with(people, platform, chat, settings):
            return Audience.person(person)
        if people.members_of_chats([group := Audience.chat(f"{platform}:{chat}")]):
            return group
    return group if platform in _THREADS_AFTER_COLON else Audience.chat(f"{platform}:{address}")


def _mode(entry: dict[str, object]) -> str | None:
    by_script = {SCRIPT: "autonomous", REPORT_ONLY_SCRIPT: "report-only"}
    skills = ("deltos-maintenance", "local-memory-maintenance", "deltos:", "local_memory:")
    named = f"{entry.get('skills')} {entry.get('prompt')}"
    by_skill = "agent" if any(skill in named for skill in skills) else None
    return by_script.get(str(entry.get("script")), by_skill)


_SCRIPT = '''\
"""Written by `deltos schedule`. Hermes's cron runs it, and delivers what it prints."""

import os
import sys
import types
from pathlib import Path

home = Path(__file__).resolve().parent.parent
os.environ["HERMES_HOME"] = str(home)
places = [home / "plugins" / "deltos", Path({package!r})]
package = sys.modules["deltos"] = types.ModuleType("deltos")
package.__path__ = [str(place) for place in places if (place / "terminal").is_dir()][:1]

from deltos.terminal.main import main

sys.exit(main({arguments!r}))
'''


def create(home: Home, schedule: str, deliver: str, *, report_only: bool) -> Job:
    """Schedule maintenance. An earlier job is removed only once Hermes has accepted this one."""
    earlier = _own(home)
    script = REPORT_ONLY_SCRIPT if report_only else SCRIPT
    path = home.root / "scripts" / script
    before = path.read_text(encoding="utf-8") if path.exists() else None
    mode = "--report-only" if report_only else "--apply"
    arguments = ["maintain", mode, "--quiet", f"--report-to={deliver}"]
    write_atomically(path, _SCRIPT.format(package=str(PACKAGE), arguments=arguments))
    made: list[Job] = []
    try:
        flags = [f"--name={NAME}", f"--script={script}", f"--deliver={deliver}", "--no-agent"]
        said = _hermes_cron(home, "create", schedule, *flags)
        made = [job for job in _own(home) if job.id not in {old.id for old in earlier}]
    finally:
        if not made and before is None:
            path.unlink()
        elif not made and before:
            write_atomically(path, before)
    if not made:
        raise InvalidInput(f"Hermes did not create the job: {said}")
    _remove(home, earlier)
    return made[0]


def remove(home: Home) -> list[Job]:
    found = _own(home)
    _remove(home, found)
    return found


def _own(home: Home) -> list[Job]:
    return [job for job in jobs(home) if job.mode != "agent"]


def _remove(home: Home, unwanted: list[Job]) -> None:
    for job in unwanted:
        said = _hermes_cron(home, "remove", job.id)
        if any(each.id == job.id for each in _own(home)):
            raise InvalidInput(f"Hermes did not remove the job {job.id}: {said}")
    in_use = {job.mode for job in _own(home)}
    for mode, script in (("autonomous", SCRIPT), ("report-only", REPORT_ONLY_SCRIPT)):
        if mode not in in_use:
            (home.root / "scripts" / script).unlink(missing_ok=True)


def _hermes_cron(home: Home, *arguments: str) -> str:
    """Run `hermes cron`, and return its message. Its exit code does not say whether it worked."""
    done = run_hermes(home, "cron", *arguments)
    lines = done.stdout.strip().splitlines()[:1] or done.stderr.strip().splitlines()[-1:]
    return lines[0] if lines else "no message"


SKILL_FOLDER = Path(__file__).resolve().parent / "skill"


SKILL = SKILL_FOLDER / "SKILL.md"


_AUTONOMOUS_PROMPT = """\
Use the skill deltos-maintenance to tidy long-term memory.
Recipe: daily-care
Autonomy: autopilot
Reporting: changes
Review people first, then reflect on new conversations, then consolidate facts and cards.
Apply each valid patch. Leave unclear identities, large plans and heavy card rewrites to the owner.
Report what changed, what was skipped and why, and how to undo it. \
If nothing is new, answer [SILENT]."""

_REPORT_ONLY_PROMPT = """\
Use the skill deltos-maintenance to review long-term memory, and change nothing.
Recipe: audit
Autonomy: dry-run
Reporting: digest
Review people, new conversations, facts and cards. Check each patch, but never apply one.
Report what you would change and what the owner should decide. \
If nothing is new, answer [SILENT]."""


def cron_prompt(*, report_only: bool) -> str:
    """Return the prompt of a cron job in which the agent does the maintenance itself."""
    return _REPORT_ONLY_PROMPT if report_only else _AUTONOMOUS_PROMPT
