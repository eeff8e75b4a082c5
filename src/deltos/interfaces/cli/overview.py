"""The commands by purpose, for `deltos --help` and the manual."""

import textwrap
from collections.abc import Iterable

_GROUPS = {
    "Start": "demo install uninstall status doctor config index completion",
    "Look": "recall context facts cards sessions messages around explain history serve",
    "Change": "fact card correct retract forget share undo prune reset",
    "People": "peers peer aliases alias questions",
    "Keep tidy": "maintain schedule pending approve reject ask",
    "Keep safe": "backup restore verify recover salvage init",
    "Move and share": "import export sync conflicts mcp token",
    "Applications": ("put read validate typed-search learn render admit policy changes reconcile"),
}
_REST = "As in hermes-local-memory"


def grouped(commands: Iterable[str]) -> dict[str, list[str]]:
    known = list(commands)
    groups = {title: [n for n in names.split() if n in known] for title, names in _GROUPS.items()}
    listed = {name for names in groups.values() for name in names}
    return {**groups, _REST: [name for name in known if name not in listed]}


def overview(commands: Iterable[str], prog: str) -> str:
    lines = [
        textwrap.fill(
            ", ".join(names),
            80,
            initial_indent=f"  {title}: ",
            subsequent_indent="      ",
            break_on_hyphens=False,
        )
        for title, names in grouped(commands).items()
    ]
    return "\n".join(["commands:", *lines, "", f"Each has its own help: {prog} recall --help"])
