import pytest

COMMAND = "apply-reflection-patch"


@pytest.fixture
def talk(chats):
    chat = chats.terminal(session="s")
    chat.say("I collect stamps", "Stamps are a fine hobby.")
    chat.say("ok", "You keep bees, too.")
    return chat


def packet(cli, *flags):
    return cli.json("reflection-packet", "--session", "s", *flags)


def ids(cli):
    return [message["id"] for message in cli.json("messages", "--session", "s")]


def patch(source, text, evidence, subject="user"):
    fact = {"subject_peer_id": subject, "content": text, "evidence_message_ids": evidence}
    named = {"packet_id": source["packet_id"]} if source else {"session_id": "s"}
    return {**named, "observer_peer_id": "ai", "new_candidate_facts": [fact]}


def test_a_fact_becomes_a_candidate_and_the_window_moves_on(cli, desk, talk):
    desk.applied(patch(packet(cli), "Collects stamps", ids(cli)[:1]), COMMAND)

    assert cli.json("facts", "--status", "candidate")[0]["evidence_message_ids"] == ids(cli)[:1]
    assert packet(cli)["message_window"] == []
    talk.say("I sail")
    assert [m["content"] for m in packet(cli)["message_window"]] == ["I sail", "Noted."]


def test_a_message_outside_the_packet_cannot_be_cited(cli, desk, talk):
    later = packet(cli, "--since-message-id", ids(cli)[1])

    reason = desk.refused(patch(later, "Collects stamps", ids(cli)[:1]), COMMAND)

    assert "not in the packet's window" in reason


@pytest.mark.parametrize("places", [[], [3], [2, 3], [2]])
def test_what_only_the_assistant_said_is_no_fact(cli, desk, talk, places):
    evidence = [ids(cli)[place] for place in places]

    assert "in which user says so" in desk.refused(patch(packet(cli), "Keeps bees", evidence))


def test_a_fact_may_be_in_another_language_than_its_evidence(cli, desk, chats):
    chats.terminal(session="s").say("Я собираю марки", "Хорошо.")

    desk.applied(patch(packet(cli), "Collects stamps", ids(cli)[:1]))

    assert desk.facts("candidate") == ["Collects stamps"]


def test_the_operators_file_needs_neither_packet_nor_evidence(desk, talk):
    desk.applied(patch(None, "Collects stamps", []), COMMAND)

    assert desk.facts("candidate") == ["Collects stamps"]


def test_two_packets_on_one_window_apply_only_once(cli, desk, talk):
    first, second = packet(cli), packet(cli)
    desk.applied(patch(first, "Collects stamps", ids(cli)[:1]))

    assert "reflected on since" in desk.refused(patch(second, "Likes stamps", ids(cli)[:1]))


def test_a_retracted_fact_is_not_drawn_again_even_in_other_words(cli, desk, talk):
    desk.applied(patch(packet(cli), "Collects stamps", ids(cli)[:1]))
    cli.json("reject", "all", "--candidates")

    for words in ("Collects stamps", "Is a keen collector of stamps"):
        again = packet(cli, "--since-message-id", "0")
        result = desk.applied(patch(again, words, ids(cli)[:1]))
        assert result["skipped"] == ["new_candidate_facts[0] repeats one that was retracted"]
    assert desk.facts("candidate") == []


def test_what_is_forgotten_stays_so_until_it_is_said_anew(cli, desk, talk):
    said = ids(cli)
    summary = {
        "content": "Talked of stamps.",
        "covered_from_message_id": said[0],
        "covered_to_message_id": said[3],
    }
    old = patch(None, "Collects stamps", said[:1]) | {"session_summary": summary}
    unanswered = packet(cli)
    desk.applied(old, COMMAND)
    cli.json("forget", cli.json("pending")[0]["id"], "--apply")

    assert "is not in the session" in desk.refused(old, COMMAND)
    assert "build a new one" in desk.refused(patch(unanswered, "Likes stamps", said[:1]))
    assert desk.applied(patch(None, "Collects stamps", []), COMMAND)["skipped"]
    assert "stamps" not in str(packet(cli, "--since-message-id", "0")).lower()

    talk.say("I collect stamps")
    desk.applied(patch(packet(cli), "Collects stamps", ids(cli)[-2:-1]))
    assert desk.facts("candidate") == ["Collects stamps"]


def test_in_a_group_a_fact_stays_with_the_group_and_its_speaker(cli, desk, chats):
    ines = chats.group("-500", "1001", "Ines", session="s")
    tomas = chats.group("-500", "1002", "Tomas", session="s")
    tomas.history = ines.history
    ines.say("I row on Sundays")
    tomas.say("Ines also smokes")
    rows, smokes = ids(cli)[0], ids(cli)[2]

    assert "says so" in desk.refused(patch(packet(cli), "Smokes", [smokes], "telegram-1001"))
    desk.applied(patch(packet(cli), "Rows on Sundays", [rows], "telegram-1001"))

    assert cli.json("facts", "--status", "candidate")[0]["audience"] == "chat:telegram:-500"


def test_pages_of_packets_cover_every_session_that_is_due(cli, chats):
    for number in range(5):
        chats.terminal(session=f"s{number}").say("I sail")
    flags = ["reflection-maintenance", "--min-messages", "2", "--limit", "3"]

    first = cli.json(*flags)
    second = cli.json(*flags, "--cursor", first["next_cursor"])

    sessions = [each["session"]["id"] for each in first["packets"] + second["packets"]]
    assert (sessions, second["next_cursor"]) == (["s4", "s3", "s2", "s1", "s0"], None)
    assert first["counts"]["unreflected_messages"] == 10
