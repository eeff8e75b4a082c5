"""Patches about facts and cards, as the operator sends them."""

import json

import pytest

from deltos.model.people import OPERATOR

IDS = {"subject_peer_id": "user", "observer_peer_id": "ai"}


def packet_id(cli, command="consolidation-packet", *flags):
    return cli.json(command, *flags)["packet_id"]


def test_a_patch_built_before_the_card_changed_is_refused(cli, desk):
    cli.json("card", "set", "Lives in Porto")
    old = packet_id(cli, "card-review-packet")
    cli.json("card", "set", "Lives in Porto", "Keeps bees")

    assert "card has changed" in desk.refused(
        {"packet_id": old, "card_replace": ["Lives in Porto"]}
    )


def test_a_patch_applied_twice_changes_nothing_the_second_time(cli, desk):
    fact = desk.fact("Keeps bees", "candidate")
    patch = {
        "packet_id": packet_id(cli),
        "promote_fact_ids": [fact],
        "card_replace": ["Keeps bees"],
    }
    desk.applied(patch)
    cli.json("card", "set", "Sails")

    again = desk.applied(patch)

    assert (again["replayed"], again["changeset"], desk.card()) == (True, None, ["Sails"])
    assert "another patch" in desk.refused({**patch, "card_replace": []})


def test_a_file_without_a_packet_is_also_harmless_to_repeat(desk):
    patch = {**IDS, "new_facts": [{"content": "Keeps bees"}], "card_replace": ["Keeps bees"]}

    first, second = desk.applied(patch), desk.applied(patch)

    assert (first["writes"]["facts_added"], second["writes"]["facts_added"]) == (1, 0)
    assert (second["changeset"], desk.facts(), desk.card()) == (None, *[["Keeps bees"]] * 2)


def test_a_half_invalid_patch_is_refused_whole_with_every_reason(desk):
    fact = desk.fact("Keeps bees", "candidate")

    reasons = desk.refused(
        {**IDS, "promote_fact_ids": [fact, "fact_nope"], "card_replace": ["Sails", "sails."]}
    )

    assert "unknown fact id: fact_nope" in reasons
    assert "repeats" in reasons


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"promote_facts_ids": []}, "did you mean 'promote_fact_ids'"),
        ({"new_facts": [{"contents": "Sails"}]}, "new_facts[0]: unknown key 'contents'"),
        ({"new_facts": ["Sails"]}, "new_facts[0]: must be an object"),
        ({"new_facts": [{"content": "Sails", "status": "lovely"}]}, "status"),
        ({"new_facts": [{"content": "Sails", "confidence": float("nan")}]}, "confidence"),
        ({"card_replace": "Sails"}, "card_replace"),
        ({"card_replace": [" "]}, "blank"),
        ({"card_replace": [f"Line {n}" for n in range(41)]}, "40 lines"),
        ({"card_replace": ["a" * 3000, "b" * 3000]}, "4,000 characters"),
        ({"retract_fact_ids": ["\ud800"]}, "retract_fact_ids"),
        ({"subject_peer_id": "nobody"}, "nobody"),
        ({"packet_id": "packet_madeup"}, "unknown or has expired"),
        ({"packet_id": 7}, "packet_id"),
        ({"schema": "hermes-local-memory.consolidation-patch.v2"}, "schema must be"),
    ],
)
def test_a_malformed_patch_is_refused_with_the_reason(desk, more, reason):
    assert reason in desk.refused({**IDS, **more})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ('{"card_replace": ["Sails"', "is cut off"),
        ("[]", "one JSON object"),
        ("Sure, here it is", "not valid JSON"),
        ('{"card_replace": [], "card_replace": []}', "given twice"),
        ("[" * 100_000, "nested more than 200"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_is_no_patch_gets_one_line(cli, desk, tmp_path, text, reason):
    (tmp_path / "p.json").write_text(text)

    run = cli("apply-patch", tmp_path / "p.json", "--apply")

    assert (run.code, run.err.count("\n")) == (1, 1)
    assert reason in run.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_patch_is_read_however_it_was_saved(cli, desk, tmp_path, encoding):
    text = json.dumps({**IDS, "card_replace": ["Née Ribeiro"]}, indent=2, ensure_ascii=False)
    (tmp_path / "p.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))

    cli.json("apply-card-review-patch", tmp_path / "p.json", "--apply")

    assert desk.card() == ["Née Ribeiro"]


def test_a_patch_may_only_name_what_its_packet_showed(cli, desk):
    hidden = desk.fact("Keeps bees", "candidate", confidence=0.5)
    desk.fact("Sails", "candidate")
    packet = packet_id(cli, "candidate-review-packet", "--limit", "1")

    assert "not in the packet" in desk.refused({"packet_id": packet, "promote_fact_ids": [hidden]})
    assert "is a candidate-review packet" in desk.refused(
        {"packet_id": packet, "card_replace": []}, "apply-card-review-patch"
    )


def test_one_undo_takes_back_a_whole_patch(cli, desk):
    old, new = desk.fact("Lives in Lisbon"), desk.fact("Lives in Porto", "candidate")
    cli.json("card", "set", "Lives in Lisbon")
    result = desk.applied(
        {
            **IDS,
            "promote_fact_ids": [new],
            "supersede_fact_ids": [old],
            "card_replace": ["Lives in Porto", "Sails"],
        }
    )
    assert desk.card() == ["Lives in Porto", "Sails"]

    cli.json("undo", result["changeset"], "--apply")

    assert (desk.card(), desk.facts()) == (["Lives in Lisbon"], ["Lives in Lisbon"])
    assert desk.facts("candidate") == ["Lives in Porto"]


def test_retracting_a_fact_takes_its_card_line(desk):
    fact = desk.fact("Keeps bees")
    desk.applied({**IDS, "card_replace": ["Keeps bees", "Sails"]})

    desk.applied({**IDS, "retract_fact_ids": [fact]})

    assert desk.card() == ["Sails"]
    assert "retracted" in desk.refused({**IDS, "promote_fact_ids": [fact]})


@pytest.mark.parametrize(
    ("command", "fate"),
    [
        (["retract", "REF"], "retracted"),
        (["correct", "REF", "Collects coins"], "corrected"),
        (["forget", "REF", "--apply"], "forgotten"),
        (["forget", "REF", "--erase", "--apply"], "forgotten"),
    ],
)
def test_an_old_patch_cannot_bring_back_what_was_taken_back(cli, desk, command, fate):
    patch = {
        **IDS,
        "new_facts": [{"content": "Collects stamps"}],
        "card_replace": ["collects stamps."],
    }
    fact = desk.fact("Collects stamps")
    cli.json(*(fact if word == "REF" else word for word in command))

    assert f"was {fate}" in desk.refused(patch)
    lines = desk.file(["Collects stamps"])
    assert cli("card", "replace", "--peer", "user", "--from-file", lines).code == 1

    cli.json("fact", "add", "Collects stamps")
    desk.applied(patch)
    assert desk.card() == ["Collects stamps"]


@pytest.mark.parametrize("verb", [["retract"], ["forget", "--apply"]])
def test_a_reworded_line_falls_with_the_fact_that_it_restates(cli, desk, verb):
    stamps, _ = desk.fact("Collects old stamps from Brazil"), desk.fact("Sails a dinghy")
    desk.applied({"packet_id": packet_id(cli), "card_replace": ["Stamp collector", "Sails"]})

    cli.json(*verb, stamps)

    assert (desk.card(), desk.facts()) == (["Sails"], ["Sails", "Sails a dinghy"])


def test_a_patch_is_stale_once_a_fact_that_it_might_restate_is_forgotten(cli, desk):
    fact = desk.fact("Collects old stamps")
    packet = packet_id(cli)
    cli.json("forget", fact, "--apply")

    assert "a fact has changed" in desk.refused(
        {"packet_id": packet, "card_replace": ["Philately"]}
    )


def test_facts_merged_into_one_may_be_superseded_by_the_same_patch(cli, desk):
    parts = [desk.fact("Has a cat"), desk.fact("Has a dog")]
    merged = {"content": "Has a cat and a dog", "fact_ids": parts}

    desk.applied(
        {
            "packet_id": packet_id(cli),
            "supersede_fact_ids": parts,
            "new_facts": [merged],
            "card_replace": ["Has a cat and a dog"],
        }
    )

    assert desk.facts() == desk.card() == ["Has a cat and a dog"]


def test_rewording_a_card_again_and_again_leaves_no_pile_of_facts(cli, desk):
    desk.fact("Sails a wooden dinghy")

    for number in range(4):
        desk.applied({"packet_id": packet_id(cli), "card_replace": [f"Sails a dinghy {number}"]})

    assert desk.facts() == ["Sails a dinghy 3", "Sails a wooden dinghy"]


def test_pages_give_each_candidate_once_even_with_patches_between(cli, desk):
    new = [
        {"content": f"Owns boat {n}", "status": "candidate", "confidence": n % 3 / 2}
        for n in range(11)
    ]
    desk.applied({**IDS, "new_facts": new})
    seen, cursor = [], []

    while cursor is not None:
        page = cli.json("candidate-review-packet", "--limit", "4", *cursor)
        seen += page["candidate_facts"]
        desk.applied({"packet_id": page["packet_id"], "promote_fact_ids": [seen[-1]["id"]]})
        cursor = page["next_cursor"] and ["--cursor", page["next_cursor"]]

    assert sorted(fact["content"] for fact in seen) == sorted(fact["content"] for fact in new)
    assert [fact["confidence"] for fact in seen] == sorted(
        (n % 3 / 2 for n in range(11)), reverse=True
    )


def test_issued_packets_keep_no_text(cli, desk, chats, store):
    chats.terminal(session="s").say("I collect stamps")
    cli.json("card", "set", "Collects stamps")
    cli.json("consolidation-packet")
    cli.json("reflection-packet", "--session", "s")

    with store.read(OPERATOR) as gate:
        stored = gate._db.execute("SELECT * FROM packets").fetchall()

    assert len(stored) == 2
    assert "stamps" not in str(stored)


def test_a_new_fact_may_cite_its_subjects_words_and_falls_with_them(cli, desk, chats):
    chats.terminal().say("I keep bees")
    said, reply = (message["id"] for message in cli.json("messages"))

    def patch(evidence):
        return {**IDS, "new_facts": [{"content": "Keeps bees", "evidence_message_ids": [evidence]}]}

    assert "says so" in desk.refused(patch(reply))
    assert "may not use" in desk.refused(patch(999))
    desk.applied(patch(str(said)))
    assert desk.facts() == ["Keeps bees"]
    cli.json("forget", said, "--apply")
    assert desk.facts() == []


def test_an_updated_fact_ends_and_a_repeated_one_is_only_superseded(cli, desk, memory):
    old = [desk.fact("Lives in Porto"), desk.fact("Keeps bees")]
    new = [desk.fact("Lives in Braga", "candidate"), desk.fact("Keeps many bees", "candidate")]

    desk.applied({"packet_id": packet_id(cli), "promote_fact_ids": new, "supersede_fact_ids": old})

    assert desk.facts("superseded") == ["Keeps bees"]
    past = memory.recall("Where did I live before?").items[0]
    assert past.text == "Lives in Porto"
    assert past.correction.startswith("no longer true")


def test_a_null_confidence_is_not_given_and_earns_no_promotion(cli, desk):
    new = [
        {"content": "Keeps bees", "status": "candidate", "confidence": None},
        {"content": "Rows on Sundays", "status": "candidate", "kind": None},
    ]
    desk.applied({**IDS, "new_facts": new})

    listed = cli.json("facts", "--status", "candidate")
    assert {f["content"]: f["confidence"] for f in listed} == {
        "Keeps bees": None,
        "Rows on Sundays": 1.0,
    }
    cli.json("consolidate", "--peer", "user", "--observer", "ai", "--promote-candidates", "--apply")
    assert desk.facts() == ["Rows on Sundays"]
