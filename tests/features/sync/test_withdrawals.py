"""A forgetting reaches every machine, and wins."""

import pytest

from deltos.features.sync.postgres import PostgresLog

STAMPS = "Collects triangular stamps"


@pytest.fixture
def shared(laptop, desk, meet):
    fact = laptop.memory.remember(STAMPS)
    meet(laptop, desk)
    return fact.ref


def test_an_erase_leaves_no_words_anywhere(laptop, desk, meet, database):
    chat = laptop.chats.terminal(session_title="About triangular stamps")
    chat.begin("I collect triangular stamps")
    chat.tool("memory_conclude", content=STAMPS)
    chat.end("Triangular stamps, lovely.")
    chat.say("The van is grey")
    meet(laptop, desk)
    assert "riangular" in database.dump() and b"riangular" in laptop.files()
    desk.memory.forget(desk.run("facts")[0]["ref"], erase=True, apply=True)
    meet(desk, laptop)
    assert "riangular" not in database.dump()
    assert b"riangular" not in laptop.files() + desk.files()
    assert laptop.recall("van") == ["The van is grey"]


def test_it_takes_the_echoes_on_a_machine_that_was_shown_it(shared, laptop, desk, meet, database):
    chat = desk.chats.terminal()
    assert STAMPS in chat.say("Any gift ideas?", "You collect triangular stamps, so an album.")
    chat.say("And for Bo?", "A kite.")
    meet(desk, laptop)
    laptop.memory.forget(shared, erase=True, apply=True)
    meet(laptop, desk)
    assert "angular" not in database.dump() and b"angular" not in laptop.files() + desk.files()
    assert len(laptop.served()) == len(desk.served()) == 3


def test_status_warns_until_it_has_left(shared, laptop):
    laptop.memory.forget(shared, apply=True)
    assert "A forgetting has not reached" in str(laptop.run("status")["concerns"])
    laptop.sync()
    assert "A forgetting has not reached" not in str(laptop.run("status")["concerns"])


def test_what_is_forgotten_before_a_sync_never_leaves(laptop, database):
    laptop.memory.forget(laptop.memory.remember(STAMPS).ref, apply=True)
    laptop.sync()
    assert database.execute("SELECT count(*) FROM deltos.log WHERE kind = 'version'") == [(1,)]
    assert "stamps" not in database.dump()


@pytest.mark.parametrize("forgetter_first", [True, False])
def test_it_beats_what_was_built_on_it_meanwhile(
    shared, laptop, desk, meet, database, forgetter_first
):
    laptop.memory.forget(shared, erase=True, apply=True)
    desk.memory.put("Gift idea: stamps", derives=[shared])
    desk.memory.correct(shared, "Collects round stamps")
    meet(*([laptop, desk] if forgetter_first else [desk, laptop]))
    assert laptop.served() == desk.served() == {}
    assert "stamps" not in database.dump()
    assert b"round stamps" not in laptop.files() + desk.files()


def test_a_sender_that_is_overtaken_by_an_erase_does_not_send_the_words(
    shared, laptop, desk, database, monkeypatch
):
    desk.memory.correct(shared, "Collects round stamps")
    laptop.memory.forget(shared, erase=True, apply=True)
    append, dumps = PostgresLog.append, []

    def overtaken(log, batch, position):
        if not dumps:
            dumps.append("")
            laptop.sync()
        receipt = append(log, batch, position)
        dumps.append(database.dump())
        return receipt

    monkeypatch.setattr(PostgresLog, "append", overtaken)
    desk.sync()
    assert len(dumps) > 2 and "stamps" not in "".join(dumps)


def test_it_takes_a_copy_that_was_imported_separately(laptop, desk, meet, database, lines_file):
    file = lines_file("The heron nests by the weir")
    for each in (laptop, desk):
        each.run("import jsonl", file=file, apply=True)
    desk.sync()
    laptop.memory.forget(laptop.memory.recall("heron").items[0].ref, erase=True, apply=True)
    meet(laptop, desk)
    assert laptop.served() == desk.served() == {} and "heron" not in database.dump()


def test_it_holds_against_an_import_on_a_new_machine(laptop, desk, meet, lines_file):
    file = lines_file("The heron nests by the weir")
    laptop.run("import jsonl", file=file, apply=True)
    laptop.memory.forget(laptop.memory.recall("heron").items[0].ref, apply=True)
    meet(laptop, desk)
    file.write_text(file.read_text().replace('"m0"', '"renumbered"'))
    desk.run("import jsonl", file=file, apply=True)
    assert desk.served() == {}


def test_it_holds_against_an_older_backup(shared, laptop, desk, meet, tmp_path):
    desk.memory.backup(tmp_path / "backup.db")
    laptop.memory.forget(shared, apply=True)
    meet(laptop, desk)
    desk.memory.restore(tmp_path / "backup.db", apply=True)
    assert desk.facts() == []
    meet(desk, laptop)
    assert laptop.facts() == desk.facts() == []


def test_it_holds_when_the_server_is_lost(shared, laptop, desk, meet, database):
    laptop.memory.forget(shared, erase=True, apply=True)
    laptop.sync()
    database.execute("DROP SCHEMA deltos CASCADE")
    meet(desk, laptop)  # The desk has not heard, and sends the words again.
    assert laptop.facts() == desk.facts() == [] and "stamps" not in database.dump()


def test_what_is_said_anew_stays_though_its_clock_is_behind(
    shared, laptop, desk, meet, clock_off_by
):
    laptop.memory.forget(shared, apply=True)
    meet(laptop, desk)
    with clock_off_by(hours=-6):
        desk.memory.remember(STAMPS)
    meet(desk, laptop)
    assert laptop.facts() == desk.facts() == [STAMPS]


def test_what_is_admitted_again_comes_back_everywhere(shared, laptop, desk, meet):
    forgetting = laptop.memory.forget(shared, apply=True)
    meet(laptop, desk)
    laptop.memory.undo(forgetting.changeset, apply=True)
    meet(laptop, desk)
    assert laptop.facts() == desk.facts() == [STAMPS]


def test_other_facts_from_the_same_words_survive_everywhere(laptop, desk, meet, machine):
    chat = laptop.chats.terminal()
    chat.begin("I collect stamps and I keep goats")
    for fact in ("Collects stamps", "Keeps goats"):
        chat.tool("memory_conclude", content=fact)
    chat.end()
    meet(laptop, desk)
    [stamps] = [fact["ref"] for fact in desk.run("facts") if "stamps" in fact["content"]]
    desk.memory.forget(stamps, apply=True)
    late = machine("late")
    meet(desk, laptop, late)
    assert laptop.facts() == desk.facts() == late.facts() == ["Keeps goats"]


def test_an_undone_turn_is_undone_everywhere(laptop, desk, meet):
    chat = laptop.chats.terminal()
    chat.say("The venue is Elm Hall")
    meet(laptop, desk)
    chat.provider.on_session_switch(chat.session, rewound=True)
    meet(laptop, desk)
    assert desk.recall("venue") == []


def test_two_machines_that_end_one_fact_differently_converge(laptop, desk, meet):
    paris = laptop.memory.remember("Lives in Paris")
    meet(laptop, desk)
    laptop.memory.end(paris.ref, on="2021-06-01", then="Lives in Lisbon")
    desk.memory.end(paris.ref, on="2022-02-01", then="Lives in Porto")
    meet(laptop, desk)

    assert laptop.served() == desk.served()
    for each in (laptop, desk):
        [then] = each.memory.recall("Was I in Paris in 2020?").items
        assert then.correction == "no longer true: held until 2022-02-01"
        assert each.recall("Paris") == ["Lives in Porto"]
        assert len(each.run("sync rivals")) == 1


MIXED = "I collect triangular stamps. My daughter is allergic to penicillin. The van is grey."


def messages(machine):
    return sorted(m["content"] for m in machine.run("messages") if m["role"] == "user")


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize("was_shared", [False, True])
def test_every_machine_has_the_same_remainder(
    laptop, desk, machine, meet, database, was_shared, erase
):
    laptop.chats.terminal().say(MIXED)
    if was_shared:
        meet(laptop, desk)
    laptop.memory.forget(about="triangular stamps", erase=erase, apply=True)
    late = machine("late")
    meet(laptop, desk, late)
    assert messages(late) == ["My daughter is allergic to penicillin. The van is grey."]
    assert laptop.served() == desk.served() == late.served()
    assert "triangular" not in database.dump()


@pytest.mark.parametrize("erase", [False, True])
def test_two_machines_that_cut_one_message_differently_serve_neither_part(
    laptop, desk, machine, meet, database, erase
):
    laptop.chats.terminal().say(MIXED)
    meet(laptop, desk)
    laptop.memory.forget(about="triangular stamps", erase=erase, apply=True)
    laptop.memory.forget(about="grey van", erase=erase, apply=True)
    desk.memory.forget(about="penicillin", erase=erase, apply=True)
    late = machine("late")
    meet(laptop, desk, late)
    assert laptop.served() == desk.served() == late.served() == {}
    assert "triangular" not in database.dump() and "penicillin" not in database.dump()
    assert not (erase and b"penicillin" in laptop.files() + late.files())


@pytest.mark.parametrize("was_forgotten", [False, True])
def test_an_erasure_reaches_a_forgotten_copy_that_only_another_machine_has(
    laptop, desk, meet, was_forgotten
):
    laptop.chats.terminal().say(MIXED, "So you collect triangular stamps.")
    [reply] = [each for each in laptop.run("messages") if each["role"] == "assistant"]
    laptop.memory.forget(reply["ref"], apply=True)  # It is sent without its text.
    meet(laptop, desk)
    if was_forgotten:
        desk.memory.forget(about="triangular stamps", apply=True)
        meet(laptop, desk)
    desk.memory.forget(about="triangular stamps", erase=True, apply=True)
    meet(laptop, desk)
    assert b"riangular" not in laptop.files() + desk.files()
    assert messages(laptop) == ["My daughter is allergic to penicillin. The van is grey."]


def test_an_undone_cut_leaves_the_words_once_everywhere(laptop, desk, meet):
    laptop.chats.terminal().say(MIXED)
    forgetting = laptop.memory.forget(about="triangular stamps", apply=True)
    meet(laptop, desk)
    laptop.memory.undo(forgetting.changeset, apply=True)
    meet(laptop, desk)
    assert messages(laptop) == messages(desk) and " ".join(messages(desk)) == MIXED


def test_two_machines_that_erase_an_earlier_wording_keep_one_correction(shared, laptop, desk, meet):
    laptop.memory.correct(shared, "Collects coins")
    meet(laptop, desk)
    for each in (laptop, desk):
        each.memory.forget(about="triangular", erase=True, apply=True)
    meet(laptop, desk)
    assert laptop.facts() == desk.facts() == ["Collects coins"]


def test_erasing_an_earlier_wording_keeps_the_correction_everywhere(shared, laptop, desk, meet):
    laptop.memory.correct(shared, "Collects coins")
    meet(laptop, desk)
    laptop.memory.forget(about="triangular", erase=True, apply=True)
    meet(laptop, desk)
    assert laptop.facts() == desk.facts() == ["Collects coins"]
    assert b"riangular" not in laptop.files() + desk.files()


@pytest.mark.parametrize("by", ["about", "session", "person"])
def test_an_erase_reaches_what_was_pruned_here(laptop, desk, meet, database, by):
    chat = laptop.chats.terminal(session="s", session_title="Triangular things")
    chat.begin("I collect triangular stamps")
    chat.tool("memory_conclude", content=STAMPS)
    chat.end("Triangular stamps, lovely.")
    chat.provider.on_session_end([])
    meet(laptop, desk)
    laptop.run("prune", older_than=0, apply=True)

    target = {"about": "triangular", "session": "s", "person": "user"}[by]
    laptop.run("forget", erase=True, apply=True, **{by: target})
    laptop.sync()

    assert "riangular" not in database.dump()
    meet(desk, laptop)
    assert desk.served() == {} and b"riangular" not in desk.files()


def test_an_erased_person_is_listed_nowhere_and_can_come_back(
    laptop, desk, machine, meet, database
):
    laptop.chats.direct("1001", "Annika Quuxley", session_title="Lockers").say("My locker is 62")
    meet(laptop, desk)
    assert "Quuxley" in str(desk.run("peers"))

    desk.memory.forget(person="telegram:1001", erase=True, apply=True)
    late = machine("late")
    meet(desk, laptop, late)

    for each in (laptop, desk, late):
        assert each.run("sessions") == [] and "1001" not in str(each.run("peers"))
    laptop.chats.direct("1001", "Ann").say("Hello again")
    meet(laptop, desk, late)
    assert "Ann" in str(late.run("peers")) and messages(late) == ["Hello again"]
    assert "Quuxley" not in database.dump() and "Lockers" not in database.dump()
    assert b"Quuxley" not in laptop.files() + desk.files() + late.files()
