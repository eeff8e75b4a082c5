"""Record what this release promises: its surface, and a store and an export in its format."""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from deltos import Memory
from deltos.hosts.hermes.home import Home
from deltos.store.migrations import FORMAT

from . import sample, surface


def record_surface():
    now = surface.current()
    if surface.FILE.exists() and (broken := list(surface.breaks(surface.recorded(), now))):
        sys.exit("\n".join(["This would break programs written against a release:", *broken]))
    surface.write(now)


def record_format(folder):
    with tempfile.TemporaryDirectory() as scratch:
        home = Home(Path(scratch, "hermes"))
        os.environ |= {"XDG_STATE_HOME": scratch, "DELTOS_SEMANTIC": "off"}
        os.chdir(root := Path(scratch).anchor)  # sessions record their directory
        with Memory.open(home.store) as memory:
            sample.live(home, memory)
            memory.run("export", file=folder / "export.jsonl")
            contents = json.dumps(sample.contents(memory), indent=1, ensure_ascii=False)
        (folder / "contents.json").write_text(contents + "\n", "utf-8")
        with closing(sqlite3.connect(home.store, isolation_level=None)) as db:
            db.execute("UPDATE meta SET value = ? WHERE key IN ('path', 'stamps')", (root,))
            db.execute("VACUUM INTO ?", (str(folder / "memory.db"),))
        for ledger in home.store.parent.glob("*.ledger"):
            shutil.copy(ledger, folder)


if __name__ == "__main__":
    record_surface()
    if not (folder := Path(__file__).resolve().with_name(f"format-{FORMAT}")).exists():
        record_format(folder)
