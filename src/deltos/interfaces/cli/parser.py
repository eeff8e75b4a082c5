"""The argument parser, built from the operations' parameters, with its help and completion."""

import argparse
import json
import textwrap
import types
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo

from ...model.release import VERSION
from ...operations.base import Operation, Params, Positional, Previewed, RequestContext, operation
from .. import commands

AnyOperation = Operation[Any, Any]


#: What `--help` lists. The lines are kept here so that it need not import the commands.
COMMON = {
    "setup": "Set Deltos up in Hermes, or upgrade it there",
    "demo": "Watch what Deltos does, on invented people",
    "import": "Bring in history from Hermes, ChatGPT, Claude and others",
    "status": "Show what the store holds, and whether all is well",
    "doctor": "Find what is wrong, and the command that fixes it",
    "config": "Show the settings, or change one",
    "recall": "Search everything remembered",
    "profile": "Show what every conversation is told about you",
    "context": "Show what Hermes would be told for a prompt",
    "facts": "List the facts",
    "fact": "Save a fact, or mark one as untrue",
    "correct": "Replace what a memory says",
    "forget": "Never serve something again",
    "undo": "Reverse a change or an import",
    "maintain": "Turn conversations into facts, with your own model",
    "backup": "Copy the memory and its settings to a file",
    "serve": "Open the inspector in a browser, and serve the HTTP API",
}

#: The first word of every command, by purpose, for `--help-all` and the manual.
GROUPS = {
    "Start": "setup demo install uninstall status doctor config index completion",
    "Look": "recall context profile facts cards sessions messages around explain history serve",
    "Change": "fact card correct end retract forget share undo prune reset",
    "People": "peers peer aliases alias chat questions",
    "Keep tidy": "maintain schedule pending approve reject ask",
    "Keep safe": "backup restore verify recover salvage init",
    "Move and share": "import export sync connect hook mcp token",
    "Applications": """
        session put read validate typed-search learn render admit policy changes reconcile
    """,
    "As in hermes-local-memory": """
        apply-candidate-review-patch apply-card-review-patch apply-honcho-migration-review-patch
        apply-patch apply-peer-review-patch apply-reflection-patch candidate-review-packet
        card-review-packet consolidate consolidation-packet honcho-migration-review-packet
        install-shim maintenance peer-review-packet reflection-maintenance reflection-packet
        search sync-skills""",
}

_HELP_WIDTH, _HELP_INDENT = 80, 26


class CommandParser(argparse.ArgumentParser):
    """A parser that reports a mistake in two lines, without its usage or a list of commands."""

    def error(self, message: str) -> NoReturn:
        message = message.partition(" (choose from")[0] if "COMMAND" in message else message
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(_full_help(parser.prog))
        parser.exit()


def commands_for(argv: Sequence[str]) -> dict[str, AnyOperation]:
    """Import the commands that begin with the first word of `argv`, and no others."""
    words = iter(argv)
    for word in words:
        if word == "--db":
            next(words, None)
        elif not word.startswith("-"):
            return {name: commands.find(name) for name in _starting_with(word)}
    return {}


def build(prog: str = "deltos", argv: Sequence[str] | None = None) -> CommandParser:
    """Build a parser that understands `argv`, or every command if that is left out."""
    groups: dict[str, dict[str, AnyOperation]] = {}
    for name, command in (commands.operations() if argv is None else commands_for(argv)).items():
        first, _, rest = name.partition(" ")
        groups.setdefault(first, {})[rest] = command
    parser = CommandParser(
        prog=prog,
        usage="%(prog)s [--db PATH] COMMAND ...",
        description="\n".join(
            [
                "Long-term memory for Hermes Agent.\n\ncommon commands:",
                *(f"  {name:<12}{line}" for name, line in COMMON.items()),
            ]
        ),
        epilog=_help_hint(prog),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--help-all", action=_HelpAll, nargs=0, help="list every command and exit")
    parser.add_argument("--db", metavar="PATH", help="the store; by default that of $HERMES_HOME")
    parser.add_argument("--version", action="version", version=f"deltos {VERSION}")
    top = parser.add_subparsers(prog=prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS)
    for first, group in groups.items():
        own = group.pop("", None)  # `sessions` runs alone, and also has subcommands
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


def _starting_with(word: str) -> list[str]:
    return sorted(name for name in commands.COMMANDS if name.partition(" ")[0] == word)


def _help_hint(prog: str) -> str:
    return f"Each command has its own help: {prog} recall --help"


def _full_help(prog: str) -> str:
    lines = [f"usage: {prog} [--db PATH] COMMAND ..."]
    margin = " " * _HELP_INDENT
    for title, words in GROUPS.items():
        lines.append(f"\n{title}:")
        for name in (name for word in words.split() for name in _starting_with(word)):
            label = f"  {name}  ".ljust(_HELP_INDENT)
            if len(label) > _HELP_INDENT:
                lines.append(label.rstrip())
                label = margin
            lines += textwrap.wrap(
                commands.find(name).summary,
                _HELP_WIDTH,
                initial_indent=label,
                subsequent_indent=margin,
                break_on_hyphens=False,
            )
    return "\n".join([*lines, "", _help_hint(prog)])


def walk(
    parser: argparse.ArgumentParser, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], argparse.ArgumentParser, list[str]]]:
    """Yield each command's words and parser, with the subcommands and flags that may follow."""
    actions = parser._actions  # noqa: SLF001 (argparse has no public way to list them)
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
    """Return the arguments that were typed. Defaults and conversion are left to the operation."""
    typed = vars(namespace)
    given = {}
    for name, field in command.params.model_fields.items():
        for key in (f"word {name}", f"flag {name}"):
            if typed.get(key) not in (None, []):
                is_map = _bare(field.annotation) is dict
                given[name] = dict(typed[key]) if is_map else typed[key]
    return given


def spelling(command: AnyOperation, name: str) -> str:
    """Return a parameter's name as the command line spells it."""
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
    parser.add_argument(
        "--verbose", action="store_true", default=argparse.SUPPRESS, help="show ids and details"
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
    """Return the type without its `Annotated` and its `| None`."""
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
    """Parse KEY=VALUE. `true`, `3` and `"3"` keep their JSON types; anything else is a string."""
    key, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        parsed = json.loads(value)
    except ValueError:
        return key, value
    return key, parsed if isinstance(parsed, bool | int | str) else value


# Shell completion


class CompletionParams(Params):
    """The parameters of `completion`."""

    shell: Annotated[Literal["bash", "zsh", "fish"], Positional()] = Field(description="Your shell")


_BASH = """\
_deltos() {{
  local route= word offered
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "${{route:+$route }}$word" in {known}) route="${{route:+$route }}$word" ;; esac
  done
  case "$route" in
{cases}
  esac
  COMPREPLY=($(compgen -W "$offered" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _deltos deltos"""


@operation("completion")
def completion(ctx: RequestContext, params: CompletionParams) -> str:
    """Print a script that completes commands and flags: eval "$(deltos completion bash)"."""
    offers = {" ".join(path): words for path, _, words in walk(build())}
    if params.shell == "fish":
        return "\n".join(_fish(offers))
    script = _BASH.format(
        known="|".join(f'"{path}"' for path in offers if path),
        cases="\n".join(
            f'    "{path}") offered="{" ".join(words)}" ;;' for path, words in offers.items()
        ),
    )
    return "autoload -U +X bashcompinit && bashcompinit\n" * (params.shell == "zsh") + script


def _fish(offers: dict[str, list[str]]) -> Iterator[str]:
    for path, words in offers.items():
        seen = "; and ".join(f"__fish_seen_subcommand_from {word}" for word in path.split())
        start = f"complete -c deltos -n '{seen or '__fish_use_subcommand'}'"
        for word in words:
            yield f"{start} -l {word[2:]}" if word.startswith("--") else f"{start} -f -a {word}"
