"""Turning the bytes of a file into text."""

import codecs
import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import IO, Any

from ..model.errors import InvalidInput

REPLACEMENT = "\ufffd"

_FALLBACK = "deltos-cp1252"


@dataclass(slots=True)
class UserFiles:
    """The encoding that one command was given for its files, and the warnings from reading them."""

    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)
    #: The files that are being read, innermost last. A codec does not tell its error handler.
    open_names: list[str] = field(default_factory=list)


_USER_FILES: ContextVar[UserFiles | None] = ContextVar("user_files", default=None)


@contextmanager
def user_files(encoding: str | None) -> Iterator[list[str]]:
    """Read users' files in `encoding` during this block, and yield the list of their warnings."""
    files = UserFiles(encoding)
    token = _USER_FILES.set(files)
    try:
        yield files.warnings
    finally:
        _USER_FILES.reset(token)


def chosen_encoding() -> str | None:
    """Return the encoding that the running command was given, if any."""
    files = _USER_FILES.get()
    return files.encoding if files else None


def check_encoding(name: str) -> str:
    """Return `name`, or raise `ValueError` if no text encoding for files is called that."""
    try:
        b"\0\0\0\0".decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError(
            f"{name!r} is not a known text encoding; use a name such as utf-8, cp1251 or shift_jis"
        ) from None
    return name


@contextmanager
def text_stream(file: Any, where: object) -> Iterator[IO[str]]:
    """Yield the text of a user's binary `file`, which must have `peek`, and then close it.

    The encoding is the command's, or else the one that the first bytes show. A byte that is not
    valid in it is read as Windows-1252, with a warning that names `where`.
    """
    files = _USER_FILES.get() or UserFiles()
    encoding = files.encoding or json.detect_encoding(file.peek(4))
    files.open_names.append(str(where))
    try:
        with _wrap(file, encoding, _FALLBACK) as text:
            yield text
    except UnicodeError as error:  # UTF-16 and UTF-32 refuse a file that lacks their mark
        raise InvalidInput(f"{where} is not {encoding} ({error}); check --encoding") from error
    finally:
        files.open_names.remove(str(where))


def decode(data: bytes, where: object) -> str:
    """Decode the whole of a user's file, as `text_stream` does."""
    with text_stream(io.BufferedReader(io.BytesIO(data)), where) as text:
        return text.read()


def decode_utf8(data: bytes) -> str:
    """Decode a file that a program keeps in UTF-8, replacing each byte that is not valid.

    A byte order mark, which an editor may have added, is obeyed and dropped.
    """
    detected = json.detect_encoding(data)
    encoding = detected if detected in ("utf-16", "utf-32") else "utf-8"
    return _wrap(io.BytesIO(data), encoding, "replace").read()


def decode_strictly(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, raising `UnicodeDecodeError` at a byte that is not valid."""
    return _wrap(io.BytesIO(data), json.detect_encoding(data), "strict").read()


def _wrap(file: Any, encoding: str, errors: str) -> IO[str]:
    """Wrap `file` so that it gives text, with no byte order mark and with newlines as line ends."""
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    return io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding, errors)


def _read_as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    files = _USER_FILES.get()
    where = files.open_names[-1] if files and files.open_names else "a file"
    # Half of a wide character is not a letter in any code page.
    is_wide = error.encoding.startswith(("utf-16", "utf-32"))
    warning = (
        f"{where} has bytes that are not {(files and files.encoding) or error.encoding}, and they "
        f"were {'replaced' if is_wide else 'read as Windows-1252'}. If the text looks wrong, name "
        "the file's encoding with --encoding, such as --encoding cp1251"
    )
    if files is None:
        logging.getLogger(__name__).warning(warning)
    elif warning not in files.warnings:
        files.warnings.append(warning)
    invalid = error.object[error.start : error.end]
    return REPLACEMENT if is_wide else invalid.decode("cp1252", "replace"), error.end


codecs.register_error(_FALLBACK, _read_as_cp1252)
