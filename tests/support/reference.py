"""The generated pages of the manual. Run this module to rewrite them."""

import argparse
import json

from deltos.interfaces.cli import parser
from deltos.model.settings import Settings

from .manual import DOCS

CLI = """\
# Command line

Generated from the code. `deltos ...` and `hermes deltos ...` are the same.

- `deltos --help` lists the common commands, and `deltos --help-all` every one.
- `--db PATH` goes before the command. The default is the store of `$HERMES_HOME`.
- Every command takes `--json`. With it, an error is `{"error": {"code", "message"}}`.
- Every command takes `--verbose`, which shows ids in place of names, and technical details.
- A command that has `--apply` only previews without it; `--dry-run` says the same.
- The exit status is 0 for success, also when recall is `degraded`; 1 for a failure; 2 for arguments
  that make no sense.
"""

SETTINGS = """\
# Settings

Generated from the code. Settings live in `config.json` beside the store, so each Hermes profile has
its own. `hermes memory setup` asks for the common ones.

```sh
deltos config context_budget 3000
deltos config context_budget --unset
deltos config
```

A change applies from the next turn; one to the tools, from the next conversation. What the file
leaves unset is taken from the environment, as `DELTOS_` and the name in capitals. `DELTOS_MODELS`
moves the folder of embedding models.
"""


def row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def arguments_of(command):
    skipped = {"-h", "--json", "--verbose", "--dry-run"}
    for action in command._actions:
        if not (
            skipped & set(action.option_strings) or isinstance(action, argparse._SubParsersAction)
        ):
            words = [*action.option_strings[:1], *filter(None, [action.metavar])]
            required = " (required)" * bool(action.option_strings and action.required)
            yield row(f"`{' '.join(words)}`{required}", action.help.replace("%%", "%"))


def cli_page():
    commands = {path: each for path, each, _ in parser.walk(parser.build()) if each.description}
    lines = [CLI]
    for title, names in parser.GROUPS.items():
        lines.append(f"## {title}\n")
        for path in (path for name in names.split() for path in commands if path[:1] == (name,)):
            lines += [f"### {' '.join(path)}\n", commands[path].description + "\n"]
            if arguments := list(arguments_of(commands[path])):
                lines += ["| Argument | Meaning |", "|---|---|", *arguments, ""]
    return "\n".join(lines)


def settings_page():
    defaults = Settings().model_dump(mode="json")
    schema = Settings.model_json_schema()["properties"]
    rows = [
        row(
            f"`{name}`",
            f"`{json.dumps(defaults[name])}`",
            field["description"]
            + "".join(f"{', ' if i else ': '}`{v}`" for i, v in enumerate(field.get("enum", ()))),
        )
        for name, field in schema.items()
    ]
    return "\n".join([SETTINGS, "| Setting | Default | Meaning |", "|---|---|---|", *rows, ""])


PAGES = {"cli": cli_page, "settings": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / f"{name}.md").write_text(page(), encoding="utf-8")
