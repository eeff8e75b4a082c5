"""The examples in docs/maintenance.md and docs/local-memory.md."""

import re
import shlex
from pathlib import Path

from tests.features.curation.test_drop_in import fill
from tests.support.needs import need_module

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def run_examples(cli, page):
    for line in "".join(blocks(page, "sh")).splitlines():
        run = cli(*shlex.split(line)[1:])
        assert run.code == 0, line + run.err


def test_the_maintenance_examples_run(cli, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tidy.json").write_text(blocks("maintenance.md", "json")[0])

    run_examples(cli, "maintenance.md")

    assert desk.card() == ["Keeps two beehives"]


def test_the_move_from_local_memory_runs(cli, desk, chats, tmp_path, monkeypatch):
    need_module("hermes_local_memory", "hermes-local-memory")
    monkeypatch.setenv("HOME", str(tmp_path))
    fill(tmp_path / ".hermes" / "memory" / "local_memory.sqlite")

    run_examples(cli, "local-memory.md")

    assert chats.terminal().tool("memory_get_card")["card"] == ["Lives in Porto", "Prefers oolong"]
