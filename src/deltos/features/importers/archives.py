"""The JSON files of a service's data export: in its zip, in a folder, or one by itself."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from .entry import Entry
from .files import BadSource, as_text, existing, open_text, source_json

MAX_MEMBERS = 200_000
MAX_UNPACKED_BYTES = 16 << 30
#: Real exports shrink to about a fifth. Only a file above `_SMALL` is held to this.
MAX_RATIO = 200

_SMALL = 16 << 20
#: A large export is split, as in conversations-000.json. A browser adds " (1)" to a download.
CONVERSATIONS = re.compile(r"conversations(?:-\d+)?(?: ?\(\d+\))?\.json", re.IGNORECASE)


def entries(path: Path, wanted: re.Pattern[str] = CONVERSATIONS) -> Iterator[Entry]:
    """The objects in the files that are named like `wanted`. Nothing is unpacked to disk."""
    path, required = path.expanduser().absolute(), wanted is CONVERSATIONS
    if path.is_dir():
        files = sorted(each for each in path.iterdir() if wanted.fullmatch(each.name))
        if required and not files:
            raise BadSource(path, "this folder holds no conversations.json")
    elif _is_zip(existing(path)):
        yield from _in_zip(path, wanted, required)
        return
    else:
        files = [path] if required else []
    for each in files:
        with open_text(each) as file:
            yield from _objects(file, each)


def _is_zip(path: Path) -> bool:
    if not path.is_file():
        return False  # a pipe can be read only once
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _in_zip(path: Path, wanted: re.Pattern[str], required: bool) -> Iterator[Entry]:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in _members(archive, path, wanted, required):
                where = f"{path}, {member.filename}"
                with archive.open(member) as file, as_text(file, where) as text:
                    yield from _objects(text, where)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise BadSource(path, f"the zip is damaged or incomplete ({error})") from error


def _members(
    archive: zipfile.ZipFile, path: Path, wanted: re.Pattern[str], required: bool
) -> list[zipfile.ZipInfo]:
    everything = archive.infolist()
    if len(everything) > MAX_MEMBERS:
        raise BadSource(path, f"it holds more than the limit of {MAX_MEMBERS:,} files")
    members = [
        m for m in everything if wanted.fullmatch(PurePosixPath(m.filename.replace("\\", "/")).name)
    ]
    if required and not members:
        nested = next((m.filename for m in everything if m.filename.lower().endswith(".zip")), None)
        hint = f"; unpack it and try the zip inside, {nested!r}" if nested else ""
        raise BadSource(path, f"this zip holds no conversations.json{hint}")
    size = sum(member.file_size for member in members)
    if size > MAX_UNPACKED_BYTES:
        raise BadSource(
            path, f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB"
        )
    packed = min(path.stat().st_size, sum(member.compress_size for member in members))
    if size > max(_SMALL, MAX_RATIO * packed):
        raise BadSource(path, f"it unpacks to more than {MAX_RATIO} times its size")
    for member in members:
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & 1 or not is_plain:
            cause = "is encrypted" if member.flag_bits & 1 else "is packed in an unusual way"
            raise BadSource(path, f"{member.filename} {cause}; unpack it first")
    return sorted(members, key=lambda member: member.filename)


def _objects(file: IO[str], where: object) -> Iterator[Entry]:
    for line, value in source_json(where).stream_array(file):
        entry = Entry(value, where, line)
        is_wrapper = isinstance(entry.get("conversations"), list)
        yield from entry.entries("conversations") if is_wrapper else [entry]
