"""state.db, as the installed Hermes writes it."""

import json
import sqlite3
import textwrap
from contextlib import closing
from itertools import count

import pytest

from tests.features.importers.sources import recalled, said, snapshot
from tests.support.needs import need_hermes

SUMMARY = "[CONTEXT COMPACTION — REFERENCE ONLY] Earlier turns were about numbers."


class History:
    def __init__(self, db):
        self.db = db
        self._clock = count(1741987800, 60)

    def open(self, session, source="cli", **more):
        self.db.create_session(session, source, **more)

    def gateway(self, session, user, chat, kind, key=None, name=None):
        self.open(session, "telegram", user_id=user)
        self.db.record_gateway_session_peer(
            session,
            source="telegram",
            user_id=user,
            session_key=key or f"agent:main:telegram:{kind}:{chat}:{user}",
            chat_id=chat,
            chat_type=kind,
            origin_json=json.dumps({"user_name": name}),
        )

    def add(self, session, role, content, **more):
        return self.db.append_message(session, role, content, timestamp=next(self._clock), **more)

    def talk(self, session, *texts):
        return [
            self.add(session, "assistant" if i % 2 else "user", text)
            for i, text in enumerate(texts)
        ]


def rows(*texts):
    return [{"role": "user" if text[0] in "Q[" else "assistant", "content": text} for text in texts]


@pytest.fixture
def history(home):
    """Open all the while, as it is when Hermes runs."""
    need_hermes()
    from hermes_state import SessionDB

    db = SessionDB(home.history)
    yield History(db)
    db.close()


def imported(cli):
    cli.json("import", "hermes-sessions", "--apply")
    return said(cli)


def test_only_what_people_and_the_assistant_said_arrives(cli, history):
    history.open("chat")
    history.add("chat", "system", "You are Hermes")
    history.add(
        "chat",
        "user",
        [{"type": "text", "text": "What is this?"}, {"type": "image_url"}],
        api_content="What is this?\n<memory-context>recalled</memory-context>",
    )
    history.add(
        "chat", "assistant", "Let me look", tool_calls=[{"id": "1", "function": {"name": "look"}}]
    )
    history.add("chat", "tool", "a heron", tool_call_id="1")
    history.add("chat", "assistant", "<think>Hmm.</think>A heron.")
    history.add("chat", "user", "[Other|7]\nidle chatter", observed=True)
    for session, source in (("cron_1", "cron"), ("helper", "subagent")):
        history.open(session, source)
        history.talk(session, "Check the disks", "Checked")

    assert imported(cli) == ["What is this?", "A heron."]
    assert cli.json("messages")[0]["created_at"] == "2025-03-14 21:31:00"
    assert cli.json("import", "hermes-sessions")["left_out"] == {
        "sessions of cron jobs and subagents": 2,
        "rows with the role 'system'": 1,
        "tool calls": 1,
        "tool results": 1,
        "group messages that Hermes only overheard": 1,
    }


def test_undone_turns_stay_out(cli, history):
    history.open("chat")
    ids = history.talk("chat", "Q1", "A1", "Q2", "A2")
    history.db.rewind_to_message("chat", ids[2])
    history.talk("chat", "Q3", "A3")

    assert imported(cli) == ["Q1", "A1", "Q3", "A3"]
    assert cli.json("import", "hermes-sessions")["left_out"] == {"messages that were undone": 2}


def test_compactions_add_nothing_and_real_repetitions_stay(cli, history):
    history.open("chat")
    history.talk("chat", "Q1", "Ok", "Q2", "Ok", "Q3", "Ok", "Q4", "A4")
    history.db.archive_and_compact("chat", rows("Q1", "Ok", SUMMARY, "Ok", "Q4", "A4"))
    history.talk("chat", "Q2", "Ok", "Q5", "A5")
    merged = f"{SUMMARY}\n--- END OF CONTEXT SUMMARY ---\nQ5"
    history.db.archive_and_compact("chat", rows("Q1", "Ok", merged, "A5", "Q6"))
    history.add("chat", "assistant", "A6")

    assert " ".join(imported(cli)) == "Q1 Ok Q2 Ok Q3 Ok Q4 A4 Q2 Ok Q5 A5 Q6 A6"


def test_undoing_the_copy_of_a_turn_undoes_the_turn(cli, history):
    history.open("chat")
    history.talk("chat", "Q1", "A1", "Q2", "A2", "Q3", "A3")
    history.db.archive_and_compact("chat", rows("Q1", SUMMARY, "Q3", "A3"))
    history.db.rewind_to_message("chat", history.db.get_messages("chat")[-2]["id"])

    assert imported(cli) == ["Q1", "A1", "Q2", "A2"]


def test_a_session_that_continues_another_inherits_its_people_and_not_its_messages(cli, history):
    history.gateway("first", "1001", "1001", "dm")
    history.talk("first", "Q1", "A1", "Q2", "A2")
    history.db.end_session("first", "compression")
    history.open("second", "telegram", parent_session_id="first")
    history.db.replace_messages("second", rows("Q1", SUMMARY, "Q2", "A2"))
    history.talk("second", "Q3 about herons", "A3")
    history.open(
        "branch", "telegram", parent_session_id="second", model_config={"_branched_from": "second"}
    )
    history.db.replace_messages("branch", rows("Q1", SUMMARY, "Q2", "A2", "Q3 about herons", "A3"))
    history.talk("branch", "Q4", "A1")

    assert imported(cli) == ["Q1", "A1", "Q2", "A2", "Q3 about herons", "A3", "Q4", "A1"]
    assert "Q3 about herons" in recalled(cli, "herons", "telegram:1001")


def test_a_transcript_that_hermes_rewrote_is_not_imported_twice(cli, history):
    history.open("chat")
    history.talk("chat", "Q1", "Ok", "Q2", "Ok")
    imported(cli)
    history.db.replace_messages("chat", rows("Q1", "Ok", "Q2", "Ok", "Q3", "Ok"))

    assert imported(cli) == imported(cli) == ["Q1", "Ok", "Q2", "Ok", "Q3", "Ok"]


def test_conversations_get_the_audiences_of_live_ones(cli, chats, history):
    history.open("own")
    history.talk("own", "The code of the safe is plum")
    history.gateway("direct", "1001", "1001", "dm", name="Ana")
    history.talk("direct", "The code of my locker is pear")
    history.gateway("group", "1002", "-500", "group")
    history.talk("group", "The code of the club is fig")
    history.open("nameless", "telegram")
    history.talk("nameless", "The code of the shed is lime")

    result = cli.json("import", "hermes-sessions", "--apply")

    def codes(chat):
        return {text.split()[-1] for text in chat.search("code")}

    assert codes(chats.terminal()) == {"plum"}
    assert codes(chats.direct("1001")) == {"pear"}
    assert codes(chats.direct("1002")) == codes(chats.group("-500", "1001")) == {"fig"}
    assert {p["id"]: p["display_name"] for p in cli.json("peers")}["telegram-1001"] == "Ana"
    assert "name no user or chat" in result["warnings"][0]


def test_a_shared_thread_is_not_all_put_in_one_mouth(cli, history):
    history.gateway("thread", "1001", "-500", "group", "agent:main:telegram:group:-500:7", "Ana")
    history.talk("thread", "[Ben] I keep goats", "Ok", "[Ana] [Ben] I keep bees", "Ok")

    imported(cli)

    names = {peer["id"]: peer["display_name"] for peer in cli.json("peers")}
    spoken = [(names[m["peer_id"]], m["content"]) for m in cli.json("messages")[::2]]
    assert spoken == [("Ben", "I keep goats"), ("Ana", "[Ben] I keep bees")]


def test_turns_that_were_captured_or_forgotten_live_are_left_out(cli, chats, history):
    history.open("chat")
    history.talk("chat", "Before Deltos", "Noted.", "I collect stamps", "Nice", "I row", "Noted.")
    chat = chats.open("chat", platform="cli")
    chat.say("I collect stamps", "Nice")
    chat.say("I row")
    cli.json("forget", "1", "--apply")

    texts = imported(cli)

    assert [
        texts.count(text) for text in ("Before Deltos", "I collect stamps", "I row", "Noted.")
    ] == [1, 0, 1, 2]
    assert imported(cli) == texts


def test_a_turn_that_is_being_answered_is_left_to_the_provider(cli, history):
    history.open("chat")
    history.talk("chat", "Q1", "A1")
    history.db.append_message("chat", "user", "Q2")

    assert imported(cli) == ["Q1", "A1"]


def test_an_older_database_is_read_and_left_as_it_was(cli, tmp_path):
    old = tmp_path / "old" / "state.db"
    old.parent.mkdir()
    with closing(sqlite3.connect(old)) as db:
        db.executescript(
            """PRAGMA journal_mode = WAL;
               CREATE TABLE sessions (id, source, user_id);
               CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, timestamp);
               INSERT INTO sessions VALUES ('s', 'telegram', 1001);
               INSERT INTO messages VALUES (1, 's', 'user', 'I keep bees', 1741987800.5);"""
        )
    before = snapshot(old.parent)

    cli.json("import", "hermes-sessions", old, "--apply")

    assert recalled(cli, "bees", "telegram:1001") == ["I keep bees"]
    assert snapshot(old.parent) == before


def test_a_real_agents_compacted_history_equals_what_was_captured_live(
    cli, hermes, model, tmp_path
):
    model.default = lambda request: f"Answer {len(model.requests)}"
    hermes.python(
        textwrap.dedent(f"""
            from hermes_state import SessionDB
            from run_agent import AIAgent

            agent = AIAgent(
                model="fake", provider="custom", base_url={model.url!r}, api_key="x",
                enabled_toolsets=["memory"], quiet_mode=True, platform="cli",
                session_db=SessionDB(),
            )
            agent.context_compressor.protect_last_n = 3
            agent.context_compressor.tail_token_budget = 50
            history = []
            for turn in range(12):
                text = f"Question {{turn}}: " + "and so on " * 200
                history = agent.run_conversation(text, conversation_history=history)["messages"]
                if turn in (6, 9):
                    history, _ = agent._compress_context(history, "", force=True)
            agent.shutdown_memory_provider(history)
        """)
    )
    with closing(sqlite3.connect(hermes.home.history)) as db:
        assert db.execute("SELECT count(*) FROM messages").fetchone()[0] > 30
    live, scratch = said(cli), tmp_path / "scratch.db"

    cli.json("--db", scratch, "import", "hermes-sessions", "--apply")

    assert len(live) == 24
    assert [m["content"] for m in cli.json("--db", scratch, "messages")] == live
    assert cli.json("import", "hermes-sessions", "--apply")["writes"]["messages_inserted"] == 0


def test_later_hermes_sources_and_machine_rows_arrive_as_if_captured_live(
    cli, history, home, chats
):
    for source in ("oneshot", "kanban", "bot_room"):
        history.open(source, source)
        history.talk(source, f"The {source} locker is 11")
    history.open("login", "desktop", user_id="basic:bob")
    history.talk("login", "Bob's locker is 62")
    history.talk("oneshot", "Process 7 finished", "It is done", "Use the red locker", "I will")
    with closing(sqlite3.connect(home.history)) as db, db:
        db.execute("ALTER TABLE messages ADD COLUMN display_kind")
        for kind, text in (("process_complete", "Process 7%"), ("steer", "Use the%")):
            db.execute("UPDATE messages SET display_kind = ? WHERE content LIKE ?", (kind, text))

    assert not {"The kanban locker is 11", "Process 7 finished", "It is done"} & set(imported(cli))
    assert sorted(text for text in chats.terminal().search("locker") if "locker" in text) == [
        "The oneshot locker is 11",
        "Use the red locker",
    ]
