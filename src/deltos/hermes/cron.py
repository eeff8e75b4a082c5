"""Creating and removing the maintenance job, through Hermes's own `cron` command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..curation.job import NAME, REPORT_ONLY_SCRIPT, SCRIPT, Job, jobs
from ..model.errors import InvalidInput, NotFound
from ..runtime.home import Home
from ..store.files import write_atomically
from .installation import PACKAGE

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
    """An earlier job is removed only once Hermes has accepted the new one."""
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
    """What it printed first. Its exit code does not tell whether it worked; the jobs do."""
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
