"""Building the argument parser from the operations' parameters."""

import argparse
import json
import types
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from ...model.release import VERSION
from ...operations.base import Operation, Positional, Previewed
from .. import commands
from .overview import overview

AnyOperation = Operation[Any, Any]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.partition(" (choose from")[0] if "COMMAND" in message else message
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def all_commands() -> dict[str, AnyOperation]:
    return commands.operations()


def commands_for(argv: Sequence[str]) -> dict[str, AnyOperation]:
    """Those that `argv` may mean. Importing all the others would double the time to start."""
    words = argv[2:] if argv and argv[0] == "--db" else argv
    first = words[0] if words else ""
    found = [name for name in sorted(commands.COMMANDS) if name.partition(" ")[0] == first]
    return {name: commands.find(name) for name in found} or all_commands()


def build(prog: str = "deltos", argv: Sequence[str] = ()) -> Parser:
    """A command that has subcommands and also runs alone, as `sessions` does, takes no words."""
    groups: dict[str, dict[str, AnyOperation]] = {}
    for name, command in commands_for(argv).items():
        first, _, rest = name.partition(" ")
        groups.setdefault(first, {})[rest] = command
    parser = Parser(
        prog=prog,
        description="Long-term memory for Hermes Agent.",
        epilog=overview(groups, prog),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--db", metavar="PATH", help="the store; by default that of $HERMES_HOME")
    parser.add_argument("--version", action="version", version=f"deltos {VERSION}")
    top = parser.add_subparsers(metavar="COMMAND", required=True, help="one of those below")
    for first, group in groups.items():
        own = group.pop("", None)
        branch = top.add_parser(first, description=own.help if own else None, allow_abbrev=False)
        if own:
            _add_command(branch, own)
        if group:
            below = branch.add_subparsers(metavar="COMMAND", required=own is None)
            for rest, command in group.items():
                leaf = below.add_parser(
                    rest, help=command.summary, description=command.help, allow_abbrev=False
                )
                _add_command(leaf, command)
    return parser


def walk(
    parser: argparse.ArgumentParser, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], argparse.ArgumentParser, list[str]]]:
    """Each command's words and parser, with the subcommands and flags that may follow."""
    actions = parser._actions  # argparse has no public way to list them
    below = {
        name: child
        for a in actions
        if isinstance(a.choices, dict)
        for name, child in a.choices.items()
    }
    flags = [flag for action in actions for flag in action.option_strings if flag.startswith("--")]
    yield path, parser, [*below, *flags]
    for name, child in below.items():
        yield from walk(child, (*path, name))


def arguments(command: AnyOperation, namespace: argparse.Namespace) -> dict[str, Any]:
    """What was typed. Defaults and conversion are left to the operation."""
    typed = vars(namespace)
    given = {}
    for name, field in command.params.model_fields.items():
        for key in (f"word {name}", f"flag {name}"):
            if typed.get(key) not in (None, []):
                is_map = _bare(field.annotation) is dict
                given[name] = dict(typed[key]) if is_map else typed[key]
    return given


def spelling(command: AnyOperation, name: str) -> str:
    """A parameter as the command line spells it."""
    name, _, within = name.partition(".")
    field = command.params.model_fields.get(name)
    if field is None or (within and _bare(field.annotation) not in (list, dict)):
        return f"{name}.{within}".rstrip(".")
    return name.upper() if _positional(field) else _flag(name)


def _add_command(parser: argparse.ArgumentParser, command: AnyOperation) -> None:
    parser.set_defaults(command=command)
    fields: Iterable[tuple[str, FieldInfo]] = command.params.model_fields.items()
    for name, field in fields:
        if name == "apply" and issubclass(command.params, Previewed):
            modes = parser.add_mutually_exclusive_group()
            modes.add_argument("--dry-run", action="store_true", help="only preview (the default)")
            modes.add_argument(
                "--apply",
                dest="flag apply",
                action="store_true",
                default=None,
                help="make the change",
            )
        else:
            _add_field(parser, name, field)
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="answer in JSON"
    )


def _add_field(parser: argparse.ArgumentParser, name: str, field: FieldInfo) -> None:
    kind, word = _bare(field.annotation), _positional(field)
    text = (field.description or "").replace("%", "%%")
    if choices := [choice for choice in _choices(field.annotation) if choice]:
        text += f": {', '.join(choices)}"
    if (
        not field.is_required()
        and field.default not in (None, False, "", [], {})
        and field.default_factory is None
    ):
        text += f" (default: {field.default})"
    if word:
        optional = word.also_flag or not field.is_required()
        count = ("*" if optional else "+") if kind is list else ("?" if optional else None)
        parser.add_argument(f"word {name}", metavar=name.upper(), help=text, nargs=count)
        if not word.also_flag:
            return
    options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
    if kind is bool:
        options = {
            "action": "store_true" if field.default is False else argparse.BooleanOptionalAction
        }
    elif kind is list:
        options |= {"action": "append"}
    elif kind is dict:
        options = {"action": "append", "type": _pair, "metavar": "KEY=VALUE"}
    required = field.is_required() and not word
    parser.add_argument(
        _flag(name), dest=f"flag {name}", default=None, required=required, help=text, **options
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _positional(field: FieldInfo) -> Positional | None:
    return next((mark for mark in field.metadata if isinstance(mark, Positional)), None)


def _inner(annotation: Any) -> Any:
    """The type without its `Annotated` and its `| None`."""
    while get_origin(annotation) in (Annotated, Union, types.UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def _bare(annotation: Any) -> Any:
    inner = _inner(annotation)
    return get_origin(inner) or inner


def _choices(annotation: Any) -> list[str]:
    inner = _inner(annotation)
    if get_origin(inner) is list:
        return _choices(get_args(inner)[0])
    if get_origin(inner) is Literal:
        return [str(choice) for choice in get_args(inner)]
    return (
        [each.value for each in inner]
        if isinstance(inner, type) and issubclass(inner, Enum)
        else []
    )


def _pair(text: str) -> tuple[str, object]:
    """`true`, `3` and `"3"` keep their JSON types. Anything else is a string."""
    key, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        parsed = json.loads(value)
    except ValueError:
        return key, value
    return key, parsed if isinstance(parsed, bool | int | str) else value
