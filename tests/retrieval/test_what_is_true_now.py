"""The later word leads, plans have their dates, and different events stay different."""

import json

import pytest

from deltos.text.block import EARLIER

NOW = "2031-12-10T12:00:00Z"


@pytest.fixture
def history(memory, tmp_path):
    """Import messages, each a date and a text, and perhaps a session and a role."""

    def load(*messages):
        lines = []
        for number, (day, text, *more) in enumerate(messages):
            session, role = (*more, *(f"s{number}", "user")[len(more) :])
            at = f"{day}T12:{number:02}:00Z"
            line = {"id": str(number), "session": session, "at": at, "text": text}
            lines.append(line | {"author": role, "role": role})
        (path := tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, lines)))
        memory.run("import jsonl", file=path, apply=True)

    return load


def block(memory, prompt):
    return memory.context(prompt, peer="user", now=NOW).text


def leads(text, new, old):
    return new in text and (old not in text or text.index(new) < text.index(old))


def test_a_correction_in_the_next_turn_leads(history, memory):
    history(
        ("2031-03-01", "The team offsite is in Porto.", "s"),
        ("2031-03-01", "Noted.", "s", "assistant"),
        ("2031-03-01", "scratch that, make it Valencia", "s"),
    )

    assert leads(block(memory, "Where is the team offsite?"), "Valencia", "Porto")


def test_a_change_inside_a_chatty_message_leads(history, memory):
    chatty = (
        "ugh what a week, the boiler packed in and the kids both have colds. oh and the dentist "
        "rang, they moved my appointment to Thursday at 10 instead. anyway what should i cook"
    )
    history(("2031-10-01", "My dentist appointment is on Tuesday at 3pm."), ("2031-11-02", chatty))

    assert leads(block(memory, "When is my dentist appointment?"), "Thursday", "Tuesday at 3pm")


@pytest.mark.parametrize(
    ("old", "new", "prompt", "values"),
    [
        (
            "staging db is on port 5433 btw",
            "we moved staging postgres behind pgbouncer, its 6432 now",
            "which port is the db on?",
            ("6432", "5433"),
        ),
        (
            "I live in Wellington",
            "we finally moved!! boxes everywhere but Dunedin is lovely",
            "where do I live?",
            ("Dunedin", "Wellington"),
        ),
    ],
)
def test_a_later_word_that_shares_nothing_with_the_prompt_leads(
    semantic, history, memory, old, new, prompt, values
):
    history(("2031-02-01", old), ("2031-04-01", "what is a haiku"), ("2031-09-01", new))
    memory.index()

    assert leads(block(memory, prompt), *values)


def test_a_look_alike_is_not_marked(history, memory):
    history(
        ("2031-02-01", "the mill's database is on port 5433"),
        ("2031-09-01", "the bakery's database is on port 6432"),
    )

    text = block(memory, "which port is the mill's database on?")

    assert "5433" in text and EARLIER not in text


def test_only_the_authors_own_visible_words_count(chats):
    chats.group("-5", "1001", "Odile").say("the choir meets in the crypt")
    chats.group("-5", "1002", "Bram").say("we moved the choir to the loft, not the crypt any more")
    chats.direct("1001", "Odile").say("we moved the choir to the barn, not the crypt any more")

    text = chats.group("-5", "1001", "Odile").begin("Where does the choir meet?")

    assert "meets in the crypt" in text and "barn" not in text and EARLIER not in text


def test_a_change_in_another_project_does_not_count(chats, monkeypatch, tmp_path):
    def say_in(project, text):
        (tmp_path / project / ".git").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / project)
        return chats.terminal().say(text)

    say_in("mill", "staging db is on port 5433")
    say_in("bakery", "scratch that, staging moved, its 6432 now")
    assert not leads(say_in("mill", "which port?"), "6432", "5433")

    say_in("mill", "scratch that, staging moved, its 7432 now")
    assert leads(say_in("mill", "which port?"), "7432", "5433")


def test_next_week_means_the_week_after_it_was_said(history, memory):
    history(
        ("2031-02-13", "I'm flying to Oslo next week"),
        ("2031-12-10", "Next week I'm going to Lyon"),
    )

    text = block(memory, "Where am I flying next week?")

    assert leads(text, "Lyon", "Oslo") and "Next week = 2031-12-15 to 2031-12-21)" in text
    assert "next week = 2031-02-17 to 2031-02-23, now past" in block(
        memory, "When did I fly to Oslo?"
    )


def test_what_is_coming_up_is_listed_nearest_first(history, memory):
    history(
        ("2031-10-01", "we booked a cabin for Jan 4 to 9"),
        ("2031-10-02", "the plumber is coming tomorrow"),
        ("2031-11-20", "my exam will be on 20 December"),
    )

    found = memory.recall("do I have anything coming up?", peer="user", now=NOW).items

    assert [item.text[:12] for item in found[:2]] == ["my exam will", "we booked a "]
    assert "cabin" in block(memory, "do I have anything coming up?")


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        ("what's on next week?", "exam"),
        ("what do I have to do today?", "cake"),
        ("¿qué planes tengo en enero?", "cabin"),
    ],
)
def test_the_plans_of_a_period_are_found_by_any_wording(history, memory, prompt, wanted):
    history(
        ("2031-10-01", "we booked a cabin for Jan 4 to 9"),
        ("2031-11-20", "my exam will be on 20 December"),
        ("2031-12-09", "tomorrow i have to pick up the cake"),
    )

    assert wanted in memory.recall(prompt, peer="user", now=NOW).items[0].text
    assert wanted in block(memory, prompt)


@pytest.mark.parametrize(
    ("said", "is_past"),
    [
        ("Ab Oktober arbeite ich bei Quellwerk", False),
        ("starting next month I will work at Quellwerk", False),
        ("I'll be at Quellwerk from 4 October until 9 October", True),
        ("I'll be at Quellwerk on 4 October", True),
    ],
)
def test_what_starts_on_a_day_is_not_over_after_it(history, memory, said, is_past):
    history(("2031-09-02", said))

    text = block(memory, "Quellwerk")

    assert said in text and ("now past" in text) == is_past


def test_a_plan_joins_the_profile_when_near_and_leaves_when_past(history, memory):
    history(("2031-12-08", "we're flying to Oslo on Friday"))

    assert "Oslo" in block(memory, "")
    assert memory.context("", peer="user", now="2031-12-20T12:00:00Z").text == ""


def test_twelve_outings_are_twelve_events(history, memory):
    names = "Ada Bram Cleo Dov Edda Finn Gala Hugo Isa Joss Kai Lev".split()
    history(
        *(
            (f"2031-03-{i + 1:02}", f"went climbing after work with {n}")
            for i, n in enumerate(names)
        )
    )

    found = memory.recall("climbing after work", limit=50).items

    assert [item.repeats for item in found] == [1] * 12


def test_the_assistants_repeats_are_not_counted(history, memory):
    said = "Since you own a sailing boat, check the tide tables."
    history(*((f"2031-03-{day:02}", said, f"s{day}", "assistant") for day in range(1, 9)))

    assert [item.repeats for item in memory.recall("sailing boat").items] == [1]


@pytest.mark.parametrize("remark", ["thanks", "ok great", "Thank you!"])
def test_a_courtesy_after_a_line_is_not_its_correction(chats, remark):
    chat = chats.terminal()
    chat.say("I lock my bicycle behind the bakery")
    chat.say(remark)
    block = chats.terminal().begin("where do I lock my bicycle?")
    assert "bakery" in block and remark not in block
