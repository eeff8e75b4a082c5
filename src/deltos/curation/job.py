"""The maintenance job, as Hermes's cron has it on file. Only Hermes writes that file."""

import json
import time as clock
from dataclasses import dataclass

from ..model.errors import BadSettings
from ..runtime.home import Home
from ..text.decoding import decode_utf8

NAME = "deltos-maintenance"
SCRIPT = "deltos_maintain.py"
REPORT_ONLY_SCRIPT = "deltos_report.py"

#: The gateway looks for due jobs every minute, and notes the time when it does.
_SILENT_SECONDS = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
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
        beat = float((home.root / "cron" / "ticker_heartbeat").read_bytes())
    except (OSError, ValueError):
        return False
    return clock.time() - beat < _SILENT_SECONDS


def _mode(entry: dict[str, object]) -> str | None:
    by_script = {SCRIPT: "autonomous", REPORT_ONLY_SCRIPT: "report-only"}
    skills = ("deltos-maintenance", "local-memory-maintenance", "deltos:", "local_memory:")
    named = f"{entry.get('skills')} {entry.get('prompt')}"
    by_skill = "agent" if any(skill in named for skill in skills) else None
    return by_script.get(str(entry.get("script")), by_skill)
