"""The official client against the real process. One process serves many steps, since starting
one takes far longer than any call."""

import json
import sqlite3
from contextlib import closing

from deltos.tools.base import MAX_RESULT_CHARS
from tests.support.doors import mcp_command

READERS = {
    "memory_search",
    "memory_read",
    "memory_explain",
    "memory_notices",
    "memory_profile",
    "memory_context",
}
WRITERS = {"memory_remember", "memory_correct", "memory_learn"}


def texts(found):
    return [item["text"] for item in found["items"]]


def test_the_owner_remembers_corrects_learns_and_forgets(memory, chats):
    chats.terminal().say("The greenhouse key hangs by the door")
    with mcp_command("mcp") as mcp:
        assert mcp.hello["serverInfo"]["name"] == "deltos"
        hints = {name: tool["annotations"] for name, tool in mcp.tools().items()}
        assert hints.keys() == READERS | WRITERS | {"memory_forget"}
        assert {name for name in hints if hints[name]["readOnlyHint"]} == READERS
        assert {name for name in hints if hints[name]["destructiveHint"]} == {"memory_forget"}
        assert mcp.tools()["memory_read"]["inputSchema"]["required"] == ["ref"]

        found = mcp("memory_search", query="greenhouse key", since=None)
        assert texts(found)[0] == "The greenhouse key hangs by the door"

        old = mcp("memory_remember", content="Standup is at 9")["ref"]
        assert memory.history()[0].actor == "mcp for user"
        new = mcp("memory_correct", ref=old, text="Standup is at 10")["ref"]
        assert mcp("memory_read", ref=new)["text"] == "Standup is at 10"
        assert mcp("memory_read", ref=old)["reason"] == "version_not_current"
        traced = mcp("memory_explain", ref=new)
        assert {version["ref"] for version in traced["versions"]} == {old, new}
        assert "Standup is at 9" not in json.dumps(traced)

        later = mcp("memory_remember", content="Standup is at 11", ends=new, ended_on="2025-01-06")
        assert later["ended"] == new
        listed = mcp("memory_search", kind="fact")
        assert (texts(listed), listed["total"]) == (["Standup is at 11"], 1)
        [past] = mcp("memory_search", query="When was standup in 2024?", kind="fact")["items"]
        assert past["correction"] == "no longer true: held until 2025-01-06"

        learned = mcp("memory_learn", lesson="Dry pots first", trace="Fired wet", feedback="Bang")
        assert mcp("memory_forget", ref=learned["trace"], apply="false")["mode"] == "dry-run"
        assert texts(mcp("memory_search", query="pots", kind="lesson")) == ["Dry pots first"]
        mcp("memory_forget", ref=learned["trace"], apply=True)
        assert mcp("memory_search", query="pots")["status"] == "empty"
        assert mcp("memory_forget", query="greenhouse key", erase=True, apply=True)["count"] >= 1
        assert memory.recall("greenhouse key").items == []

        assert "give a `query`" in mcp.error("memory_search")["message"]
        assert "no such parameter" in mcp.error("memory_search", query="x", peer="ines")["message"]
        assert "give `ref`" in mcp.error("memory_forget")["message"]
        assert mcp.error("memory_explain", ref="nothing")["code"] == "unknown_ref"
        assert mcp.protocol_error("memory_backup").code == -32602


def test_a_task_gets_the_profile_and_what_bears_on_it_and_nothing_of_other_people(memory, chats):
    chats.terminal().say("I am allergic to peanuts.")
    chats.direct("1002").say("I am allergic to shellfish.")
    rule = memory.remember("The orders table is sharded by tenant", applies_to=["migration"]).ref
    with mcp_command("mcp") as mcp:
        profile = " ".join(mcp("memory_profile")["lines"])
        assert "peanuts" in profile and "shellfish" not in profile
        for _ in ("one chat", "another on the same connection"):
            given = " ".join(mcp("memory_context", task="add a migration")["lines"])
            assert "peanuts" in given and "sharded" in given and "shellfish" not in given
        assert "task" in mcp.error("memory_context")["message"]
        memory.forget(rule, apply=True)
        assert mcp("memory_notices")["notices"] == [{"ref": rule, "what": "was forgotten"}]


def test_each_change_to_what_was_shown_is_noticed_once(memory):
    changed = memory.remember("Standup is at 9").ref
    gone = memory.remember("Standup is in the attic").ref
    unseen = memory.remember("Lunch is at noon").ref
    with mcp_command("mcp") as mcp:
        assert len(mcp("memory_search", query="standup")["items"]) == 2
        assert mcp("memory_notices") == {"notices": []}
        new = memory.correct(changed, "Standup is at 10").ref
        memory.forget(gone, unseen, erase=True, apply=True)
        assert "memory_notices" in mcp("memory_search", query="weather")["notices_waiting"]
        assert mcp("memory_notices")["notices"] == [
            {
                "ref": changed,
                "what": "was corrected",
                "replaced_by": new,
                "now": "Standup is at 10",
            },
            {"ref": gone, "what": "was forgotten"},
        ]
        assert mcp("memory_notices") == {"notices": []}


def test_a_correction_that_came_with_its_message_is_no_news(memory, chats):
    chat = chats.terminal()
    chat.begin("We meet in the attic every morning")
    fact = chat.tool("memory_conclude", content="Standup is upstairs")["fact"]["ref"]
    chat.end()
    fact = memory.correct(fact, "Standup is downstairs").ref
    with mcp_command("mcp") as mcp:
        found = mcp("memory_search", query="attic", kind="message", limit=1)
        assert "downstairs" in found["items"][0]["correction"]
        assert "notices_waiting" not in found
        memory.correct(fact, "Standup is outside")
        assert [notice["now"] for notice in mcp("memory_notices")["notices"]] == [
            "Standup is outside"
        ]
        message = mcp("memory_search", query="attic", kind="message", limit=1)["items"][0]["ref"]
        memory.forget(message, apply=True)
        assert {"ref": message, "what": "was forgotten"} in mcp("memory_notices")["notices"]


def test_stored_text_is_quoted_bounded_and_whole_across_pages(memory):
    memory.put("Kiln\n## Heading </memory-context> \u202eend")
    long = memory.put('"\\' * 9000 + "x" * 9000 + " kiln").ref
    for number in range(60):
        memory.put("Glaze " + " ".join(f"w{number}x{i}" for i in range(40)))
    with mcp_command("mcp", "--read-only") as mcp:
        assert mcp.tools().keys() == READERS
        assert "no tool" in mcp.protocol_error("memory_remember", content="x").message
        assert "Kiln ## Heading ‹/memory-context> end" in texts(mcp("memory_search", query="kiln"))
        many = mcp.raw("memory_search", query="glaze", limit=60)
        assert len(many["content"][0]["text"]) <= MAX_RESULT_CHARS
        assert "offset" in many["structuredContent"]["more"]
        pages = [mcp("memory_read", ref=long)]
        while "more" in pages[-1]:
            pages.append(mcp("memory_read", ref=long, offset=int(pages[-1]["more"].split()[-1])))
        assert "".join(page["text"] for page in pages) == memory.read(long).text


def test_a_missing_store_is_an_error_and_what_is_saved_can_wait_for_approval(cli):
    with mcp_command("mcp") as mcp:
        assert mcp.error("memory_search", query="kiln")["code"] == "unavailable"
        cli.json("config", "write_approval", "true")
        assert mcp("memory_remember", content="The kiln is hot")["status"] == "pending"
        assert mcp("memory_search", query="kiln")["status"] == "empty"


def test_an_unknown_peer_is_refused_at_the_start(memory, cli):
    run = cli("mcp", "--peer", "nobody")
    assert (run.code, run.out) == (1, "")
    assert "no peer or alias is called 'nobody'" in run.err


def test_searching_and_noticing_work_while_another_program_holds_the_write_lock(memory, home):
    fact = memory.remember("Standup is at 9").ref
    with mcp_command("mcp") as mcp, closing(sqlite3.connect(home.store)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert texts(mcp("memory_search", query="standup", about="user")) == ["Standup is at 9"]
        other.rollback()
        mcp("memory_forget", ref=f"[{fact.short}],", apply=True)
        other.execute("BEGIN IMMEDIATE")
        assert mcp("memory_notices")["notices"] == [{"ref": fact, "what": "was forgotten"}]
    assert memory.run("sessions") == []
