"""Walking a service's data export, which may be a JSON file, a zip, a folder, or zips in either.

Nothing is unpacked to disk.
"""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from ...text.patterns import lazy_pattern
from .items import LeftOut
from .reading import (
    BadSource,
    SourceRow,
    as_text,
    existing_file,
    open_text,
    quoted_word,
    source_json,
)

MAX_MEMBERS = 200_000
MAX_UNPACKED_BYTES = 16 << 30
#: Real exports shrink to about a fifth. Less than `_MAX_UNCHECKED_BYTES` is not held to this.
MAX_RATIO = 200
CONVERSATIONS = "conversations"

_MAX_UNCHECKED_BYTES = 16 << 20
_MAX_DEPTH = 3
#: The zips and folders that are parts of an export. Any other may be a file that the user once
#: uploaded, or a neighbour among their downloads, and what it holds is not their history.
_PART = lazy_pattern(r"conversations|memories|projects|user online activity", re.IGNORECASE)
_CLUTTER = lazy_pattern(r"(?:^|/)(?:__MACOSX|\.)")
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


def files_named(name: str, *, or_in_folder: bool = False) -> re.Pattern[str]:
    """Return a pattern for the paths of `name`.json, and perhaps of `name`/*.json.

    A large export is split, as in conversations-000.json, and a browser adds " (1)" to a download.
    """
    inside = r"(?:/[^/]+)?" if or_in_folder else ""
    return lazy_pattern(rf"(?:^|/){name}(?:-\d+)?(?: ?\(\d+\))?{inside}\.json$", re.IGNORECASE)


class ExportArchive:
    """One data export. `wanted` gives, for each sort of file, the pattern of its paths."""

    def __init__(self, path: Path, wanted: Mapping[str, re.Pattern[str]]) -> None:
        self.path = path
        self._wanted = wanted
        #: The sorts of file that have been read.
        self.found: set[str] = set()
        self._others: Counter[str] = Counter()
        self._other_zip: str | None = None
        self._packed = self._unpacked = 0

    def rows(self) -> Iterator[tuple[str, SourceRow]]:
        """Yield each object with the sort of its file. A lone JSON file holds conversations."""
        if self.path.is_dir():
            yield from self._in_folder(self.path, 0)
        elif _is_zip(existing_file(self.path)):
            yield from self._in_zip_file(self.path)
        else:
            yield from self._in_file(self.path, self._sort_of(self.path.name) or CONVERSATIONS)
        if not self.found:
            hint = f"; try the zip inside, {self._other_zip!r}" if self._other_zip else ""
            what = "folder" if self.path.is_dir() else "zip"
            raise BadSource(self.path, f"this {what} holds no conversations.json{hint}")

    def left_out(self) -> Iterator[LeftOut]:
        """Count the files that `rows` passed over."""
        return (LeftOut(kind, count) for kind, count in self._others.items())

    def _sort_of(self, name: str) -> str | None:
        return next((sort for sort, paths in self._wanted.items() if paths.search(name)), None)

    def _pass_over(self, name: str) -> None:
        file = PurePosixPath(name.lower())
        if file.suffix == ".zip":
            self._other_zip = self._other_zip or name
        if file.suffix == ".json":  # The likeliest place for something new, so it is named.
            self._others[f"files named {quoted_word(file.name)}"] += 1
        else:
            self._others["other files, such as attachments"] += 1

    def _in_folder(self, folder: Path, depth: int) -> Iterator[tuple[str, SourceRow]]:
        try:
            paths = sorted(each for each in folder.iterdir() if not _CLUTTER.match(each.name))
        except OSError as error:
            raise BadSource(folder, error.strerror or str(error)) from error
        for path in paths:
            if path.is_dir():
                if depth < _MAX_DEPTH and _PART.match(path.name):
                    yield from self._in_folder(path, depth + 1)
                else:
                    self._others["other folders"] += 1
            elif sort := self._sort_of(path.relative_to(self.path).as_posix()):
                yield from self._in_file(path, sort)
            elif _is_zipped_part(path.name):
                yield from self._in_zip_file(path)
            else:
                self._pass_over(path.name)

    def _in_file(self, path: Path, sort: str) -> Iterator[tuple[str, SourceRow]]:
        with open_text(path) as file:
            yield from self._in_json(file, path, sort)

    def _in_zip_file(self, path: Path) -> Iterator[tuple[str, SourceRow]]:
        try:
            with path.open("rb") as file:
                yield from self._in_zip(file, str(path), path.stat().st_size, 0)
        except OSError as error:
            raise BadSource(path, error.strerror or str(error)) from error

    def _in_zip(
        self, file: IO[bytes], where: str, size: int, depth: int
    ) -> Iterator[tuple[str, SourceRow]]:
        try:
            with zipfile.ZipFile(file) as archive:
                members = self._members(archive, where, depth)
                if depth == 0:  # Only bytes on disk count, or nesting would multiply the ratio.
                    self._packed += min(size, sum(member.compress_size for member, _ in members))
                self._check([member for member, _ in members], where)
                for member, sort in members:
                    inner = f"{where}, {member.filename}"
                    with archive.open(member) as content:
                        if sort is None:
                            yield from self._in_zip(content, inner, member.file_size, depth + 1)
                        else:
                            with as_text(content, inner) as text:
                                yield from self._in_json(text, inner, sort)
        except _ZIP_FAULTS as error:
            raise BadSource(where, f"the zip is damaged or incomplete ({error})") from error

    def _members(
        self, archive: zipfile.ZipFile, where: str, depth: int
    ) -> list[tuple[zipfile.ZipInfo, str | None]]:
        """Return the members to read, each with its sort, or with `None` if it is a zip."""
        if len(archive.infolist()) > MAX_MEMBERS:
            raise BadSource(where, f"it holds more than the limit of {MAX_MEMBERS:,} files")
        members = []
        for member in sorted(archive.infolist(), key=lambda each: each.filename):
            name = member.filename.replace("\\", "/").removeprefix("./")
            if name.endswith("/") or _CLUTTER.search(name):
                continue
            if (sort := self._sort_of(name)) or (depth < _MAX_DEPTH and _is_zipped_part(name)):
                members.append((member, sort))
            else:
                self._pass_over(name)
        return members

    def _check(self, members: list[zipfile.ZipInfo], where: str) -> None:
        self._unpacked += sum(member.file_size for member in members)
        if self._unpacked > MAX_UNPACKED_BYTES:
            limit = MAX_UNPACKED_BYTES >> 30
            raise BadSource(where, f"it unpacks to more than the limit of {limit} GiB")
        if self._unpacked > max(_MAX_UNCHECKED_BYTES, MAX_RATIO * self._packed):
            raise BadSource(where, f"it unpacks to more than {MAX_RATIO} times its size")
        for member in members:
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if member.flag_bits & 1 or not is_plain:
                cause = "is encrypted" if member.flag_bits & 1 else "is packed in an unusual way"
                raise BadSource(where, f"{member.filename} {cause}; unpack it first")

    def _in_json(self, file: IO[str], where: object, sort: str) -> Iterator[tuple[str, SourceRow]]:
        self.found.add(sort)
        for line, value in source_json(where).stream_array(file):
            entry = SourceRow(value, where, line)
            is_wrapper = isinstance(entry.get(sort), list)
            yield from ((sort, row) for row in (entry.entries(sort) if is_wrapper else [entry]))


def _is_zipped_part(name: str) -> bool:
    file = PurePosixPath(name)
    return file.suffix.lower() == ".zip" and _PART.match(file.name) is not None


def _is_zip(path: Path) -> bool:
    if not path.is_file():
        return False  # a pipe can be read only once
    with path.open("rb") as file:
        return file.read(2) == b"PK"
