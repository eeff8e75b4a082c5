"""Machines on release 0.1 beside upgraded ones, and what format 2 adds to a sync."""

import json

import pytest

from deltos.features.sync import postgres
from deltos.hosts.hermes.home import Home
from deltos.model.errors import RemoteFailure
from tests.support.files import files_holding


@pytest.fixture
def old(release, tmp_path, database):
    """Runs the release on a machine, which `machine(name)` later upgrades."""

    class OldMachine:
        def __init__(self, name, url=database.url, namespace="default"):
            self.store = Home(tmp_path / name).store
            self.sync_command = ("sync", "--postgres", url, "--namespace", namespace)

        def run(self, *arguments):
            return release.json(self.store, *arguments)

        def remember(self, *facts):
            code = "import sys, deltos\nwith deltos.Memory.open(sys.argv[1]) as memory:\n"
            release.script(f"{code} for fact in {facts!r}: memory.remember(fact)", self.store)

        def sync(self):
            return self.run(*self.sync_command)["exchanges"][0]

        def refusal(self):
            done = release(self.store, *self.sync_command)
            assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
            return done.stderr

    return OldMachine


def profile(machine):
    return {line["text"]: line["pinned"] for line in machine.run("profile")}


def test_the_release_is_told_to_upgrade_and_then_catches_up(old, machine, meet, database):
    left_behind, neighbour = old("desk"), old("neighbour", namespace="other")
    left_behind.remember("Drinks oolong", "Grows quillwort", "Owns a zibeline coat")
    left_behind.sync()
    neighbour.remember("Plays the oboe")
    neighbour.sync()

    laptop = machine("laptop")
    laptop.sync()
    assert laptop.facts() == ["Drinks oolong", "Grows quillwort", "Owns a zibeline coat"]
    laptop.memory.forget(about="quillwort", apply=True)
    laptop.memory.forget(about="zibeline", erase=True, apply=True)
    laptop.memory.remember("Is allergic to peanuts", applies_to=["satay"])
    laptop.sync()

    left_behind.remember("Cycles to work")
    log = database.dump()
    said = left_behind.refusal()
    assert "upgraded to format 2" in said and "Upgrade Deltos on this machine" in said
    assert said.strip().endswith("forgotten elsewhere"), "the release cuts long messages"
    assert "upgraded to format 2" in json.dumps(left_behind.run("status"))
    assert "upgraded to format 2" in old("newcomer").refusal()
    assert database.dump() == log

    neighbour.remember("Sings bass")
    assert neighbour.sync()["sent"]
    second = old("second", namespace="other")
    second.sync()
    assert len(second.run("facts")) == 2
    assert old("third", namespace="brand-new").sync()["set_aside"] == []

    desk = machine("desk")
    desk.sync()
    assert desk.facts() == ["Cycles to work", "Drinks oolong", "Is allergic to peanuts"]
    assert "peanuts" in desk.memory.context("satay").text
    meet(laptop, desk)
    assert laptop.served() == desk.served()
    assert "zibeline" not in database.dump() and "quillwort" not in database.dump()
    assert files_holding("zibeline", desk.home.root) == []


def test_a_sync_of_the_release_that_is_under_way_drops_no_cue(release, old, machine, database):
    left_behind, laptop = old("desk"), machine("laptop")
    left_behind.remember("Drinks oolong")
    left_behind.sync()
    fact = laptop.memory.remember("Is allergic to peanuts", applies_to=["satay"])
    laptop.run("profile pin", ref=fact.ref)
    laptop.sync()
    [(number,)] = database.execute("SELECT id FROM deltos.namespaces")
    # As if it had looked the namespace up just before the upgrade.
    release.script(
        "import sys, deltos\nfrom deltos.sync.postgres.log import Log\n"
        f"Log._claim = lambda *_: {number}\n"
        "deltos.Memory.open(sys.argv[1]).run('sync', postgres=sys.argv[2])",
        left_behind.store,
        database.url,
    )

    desk = machine("desk")
    assert desk.sync()["set_aside"] == []
    assert desk.rows("SELECT cues FROM statements WHERE cues <> ''") == [("satay",)]
    assert profile(desk)["Is allergic to peanuts"]
    assert desk.served() == laptop.served()


def test_a_role_of_its_own_upgrades_its_namespace_once_the_schema_is_ready(old, machine, database):
    old("admin", namespace="admin").sync()
    (ann, ann_url), (bo, bo_url) = database.new_role(), database.new_role()
    database.execute(f"GRANT USAGE ON SCHEMA deltos TO {ann}, {bo}")
    anns_desk = old("desk", ann_url, "ann")
    anns_desk.remember("Drinks oolong")
    anns_desk.sync()

    laptop = machine("laptop", ann_url)
    with pytest.raises(RemoteFailure, match="Sync any namespace once as that role"):
        laptop.sync(namespace="ann")
    machine("spare").sync(namespace="spare")
    assert anns_desk.sync()["set_aside"] == []
    laptop.sync(namespace="ann")

    assert laptop.facts() == ["Drinks oolong"]
    assert "Upgrade Deltos on this machine" in anns_desk.refusal()
    assert "belongs to another database role" in old("bo", bo_url, "ann").refusal()
    assert old("bo", bo_url, "bo").sync()["set_aside"] == []


def test_a_namespace_of_a_later_format_is_left_alone(laptop, database):
    laptop.sync()
    database.execute("UPDATE deltos.namespaces SET format = 99")
    laptop.memory.remember("Drinks oolong")
    with pytest.raises(RemoteFailure, match=r"format 99.*Upgrade Deltos"):
        laptop.sync()
    assert "oolong" not in database.dump()


def test_an_upgrade_during_a_sync_stops_it(laptop, desk, database, monkeypatch):
    laptop.memory.remember("Drinks oolong")
    laptop.sync()
    read = postgres.PostgresLog.read

    def upgrade_and_read(log, position):
        database.execute("UPDATE deltos.namespaces SET format = 99")
        return read(log, position)

    monkeypatch.setattr(postgres.PostgresLog, "read", upgrade_and_read)
    with pytest.raises(RemoteFailure, match="format 99"):
        desk.sync()
    assert desk.facts() == []


def test_pins_and_dismissals_are_synced_and_so_is_their_undoing(laptop, desk, meet, database):
    laptop.chats.terminal().say("I am allergic to peanuts")
    [line] = laptop.run("profile")
    fact = laptop.memory.remember("Drinks oolong", applies_to=["teahouse"])
    changes = [
        laptop.run("profile pin", ref=fact.ref),
        laptop.run("profile dismiss", ref=line["ref"]),
    ]
    meet(laptop, desk)
    assert profile(desk) == {"Drinks oolong": True}
    [(row,)] = database.execute("SELECT l::text FROM deltos.log l WHERE body ~ 'dismissal'")
    assert "allergic" not in row and "peanuts" not in row

    for change in changes:
        laptop.run("undo", changeset=change["changeset"], apply=True)
    meet(laptop, desk)
    assert profile(desk) == profile(laptop)
    assert line["text"] in profile(desk) and not any(profile(desk).values())
    assert desk.rows("SELECT cues FROM statements WHERE cues <> ''") != []


def test_an_erasure_takes_cues_from_every_machine_and_the_server(laptop, desk, meet, database):
    fact = laptop.memory.remember("Is allergic to peanuts", applies_to=["zibelin"])
    laptop.run("profile pin", ref=fact.ref)
    meet(laptop, desk)
    assert "zibelin" in database.dump()
    assert desk.rows("SELECT cues FROM statements") == [("zibelin",)]

    laptop.memory.forget(fact.ref, erase=True, apply=True)
    meet(laptop, desk)

    assert "zibelin" not in database.dump()
    assert files_holding("zibelin", laptop.home.root, desk.home.root) == []


def test_a_machine_on_the_release_gets_the_remainder_once_it_is_upgraded(
    old, machine, meet, database, lines_file
):
    left_behind = old("desk")
    file = lines_file("I collect triangular stamps. The van is grey.")
    left_behind.run("import", "jsonl", file, "--apply")
    left_behind.sync()
    laptop = machine("laptop")
    laptop.sync()
    laptop.memory.forget(about="triangular stamps", erase=True, apply=True)
    laptop.sync()
    assert "Upgrade Deltos" in left_behind.refusal()

    desk = machine("desk")
    meet(desk, laptop)

    assert [message["content"] for message in desk.run("messages")] == ["The van is grey."]
    assert laptop.served() == desk.served() and "triangular" not in database.dump()
    assert files_holding("triangular", desk.home.root) == []
