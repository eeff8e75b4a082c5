import json
import sqlite3
from contextlib import closing

import pytest

from tests.importers.honcho_server import KEY
from tests.importers.sources import card, local_memory_sample, memories, refusal, said, snapshot
from tests.support.needs import need_module


@pytest.fixture
def lived_in(home):
    """A home with built-in memory, hermes-local-memory and some history that both have."""
    need_module("hermes_state", "hermes-agent")
    from hermes_state import SessionDB

    local_memory_sample(home.root / "memory" / "local_memory.sqlite")
    memories(home, ["Name: Alice Ferreira", "Rides a tandem"], ["Project atlas uses PostgreSQL 16"])
    with closing(SessionDB(home.history)) as db:
        db.create_session("cli-1", "cli")
        for role, text in (
            ("user", "Use uv, not pip."),
            ("assistant", "Will do."),
            ("user", "My bicycle is locked behind the bakery on Quince Lane."),
            ("assistant", "Balcony tomatoes, noted 🍅"),
        ):
            db.append_message("cli-1", role, text, timestamp=1775116805)
    return home


def test_one_command_gives_a_first_turn_all_of_it_once(cli, chats, lived_in):
    before = snapshot(lived_in.root)
    preview = cli.json("import", "auto")
    assert snapshot(lived_in.root) == before

    result = cli.json("import", "auto", "--apply")

    kinds = [each["source"]["kind"] for each in result["sources"]]
    assert kinds == ["local-memory", "hermes-markdown", "hermes-sessions"]
    assert [each["outcome"] for each in preview["sources"]] == [
        each["outcome"] for each in result["sources"]
    ]
    assert said(cli).count("Use uv, not pip.") == 1
    assert [fact["content"] for fact in cli.json("facts")].count("Name: Alice Ferreira") == 1
    assert "Rides a tandem" in card(cli, "alice")
    assert before.items() <= snapshot(lived_in.root).items()
    assert cli.json("import", "auto", "--apply")["run"] is None
    assert "Quince Lane" in chats.terminal().begin("Where did I leave my bicycle?")


def test_it_is_undone_as_one(cli, lived_in):
    cli.json("undo", cli.json("import", "auto", "--apply")["run"], "--apply")

    with closing(sqlite3.connect(lived_in.store)) as db:
        for table in ("versions", "peers", "aliases", "sessions", "members"):
            assert db.execute(f"SELECT * FROM {table}").fetchall() == []


def test_what_honcho_and_hermes_both_have_arrives_once(cli, lived_in, honcho):
    config = {"baseUrl": honcho.url, "apiKey": KEY, "peerName": "Alice"}
    (lived_in.root / "honcho.json").write_text(json.dumps(config))

    cli.json("import", "auto", "--apply")

    assert said(cli).count("Balcony tomatoes, noted 🍅") == 1
    assert "Name: Alice Müller" in card(cli, "user")


def test_a_source_that_fails_stops_all_until_it_is_skipped(cli, lived_in, honcho):
    (lived_in.root / "honcho.json").write_text(json.dumps({"baseUrl": honcho.url}))

    assert "add --skip honcho-api" in refusal(cli, lived_in, "auto")
    assert cli.json("import", "auto", "--skip", "honcho-api", "--apply")["run"]


def test_an_empty_or_missing_home_is_said_to_be(cli, home):
    assert "there is no Hermes home" in refusal(cli, home, "auto")
    home.root.mkdir()

    assert "Found nothing to import" in cli("import", "auto", "--apply").out
    assert not home.store.exists()
