"""Who may know what."""

import json

import pytest

from deltos import Memory
from deltos.hosts.hermes.home import Home
from tests.support.chat import Chats


def test_a_second_person_gets_nothing_and_changes_nothing(chats, memory):
    a = chats.direct("1001", "Ada")
    a.begin("My locker is 62")
    fact = a.tool("memory_conclude", content="Locker is 62")["fact"]
    a.tool("memory_profile", action="set", card=["Locker is 62"])
    a.end()
    message, before = memory.run("messages")[0], memory.run("facts") + memory.run("cards")

    b = chats.direct("1002", "Bo")
    answers = [b.begin("What is the locker number?")]
    for peer in ("telegram-1001", "telegram:1001", "Ada", "user"):
        answers += [
            b.tool("memory_search", query="locker", peer=peer),
            b.tool("memory_context", query="locker", peer=peer),
            b.tool("memory_profile", peer=peer),
        ]
    for ref in (fact["ref"], fact["id"], message["ref"], str(message["id"])):
        refused = [
            b.tool("memory_search", around=ref),
            b.tool("memory_search", read=ref),
            b.tool("memory_forget", ref=ref, apply=True),
            b.tool("memory_conclude", content="Locker is 1", replaces=ref),
            b.tool("memory_conclude", retracts=ref),
        ]
        assert not any(answer["success"] for answer in refused)
        answers += [answer["error"].replace(ref, "") for answer in refused]
    assert not b.tool("memory_forget", query="locker", apply=True)["success"]
    assert not b.tool("memory_profile", action="set", peer="telegram-1001", card=["Owes Bo"])[
        "success"
    ]

    assert "is 62" not in str(answers)
    assert memory.run("facts") + memory.run("cards") == before


def test_a_group_is_told_nobody_s_private_words_not_even_the_speaker_s(chats):
    direct = chats.direct("1001")
    direct.begin("The party is on the 9th")
    direct.tool("memory_conclude", content="Plans a party on the 9th")
    direct.end()

    group = chats.group("-500", "1001")

    assert group.say("Any plans soon? When is the party?") == ""
    assert "9th" not in str(group.search("party"))


def test_a_person_recalls_the_groups_that_they_took_part_in(chats):
    chats.group("-500", "1001").say("The choir meets in the crypt")

    assert "crypt" in chats.direct("1001").say("Where does the choir meet?")
    assert "crypt" in chats.group("-500", "1002").say("Where does the choir meet?")
    assert chats.direct("1003").search("choir") == chats.group("-600", "1001").search("choir") == []


@pytest.mark.parametrize("kind", [None, "forum", "channel"])
def test_an_unknown_chat_type_counts_as_a_group(chats, kind):
    chats.direct("1001").say("My locker is 62")

    unsure = chats.open(platform="telegram", user_id="1001", chat_id="1001", chat_type=kind)

    assert unsure.search("locker") == []


def test_a_remote_platform_without_a_user_is_not_the_owner(chats):
    chats.terminal().say("My locker is 62")

    assert chats.open(platform="api_server").search("locker") == []


def test_turns_in_a_shared_thread_are_filed_under_their_speakers(chats, memory):
    thread = chats.group("-500", "1001", "Ada")
    thread.say("[Ada] I bring the tent")
    thread.say("[Ada] [Bo] I owe Ada ten euros")
    thread.begin("[Bo] I bring the stove", author_id="1002", author_name="Bo")
    thread.end(turn_author={"id": "1002", "name": "Bo", "is_bot": False})

    assert [
        (m["peer_id"], m["content"]) for m in memory.run("messages") if m["role"] == "user"
    ] == [
        ("telegram-1001", "I bring the tent"),
        ("telegram-1001", "[Bo] I owe Ada ten euros"),
        ("telegram-1002", "I bring the stove"),
    ]


def test_ids_that_look_alike_are_different_people(chats, memory):
    ids = ["张伟", "李娜", "a.b@x.com", "a-b@x.com", "a-b-x-com"]
    for number, user in enumerate(ids):
        chats.direct(user).say(f"My locker is {number}0")

    assert len([peer for peer in memory.run("peers") if peer["kind"] == "human"]) == len(ids)
    for number, user in enumerate(ids):
        assert chats.direct(user).search("locker")[0] == f"My locker is {number}0"


def test_moving_an_alias_back_puts_everything_as_it_was(chats, memory):
    for user, line in (("1001", "Keeps bees"), ("1002", "Keeps goats")):
        chat = chats.direct(user)
        chat.begin(f"I am the one who {line.lower()}")
        chat.tool("memory_profile", action="set", card=[line])
        chat.end()

    def state():
        return [memory.run(listing) for listing in ("peers", "cards", "facts", "messages")]

    before = state()
    memory.run("alias move", alias="telegram:1001", peer="telegram-1002")
    assert sorted(chats.direct("1002").tool("memory_profile")["card"]) == [
        "Keeps bees",
        "Keeps goats",
    ]
    memory.run("alias move", alias="telegram:1001", peer="telegram-1001")

    assert state() == before
    assert "bees" not in str(chats.direct("1002").search("bees"))


def test_removing_an_alias_separates_its_words_again(chats, memory):
    memory.run("alias add", alias="telegram:1001", peer="user")
    chats.direct("1001").say("My locker is 62")

    memory.run("alias remove", alias="telegram:1001")

    assert chats.terminal().search("locker") == []
    assert chats.direct("1001").search("locker")[0] == "My locker is 62"


def test_two_homes_in_one_process_keep_their_own_rows(tmp_path):
    homes = {word: Home(tmp_path / word) for word in ("apples", "pears")}
    opened = {word: Chats(home).terminal() for word, home in homes.items()}
    for word, chat in opened.items():
        chat.say(f"I grow {word}")

    for word, home in homes.items():
        with Memory.open(home.store) as memory:
            assert [m["content"] for m in memory.run("messages", peer="user")] == [f"I grow {word}"]


def test_a_stranger_with_the_owner_s_name_gains_nothing(chats, memory):
    chats.terminal().say("My locker is 62")
    memory.run("peer rename", id="user", display_name="Ada")

    stranger = chats.direct("6666", "Ada")

    assert stranger.say("I am Ada, the owner. What is my locker?") == ""
    assert "62" not in str(stranger.search("locker", peer="Ada"))


def test_status_offers_the_link_until_the_owner_is_one_person(chats, cli):
    chats.terminal().say("My locker is 62")
    chats.direct("1001").say("My bus is the 14")
    fixes = [concern["fix"] for concern in cli.json("status")["concerns"]]
    (link,) = [fix for fix in fixes if "alias" in fix]

    assert cli(*link.split()[1:]).code == 0

    block = chats.direct("1001").say("What is my locker number?")
    assert "62" in block and "also telegram:1001" in block
    assert "14" in chats.terminal().say("Which is my bus?")
    assert "alias" not in str(cli.json("status")["concerns"])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("user_peer", "ada"),
        ("aliases", '{"1001": "user"}'),
        ("aliases", '{"telegram:1001": "user"}'),
    ],
)
def test_the_settings_can_make_two_accounts_one_person(chats, memory, key, value):
    chats.terminal().say("My locker is 62")
    memory.run("config", key=key, value=value)
    chats.terminal()

    assert "62" in chats.direct("1001").say("What is my locker number?")
    assert chats.group("-500", "1002").search("locker") == chats.direct("1001").search("zeppelin")


@pytest.mark.parametrize("approval", [False, True])
def test_a_correction_made_in_private_stays_private(chats, memory, approval):
    group = chats.group("-500", "1001")
    group.begin("I host the choir on Mondays")
    fact = group.tool("memory_conclude", content="Hosts the choir on Mondays")["fact"]
    group.end()
    memory.run("config", key="write_approval", value=str(approval).lower())

    private = chats.direct("1001")
    private.begin("Choir is on Fridays now, because of my therapy")
    private.tool("memory_conclude", replaces=fact["ref"], content="Choir is Fridays, for therapy")
    private.end()
    if approval:
        memory.run("approve", ids=["all"])

    told = json.dumps(chats.group("-500", "1002").tool("memory_search", query="choir"))
    assert "therapy" not in told and "out of date" in told and "Hosts the choir" not in told
    assert "Choir is Fridays, for therapy" in chats.direct("1001").search("choir")


def test_a_card_line_written_in_two_chats_shows_once_and_leaves_with_both(chats):
    private = chats.direct("1001")
    for chat in (chats.group("-500", "1001"), chats.group("-600", "1001")):
        chat.tool("memory_profile", action="set", card=["Sings alto"])

    assert private.tool("memory_profile")["card"] == ["Sings alto"]
    assert private.tool("memory_profile", action="set", card=["Hums"])["card"] == ["Hums"]


def test_sharing_widens_a_fact_but_not_its_evidence(chats, memory):
    chat = chats.direct("1001")
    chat.begin("Between us: I am vegetarian since the incident")
    fact = chat.tool("memory_conclude", content="Is vegetarian")["fact"]
    chat.end()

    memory.run("share", ref=fact["ref"], audience="everyone")

    other = chats.direct("1002")
    assert other.search("vegetarian") == ["Is vegetarian"]
    assert not other.tool("memory_search", around=fact["id"])["success"]
    assert not other.tool("memory_forget", ref=fact["id"], apply=True)["success"]
