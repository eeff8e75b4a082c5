"""`deltos`, and `hermes deltos`."""

import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ...hosts import host_of
from ...hosts.hermes.commands import upgrade_before_migrating
from ...hosts.hermes.home import Home
from ...model.errors import DeltosError
from ...operations.base import BadParameter, RequestContext, to_json
from ...runtime.engine import Engine
from ...text.quoting import visible
from . import parser
from .output import progress_bar
from .views import show


def main(argv: Sequence[str] | None = None, prog: str = "deltos") -> int:
    """Exit 0 for success, 1 for a failure, 2 for arguments that make no sense."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a console that lacks a character shows "?"
    argv = sys.argv[1:] if argv is None else argv
    top = parser.build(prog, argv)
    if not argv:
        top.print_help()
        return 0
    namespace = top.parse_args(argv)
    command, as_json = namespace.command, getattr(namespace, "json", False)
    path = Path(namespace.db) if namespace.db else Home.default().store

    warnings: list[str] = []

    def warn(message: str) -> None:
        warnings.append(message)
        print(f"deltos: warning: {visible(message)}", file=sys.stderr)

    def present(result: object) -> None:
        if as_json:
            print_json(to_json(result, warnings))
        else:
            show(result)
        sys.stdout.flush()

    try:
        with closing(Engine(path, host_of(path))) as engine:
            upgrade_before_migrating(engine.path)
            with progress_bar() as progress:
                ctx = RequestContext(engine, progress=progress, announce=present, warn=warn)
                result = command.invoke(ctx, parser.arguments(command, namespace))
        if result is not None:
            present(result)
    except BadParameter as error:
        _complain(f"{parser.spelling(command, error.name)}: {error.problem}", error.code, as_json)
        return 2
    except DeltosError as error:
        _complain(str(error), error.code, as_json)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `deltos messages | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        _complain(f"{error.filename or 'a file'}: {error.strerror or error}", "io_error", as_json)
        return 1
    return 1 if command.failed(result) else 0


def print_json(value: object) -> None:
    """Unescaped where the console can show it, and still exact where it cannot."""
    in_utf8 = (sys.stdout.encoding or "utf8").lower().replace("-", "") == "utf8"
    print(json.dumps(value, indent=2, ensure_ascii=not in_utf8))


def _complain(message: str, code: str, as_json: bool) -> None:
    print(f"deltos: {visible(message)}", file=sys.stderr)
    if as_json:
        print_json({"error": {"code": code, "message": message}})
