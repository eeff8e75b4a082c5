import json

import pytest

PACKET_TOOLS = [
    ("memory_consolidate", {"review": True}),
    ("memory_consolidate", {"promote_candidates": True}),
    ("memory_maintenance", {"promote_candidates": True}),
    ("memory_peer_review", {}),
    ("memory_reflection_maintenance", {"min_messages": 1}),
    ("memory_build_candidate_review_packet", {}),
    ("memory_card_review", {}),
    ("memory_build_honcho_migration_review_packet", {}),
]


def errors(answer):
    return " ".join(answer["result"]["validation"]["errors"])


def test_the_ten_schemas_stay_small(chats):
    schemas = chats.terminal().provider.get_tool_schemas()

    assert len(schemas) == 10
    assert len(json.dumps(schemas, separators=(",", ":"))) < 6200


def test_the_agent_can_do_the_whole_round_with_packet_ids(desk, chats):
    chats.direct("1001").say("I keep bees")
    chat = chats.direct("1001")
    (packet,) = chat.tool("memory_reflection_maintenance", min_messages=1)["plan"]["packets"]
    message = packet["message_window"][0]
    fact = {
        "subject_peer_id": message["peer_id"],
        "content": "Keeps bees",
        "evidence_message_ids": [message["id"]],
    }
    patch = json.dumps({"new_candidate_facts": [fact]})

    for apply, added in (("false", []), (True, ["Keeps bees"])):
        chat.tool("memory_apply_patch", packet_id=packet["packet_id"], patch=patch, apply=apply)
        assert desk.facts("candidate") == added
    chat.tool("memory_consolidate", promote_candidates=True, apply=True)

    assert chat.tool("memory_get_card")["card"] == ["Keeps bees"]


def test_a_model_needs_a_packet_and_its_copy_of_one_is_not_trusted(desk, chats):
    chat = chats.terminal()
    packet = chat.tool("memory_build_candidate_review_packet")["packet"]
    fact = desk.fact("Keeps bees", "candidate")
    patch = {"subject_peer_id": "user", "observer_peer_id": "ai", "promote_fact_ids": [fact]}
    padded = packet | {"candidate_facts": [{"id": fact}]}

    bare = chat.tool("memory_apply_patch", patch=patch, apply=True)
    forged = chat.tool(
        "memory_apply_candidate_review_patch", packet=padded, patch=patch, apply=True
    )

    assert "packet_id is required" in errors(bare)
    assert "not in the packet" in errors(forged)


@pytest.mark.parametrize("where", ["direct", "group"])
def test_another_person_gets_nothing_and_changes_nothing(cli, desk, chats, where):
    ines = chats.direct("1001", "Ines")
    ines.say("My locker is 6271")
    chats.group("-500", "1001", "Ines").say("Hello all")
    fact = desk.fact("Has locker 6271", "candidate", peer="telegram-1001")
    hers = ines.tool("memory_consolidate", review=True)["packet"]["packet_id"]
    chats.group("-500", "1002", "Tomas").say("Hello")
    tomas = chats.direct("1002") if where == "direct" else chats.group("-500", "1002")
    before = cli.json("facts", "--status", "all"), cli.json("cards")

    answers = [tomas.tool(name, **given) for name, given in PACKET_TOOLS]
    about_her = tomas.tool("memory_consolidate", review=True, peer="telegram-1001")
    answers += [about_her, tomas.tool("memory_maintenance", promote_candidates=True, apply=True)]
    for packet_id in (hers, about_her["packet"]["packet_id"]):
        for patch in ({"promote_fact_ids": [fact]}, {"card_replace": ["Is rude"]}):
            assert errors(
                tomas.tool("memory_apply_patch", packet_id=packet_id, patch=patch, apply=True)
            )

    assert "6271" not in json.dumps(answers)
    assert (cli.json("facts", "--status", "all"), cli.json("cards")) == before


def test_a_private_wording_of_a_groups_fact_stays_private(chats):
    chats.group("-500", "1001").tool("memory_conclude", content="Rows on Sundays")
    chat = chats.direct("1001")
    packet_id = chat.tool("memory_consolidate", review=True)["packet"]["packet_id"]
    patch = {"card_replace": ["Rows on Sundays, badly"]}

    chat.tool("memory_apply_patch", packet_id=packet_id, patch=patch, apply=True)

    assert chat.tool("memory_get_card")["card"] == ["Rows on Sundays, badly"]
    assert chats.group("-500", "1001").tool("memory_get_card")["card"] == []


def test_packets_fit_a_tools_result_without_being_trimmed(cli, desk, chats):
    chat = chats.terminal()
    for _ in range(6):
        chat.say('A "long" tale. ' * 900, "Indeed. " * 900)
    cli.json("card", "set", *(f"Line {n} " + "x" * 85 for n in range(40)))
    new = [
        {"content": f"Fact {n} " + "y" * 300, "status": status, "source": "honcho-api-conclusion"}
        for n, status in enumerate(["active", "candidate"] * 60)
    ]
    desk.applied({"subject_peer_id": "user", "observer_peer_id": "ai", "new_facts": new})

    for name, given in PACKET_TOOLS:
        answer = chat.tool(name, **given)
        assert (answer["success"], answer.get("more")) == (True, None), name


def test_a_cron_agent_may_preview_but_not_apply(desk, chats):
    desk.fact("Keeps bees", "candidate")
    job = chats.open(platform="cron")

    preview = job.tool("memory_maintenance", promote_candidates=True)
    refused = job.tool("memory_maintenance", promote_candidates=True, apply=True)

    assert preview["plan"]["counts"]["candidate_promotions"] == 1
    assert (refused["code"], desk.facts()) == ("forbidden", [])
