"""Which project a directory, or a stored conversation, belongs to.

A project is a git repository. It is identified by its remote, such as `github.com/acme/shop`, so
that clones and worktrees are one project on every machine; or else by its main worktree's path.
Git's files are read directly, since starting git would take longer than a whole recall.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import urlsplit

from ..text.folding import storable
from .gate import Gate
from .rows import LIST, as_list

#: Where a session was held. Release 0.1 stored a path in `repository`, and none for an import.
LOCATION = "coalesce(repository, directory)"

_MAX_FILE_BYTES = 1 << 18
_MAX_LOCAL_CLONES = 4
_REMOTE_SECTION = re.compile(r'^[ \t]*\[remote "([^"\n]+)"\]((?:(?!\n[ \t]*\[).)*)', re.M | re.S)
_URL = re.compile(r'^[ \t]*url[ \t]*=[ \t]*(?:"([^"\n]+)"|([^\n;#]*[^\s;#]))', re.M | re.I)
_SCP_FORM = re.compile(r"([^/\\:]{2,}):(.+)")


def project_at(directory: str | None) -> str | None:
    """Return the project that a directory lies in, or `None` if it is in no repository."""
    if not directory:
        return None
    try:
        return _project_around(Path(directory), _MAX_LOCAL_CLONES)
    except (OSError, ValueError, RuntimeError):  # Unreadable, or no path on this system.
        return None


def short_name(project: str) -> str:
    """Return what people call a project: the last part of its remote or path."""
    return PureWindowsPath(project).name or project


class Projects:
    """The projects of stored sessions, for as long as the gate's transaction lasts.

    A stored path is looked up on this machine each time. So an old session, or one from before
    its repository had a remote, belongs to the same project as a new one.
    """

    def __init__(self, gate: Gate) -> None:
        self._db = gate._db
        self._of_session: dict[str | None, str | None] = {None: None}
        self._at: dict[str, str | None] = {}

    def of(self, session: str | None) -> str | None:
        """Return the project that a session was held in, if any."""
        if session not in self._of_session:
            self.load([session])
        return self._of_session[session]

    def load(self, sessions: Iterable[str | None]) -> None:
        """Look up many sessions in one query, ahead of `of`."""
        wanted = {session for session in sessions if session and session not in self._of_session}
        self._of_session.update(dict.fromkeys(wanted))
        query = f"SELECT id, {LOCATION}, repository FROM sessions WHERE id IN {LIST}"
        for session, location, repository in self._db.execute(query, (as_list(wanted),)):
            self._of_session[session] = location and self._resolved(location, bool(repository))

    def sessions_in(self, project: str, limit: int) -> list[str]:
        """Return a project's sessions, the latest activity first."""
        locations = self.locations_of(project)
        query = f"""SELECT id FROM sessions WHERE {LOCATION} IN {LIST}
                    ORDER BY updated_at DESC LIMIT ?"""
        return [session for (session,) in self._db.execute(query, (as_list(locations), limit))]

    def locations_of(self, project: str) -> list[str]:
        """Return each stored `LOCATION` that belongs to a project."""
        found = self._db.execute(
            f"""SELECT {LOCATION} AS location, max(repository IS NOT NULL) FROM sessions
                WHERE {LOCATION} IS NOT NULL GROUP BY location"""
        )
        return [place for place, is_named in found if self._resolved(place, is_named) == project]

    def _resolved(self, location: str, is_repository: bool) -> str | None:
        if not _is_path(location):
            return location if is_repository else None
        if location not in self._at:
            self._at[location] = project_at(location)
        # A repository that is gone, or on another machine, is still named by its path.
        is_elsewhere = is_repository and not os.path.exists(location)  # noqa: PTH110 (never raises)
        return location if is_elsewhere else self._at[location]


def _project_around(directory: Path, hops: int) -> str | None:
    if not directory.is_absolute() or not directory.is_dir():
        return None
    directory = directory.resolve()
    for root in (directory, *directory.parents):
        # A home that is kept in git would make one project of everything outside repositories.
        if (root / ".git").exists() and root != Path.home().resolve():
            return _identity(_common_directory(root / ".git"), hops)
    return None


def _common_directory(git: Path) -> Path:
    """Follow a worktree's or submodule's `.git` file to the folder with the configuration."""
    if pointer := _text(git).removeprefix("gitdir:").strip():
        git = git.parent / pointer
    return (git / _text(git / "commondir").strip()).resolve()


def _identity(git: Path, hops: int) -> str:
    root = git.parent if git.name == ".git" else git
    sections = _REMOTE_SECTION.findall(_text(git / "config"))
    urls = {name: line[1] or line[2] for name, body in sections if (line := _URL.search(body))}
    url = urls.get("origin") or next(iter(urls.values()), "")
    if remote := _normalised(url):
        return remote
    if url and hops and "://" not in (path := url.removeprefix("file://")):
        source = (root / path).resolve()  # A clone of a folder is that folder's project.
        source_git = source / ".git" if (source / ".git").exists() else source
        if source_git.exists():
            return _identity(_common_directory(source_git), hops - 1)
    return storable(str(root))


def _normalised(url: str) -> str | None:
    """Return a remote's host and path, without scheme, credentials, port and `.git`."""
    if url.startswith(("file:", "/", ".")):
        return None
    # A password may hold any character, so all up to the last @ goes before parsing.
    address = url.split("://", 1)[-1].rpartition("@")[2]
    if "://" in url:
        parts = urlsplit(f"//{address}")
        host, path = parts.hostname, parts.path
    else:
        host, path = match.groups() if (match := _SCP_FORM.fullmatch(address)) else (None, "")
    return host and f"{host}/{path.strip('/').removesuffix('.git')}".lower()


def _is_path(location: str) -> bool:
    return PurePosixPath(location).is_absolute() or PureWindowsPath(location).is_absolute()


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(_MAX_FILE_BYTES).decode("utf-8-sig", errors="replace")
