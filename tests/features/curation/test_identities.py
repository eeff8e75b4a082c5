import pytest

COMMAND = "apply-peer-review-patch"
MERGE = {"peer_merges": [{"from_peer_id": "telegram-1001", "to_peer_id": "user"}]}


def test_a_merge_loses_nothing_and_can_be_undone(cli, desk, chats):
    cli.json("card", "set", "Lives in Porto")
    chats.direct("1001", "Ines").tool("memory_profile", action="set", card=["Sails"])
    before = [cli.json(listing) for listing in ("peers", "aliases", "cards", "facts")]

    result = desk.applied(MERGE, COMMAND)

    assert sorted(desk.card()) == ["Lives in Porto", "Sails"]
    cli.json("undo", result["changeset"], "--apply")
    assert [cli.json(listing) for listing in ("peers", "aliases", "cards", "facts")] == before


def test_a_merge_that_would_loop_leaves_neither_half(desk, chats):
    chats.direct("1001"), chats.direct("1002")
    pairs = [("telegram-1001", "telegram-1002"), ("telegram-1002", "telegram-1001")]
    merges = [{"from_peer_id": one, "to_peer_id": other} for one, other in pairs]

    assert "loop" in desk.refused({"peer_merges": merges}, COMMAND)


def test_a_stranger_with_the_owners_name_is_not_linked_and_the_owner_is_asked(
    cli, chats, curator, maintain
):
    chats.terminal().say("My locker is 62")
    cli.json("peer", "rename", "user", "Ines")
    chats.direct("1001", "Ines").say("Hello, I am Ines")
    curator.script = [MERGE]

    report = maintain()

    assert chats.direct("1001", "Ines").search("locker") == []
    (question,) = cli.json("questions")
    assert (question["peer_id"], question["suggested_peer_id"]) == ("telegram-1001", "user")
    assert [each.id for each in report.waiting] == [question["id"]]


def test_the_owner_is_asked_about_a_namesake_even_if_the_model_is_not_curious(cli, chats, maintain):
    cli.json("peer", "add", "ines", "--display-name", "Ines")
    chats.direct("1001", "Ines")

    maintain()

    assert [each["suggested_peer_id"] for each in cli.json("questions")] == ["ines"]


@pytest.mark.parametrize(
    ("known", "new", "linked"),
    [
        ("telegram:1001", "honcho:1001", True),
        ("telegram:1001", "honcho:telegram-1001", True),
        ("telegram:1001", "discord:1001", False),
        ("irc:ines", "honcho:ines", False),
        ("telegram:1001", "honcho:1002", False),
    ],
)
def test_a_model_links_only_on_hard_evidence(cli, curator, maintain, known, new, linked):
    cli.json("peer", "add", "ines")
    cli.json("peer", "add", "other")
    cli.json("alias", "add", known, "--peer", "ines", "--verified")
    cli.json("alias", "add", new, "--peer", "other")
    curator.script = [{"peer_merges": [{"from_peer_id": "other", "to_peer_id": "ines"}]}]

    report = maintain()

    assert (len(cli.json("peers")), len(cli.json("questions"))) == ((1, 0) if linked else (2, 1))
    assert report.counts == ({"linked": 1} if linked else {})


@pytest.fixture
def asked(cli, desk, chats):
    chats.terminal().say("My locker is 62")
    chats.direct("1001", "Ines")
    prompt = {"peer_id": "telegram-1001", "question": "Is it you?", "suggested_aliases": ["user"]}
    desk.applied({"human_prompts": [prompt]}, COMMAND)
    return prompt


def test_a_yes_links_but_approving_all_does_not(cli, chats, asked):
    assert cli.json("approve", "all")["items"] == []

    cli.json("approve", cli.json("questions")[0]["id"])

    assert chats.direct("1001").search("locker") == ["My locker is 62"]
    assert cli.json("questions") == []


def test_after_a_no_the_question_is_not_asked_again(cli, desk, asked):
    cli.json("reject", cli.json("questions")[0]["id"])

    desk.applied({"human_prompts": [asked]}, COMMAND)

    assert cli.json("questions") == []


def test_a_link_by_hand_answers_the_question(cli, asked):
    cli.json("peer", "add", "tomas")

    cli.json("alias", "move", "telegram-1001", "--peer", "tomas")

    assert cli.json("questions") == []


def test_moving_an_alias_back_takes_its_reflected_facts_along(cli, desk, chats, maintain):
    chats.terminal().say("I sail")
    chats.direct("1001", "Tomas")
    cli.json("alias", "move", "telegram:1001", "--peer", "user")
    chats.direct("1001").say("I keep bees")
    maintain()
    assert sorted(desk.card()) == ["Does keep bees", "Does sail"]

    cli.json("alias", "move", "telegram:1001", "--peer", "telegram-1001")

    assert (desk.card(), desk.card("telegram-1001")) == (["Does sail"], ["Does keep bees"])
