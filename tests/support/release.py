"""Release 0.1, taken from this repository's history and run in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from .needs import missing

COMMIT = "c1eeeda"
_REPOSITORY = Path(__file__).resolve().parents[2]


class Release:
    def __init__(self, folder):
        # In a container, the checkout may belong to another user.
        git = ["git", "-c", f"safe.directory={_REPOSITORY}", "-C", _REPOSITORY]
        try:
            archive = subprocess.run([*git, "archive", COMMIT, "src"], capture_output=True)
        except FileNotFoundError:
            missing("install git")
        if archive.returncode:
            missing(f"the history lacks release 0.1 ({COMMIT}); run `git fetch --unshallow`")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        self._source = folder / "src"

    def python(self, *arguments):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(self._source)},
            capture_output=True,
            text=True,
            timeout=300,
        )

    def script(self, code, *arguments):
        done = self.python("-c", code, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __call__(self, store, *arguments):
        """Run one of its commands on `store`."""
        return self.python("-m", "deltos", "--db", store, *arguments)

    def json(self, store, *arguments):
        done = self(store, *arguments, "--json")
        assert done.returncode == 0, done.stderr or done.stdout
        return json.loads(done.stdout)
