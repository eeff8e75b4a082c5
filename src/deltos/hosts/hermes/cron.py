"""The maintenance job in Hermes's cron. Its file is read here, and only `hermes` changes it."""

import json
import os
import shutil
import subprocess
import sys
import time as clock
from dataclasses import dataclass
from pathlib import Path

from ...model.errors import BadSettings, InvalidInput, NotFound
from ...model.people import EVERYONE, OPERATOR, OWNER, Audience, Viewer
from ...store.files import write_atomically
from ...store.gate import Gate
from ...text.decoding import decode_utf8
from .home import Home
from .installation import PACKAGE

NAME = "deltos-maintenance"
SCRIPT = "deltos_maintain.py"
REPORT_ONLY_SCRIPT = "deltos_report.py"
#: Hermes kills a job's script after an hour, so a run stops by itself before that.
MAX_RUN_MINUTES = 45

#: The gateway looks for due jobs every minute, and notes the time when it does.
_SILENT_SECONDS = 600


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
    path = home.root / "cron" / "jobs.json"
    try:
        stored = json.loads(decode_utf8(path.read_bytes()), strict=False)
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot read {path}; `hermes cron list` may repair it") from error
    entries = stored.get("jobs") if isinstance(stored, dict) else stored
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
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict) and (mode := _mode(entry))
    ]


def gateway_is_running(home: Home) -> bool:
    try:
        # Newer gateways write their process id after the time.
        beat = float((home.root / "cron" / "ticker_heartbeat").read_bytes().split()[0])
    except (OSError, ValueError, IndexError):
        return False
    return clock.time() - beat < _SILENT_SECONDS


def report_reader(gate: Gate, destination: str | None) -> Viewer:
    """Return who reads what cron delivers to `destination`; without one, the operator does.

    A destination that is not known as one chat sees only what everyone may.
    """
    if destination is None:
        return OPERATOR
    if destination == "local":
        return Viewer(OWNER)
    platform, _, rest = destination.partition(":")
    if not rest or "," in destination:
        return Viewer(chat=EVERYONE)
    chat = rest if platform == "matrix" else rest.partition(":")[0]  # without the thread
    if person := gate.people.direct_chat_with(platform, chat):
        return Viewer(person)
    return Viewer(chat=Audience.chat(f"{platform}:{chat}"))


def _mode(entry: dict[str, object]) -> str | None:
    by_script = {SCRIPT: "autonomous", REPORT_ONLY_SCRIPT: "report-only"}
    skills = ("deltos-maintenance", "local-memory-maintenance", "deltos:", "local_memory:")
    named = f"{entry.get('skills')} {entry.get('prompt')}"
    by_skill = "agent" if any(skill in named for skill in skills) else None
    return by_script.get(str(entry.get("script")), by_skill)


_SECONDS = 120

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
    beside_python = shutil.which("hermes", path=Path(sys.executable).parent)
    command = shutil.which("hermes") or beside_python
    if command is None:
        raise NotFound("the `hermes` command is not on the PATH, and only it can change its cron")
    # Hermes would otherwise prefer the profile that `hermes profile use` chose.
    profile = ["--profile", "default"] if (home.root / "active_profile").exists() else []
    try:
        done = subprocess.run(
            [command, *profile, "cron", *arguments],
            env={**os.environ, "HERMES_HOME": str(home.root), "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_SECONDS} seconds"
    lines = done.stdout.strip().splitlines()[:1] or done.stderr.strip().splitlines()[-1:]
    return lines[0] if lines else "no message"


SKILL_FOLDER = Path(__file__).resolve().parent / "skill"


SKILL = SKILL_FOLDER / "SKILL.md"


def cron_prompt(*, report_only: bool) -> str:
    name = "report-only.txt" if report_only else "autonomous.txt"
    return (SKILL_FOLDER / name).read_text(encoding="utf-8").strip()
