"""What `deltos serve` says once it listens."""

from ...http.protocol import PREFIX
from ..commands.serve import Started
from ..output import say
from . import view


@view.register
def _started(started: Started) -> None:
    """Not a table, which would fold the link on a narrow terminal."""
    if started.inspector:
        say(f"Inspector  {started.inspector}")
    say(f"API        {started.url}{PREFIX}")
    elsewhere = f"in {started.token_file}" if started.token_file else "from DELTOS_TOKEN"
    say(f"Token      {started.token or elsewhere}")
