"""What travels between machines, and what stays."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from deltos.features.sync import log_rows
from deltos.features.sync.postgres import PostgresLog
from deltos.model.errors import InvalidInput
from deltos.store import curation_state


def test_a_new_machine_starts_with_one_command(laptop, database, cli, home):
    laptop.chats.terminal().say("The kiln key hangs behind the Żółw 🐢 poster")
    laptop.sync()
    assert not home.store.exists()
    run = cli("sync", "--postgres", database.url)
    assert run.code == 0 and "#default: sent 0, received" in run.out
    assert "Żółw 🐢" in cli.json("recall", "kiln key")["items"][0]["text"]
    assert "nothing new" in cli("sync", "--postgres", database.url).out


def test_stores_that_were_made_separately_meet(laptop, desk, meet):
    laptop.memory.remember("Drinks oolong")
    laptop.run("card set", card=["Keeps two goats"])
    desk.memory.put("Fire at 1,240 degrees", name="glaze", workspace="studio")
    desk.chats.terminal().say("The van is due on Friday")
    meet(laptop, desk)
    assert laptop.served() == desk.served()
    assert desk.facts() == ["Drinks oolong", "Keeps two goats"]
    assert desk.run("cards")[0]["items"] == ["Keeps two goats"]
    assert laptop.memory.read("glaze", workspace="studio").text == "Fire at 1,240 degrees"
    assert laptop.chats.terminal().search("van") == ["The van is due on Friday"]


def test_audiences_hold_on_the_other_machine(laptop, desk, meet):
    laptop.chats.direct("1001", "Ann").say("My locker is 62")
    laptop.chats.group("-5", "1001", "Ann").say("The picnic locker is 7")
    laptop.chats.direct("1002", "Bo").say("Hello")
    meet(laptop, desk)
    assert set(desk.chats.direct("1001").search("locker")) == {
        "My locker is 62",
        "The picnic locker is 7",
    }
    assert desk.chats.group("-5", "1001").search("locker") == ["The picnic locker is 7"]
    assert desk.chats.direct("1002").search("locker") == []


def test_a_session_keeps_its_title_its_pin_and_its_latest_activity(laptop, desk, meet):
    chat = laptop.chats.terminal(session="s1", session_title="Kiln repairs")
    chat.say("First")
    meet(laptop, desk)
    chat.say("Second")
    laptop.run("sessions pin", session="s1")
    meet(laptop, desk)
    [(title, pinned, updated)] = desk.rows("SELECT title, pinned, updated_at FROM sessions")
    assert (title, pinned, [(updated,)]) == (
        "Kiln repairs",
        1,
        desk.rows("SELECT max(at) FROM versions"),
    )
    desk.run("sessions unpin", session="s1")
    meet(desk, laptop)
    assert laptop.rows("SELECT pinned FROM sessions") == [(0,)]


def test_a_changeset_larger_than_a_batch_arrives_whole(laptop, desk, meet, monkeypatch, lines_file):
    monkeypatch.setattr(log_rows, "PAGE_ROWS", 3)
    laptop.run("import jsonl", file=lines_file(*(f"Line {i}" for i in range(9))), apply=True)
    meet(laptop, desk)
    assert len(desk.served()) == 9


def test_pages_are_cut_by_size(laptop, desk, monkeypatch):
    for number in range(6):
        laptop.memory.put(f"{number} " + "clay " * 200_000)
    laptop.sync()
    pages, read = [], PostgresLog.read
    monkeypatch.setattr(PostgresLog, "read", lambda *given: pages.append(read(*given)) or pages[-1])
    desk.sync()
    assert max(sum(len(row.content or "") for row in page) for page in pages) < 5.1e6
    assert desk.served() == laptop.served()


def test_a_slow_commit_is_not_passed_by_a_later_one(laptop, desk, machine, database, meet):
    """With a sequence, the reader would see the later number first and skip the earlier."""
    reader = machine("reader")
    meet(laptop, desk, reader)
    database.execute(
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
           CREATE TRIGGER stall AFTER INSERT ON deltos.log FOR EACH ROW
           WHEN (NEW.content ~ 'Slow') EXECUTE FUNCTION stall()"""
    )
    laptop.memory.remember("Slow boat")
    desk.memory.remember("Fast train")
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with ThreadPoolExecutor() as pool, psycopg.connect(database.url) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(7)")
        jobs = []
        for each in (laptop, desk):
            jobs.append(pool.submit(each.sync))
            while database.execute(waiting)[0][0] < len(jobs) and not jobs[-1].done():
                pass
        reader.sync()
    assert all(job.result()["sent"] for job in jobs)
    reader.sync()
    assert reader.facts() == ["Fast train", "Slow boat"]


def test_many_stores_create_the_schema_and_sync_at_once(machine):
    machines = [machine(f"m{number}") for number in range(8)]
    for number, each in enumerate(machines):
        each.memory.remember(f"Crate {number}")
    with ThreadPoolExecutor(8) as pool:
        for _ in range(2):
            list(pool.map(lambda each: each.sync(), machines))
    assert all(len(each.facts()) == 8 for each in machines)


class TestConcurrentCorrections:
    @pytest.fixture
    def contested(self, laptop, desk, meet, clock_off_by):
        laptop.run("card set", card=["Standup is at 9"])
        meet(laptop, desk)
        ref = laptop.run("facts")[0]["ref"]
        with clock_off_by(hours=3):
            laptop.memory.correct(ref, "Standup is at 10")
        desk.memory.correct(ref, "Standup is at 11")
        meet(laptop, desk)

    def test_both_survive_and_all_serve_the_same(self, contested, laptop, desk):
        for each in (laptop, desk):
            assert each.facts() == each.run("cards")[0]["items"] == ["Standup is at 10"]
            [rivalry] = each.run("sync rivals")
            assert rivalry["rival"]["text"] == "Standup is at 11"
            assert "deltos sync rivals" in [c["fix"] for c in each.run("status")["concerns"]]

    @pytest.mark.parametrize("side", ["served", "rival"])
    def test_settling_reaches_all_and_moves_the_card(self, contested, laptop, desk, meet, side):
        chosen = desk.run("sync rivals")[0][side]
        desk.run("sync keep", ref=chosen["ref"])
        meet(desk, laptop)
        for each in (laptop, desk):
            assert each.facts() == each.run("cards")[0]["items"] == [chosen["text"]]
            assert each.rows("SELECT id FROM versions WHERE standing = 1") == []

    def test_the_command_line_shows_both(self, contested, laptop, cli):
        shown = cli("--db", laptop.home.store, "sync", "rivals").out
        assert "Standup is at 10" in shown and "Standup is at 11" in shown

    def test_a_record_without_a_rival_cannot_be_settled(self, laptop):
        with pytest.raises(InvalidInput, match="has no rival"):
            laptop.run("sync keep", ref=laptop.memory.remember("Drinks oolong").ref)

    def test_a_later_correction_wins_whatever_its_clock(self, laptop, desk, meet, clock_off_by):
        fact = laptop.memory.remember("Van is red")
        meet(laptop, desk)
        with clock_off_by(days=-400):
            desk.memory.correct(fact.ref, "Van is grey")
        meet(desk, laptop)
        assert laptop.facts() == ["Van is grey"] and laptop.run("sync rivals") == []


class TestAliases:
    def peer_of(self, machine, alias):
        return machine.rows(f"SELECT peer_id FROM aliases WHERE alias = '{alias}'")

    @pytest.mark.parametrize("first", [0, 1])
    def test_a_new_machines_defaults_yield_to_a_choice(self, laptop, desk, meet, first):
        laptop.run("peer add", id="user", display_name="Ann")
        laptop.run("alias add", alias="telegram:1001", peer="user")
        desk.chats.terminal().say("Hello")
        desk.chats.direct("1001", "ann_t").say("My locker is 62")
        meet(*[laptop, desk][:: 1 - 2 * first])
        for each in (laptop, desk):
            assert each.rows("SELECT display_name FROM peers WHERE id = 'user'") == [("Ann",)]
            assert each.recall("locker", peer="user") == ["My locker is 62"]

    def test_a_later_change_wins_whatever_its_clock(self, laptop, desk, meet, clock_off_by):
        for peer in ("ann", "bo"):
            laptop.run("peer add", id=peer)
        with clock_off_by(days=400):
            laptop.run("alias add", alias="mail:a", peer="ann")
            meet(laptop, desk)
        desk.run("alias add", alias="mail:a", peer="bo")
        meet(desk, laptop)
        assert self.peer_of(laptop, "mail:a") == self.peer_of(desk, "mail:a") == [("bo",)]

    def test_unlinking_beats_a_concurrent_move(self, laptop, desk, meet):
        for peer in ("ann", "bo"):
            laptop.run("peer add", id=peer)
        laptop.run("alias add", alias="mail:a", peer="ann")
        meet(laptop, desk)
        laptop.run("alias remove", alias="mail:a")
        desk.run("alias add", alias="mail:a", peer="bo")
        meet(laptop, desk)
        assert self.peer_of(laptop, "mail:a") == self.peer_of(desk, "mail:a") == []


class TestRemovals:
    @pytest.fixture
    def imported(self, laptop, desk, meet, lines_file):
        file = lines_file("The heron nests by the weir", "The weir is low")
        result = laptop.run("import jsonl", file=file, apply=True)
        meet(laptop, desk)
        return file, result["run"]

    def test_pruning_stays_on_its_machine(self, imported, laptop, desk, meet, database):
        laptop.run("prune", older_than=30, apply=True)
        meet(laptop, desk)
        database.execute("DELETE FROM deltos.namespaces")  # so that everything is read again
        meet(desk, laptop)
        assert laptop.served() == {} and len(desk.served()) == 2

    def test_a_fact_is_served_where_its_evidence_was_pruned(self, imported, laptop, desk, meet):
        laptop.run("prune", older_than=30, apply=True)
        source = desk.memory.recall("heron").items[0].ref
        desk.memory.put("Birds live at the weir", derives=[source], audience="person:ann")
        meet(desk, laptop)
        assert [text for text, *_ in laptop.served().values()] == ["Birds live at the weir"]
        assert laptop.rows("SELECT id FROM versions WHERE text LIKE '%heron%'") == []

    def test_an_undone_import_goes_everywhere(
        self, imported, laptop, desk, meet, machine, database
    ):
        laptop.memory.undo(imported[1], apply=True)
        late = machine("late")
        meet(laptop, desk, late)
        assert "weir" not in database.dump()
        for each in (laptop, desk, late):
            assert each.served() == {} and each.run("sessions") == []
            assert each.rows("SELECT id FROM peers WHERE id = 'ann'") == []

    def test_it_can_be_imported_again(self, imported, laptop, desk, meet):
        laptop.memory.undo(imported[1], apply=True)
        meet(laptop, desk)
        laptop.run("import jsonl", file=imported[0], apply=True)
        meet(laptop, desk)
        assert len(desk.recall("weir", peer="ann")) == 2
        assert [session["id"] for session in desk.run("sessions")] == ["old-chat"]


class TestCopiesAndRestores:
    def test_a_restored_store_gets_its_own_later_work_back(self, laptop, desk, meet, tmp_path):
        laptop.memory.remember("Drinks oolong")
        laptop.sync()
        laptop.memory.backup(tmp_path / "backup.db")
        laptop.memory.remember("Keeps two goats")
        laptop.sync()
        laptop.memory.restore(tmp_path / "backup.db", apply=True)
        laptop.memory.remember("Plays the oboe")  # under a changeset number that was used before
        meet(laptop, desk)
        assert (
            laptop.facts() == desk.facts() == ["Drinks oolong", "Keeps two goats", "Plays the oboe"]
        )

    def test_a_copied_store_is_another_machine(self, laptop, machine, meet, tmp_path):
        laptop.memory.remember("Drinks oolong")
        laptop.sync()
        laptop.close()
        shutil.copytree(laptop.home.root, tmp_path / "twin")
        twin = machine("twin")
        laptop.memory.remember("Keeps two goats")
        twin.memory.remember("Plays the oboe")
        meet(laptop, twin)
        assert len(laptop.facts()) == 3 and laptop.served() == twin.served()

    def test_a_server_that_lost_its_end_is_refilled(self, laptop, desk, meet, machine, database):
        laptop.memory.remember("Drinks oolong")
        meet(laptop, desk)
        [(kept,)] = database.execute("SELECT max(seq) FROM deltos.log")
        laptop.memory.remember("Keeps two goats")
        meet(laptop, desk)
        database.execute("DELETE FROM deltos.log WHERE seq > %s", kept)
        other = machine("other")
        for text in ("Plays the oboe", "Rows on Sundays"):  # takes the lost rows' numbers
            other.memory.remember(text)
        other.sync()
        assert desk.sync()["refilled"]
        meet(desk, other)
        assert len(desk.facts()) == 4 and desk.served() == other.served()


def test_a_decision_stays_on_its_machine_and_only_its_effect_travels(laptop, desk, meet):
    laptop.chats.terminal().say("Hello")
    for account in ("1001", "1002"):
        laptop.chats.direct(account).say("Hello")
        with laptop.store.write_state() as writer:
            curation_state.add_question(writer, f"telegram:{account}", "user")
    meet(laptop, desk)
    first, second = (question["id"] for question in laptop.run("questions"))

    assert laptop.run("reject", ids=[first])["changeset"]
    assert laptop.sync()["sent"] == 0

    laptop.run("approve", ids=[second])
    meet(laptop, desk)
    assert {a["alias"]: a["peer_id"] for a in desk.run("aliases")}["telegram:1002"] == "user"
    assert "answered" not in str(desk.run("history"))
