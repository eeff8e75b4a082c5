"""What is stored of a conversation, and what is not."""

import sqlite3

import pytest

from deltos.runtime import incidents
from deltos.text.messages import CUT_MARK
from tests.support.files import files_holding

SUMMARY = (
    "[CONTEXT COMPACTION — REFERENCE ONLY] Earlier turns were compacted: they spoke of quinces."
)


def stored(memory, **filters):
    return [message["content"] for message in memory.run("messages", limit=1000, **filters)]


def test_turns_after_a_session_switch_are_stored_under_the_new_id(chats, memory):
    chat = chats.terminal(session="old")
    chat.say("Before the switch")
    chat.provider.on_session_switch("new", reset=True, reason="new_session")
    for word in ("one", "two", "three"):
        chat.provider.sync_turn(f"After the switch, {word}", "Noted.")

    assert len(stored(memory, session="old")) == 2
    assert len(stored(memory, session="new")) == 6


def test_compressing_twice_stores_nothing_twice_and_nothing_of_the_summary(chats, memory):
    chat = chats.terminal()
    for round_ in range(2):
        chat.say(f"The plums ripen in week {round_}")
        chat.provider.on_pre_compress(chat.history)
        chat.provider.on_session_end(chat.history)
        chat.provider.on_session_switch(chat.session, reason="compression")
        chat.history = [{"role": "user", "content": SUMMARY}]
        chat.provider.sync_turn(SUMMARY, "Carrying on with the quinces.", messages=chat.history)
    chat.say("The pears come later")

    assert stored(memory, peer="user") == [
        "The plums ripen in week 0",
        "The plums ripen in week 1",
        "The pears come later",
    ]
    assert not memory.recall("quinces").items


@pytest.mark.parametrize("signalled", [True, False])
def test_an_undone_turn_is_no_longer_recalled(chats, signalled):
    chat = chats.terminal()
    chat.say("The caterer is Marrow and Sons")
    chat.say("The venue is Elm Hall")
    del chat.history[-2:]
    if signalled:
        chat.provider.on_session_switch(chat.session, rewound=True)
    else:
        chat.say("The band plays at nine")

    later = chats.terminal()
    assert "Elm Hall" not in str(later.search("venue"))
    assert "Marrow" in later.search("caterer")[0]


def test_a_gateway_undo_of_the_only_turn_is_noticed_by_the_rebuilt_agent(chats, memory):
    chats.direct("1001", session="s").say("The venue is Elm Hall")

    chats.direct("1001", session="s").say("The venue is Ash Barn")

    assert stored(memory, peer="telegram:1001") == ["The venue is Ash Barn"]


def test_undoing_one_of_two_identical_turns_keeps_the_other(chats, memory):
    chat = chats.terminal()
    chat.say("yes", "Booked the hall.")
    chat.say("yes", "Ordered the cake.")
    del chat.history[-2:]
    chat.say("Thanks")

    assert stored(memory) == ["yes", "Booked the hall.", "Thanks", "Noted."]


def test_hermes_own_history_says_how_many_turns_were_undone(chats, memory, home):
    chat = chats.terminal(session="s")
    said = ["The first plan", "The second plan", "The third plan"]
    for text in said:
        chat.say(text)
    with sqlite3.connect(home.history) as db:
        db.execute(
            "CREATE TABLE messages"
            " (id INTEGER PRIMARY KEY, session_id, role, content, active, compacted)"
        )
        db.executemany(
            "INSERT INTO messages VALUES (NULL, 's', 'user', ?, ?, 0)",
            zip(said, (1, 0, 0), strict=True),
        )
    db.close()

    chat.provider.on_session_switch("s", rewound=True)

    assert stored(memory, peer="user") == ["The first plan"]


def test_a_compression_that_another_agent_made_is_not_an_undo(chats, memory):
    chats.direct("1001", session="s").say("The venue is Elm Hall")
    rebuilt = chats.direct("1001", session="s")
    rebuilt.history = [
        {"role": "user", "content": SUMMARY},
        {"role": "assistant", "content": "Yes."},
    ]

    rebuilt.say("The band plays at nine")

    assert "The venue is Elm Hall" in stored(memory)


def test_a_fact_goes_with_the_undone_turn_that_it_rests_on(chats, memory):
    chat = chats.terminal()
    chat.begin("I have moved to Braga")
    chat.tool("memory_conclude", content="Lives in Braga")
    chat.end()

    chat.provider.on_session_switch(chat.session, rewound=True)

    assert memory.run("facts") == []


@pytest.mark.parametrize(
    "wrap", ["{}", "<memory-context>\n{}\n</memory-context>", "quoted", "one line"]
)
def test_a_quoted_block_is_not_stored_again(chats, memory, wrap):
    memory.remember("Keeps bees on the roof")
    chats.terminal().say('The hive called "Old Faithful" swarmed in May')
    chat = chats.terminal()
    block = chat.say("When did the hive swarm?")
    assert "swarmed" in block and "roof" in block
    quoted = {"quoted": "> " + block.replace("\n", "\n> "), "one line": " ".join(block.split())}
    for i in range(30):
        text = quoted.get(wrap) or wrap.format(block)
        chat.say(f"{text}\nRemark {i}", f"{text}\nReply {i}")

    assert stored(memory, session=chat.session)[2:] == [
        f"{who} {i}" for i in range(30) for who in ("Remark", "Reply")
    ]


@pytest.mark.parametrize(
    "wrapped",
    [
        '[IMPORTANT: The user has invoked the "tides" skill, indicating they want you to '
        "follow its instructions. The full skill content is loaded below.]\n\n"
        + "Consult the almanac. " * 600
        + "\n\nThe user has provided the following instruction alongside the skill invocation: {}",
        '[Replying to: "the almanac [page 3]"]\n\n{}',
        "[Triggering message id: `77` — use as `message_id` for the almanac.]\n\n[Inês] {}",
        "[Recent channel messages]\n[Bo] the almanac is mine\n\n[New message]\n[Inês] {}",
        "[System note: The user's previous session expired; see the almanac.]\n\n{}",
        "[The user sent a document: 'almanac.pdf'. It is saved at: /tmp/a.]\n\n{}",
        '[The user sent a voice message~ Here\'s what they said: "{}"]',
        "[Tue 2031-04-01 10:00:00 CET] {}",
        "{}\n\n--- Attached Context ---\n\nThe whole almanac",
    ],
)
def test_only_the_sentence_in_an_envelope_is_stored_and_searched_for(chats, memory, wrapped):
    chats.direct("1001", "Inês").say("Which almanac?", "The almanac has a green cover")

    chat = chats.direct("1001", "Inês")
    injected = chat.say(wrapped.replace("{}", "The boat leaves at dawn"))

    assert stored(memory, session=chat.session)[0] == "The boat leaves at dawn"
    assert injected == ""


@pytest.mark.parametrize(
    "context",
    [
        {"platform": "cron", "agent_context": "primary"},
        {"platform": "cli", "agent_context": "subagent"},
    ],
)
def test_background_agents_search_but_capture_nothing(chats, memory, context):
    chats.terminal().say("The boiler code is E9")
    agent = chats.open(**context)

    agent.say("Check the greenhouse every night")

    assert agent.search("boiler")[0] == "The boiler code is E9"
    assert agent.tool("memory_conclude", content="Checks nightly")["code"] == "forbidden"
    assert len(stored(memory)) == 2
    memory.run("config", key="background_writes", value="true")
    assert agent.tool("memory_conclude", content="Checks nightly")["success"]


def test_a_fact_saved_in_mid_turn_rests_on_this_turn(chats, memory):
    chat = chats.terminal()
    chat.say("Something earlier")
    chat.begin("I keep bees")
    fact = chat.tool("memory_conclude", content="Keeps bees")["fact"]
    chat.end("Lovely.")

    messages = memory.run("messages")
    assert [m["content"] for m in messages] == [
        "Something earlier",
        "Noted.",
        "I keep bees",
        "Lovely.",
    ]
    assert fact["evidence_message_ids"] == [messages[2]["id"]]
    assert (
        chat.tool("memory_conclude", content="Owns a smoker")["fact"]["evidence_message_ids"] == []
    )


def test_a_turn_may_be_stored_after_the_next_one_has_started(chats, memory):
    provider = chats.terminal().provider
    provider.on_turn_start(1, "I keep bees")
    provider.on_turn_start(2, "I also keep goats")
    provider.sync_turn("I keep bees", "Lovely.")
    provider.handle_tool_call("memory_conclude", {"content": "Keeps goats"})
    provider.sync_turn("I also keep goats", "Busy.")

    assert stored(memory) == ["I keep bees", "Lovely.", "I also keep goats", "Busy."]
    assert memory.run("facts")[0]["evidence_message_ids"] == [3]


def test_tool_calls_and_their_output_are_not_stored(chats, memory):
    chat = chats.terminal()
    chat.history = [{"role": "tool", "content": "zeppelin output"}]
    chat.say("List the files")
    chat.provider.on_delegation("Find the zeppelin", "zeppelin found", child_session_id="child")

    assert stored(memory) == ["List the files", "Noted."]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([{"type": "text", "text": "A list"}, {"type": "image_url"}], ["A list", "Fine."]),
        (None, ["Fine."]),
        ("A\x00 NUL", ["A NUL", "Fine."]),
        ("Half \ud83d a pair", ["Half \ufffd a pair", "Fine."]),
        ("word " * 200_000, ["word " * 20_000 + CUT_MARK, "Fine."]),
    ],
    ids=["list", "none", "nul", "surrogate", "megabyte"],
)
def test_odd_content_is_stored_whole_or_cut_and_marked(chats, memory, home, content, expected):
    provider = chats.terminal().provider

    provider.on_turn_start(1, content)
    provider.prefetch(content)
    provider.sync_turn(content, "Fine.", messages=[None, {"role": "user", "content": content}])

    assert stored(memory) == expected
    assert incidents.recent(home.store) == []


def test_without_save_messages_only_facts_are_kept(chats, memory, home):
    memory.run("config", key="save_messages", value="false")
    chat = chats.terminal()
    chat.begin("I keep bees near the zeppelin shed")
    chat.tool("memory_conclude", content="Keeps bees")
    chat.end()

    assert [fact["content"] for fact in memory.run("facts")] == ["Keeps bees"]
    assert files_holding("zeppelin", home.root) == []


def test_secrets_reach_no_file(chats, memory, home, tmp_path):
    secret = "sk-" + "Zq7" * 12
    chat = chats.terminal(session_title=f"Key {secret}")
    chat.begin(f"My key is {secret}, for the orchard project")
    chat.tool("memory_conclude", content=f"Uses the key {secret} at work")
    chat.tool("memory_profile", action="set", card=[f"Token: {secret}"])
    chat.end(f"I will use {secret} from now on")
    memory.put(f"export KEY={secret}", aliases=[secret])

    assert stored(memory)[0] == "My key is [secret removed], for the orchard project"
    assert files_holding("Zq7Zq7", home.root, tmp_path / "state") == []
