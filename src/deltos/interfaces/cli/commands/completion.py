"""`deltos completion`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from ....operations.base import Params, Positional, RequestContext, operation


class CompletionParams(Params):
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
    from ..parser import build, walk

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
