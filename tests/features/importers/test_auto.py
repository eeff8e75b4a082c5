import json
import sqlite3
from contextlib import closing

import pytest

from tests.features.importers.honcho_server import KEY
from tests.features.importers.sources import (
    card,
    local_memory_sample,
    memories,
    refusal,
    said,
    snapshot,
)
from tests.support.needs import need_hermes

BOTH_HAVE = "Balcony tomatoes, noted 🍅"


@pytest.fixture
def lived_in(home):
    """A home with built-in memory, hermes-local-memory and some history that both have."""
    need_hermes()
    from hermes_state import SessionDB

    local_memory_sample(home.root / "memory" / "local_memory.sqlite")
    memories(home, ["Name: Alice Ferreira", "Rides a tandem"], ["Project atlas uses PostgreSQL 16"])
    with closing(SessionDB(home.history)) as db:
        db.create_session("cli-1", "cli")
        for role, text in (
            ("user", "Use uv, not pip."),
            ("assistant", "Will do."),
            ("user", "My bicycle is locked behind the bakery on Quince Lane."),
            ("assistant", BOTH_HAVE),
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


def test_what_honcho_and_hermes_both_have_arrives_once(cli, with_honcho):
    cli.json("import", "auto", "--apply")

    assert said(cli).count(BOTH_HAVE) == 1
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


@pytest.fixture
def with_honcho(lived_in, honcho):
    people = {"peerName": "Alice", "userPeerAliases": {"1001": "Alice"}}
    config = {"baseUrl": honcho.url, "apiKey": KEY, **people}
    (lived_in.root / "honcho.json").write_text(json.dumps(config))


ORDERS = [
    ("honcho-api", "hermes-sessions"),
    ("hermes-sessions", "honcho-api"),
    ("auto", "honcho-api"),
    ("honcho-api", "auto"),
]


@pytest.mark.parametrize(("first", "second"), ORDERS)
def test_a_turn_arrives_once_also_by_separate_imports(cli, with_honcho, first, second):
    for source in (first, second):
        cli.json("import", source, "--apply")

    assert said(cli).count(BOTH_HAVE) == 1


@pytest.mark.parametrize("erase", [(), ("--erase",)])
@pytest.mark.parametrize(("first", "second"), ORDERS)
def test_a_forgotten_turn_does_not_return_from_another_source(
    cli, with_honcho, first, second, erase
):
    cli.json("import", first, "--apply")
    (turn,) = (m for m in cli.json("messages", "--limit", 1000) if m["content"] == BOTH_HAVE)
    cli.json("forget", turn["ref"], *erase, "--apply")

    cli.json("import", second, "--apply")

    assert BOTH_HAVE not in said(cli)
    assert "Use uv, not pip." in said(cli)


@pytest.mark.parametrize("sources", [["auto"], ["hermes-sessions", "honcho-api"]])
def test_no_summary_is_kept_that_could_not_fall_with_its_messages(cli, home, with_honcho, sources):
    from hermes_state import SessionDB

    with closing(SessionDB(home.history)) as db:
        db.create_session("chat", "telegram", user_id="1001", chat_id="1001", chat_type="dm")
        db.append_message(
            "chat", "user", "I moved to Zürich last spring. (#0)", timestamp=1772355600
        )

    results = [cli("import", source, "--apply") for source in sources]

    assert "summaries whose messages come from another source" in results[-1].out
    found = cli.json("recall", "moved to Zürich, tea", "--limit", 200)["items"]
    assert {item["kind"] for item in found if "Zürich" in item["text"]} - {"fact", "card"} == {
        "message"
    }
