"""Whether the store lies somewhere safe."""

import shlex
import sys
from pathlib import Path

from ..base import RequestContext
from . import Concern, Finding, check

MOUNTS = Path("/proc/mounts")

#: SQLite's locks are unreliable on these.
_SHARED = ("nfs", "cifs", "smb", "9p", "vboxsf", "fuse.sshfs", "fuse.rclone", "fuse.s3fs", "drvfs")
#: These copy a database and its WAL at different moments.
_SYNCED = ("dropbox", "onedrive", "google drive", "mobile documents", "nextcloud")


@check("disk")
def disk(ctx: RequestContext) -> Finding:
    path, concerns = ctx.store.path, []
    synced = next((part for part in path.parts if part.lower().startswith(_SYNCED)), None)
    if unsafe := synced or _shared_file_system(path):
        message = (
            f"The store is on {unsafe}, where SQLite files get damaged. Move it to a local disk."
        )
        concerns.append(
            Concern(message, "deltos backup FILE, then deltos --db NEW restore FILE --apply")
        )
    if sys.platform != "win32" and path.stat().st_mode & 0o077:
        concerns.append(
            Concern("Other users can read the store.", f"chmod 600 {shlex.quote(str(path))}")
        )
    return Finding(concerns=concerns)


def _shared_file_system(path: Path) -> str | None:
    try:
        mounts = [line.split() for line in MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return None
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in mounts}
    kind = next((kinds[folder] for folder in path.parents if folder in kinds), "")
    return kind if kind.startswith(_SHARED) else None
