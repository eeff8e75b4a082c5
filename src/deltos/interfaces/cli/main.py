"""The entry point of `deltos` and `hermes deltos`: parse, run one command, show its result."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ...hosts import host_of
from ...hosts.agents import hook
from ...hosts.hermes.home import Home
from ...hosts.hermes.installation import upgrade_before_migrating
from ...model.errors import DeltosError
from ...model.release import VERSION
from ...operations.base import BadParameter, RequestContext, in_zone, to_json
from ...runtime.engine import Engine
from ...text.quoting import visible
from . import parser
from .output import Terminal, Wording, note, print_json, worded_by
from .views import show


def main(argv: Sequence[str] | None = None, prog: str = "deltos") -> int:
    """Run one command, and return 0 for success, 1 for a failure or 2 for bad arguments."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a console that lacks a character shows "?"
    argv = sys.argv[1:] if argv is None else argv
    if hook.is_hook(argv):  # It must never exit 2, as argparse does.
        return hook.main(argv)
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
            with worded_by(Wording(engine, getattr(namespace, "verbose", False), prog)):
                show(command.name, in_zone(result, engine.zone, stamps=True))
        sys.stdout.flush()

    try:
        with closing(Engine(path, host_of(path))) as engine:
            if upgrade_before_migrating(engine.path):
                note(f"Upgraded the plugin to {VERSION}. Restart the Hermes gateway.")
            with closing(Terminal()) as terminal:
                ctx = RequestContext(
                    engine,
                    progress=terminal.progress,
                    announce=present,
                    warn=warn,
                    confirm=terminal.confirm,
                    ask=terminal.ask if terminal.is_interactive else None,
                )
                result = command.invoke(ctx, parser.arguments(command, namespace), engine.zone)
            if result is not None:
                present(result)
    except BadParameter as error:
        _print_error(
            f"{parser.spelling(command, error.name)}: {error.problem}", error.code, as_json
        )
        return 2
    except DeltosError as error:
        _print_error(str(error), error.code, as_json)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `deltos messages | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        _print_error(
            f"{error.filename or 'a file'}: {error.strerror or error}", "io_error", as_json
        )
        return 1
    return 1 if command.failed(result) else 0


def _print_error(message: str, code: str, as_json: bool) -> None:
    print(f"deltos: {visible(message)}", file=sys.stderr)
    if as_json:
        print_json({"error": {"code": code, "message": message}})
