"""The files beside a store: where they lie, and writing them privately and atomically."""

import os
import tempfile
from functools import lru_cache
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    """Write a small file so that a crash leaves the old one or the new one.

    A new file is readable by its owner only. An existing one keeps its mode and its links.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def backups_folder(store: Path) -> Path:
    """Return the folder for automatic backups. `hermes backup` skips folders of this name."""
    return store.parent / "backups" / store.name


@lru_cache(maxsize=64)  # Every turn asks, and paths are slow to build.
def side_file(store: Path, purpose: str) -> Path:
    """Return a path beside the store, for what must be written when the store cannot be."""
    return store.with_name(f"{store.name}.{purpose}")


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can read, unless there is one."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        return


def change_stamp(path: Path) -> tuple[int, int, int] | None:
    """Return a value that differs once the file has been written, or `None` if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
