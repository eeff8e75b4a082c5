"""The sample was written by mnemosyne-memory 3.15.1, through its Hermes provider and tools, on a
machine in Auckland. It holds a terminal session, a direct chat and a group; all of it is invented.
"""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.features.importers.sources import SAMPLES, facts, recalled, refusal, said, snapshot
from tests.support.needs import need_hermes

TERMINAL = "20260314_093000_ab12cd"
LOCKER = "My locker is the one with the heron sticker."
BEES = "I keep bees on the roof in Ghent."


@pytest.fixture
def store(home):
    path = home.root / "mnemosyne" / "data" / "mnemosyne.db"
    path.parent.mkdir(parents=True)
    return shutil.copyfile(SAMPLES / "mnemosyne-3.15.1.sqlite", path)


def alter(store, script):
    with closing(sqlite3.connect(store)) as db:
        db.executescript(script)


def test_what_still_holds_arrives_and_the_rest_is_counted(cli, store):
    before = snapshot(store.parent)

    result = cli.json("import", "mnemosyne", "--apply")

    assert said(cli)[:2] == [BEES, "Four hives should fit up there."]
    assert cli.json("messages")[0]["created_at"] == "2026-12-27 13:29:55"
    assert set(facts(cli)) == {
        "Prefers oolong to coffee",
        "The studio is in Ghent",
        "Rents the stall until 2090",
        "Carol is learning the cello",
        "name: Goes by Odile",
    }
    assert set(facts(cli, "candidate")) == {
        "Probably works nights",
        "Speaks Dutch and French",
        "The printer needs a restart on Mondays",
        "Odile works at Quince Books",
    }
    assert result["left_out"]["memories that were replaced or have expired"] == 3
    assert result["left_out"]["rows of the table 'scratchpad'"] == 1
    assert not any("fts" in kind for kind in result["left_out"])
    assert result["warnings"] == ["messages that Mnemosyne had cut short: 1"]
    assert cli.json("import", "mnemosyne", "--apply")["run"] is None
    assert snapshot(store.parent) == before
    late = cli.json("recall", "stall", "--kind", "fact", "--now", "2091-01-01")["items"]
    assert all(item["correction"] for item in late)


def test_each_memory_stays_with_the_chat_that_it_came_from(cli, chats, store):
    cli.json("import", "mnemosyne", "--apply")

    assert recalled(cli, "locker cello picnic", "user") == []
    assert set(recalled(cli, "locker cello", "telegram:1002")) == {
        LOCKER,
        "Carol is learning the cello",
    }
    assert chats.direct("1002").search("oolong bees studio") == []
    assert chats.group("-100", "1003").search("picnic")
    assert chats.group("-100", "1002").search("locker") == []


def test_import_auto_finds_it_and_takes_turns_and_people_from_hermes(cli, home, store):
    need_hermes()
    from hermes_state import SessionDB

    alter(
        store, "UPDATE working_memory SET session_id = replace(session_id, 'telegram', 'discord')"
    )
    with closing(SessionDB(home.history)) as db:
        db.create_session(TERMINAL, "cli")
        db.append_message(TERMINAL, "user", BEES, timestamp=1798378190)
        db.append_message(TERMINAL, "assistant", "Lovely.", timestamp=1798378191)
        db.create_session("later", "discord", user_id="77")
        db.record_gateway_session_peer(
            "later",
            source="discord",
            user_id="77",
            session_key="agent:main:discord:dm:1002",
            chat_id="1002",
            chat_type="dm",
        )
    alter(
        home.history, "UPDATE sessions SET started_at = iif(id = 'later', 1798400000, 1798378000)"
    )

    *_, report = cli.json("import", "auto", "--apply")["sources"]

    assert sorted(said(cli)) == [BEES, "Lovely.", LOCKER, "The club picnic is at the quarry."]
    assert report["left_out"]["messages that come whole with `import hermes-sessions`"] == 6
    assert recalled(cli, "locker", "discord:77") == [LOCKER]


def test_a_summary_stands_in_for_rows_that_are_gone_and_forgetting_lasts(cli, store):
    alter(store, "DELETE FROM working_memory WHERE content = 'Carol is learning the cello'")
    cli.json("import", "mnemosyne", store, "--apply")
    assert "[user] Carol is learning the cello" in facts(cli, "candidate")

    cli.json("forget", facts(cli)["Prefers oolong to coffee"]["ref"], "--apply")

    assert cli.json("import", "mnemosyne", "--apply")["outcome"]["facts"]["forgotten"] == 1
    assert recalled(cli, "oolong", "user") == []


def test_a_missing_store_and_another_database_are_refused(cli, home):
    assert "mnemosyne.db: there is no such file" in refusal(cli, home, "mnemosyne")
    other = SAMPLES / "local-memory-0.3.1.sqlite"
    assert "not a Mnemosyne store" in refusal(cli, home, "mnemosyne", other)
