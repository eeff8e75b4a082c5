"""A database that is wrong, away, slow, read-only, or holds what Deltos did not write."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from deltos.features.sync import log_rows, postgres
from deltos.features.sync.postgres import PostgresLog
from deltos.features.sync.remotes import PostgresRemote
from deltos.model.errors import Conflict, RemoteFailure
from deltos.model.settings import without_password
from tests.support.postgres import PASSWORD, free_port


def one_line_failure(run, code=1):
    assert run.code == code and len(run.err.splitlines()) == 1, run.err
    return run.err


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mysql://ann:s3cr3t@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=s3cr3t",
        "postgresql://ann:s3@cr3t@127.0.0.1:{port}/db",
        "postgresql://ann:s3/cr3t@127.0.0.1:{port}/db",
        "postgresql://ann:53/cr3t@127.0.0.1:{port}/db",
        "postgresql://ann:s3%cr3t@127.0.0.1:{port}/db",
        "postgresql://ann:s3cr3t@127.0.0.1:port/db",
        "postgresql://ann:s3cr3t@[::1/db",
    ],
)
def test_a_malformed_url_is_named_without_its_password(cli, home, url):
    url = url.format(port=free_port())
    run = cli("sync", "--postgres", url, "--json")
    assert run.code and "not a PostgreSQL URL" in run.err
    assert "cr3t" not in run.out + run.err + without_password(url)


def test_an_unknown_parameter_is_named(cli, home):
    url = f"postgresql://ann:s3cr3t@127.0.0.1:{free_port()}/db?sslmode=require&colour=green"
    run = cli("sync", "--postgres", url, "--json")
    assert run.code and "'colour'" in run.err and "cr3t" not in run.out + run.err


def test_hints_for_other_clients_pools_are_ignored(laptop):
    for hints in ("pgbouncer=true", "supa=base-pooler.x&connect_timeout=20&connection_limit=1"):
        laptop.memory.remember(f"Connects with {hints}")
        assert laptop.sync(postgres=laptop.url + "?&"["?" in laptop.url] + hints)["sent"]


@pytest.mark.parametrize(
    ("url", "server"),
    [
        ("postgres://ann:a%2Fb@db.example/memory?sslmode=require", "db.example/memory"),
        ("postgresql://[::1]:5433,b.example:5434/memory", "[::1]:5433,b.example:5434/memory"),
        ("postgresql:///memory?host=/run/db&password=s3cr3t", "/run/db/memory"),
        (" postgresql://ann:s3?cr#3t@db.example \n", "db.example/"),
    ],
)
def test_an_address_shows_neither_user_nor_password(url, server):
    assert PostgresRemote.parse(url, "work").name == f"postgresql://{server}#work"


def test_a_wrong_password_is_never_printed_or_stored(cli, home, database):
    url = database.server.url(database.name, password="wr0ng-pear")
    cli("init")
    cli("config", "postgres_url", url)
    runs = [cli("sync"), cli("status"), cli("status", "--json"), cli("config")]
    assert "password authentication failed" in one_line_failure(runs[0])
    assert "password authentication failed" in runs[2].out
    assert "wr0ng-pear" not in "".join(run.out + run.err for run in runs)
    files = [path for path in home.root.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"wr0ng-pear" in path.read_bytes()] == ["config.json"]


def test_the_password_may_come_from_the_environment(cli, database, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert cli("sync", "--postgres", database.url.replace(f":{PASSWORD}", "")).code == 0


def test_a_missing_database_and_a_closed_port_are_named(cli, home, database):
    run = cli("sync", "--postgres", database.server.url("elsewhere"))
    assert 'database "elsewhere" does not exist' in one_line_failure(run)
    run = cli("sync", "--postgres", f"postgresql://ann@127.0.0.1:{free_port()}/db")
    assert "could not be reached" in one_line_failure(run)
    assert not home.store.exists()


def test_with_no_remote_it_says_how_to_name_one(cli, home):
    assert "--postgres URL" in one_line_failure(cli("sync"))
    assert not home.store.exists()


def test_a_newer_schema_is_left_alone(laptop, database):
    laptop.sync()
    database.execute("INSERT INTO deltos.migrations VALUES (99)")
    laptop.memory.remember("Drinks oolong")
    with pytest.raises(RemoteFailure, match=r"version 99.*Upgrade Deltos"):
        laptop.sync()
    assert database.dump() == ""


def test_a_database_that_cannot_hold_every_language_is_refused(laptop, server):
    narrow = server.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(RemoteFailure, match="LATIN1"):
        laptop.sync(postgres=narrow.url)


def test_a_read_only_database_is_read_and_loses_nothing(laptop, desk, database, meet):
    laptop.memory.remember("Drinks oolong")
    laptop.sync()
    desk.memory.remember("Keeps two goats")
    with database.read_only(), pytest.raises(RemoteFailure, match="read-only"):
        desk.sync()
    assert len(desk.facts()) == 2
    status = desk.run("status")["postgres"]
    assert status["backlog"] == 1 and "read-only" in status["last_error"]
    meet(desk, laptop)
    status = desk.run("status")["postgres"]
    assert (status["backlog"], status["last_error"], len(laptop.facts())) == (0, None, 2)


def test_a_server_that_does_not_answer_is_given_up_on(laptop, desk, database, meet, monkeypatch):
    laptop.sync()
    laptop.memory.remember("Drinks oolong")
    with monkeypatch.context() as patch, psycopg.connect(database.url) as blocker:
        blocker.execute("LOCK deltos.log")
        patch.setattr(postgres, "ANSWER_SECONDS", 0.3)
        with pytest.raises(RemoteFailure, match="did not answer"):
            laptop.sync()
    meet(laptop, desk)
    assert desk.facts() == ["Drinks oolong"]


def test_a_port_that_never_speaks_is_given_up_on(laptop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://ann@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=2"
        with pytest.raises(RemoteFailure, match="timeout"):
            laptop.sync(postgres=url)


def test_a_server_killed_in_mid_batch_loses_and_doubles_nothing(
    laptop, desk, database, meet, monkeypatch
):
    monkeypatch.setattr(log_rows, "PAGE_ROWS", 4)
    laptop.sync()
    database.execute(
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_sleep(50); RETURN NEW; END';
           CREATE TRIGGER stall AFTER INSERT ON deltos.log FOR EACH ROW
           WHEN (NEW.content ~ 'Crate 6') EXECUTE FUNCTION stall()"""
    )
    for number in range(10):
        laptop.memory.remember(f"Crate {number}")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(laptop.sync)
        stalled = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        while not (database.execute(stalled) or job.done()):
            pass
        database.server.kill()
    assert "was lost" in str(job.exception())
    assert 0 < laptop.run("status")["postgres"]["backlog"] < 10
    database.server.start()
    database.execute("DROP TRIGGER stall ON deltos.log")
    meet(laptop, desk)
    assert len(desk.facts()) == 10
    sent = database.execute("SELECT content FROM deltos.log WHERE kind = 'version' ORDER BY seq")
    assert [json.loads(words)["text"] for (words,) in sent] == [f"Crate {n}" for n in range(10)]


def test_a_restore_during_a_sync_skips_nothing(laptop, desk, meet, tmp_path, monkeypatch):
    laptop.sync()
    laptop.memory.backup(tmp_path / "backup.db")
    laptop.memory.remember("Drinks oolong")
    append = PostgresLog.append

    def restored_meanwhile(*given):
        laptop.memory.restore(tmp_path / "backup.db", apply=True)
        return append(*given)

    with monkeypatch.context() as patch, pytest.raises(Conflict, match="restored"):
        patch.setattr(PostgresLog, "append", restored_meanwhile)
        laptop.sync()
    laptop.memory.remember("Keeps two goats")
    meet(laptop, desk)
    assert laptop.facts() == desk.facts() == ["Drinks oolong", "Keeps two goats"]


def test_a_row_that_the_server_refuses_blocks_no_other(laptop, desk, database, meet):
    laptop.sync()
    database.execute("ALTER TABLE deltos.log ADD CONSTRAINT picky CHECK (content !~ 'anchovies')")
    for text in ("Drinks oolong", "Likes anchovies", "Keeps two goats"):
        laptop.memory.remember(text)
    [aside] = laptop.sync()["set_aside"]
    desk.sync()
    assert desk.facts() == ["Drinks oolong", "Keeps two goats"]
    status = laptop.run("status")
    assert status["postgres"]["set_aside"] == 1 and aside["what"] in str(status["concerns"])
    assert "anchovies" not in str(status)
    database.execute("ALTER TABLE deltos.log DROP CONSTRAINT picky")
    assert laptop.sync(retry=True)["set_aside"] == []
    meet(laptop, desk)
    assert len(desk.facts()) == 3


@pytest.mark.parametrize(
    "damage",
    [
        "body = 'not json'",
        "body = '[1]'",
        "body = repeat('[', 100000)",
        "kind = 'poem'",
        "key = 'another'",
        "clock = -1",
        """body = replace(body, '"fact"', '"poem"')""",
        "body = replace(body, 'person:user', 'whoever')",
        """content = '{"text": 5}'""",
        """content = '{"text": "' || repeat('x', 1100000) || '"}'""",
    ],
)
def test_a_malformed_row_is_refused_and_reported(laptop, database, cli, damage):
    for text in ("Drinks oolong", "Likes anchovies", "Keeps two goats"):
        laptop.memory.remember(text)
    laptop.sync()
    [(seq,)] = database.execute("SELECT seq FROM deltos.log WHERE content ~ 'anchovies'")
    database.execute(f"UPDATE deltos.log SET {damage} WHERE seq = {seq}")
    run = cli("sync", "--postgres", database.url)
    assert run.code == 1 and f"row {seq} (" in run.out
    assert sorted(f["content"] for f in cli.json("facts")) == ["Drinks oolong", "Keeps two goats"]
    assert f"row {seq} (" in cli("status").out and cli("verify").code == 0
