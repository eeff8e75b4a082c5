"""The `deltos` command and `python -m deltos`. Hermes also loads this file, to no effect."""

import sys


def main() -> int:
    """Run the command line. A coding agent's hook is served before any of that is imported."""
    from .hosts.agents import hook

    if hook.is_hook(sys.argv[1:]):
        return hook.main(sys.argv[1:])

    from .interfaces.cli.main import main as run

    return run()


if __name__ == "__main__":
    raise SystemExit(main())
