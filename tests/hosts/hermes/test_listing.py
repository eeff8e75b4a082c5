"""`memory_search` without a query: a period or a kind, in pages, with the total."""

import json

from deltos.retrieval import search


def climb(memory, tmp_path, days, filler=""):
    lines = [
        {"id": str(day), "session": f"s{day}", "author": "user", "role": "user"}
        | {"at": f"2025-{1 + day // 25:02}-{1 + day % 25:02}T12:00:00Z"}
        | {"text": f"went climbing with friend{day} {filler}".strip()}
        for day in range(days)
    ]
    (tmp_path / "talk.jsonl").write_text("\n".join(map(json.dumps, lines)))
    memory.run("import jsonl", file=tmp_path / "talk.jsonl", apply=True)


def test_a_period_is_listed_newest_first_with_its_total(memory, chats, tmp_path):
    climb(memory, tmp_path, 20)
    chat, period = chats.terminal(), {"since": "2025-01-03", "until": "2025-01-15"}

    first = chat.tool("memory_search", **period)
    rest = chat.tool("memory_search", **period, offset=10)

    assert (first["total"], first["more"]) == (12, "ask again with offset 10")
    assert "more" not in rest
    assert [each["content"] for each in first["results"] + rest["results"]] == [
        f"went climbing with friend{day}" for day in range(13, 1, -1)
    ]
    assert chats.direct("77", "Bo").tool("memory_search", **period)["total"] == 0


def test_pages_that_are_cut_for_size_leave_nothing_out(memory, chats, tmp_path):
    climb(memory, tmp_path, 60, "and so on " * 50)
    chat = chats.terminal()

    page = chat.tool("memory_search", kind="message", limit=200)
    refs = [each["ref"] for each in page["results"]]
    assert len(refs) < 60
    while "more" in page:
        page = chat.tool(
            "memory_search", kind="message", limit=200, offset=page["more"].split()[-1]
        )
        refs += [each["ref"] for each in page["results"]]

    assert len(refs) == len(set(refs)) == 60


def test_a_kind_counts_only_what_is_served(memory, chats):
    memory.remember("Has a cat")
    memory.end(memory.remember("Lives in Paris").ref, then="Lives in Lisbon")
    memory.retract(memory.remember("Has a dog").ref)

    listed = chats.terminal().tool("memory_search", kind="fact")

    assert listed["total"] == 2
    assert [each["content"] for each in listed["results"]] == ["Lives in Lisbon", "Has a cat"]


def test_counting_stops_and_says_so(memory, chats, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_COUNTED_AHEAD", 5)
    climb(memory, tmp_path, 20)

    listed = chats.terminal().tool("memory_search", kind="message")

    assert "total" not in listed
    assert listed["total_at_least"] == 15
