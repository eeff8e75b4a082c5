"""RushDB as a remote, against a recording stub and the real `rushdb-hermes-memory` client."""

import threading

import pytest

from deltos.contrib.rushdb import recall
from deltos.features.sync import worker
from deltos.model.errors import BadSettings, RemoteFailure
from deltos.runtime import incidents
from tests.support.needs import need_module
from tests.support.rushdb_stub import KEY
from tests.support.waiting import eventually

ANN = {"platform": "telegram", "user_id": "1001", "agent_identity": "default"}
HERON = "The heron nests by the weir"


@pytest.fixture
def send(memory, rushdb):
    """`deltos sync`, with RushDB on for that command alone, so that nothing leaves sooner."""

    def send(**more):
        memory.run("config", key="rushdb", value="true")
        try:
            return memory.run("sync", **more)["exchanges"][0]
        finally:
            memory.run("config", key="rushdb", unset=True)

    return send


@pytest.fixture
def live(memory, rushdb, monkeypatch, patient):
    """RushDB on for the provider, with budgets that a busy machine cannot miss."""
    memory.run("config", key="rushdb", value="true")
    monkeypatch.setattr(recall, "BUDGET_SECONDS", 60)
    monkeypatch.setattr(recall, "SEARCH_SECONDS", 60)


@pytest.fixture
def earlier(rushdb, tmp_path):
    """Runs the real provider against the stub."""
    need_module("rushdb_hermes_memory", "rushdb-hermes-memory")
    from rushdb_hermes_memory import RushDBMemoryProvider

    def run(act, session="s1", **given):
        provider, home = RushDBMemoryProvider(), tmp_path / "earlier"
        provider.initialize(session, hermes_home=str(home), **(ANN | given))
        act(provider)
        eventually(lambda: not list(home.rglob("*.json")))
        provider.shutdown()

    return run


def said(rushdb):
    return rushdb.held("EPISODE", "userText")


def flush(chat):
    chat.provider.on_session_end([])


class TestRecords:
    def without(self, record, *names):
        return {name: value for name, value in record.items() if name not in names}

    @pytest.mark.parametrize(
        ("given", "text"),
        [
            (ANN, "I like thé"),
            (ANN | {"user_id": "张伟", "agent_identity": "work"}, "Long tale. " * 900 + "End"),
            ({"platform": "cli", "user_id": None, "agent_identity": "default"}, 'A "line"\nmore'),
        ],
    )
    def test_an_episode_is_the_real_clients(self, chats, rushdb, send, earlier, given, text):
        chat = chats.open("s1", chat_type="dm", **given)
        for turn in (text, "Second"):
            chat.say(turn, "Noted")
        send()
        earlier(lambda real: [real.sync_turn(turn, "Noted") for turn in (text, "Second")], **given)
        uploads = sorted(rushdb.sent_to("/records"), key=lambda body: body["data"]["turnIndex"])
        for ours, theirs in (uploads[:2], uploads[2:]):
            assert "deltosRef" in ours["data"] and ours["label"] == theirs["label"]
            assert self.without(ours["data"], "observedAt", "deltosRef") == self.without(
                theirs["data"], "observedAt"
            )
            assert self.without(ours["options"], "mergeBy") == self.without(
                theirs["options"], "mergeBy"
            )

    def test_a_fact_is_the_real_clients(self, chats, rushdb, send, earlier):
        chats.direct("1001", session="s1").provider.on_memory_write("add", "user", "Likes thé")
        send()
        earlier(lambda real: real.on_memory_write("add", "user", "Likes thé"))
        ours, theirs = rushdb.sent_to("/records")
        assert self.without(ours, "data") == self.without(theirs, "data")
        assert self.without(ours["data"], "validFrom", "deltosRef") == self.without(
            theirs["data"], "validFrom"
        )

    def test_a_search_is_the_real_clients(self, chats, rushdb, live, earlier):
        chats.direct("1001").begin("Where is the heron?")
        earlier(lambda real: real._remote_recall("Where is the heron?", 8))
        searches = rushdb.sent_to("/ai/search")
        assert len(searches) == 4 and searches[:2] == searches[2:]

    def test_the_known_ids(self, chats, rushdb, send):
        chats.direct("1001", session="s1").say("I like thé", "Noted")
        send()
        [episode] = rushdb.records
        assert episode["participantScopeHash"].startswith("6d7a03552e8c7f6a")
        assert episode["eventId"].startswith("edd2154629900b19")

    def test_no_turn_is_stored_twice_and_none_overwritten(self, chats, rushdb, send):
        chat = chats.direct("1001", session="s1")
        chat.begin("Yes")
        chat.tool("memory_conclude", content="Agrees")
        send()  # in mid-turn
        chat.end()
        chat.provider.on_pre_compress(chat.history)
        send()
        resumed = chats.direct("1001", session="s1")
        resumed.history = chat.history
        resumed.say("Yes")
        send()
        send()
        assert rushdb.held("EPISODE", "turnIndex") == [0, 1]
        assert len(rushdb.sent_to("/records")) == 3

    def test_two_people_with_the_same_words_do_not_collide(self, chats, rushdb, send, earlier):
        earlier(lambda real: real.sync_turn("Yes", "Noted."), user_id="1002")
        chats.direct("1001", session="s1").say("Yes")
        send()
        assert len(set(rushdb.held("EPISODE", "participantScopeHash"))) == 2

    def test_only_what_people_and_the_assistant_said_is_sent(self, chats, memory, rushdb, send):
        chat = chats.direct("1001", "Annabel", session_title="Private title")
        chat.history = [{"role": "tool", "content": "tool output"}]
        chat.say("My key is sk-madeUp0123456789abcdefXYZ " + "so on " * 3000)
        memory.put("A typed document")
        memory.forget(memory.remember("Collects stamps").ref, apply=True)
        send()
        [episode] = rushdb.records
        assert len(episode["userText"]) == len(episode["summary"]) == 6001
        for word in ("Annabel", "telegram", "title", "tool output", "madeUp", "typed", "stamps"):
            assert word not in str(rushdb.requests)

    def test_an_embedding_service_supplies_the_vectors(
        self, chats, memory, rushdb, live, monkeypatch
    ):
        given = {"API_KEY": KEY, "MODEL": "tiny", "DIMENSIONS": "3", "BASE_URL": rushdb.url}
        for name, value in given.items():
            monkeypatch.setenv(f"RUSHDB_EMBEDDING_{name}", value)
        chat = chats.direct("1001")
        chat.say(HERON)
        flush(chat)
        assert [(i["label"], i["sourceType"]) for i in rushdb.indexes] == [("EPISODE", "external")]
        assert rushdb.sent_to("/records")[-1]["vectors"][0]["vector"] == [0.5] * 3
        assert len(rushdb.records) == 1

        rushdb.records.append(
            rushdb.records[0] | {"eventId": "e2", "deltosRef": None, "userText": "I own a kayak"}
        )
        assert "kayak" in chats.direct("1001").begin("Do I own a kayak?")
        assert memory.run("status")["incidents"] == []

    def test_the_server_is_asked_for_an_index_of_its_own(self, chats, memory, rushdb, live):
        chat = chats.direct("1001")
        chat.say(HERON)
        flush(chat)
        chat.begin("Where is the heron?")
        assert [(i["label"], i["sourceType"]) for i in rushdb.indexes] == [("EPISODE", "managed")]
        assert memory.run("status")["incidents"] == []

    def test_a_server_that_cannot_embed_still_gets_copies(self, chats, memory, rushdb, live):
        rushdb.dimensions = None
        chat = chats.direct("1001")
        chat.say(HERON)
        flush(chat)
        assert said(rushdb) == [HERON]
        assert "RUSHDB_EMBEDDING_" in str(memory.run("status")["incidents"])


class TestRemovals:
    def test_the_memory_files_are_followed(self, chats, rushdb, send):
        write = chats.terminal().provider.on_memory_write
        for arguments, held in (
            (("add", "memory", "Van is red"), ["Van is red"]),
            (("replace", "memory", "Van is grey", {"old_text": "red"}), ["Van is grey"]),
            (("remove", "memory", "", {"old_text": "grey"}), []),
        ):
            write(*arguments)
            send()
            assert rushdb.held("MEMORY_FACT", "text") == held

    def test_a_forgetting_takes_the_fact_and_its_turn(self, chats, rushdb, send):
        chat = chats.direct("1001")
        chat.say("The van is grey")
        chat.begin("I collect stamps")
        fact = chat.tool("memory_conclude", content="Collects stamps")
        chat.end()
        send()
        assert len(rushdb.records) == 3 and fact["success"]
        chat.begin("Forget that I collect stamps")
        chat.tool("memory_forget", query="collect stamps", apply=True)
        chat.end("Done.")
        send()
        assert said(rushdb) == ["The van is grey"] and len(rushdb.records) == 1

    def test_a_forgotten_reply_leaves_the_question(self, chats, memory, rushdb, send):
        chats.terminal().say("What now?", "Sort your stamps")
        send()
        memory.forget(memory.recall("stamps").items[0].ref, apply=True)
        send()
        assert said(rushdb) == ["What now?"] and "stamps" not in str(rushdb.records)

    def test_an_undone_turn_goes_with_its_fact(self, chats, rushdb, send):
        chat = chats.terminal()
        chat.begin("The venue is Elm Hall")
        chat.tool("memory_conclude", content="Venue: Elm Hall")
        chat.end()
        send()
        chat.provider.on_session_switch(chat.session, rewound=True)
        send()
        assert rushdb.records == []

    def test_an_undone_retraction_brings_the_fact_back(self, memory, rushdb, send):
        fact = memory.remember("Drinks oolong")
        send()
        retraction = memory.retract(fact.ref)
        send()
        assert rushdb.records == []
        memory.undo(retraction.changeset, apply=True)
        send()
        assert rushdb.held("MEMORY_FACT", "text") == ["Drinks oolong"]

    def test_a_copy_whose_answer_was_lost_is_still_erased(self, memory, rushdb, send):
        fact = memory.remember("Collects stamps")
        rushdb.interfere = lambda *request: rushdb.answer(*request) and (504, {})
        with pytest.raises(RemoteFailure):
            send()
        assert len(rushdb.records) == 1
        rushdb.interfere = lambda *_: None
        memory.forget(fact.ref, erase=True, apply=True)
        send()
        assert rushdb.records == []


class TestRecall:
    def test_what_the_real_client_wrote_is_recalled_once_and_can_be_forgotten(
        self, chats, memory, rushdb, live, earlier
    ):
        def talk(real):
            real.sync_turn(HERON, "Lovely")
            real.on_pre_compress(
                [{"role": "user", "content": HERON}, {"role": "assistant", "content": "Lovely"}]
            )
            real.on_memory_write("add", "user", "Watches the heron daily")

        earlier(talk)
        chat = chats.direct("1001")
        injected = chat.say("Where does the heron nest?")
        assert injected.count(HERON) == 1 and "Watches the heron daily" in injected
        flush(chat)
        assert len(rushdb.records) == 4  # its three and the new turn; none was sent back
        memory.forget(about="heron", all=True, erase=True, apply=True)
        flush(chat)
        assert rushdb.records == []

    def test_a_forgotten_hit_that_comes_back_is_not_served(
        self, chats, memory, rushdb, live, earlier
    ):
        earlier(lambda real: real.sync_turn(HERON, "Lovely"))
        chat, stale = chats.direct("1001"), list(rushdb.records)
        chat.begin("Where does the heron nest?")
        memory.forget(about="heron weir", apply=True)
        flush(chat)
        rushdb.records = stale
        assert "weir" not in chats.direct("1001").begin("Where does that heron nest?")
        assert [item.text for item in memory.recall("heron").items] == [
            "Where does the heron nest?"
        ]
        flush(chat)
        assert "weir" not in str(rushdb.records)

    def test_a_corrected_hit_is_replaced(self, chats, memory, rushdb, live, earlier):
        earlier(lambda real: real.on_memory_write("add", "user", "Standup is at 9"))
        chat = chats.direct("1001")
        chat.begin("When is standup?")
        memory.correct(memory.run("facts")[0]["ref"], "Standup is at 10")
        flush(chat)
        assert rushdb.held("MEMORY_FACT", "text") == ["Standup is at 10"]

    def test_nobody_else_gets_a_hit_even_if_the_server_ignores_the_scope(
        self, chats, memory, rushdb, live, earlier
    ):
        earlier(lambda real: real.sync_turn(HERON, "Lovely"))
        assert HERON in chats.direct("1001").begin("Where does the heron nest?")
        rushdb.interfere = lambda path, _: "search" in path and (200, {"data": rushdb.records})
        for chat in (chats.direct("1002"), chats.group("-5", "1001"), chats.terminal()):
            assert "weir" not in chat.begin("Where does the heron nest?")
            assert chat.search("heron") == []
        assert "outside the scope" in str(memory.run("status")["concerns"])

    def test_a_group_has_a_scope_of_its_own(self, chats, memory, rushdb, live):
        group = chats.group("-5", "1001")
        group.say(HERON)
        flush(group)
        assert rushdb.held("EPISODE", "conversationKind") == ["group"]
        memory.run("reset", target="messages", apply=True)  # Only RushDB has it now.
        assert "weir" not in chats.direct("1002").begin("Where does the heron nest?")
        assert HERON in chats.group("-5", "1002").begin("Where does the heron nest?")
        memory.forget(about="heron weir", apply=True)
        flush(group)
        assert rushdb.records == []

    def test_its_own_copies_are_not_taken_in_again(self, chats, memory, live):
        chat = chats.direct("1001")
        chat.say(HERON)
        flush(chat)
        assert chats.direct("1001").begin("Where does the heron nest?").count(HERON) == 1
        assert memory.run("status")["counts"]["messages"] == 2

    def test_a_copy_forgotten_before_a_restore_is_deleted_when_met(
        self, chats, memory, rushdb, live, tmp_path
    ):
        memory.backup(tmp_path / "backup.db")
        chat = chats.direct("1001")
        chat.say(HERON + " and so on" * 1000)
        flush(chat)
        worker.finish_all()
        memory.forget(memory.recall("heron").items[0].ref, apply=True)
        memory.restore(tmp_path / "backup.db", apply=True)
        assert "weir" in str(rushdb.records)
        assert "weir" not in chat.begin("Where does the heron nest?")
        flush(chat)
        assert "weir" not in str(rushdb.records)

    def test_a_late_answer_is_there_for_the_next_turn(
        self, chats, memory, rushdb, live, earlier, monkeypatch
    ):
        earlier(lambda real: real.sync_turn(HERON, "Lovely"))
        monkeypatch.setattr(recall, "BUDGET_SECONDS", 0.01)
        released = threading.Event()
        rushdb.interfere = lambda path, _: "search" in path and not released.wait()
        chat = chats.direct("1001")
        assert "weir" not in chat.say("Where does the heron nest?")
        released.set()
        eventually(lambda: memory.recall("weir").items)
        assert HERON in chat.begin("Does the heron nest by the weir?")

    def test_without_injection_a_turn_still_warms_the_tools(self, chats, memory, live, earlier):
        earlier(lambda real: real.sync_turn(HERON, "Lovely"))
        memory.run("config", key="recall_mode", value="tools")
        chat = chats.direct("1001")
        chat.say("Tell me of the heron")
        eventually(lambda: HERON in chat.search("weir"))

    @pytest.mark.parametrize(
        "damage",
        [
            {"userText": ["a"]},
            {"eventId": None},
            {"observedAt": "soon"},
            {"externalSessionId": "\n"},
        ],
    )
    def test_a_malformed_hit_is_refused_and_reported(
        self, chats, memory, rushdb, live, earlier, damage
    ):
        earlier(lambda real: [real.sync_turn(text, "Lovely") for text in ("Heron one", HERON)])
        rushdb.records[0] |= damage
        assert HERON in chats.direct("1001").begin("Where does the heron nest?")
        assert memory.run("status")["rushdb"]["set_aside"] == 1


class TestFaults:
    @pytest.mark.parametrize(
        ("answer", "message"),
        [
            ((503, {}), "HTTP 503"),
            ((403, {"message": "read-only"}), "refuses the key"),
            ((404, {}), "check the URL"),
            ((200, b"<html>"), "check the URL"),
        ],
    )
    def test_an_outage_loses_nothing_and_keeps_the_order(
        self, chats, rushdb, send, answer, message
    ):
        chat = chats.terminal()
        for text in ("One", "Two", "Three"):
            chat.say(text)
        rushdb.interfere = lambda *_: answer if len(rushdb.records) == 1 else None
        with pytest.raises(RemoteFailure, match=message):
            send()
        rushdb.interfere = lambda *_: None
        assert send()["sent"] == 2 and said(rushdb) == ["One", "Two", "Three"]

    def test_the_chat_goes_on_and_status_tells(
        self, chats, memory, home, rushdb, live, monkeypatch
    ):
        monkeypatch.setenv("RUSHDB_API_KEY", "wr0ng-key")
        chat = chats.terminal()
        chat.say(HERON)
        flush(chat)
        assert HERON in chats.terminal().begin("Where does the heron nest?")
        status = memory.run("status")
        assert status["rushdb"]["backlog"] == 1 and "HTTP 401" in status["rushdb"]["last_error"]
        assert (
            "wr0ng-key" not in str(status) and "HTTP 401" in incidents.recent(home.store)[0].message
        )

    def test_a_refused_record_is_set_aside(self, memory, rushdb, send):
        for text in ("Likes anchovies", "Drinks oolong"):
            memory.remember(text)
        rushdb.interfere = lambda _, body: (
            "anchovies" in str(body) and (422, {"message": str(body)})
        )
        [aside] = send()["set_aside"]
        assert rushdb.held("MEMORY_FACT", "text") == ["Drinks oolong"]
        assert "anchovies" not in str(aside)
        rushdb.interfere = lambda *_: None
        assert send()["sent"] == 0
        assert send(retry=True)["set_aside"] == [] and len(rushdb.records) == 2

    def test_a_record_that_breaks_the_server_lets_the_others_pass(self, memory, rushdb, send):
        for text in ("Likes anchovies", "Drinks oolong"):
            memory.remember(text)
        rushdb.interfere = lambda _, body: "anchovies" in str(body) and (500, {})
        for _ in range(3):
            with pytest.raises(RemoteFailure, match="HTTP 500"):
                send()
        assert rushdb.held("MEMORY_FACT", "text") == ["Drinks oolong"]
        rushdb.interfere = lambda *_: None
        assert send()["sent"] == 1

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            ("RUSHDB_API_KEY", ""),
            ("RUSHDB_API_KEY", "two\nlines"),
            ("RUSHDB_API_URL", "127.0.0.1"),
            ("RUSHDB_API_URL", "http://ann:s3cr3t@127.0.0.1:99999"),
            ("RUSHDB_EMBEDDING_MODEL", "alone"),
        ],
    )
    def test_a_wrong_variable_is_named(self, rushdb, send, monkeypatch, name, value):
        monkeypatch.setenv(name, value)
        with pytest.raises(BadSettings, match=name) as caught:
            send()
        assert rushdb.requests == [] and "s3cr3t" not in str(caught.value)
