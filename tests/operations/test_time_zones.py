"""Days are the user's days, whatever zone the machine is in."""

import json
import sqlite3
import time as system_time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest

from deltos.hosts.hermes.home import HermesHost, Home
from deltos.model import time
from deltos.model.people import OPERATOR
from deltos.runtime import settings_file
from deltos.runtime.engine import Engine
from deltos.store import dating

from ..features.importers.sources import line

LOS_ANGELES, AUCKLAND = "America/Los_Angeles", "Pacific/Auckland"
PLUMBER = "The plumber is coming tomorrow at eight."
#: 19:30 on 10 March in Los Angeles.
EVENING = "2031-03-11T02:30:00Z"


@pytest.fixture
def said(cli, tmp_path):
    """Stores the owner's messages, each given with its time, in conversations of their own."""

    def store(*messages):
        lines = [
            line(1, text, author="user", session=f"{at} {n}", at=at)
            for n, (at, text) in enumerate(messages)
        ]
        path = tmp_path / "talk.jsonl"
        path.write_text("\n".join(map(json.dumps, lines)))
        cli.json("import", "jsonl", path, "--apply")

    return store


def days_named(home):
    with closing(sqlite3.connect(home.store)) as db:
        found = db.execute("SELECT DISTINCT first_day FROM entries WHERE first_day")
        return {str(date.fromordinal(day)) for (day,) in found}


def configure_hermes(home, text):
    home.root.mkdir(parents=True, exist_ok=True)
    home.config.write_text(text)


def test_the_setting_leads_then_hermes_then_the_machine(home, monkeypatch):
    engine = Engine(home.store, HermesHost(home))
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    configure_hermes(home, "timezone: ''\n")
    assert str(engine.zone) == "Asia/Tokyo"
    configure_hermes(home, "model: x\ntimezone: 'Europe/Paris'  # home\n")
    assert str(engine.zone) == "Europe/Paris"
    configure_hermes(home, "{timezone: Europe/Rome}")
    assert str(engine.zone) == "Europe/Rome"
    monkeypatch.setenv("HERMES_TIMEZONE", LOS_ANGELES)
    assert str(engine.zone) == LOS_ANGELES
    settings_file.update(home.store, {"timezone": AUCKLAND})
    assert str(engine.zone) == AUCKLAND


def test_each_profile_of_one_process_has_its_own_zone(home, monkeypatch):
    monkeypatch.setenv("HERMES_TIMEZONE", LOS_ANGELES)
    other = Home(home.root / "profiles" / "kiri")
    configure_hermes(other, f"timezone: {AUCKLAND}\n")

    zones = [str(Engine(each.store, HermesHost(each)).zone) for each in (home, other)]

    assert zones == [LOS_ANGELES, AUCKLAND]


def test_an_evening_in_los_angeles_is_dated_that_day_everywhere(cli, said, home, chats):
    cli.json("config", "timezone", LOS_ANGELES)
    said((EVENING, PLUMBER))
    chat = chats.terminal()

    assert days_named(home) == {"2031-03-11"}
    assert "- 2031-03-10 " in chat.begin("When is the plumber coming?")
    (found,) = chat.tool("memory_search", query="plumber")["results"]
    assert found["at"] == "2031-03-10 19:30"
    (found,) = chat.tool("memory_search", around=found["ref"])["results"]
    assert found["at"] == "2031-03-10 19:30:00"
    assert "2031-03-10" in cli("recall", "plumber").out
    assert "2031-03-10 19:30" in cli("messages").out
    assert cli.json("recall", "plumber")["items"][0]["at"] == EVENING
    assert "2031-03-11 02:30:00" in cli("messages", "--json").out


def test_a_time_without_an_offset_is_the_users_at_the_terminal_and_in_tools(cli, said, chats):
    cli.json("config", "timezone", LOS_ANGELES)
    said((EVENING, PLUMBER))

    assert chats.terminal().search("plumber", until="2031-03-11") == [PLUMBER]
    assert cli.json("recall", "plumber", "--until", "2031-03-11")["items"]
    assert not cli.json("recall", "plumber", "--until", "2031-03-11T00:00Z")["items"]


def test_an_import_reads_a_time_without_an_offset_as_utc(cli, said):
    cli.json("config", "timezone", LOS_ANGELES)
    said(("2031-03-11 02:30", PLUMBER))

    assert cli.json("recall", "plumber")["items"][0]["at"] == EVENING


@pytest.mark.parametrize("question", ["what did I do yesterday?", "Was habe ich gestern gemacht?"])
def test_yesterday_in_auckland_is_not_this_morning(cli, said, question):
    cli.json("config", "timezone", AUCKLAND)
    said(
        ("2031-03-10T09:00+13:00", "I went kayaking with Tama."),
        ("2031-03-11T09:00+13:00", "I went running with Mere."),
    )

    found = cli.json("recall", question, "--now", "2031-03-11T18:00")

    assert "kayaking" in found["items"][0]["text"]


@pytest.mark.parametrize(
    ("zone", "at", "tomorrow"),
    [
        (LOS_ANGELES, "2031-03-09T07:30Z", "2031-03-09"),  # 23:30, before the clocks go forward
        (LOS_ANGELES, "2031-03-10T07:30Z", "2031-03-11"),  # 00:30, after they did
        ("Pacific/Kiritimati", "2031-03-10T10:30Z", "2031-03-12"),
        ("Pacific/Pago_Pago", "2031-03-10T10:30Z", "2031-03-10"),
    ],
)
def test_tomorrow_across_daylight_saving_and_the_date_line(cli, said, home, zone, at, tomorrow):
    cli.json("config", "timezone", zone)
    said((at, "Der Klempner kommt morgen."))

    assert days_named(home) == {tomorrow}


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        (LOS_ANGELES, date(2031, 3, 9), 23),
        (LOS_ANGELES, date(2031, 11, 2), 25),
        ("America/Sao_Paulo", date(2018, 11, 4), 23),  # It had no midnight.
        ("Pacific/Apia", date(2011, 12, 30), 0),  # Samoa crossed the date line.
    ],
)
def test_a_day_is_as_long_as_the_zone_makes_it(zone, day, hours):
    start, end = (time.start_of(day + timedelta(n), time.find_zone(zone)) for n in (0, 1))

    assert end - start == timedelta(hours=hours)


@pytest.mark.skipif(not hasattr(system_time, "tzset"), reason="needs a POSIX system")
def test_a_machine_zone_without_a_name_keeps_its_daylight_saving(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "PST8PDT,M3.2.0,M11.1.0")
            system_time.tzset()
            zone = time.machine_zone()
            instants = [datetime(2031, 11, 2, hour, 30, tzinfo=UTC) for hour in (8, 9)]
            shown = [each.astimezone(zone).isoformat() for each in instants]
    finally:
        system_time.tzset()

    assert shown == ["2031-11-02T01:30:00-07:00", "2031-11-02T01:30:00-08:00"]


def test_a_change_of_zone_dates_the_index_again_and_keeps_its_vectors(cli, said, home):
    said(*[(EVENING, f"{PLUMBER} Flat {n}.") for n in range(450)])
    with closing(sqlite3.connect(home.store)) as db, db:
        db.execute("DELETE FROM unembedded")
    assert days_named(home) == {"2031-03-12"}

    cli.json("config", "timezone", LOS_ANGELES)
    assert days_named(home) == {"2031-03-11"}
    cli.json("config", "timezone", "--unset")
    assert days_named(home) == {"2031-03-12"}
    with closing(sqlite3.connect(home.store)) as db:
        assert not db.execute("SELECT 1 FROM unembedded").fetchall()


def test_a_change_in_hermes_is_followed_in_the_background_once_the_lock_is_free(said, home):
    said(*[(EVENING, f"{PLUMBER} Flat {n}.") for n in range(450)])
    with closing(Engine(home.store, HermesHost(home), resident=True)) as engine:
        engine.store()
        configure_hermes(home, f"timezone: {LOS_ANGELES}\n")
        with closing(sqlite3.connect(home.store)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            with engine.store().read(OPERATOR) as gate:
                assert str(gate.zone) == LOS_ANGELES and not dating.has_backlog(gate)

        engine.store()
        engine.background.wait("reindexing")

    assert days_named(home) == {"2031-03-11"}


def test_machines_that_disagree_leave_the_index_alone_until_one_falls_silent(
    cli, said, home, monkeypatch
):
    monkeypatch.setenv("TZ", LOS_ANGELES)
    said((EVENING, PLUMBER))
    monkeypatch.setenv("TZ", "UTC")

    cli.json("recall", "plumber")
    assert days_named(home) == {"2031-03-11"}

    later = time.now() + timedelta(days=4)
    monkeypatch.setattr(time, "now", lambda: later)
    cli.json("recall", "plumber")
    assert days_named(home) == {"2031-03-12"}


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("Pacific/Aukland", AUCKLAND),
        ("los angeles", LOS_ANGELES),
        ("Europe", "Europe/"),
        ("UTC+2", "UTC"),
        ("../zone", "IANA name"),
    ],
)
def test_an_unknown_zone_is_refused_with_near_matches(cli, home, typed, hint):
    run = cli("config", "timezone", typed)

    assert run.code == 1 and hint in run.err.partition(";")[2]
    assert settings_file.given(home.store) == {}


def test_an_unknown_zone_in_a_file_is_named_in_status_and_the_chat_goes_on(cli, said, home, chats):
    said((EVENING, PLUMBER))
    settings_file.path_for(home.store).write_text('{"timezone": "Pacific/Aukland"}')
    configure_hermes(home, f"timezone: {LOS_ANGELES}\n")

    assert "- 2031-03-10 " in chats.terminal().say("When is the plumber coming?")
    status = cli("status").out
    assert "'Pacific/Aukland'" in status and f"did you mean {AUCKLAND}" in status
    assert cli("config", "context_budget", 3000).code == 0
