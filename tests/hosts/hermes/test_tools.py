import json

import pytest

from deltos.hosts.hermes.provider import DeltosProvider
from deltos.tools.base import MAX_RESULT_CHARS


def test_an_identical_fact_returns_the_existing_one(chats):
    chat = chats.terminal()

    ids = [
        chat.tool("memory_conclude", content=text)["fact"]["id"]
        for text in ("Likes C", " likes  c.", "Likes C++")
    ]

    assert ids[0] == ids[1] != ids[2]


def test_search_filters_by_person_kind_and_time(chats):
    chats.group("-500", "1001", "Ada").say("I bring the tent", "Fine.")
    group = chats.group("-500", "1002", "Bo")
    group.begin("I bring the stove")
    group.tool("memory_conclude", content="Brings a lamp")
    group.end("Fine.")

    assert group.search("bring", peer="Ada") == ["I bring the tent"]
    assert group.search("bring", kind="fact") == ["Brings a lamp"]
    assert group.search("bring", until="2001-01-01") == []
    assert "I bring the tent" in group.search("bring", since="2001-01-01")


def test_search_scrolls_forward_and_back(chats):
    chat = chats.terminal()
    for word in ("alder", "birch", "cedar", "damson"):
        chat.say(f"Plant {word}", f"Done {len(word)}")
    ref = chat.tool("memory_search", query="cedar")["results"][0]["ref"]

    back = chat.tool("memory_search", around=ref, before=2, after=0)["results"]
    further = chat.tool("memory_search", around=back[0]["ref"], before=2, after=0)["results"]
    forward = chat.tool("memory_search", around=ref, before=0, after=2)["results"]

    assert [r["content"] for r in back] == ["Plant birch", "Done 5", "Plant cedar"]
    assert (further[0]["content"], forward[-1]["content"]) == ("Plant alder", "Plant damson")


def test_results_are_bounded_and_say_how_to_get_the_rest(chats):
    chat = chats.terminal()
    for i in range(50):
        chat.say("Orchard " + " ".join(f"w{i}x{j}" for j in range(80)))
    chat.say("Ledger " + "entry " * 3000 + "finis")

    many = chat.provider.handle_tool_call("memory_search", {"query": "orchard", "limit": 50})
    ref = chat.tool("memory_search", query="ledger")["results"][0]["ref"]

    assert len(many) <= MAX_RESULT_CHARS and "offset" in json.loads(many)["more"]
    assert chat.tool("memory_search", read=ref)["more"] == "read again with offset 8000"
    assert chat.tool("memory_search", read=ref, offset=16000)["content"].endswith("finis")


def test_the_string_false_does_not_apply(chats, memory):
    fact = memory.remember("Collects stamps")

    answer = chats.terminal().tool("memory_forget", ref=fact.ref, apply="false")

    assert answer["mode"] == "dry-run"
    assert memory.read(fact.ref).allowed


@pytest.mark.parametrize("card", ['["Keeps bees", "Rows"]', "Keeps bees\nRows"])
def test_a_list_may_come_as_a_string(chats, card):
    answer = chats.terminal().tool("memory_profile", action="set", card=card)

    assert answer["card"] == ["Keeps bees", "Rows"]


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("memory_search", {}, "query"),
        ("memory_search", {"query": "x", "since": "soon"}, "since"),
        ("memory_search", {"qeury": "x"}, "qeury"),
        ("memory_search", "x", "object"),
        ("memory_conclude", {"content": "  "}, "text"),
        ("memory_conclude", {"content": "x", "peer": "nobody"}, "nobody"),
        ("memory_profile", {"action": "set", "card": []}, "allow_empty"),
        ("memory_forget", {"ref": "zzzzzzzz"}, "zzzzzzzz"),
        ("memory_nothing", {}, "memory_nothing"),
    ],
)
def test_a_bad_call_gets_an_error_that_names_the_cause(chats, name, arguments, named):
    answer = json.loads(chats.terminal().provider.handle_tool_call(name, arguments))

    assert answer["success"] is False
    assert named in answer["error"]


def test_the_schemas_are_plain_and_small(memory):
    schemas = DeltosProvider().get_tool_schemas()
    memory.run("config", key="tools", value="core")
    core = DeltosProvider().get_tool_schemas()

    text = json.dumps(schemas, separators=(",", ":"))
    assert len(text) < 6500
    assert not any(word in text for word in ("anyOf", "$ref", '"title"'))
    assert sorted(schema["name"] for schema in core) == [
        f"memory_{name}" for name in ("conclude", "context", "forget", "profile", "search")
    ]


def test_the_agent_can_correct_and_retract(chats, memory):
    chat = chats.terminal()
    chat.tool("memory_profile", action="set", card=["Lives in Porto", "Keeps bees"])
    porto, bees = (
        chat.tool("memory_search", query=word)["results"][0]["ref"] for word in ("Porto", "bees")
    )

    chat.tool("memory_conclude", content="Lives in Braga", replaces=porto)
    chat.tool("memory_conclude", retracts=bees)

    assert chat.tool("memory_profile")["card"] == ["Lives in Braga"]


def test_a_lesson_saved_by_tool_is_recalled_for_a_similar_task(chats):
    chats.terminal().tool(
        "memory_conclude",
        content="When migrating the billing database, stop the workers first",
        trace="Ran the migration with zeppelin workers alive",
        feedback="It deadlocked",
    )

    later = chats.terminal()

    assert "stop the workers first" in later.say("Migrate the billing database")
    assert later.search("zeppelin") == []


def test_memory_setup_round_trips_the_settings(home, memory):
    provider = DeltosProvider()
    defaults = {field["key"]: field["default"] for field in provider.get_config_schema()}

    provider.save_config(
        defaults | {"context_budget": "1500", "save_messages": "false"}, str(home.root)
    )

    settings = memory.run("config")
    assert (settings["context_budget"], settings["save_messages"], settings["user_peer"]) == (
        1500,
        False,
        None,
    )


def test_a_long_text_full_of_quotation_marks_is_read_in_pages(chats):
    table = " ".join(f'"{n}","a","b","c"' for n in range(700))
    chat = chats.terminal()
    chat.say(table)

    text, offset = "", 0
    while offset is not None:
        page = chat.tool("memory_search", read="1", offset=offset)
        text += page["content"]
        offset = int(page["more"].split()[-1]) if "more" in page else None

    assert text.replace(" ", "") == table.replace(" ", "")
