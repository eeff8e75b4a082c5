"""docs/moving.md stays true."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

from deltos.interfaces.commands import operations
from deltos.store import interchange
from tests.features.importers.sources import local_memory_sample, memories, peer_of, said

PAGE = (Path(__file__).parents[3] / "docs" / "moving.md").read_text("utf-8")


def blocks(language, text=PAGE):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_all(cli, text):
    printed = ""
    for command in "".join(blocks("sh", text)).splitlines():
        run = cli(*shlex.split(command, comments=True)[1:])
        assert run.code == 0, (command, run.err)
        printed += run.out
    return printed


def test_the_trial_and_the_other_commands_run(cli, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local_memory_sample(home.root / "memory" / "local_memory.sqlite")
    memories(home, ["Rides a tandem"])
    opening, _, rest = PAGE.partition("## A trial")

    assert "Alice lives in Porto" in run_all(cli, rest)
    run_all(cli, opening)

    assert "Rides a tandem" in (tmp_path / "leaving" / "USER.md").read_text("utf-8")
    assert "I moved from Lisbon to Porto." in said(cli)
    assert not any("locker" in text for text in said(cli))


def test_the_sample_files_are_accepted(cli, tmp_path):
    (tmp_path / "talk.jsonl").write_text(
        blocks("jsonl")[0].replace('"author": "user"', '"author": "telegram:1002"')
    )
    (tmp_path / "people.json").write_text(blocks("json")[0])

    cli.json(
        "import",
        "jsonl",
        tmp_path / "talk.jsonl",
        "--identity-map",
        tmp_path / "people.json",
        "--apply",
    )

    assert (said(cli), peer_of(cli, "telegram:1002")) == (
        ["I keep bees.", "How many hives?"],
        "carol",
    )


def test_every_source_and_every_key_of_the_format_is_described():
    for name in operations():
        assert not name.startswith("import ") or re.search(rf"`(import )?{name[7:]}[ `]", PAGE)
    for name, kind in interchange._TYPES.items():
        (row,) = re.findall(rf"^\| `{name}` \|(.*)", PAGE, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", row)) == {field.name for field in fields(kind)}
