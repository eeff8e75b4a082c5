"""The `deltos` command and `python -m deltos`. Hermes also loads this file, to no effect."""

import gc
import os
import sys


def main() -> int:
    """Run the command line as a process of its own, which is expected to exit afterwards."""
    # Importing makes many objects and no garbage, and exiting frees them all. Looking for cycles
    # at those two times would take a tenth of a short command.
    gc.set_threshold(100_000)
    try:
        return _run()
    finally:
        gc.freeze()


def _run() -> int:
    """Run one command. A coding agent's hook is served before the command line is imported."""
    from .hosts.agents import hook

    if hook.is_hook(sys.argv[1:]):
        # The user is waiting, and a search that was given up on may still be in the model's
        # native code, which would abort an orderly exit.
        os._exit(hook.main(sys.argv[1:]))

    from .interfaces.cli.main import main as run

    return run()


if __name__ == "__main__":
    raise SystemExit(main())
